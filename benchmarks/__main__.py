"""Print every benchmark, or those named, as Markdown tables of ratios from one run."""

import argparse
import importlib
import platform
from pathlib import Path

from benchmarks.harness import Row
from gpums.backend import why_unusable
from gpums.backend.threads import cpu_count

AVAILABLE = sorted(
    (
        path.stem
        for path in Path(__file__).parent.glob("[a-z]*.py")
        if "\ndef rows(" in path.read_text("utf-8")
    ),
    key=lambda name: (name.startswith("gpu_"), name != "levels", name),
)


def amount(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        return f"{value * 1000:.3g} ms"
    return f"{value:.3g} {unit}" if value < 1000 else f"{value:,.0f} {unit}"


def table_line(row: Row) -> str:
    ratio = row.theirs / row.ours
    verdict = (
        "" if row.target is None else f"{row.target:.2g}×" + " (missed)" * (ratio < row.target)
    )
    ours, theirs = amount(row.ours, row.unit), amount(row.theirs, row.unit)
    return (
        f"| {row.job} | {ours} | {row.peer} | {theirs} | {amount(ratio, '').strip()}× | {verdict} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(AVAILABLE)}")
    names = parser.parse_args().names or AVAILABLE
    if unknown := set(names) - set(AVAILABLE):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    print(f"{cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    if no_gpu := why_unusable():
        print(f"No GPU benchmark runs: {no_gpu}")
    else:
        import cupy

        print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    for name in names:
        if name.startswith("gpu_") and no_gpu:
            continue
        module = importlib.import_module(f"benchmarks.{name}")
        print(f"\n## {module.__doc__.splitlines()[0].rstrip('.')} (`{name}`)\n")
        print(
            "| Job | gpums | Peer or floor | Theirs | Ratio | Target |\n|---|--:|---|--:|--:|---|"
        )
        for row in module.rows():
            print(table_line(row), flush=True)


if __name__ == "__main__":
    main()
