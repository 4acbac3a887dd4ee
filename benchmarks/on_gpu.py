"""All that needs a real GPU: the self-check, the tests, compute-sanitizer and the benchmarks."""

import shutil
import subprocess
import sys

from benchmarks.__main__ import AVAILABLE
from gpums.backend import why_unusable

PYTHON = [sys.executable, "-m"]
TESTS = [*PYTHON, "pytest", "-q", "-m", "gpu", "--ignore", "tests/napari"]
KERNEL_TESTS = ["tests/backend", "tests/stages"]


def main() -> int:
    if reason := why_unusable():
        sys.exit(f"This needs a GPU: {reason}")
    steps = {"self-check": [*PYTHON, "gpums", "doctor"], "tests": TESTS}
    sanitizer = shutil.which("compute-sanitizer")
    for tool in ("memcheck", "racecheck") if sanitizer else ():
        steps[tool] = [sanitizer, "--tool", tool, "--error-exitcode", "1", *TESTS, *KERNEL_TESTS]
    # A process each, so that one fault does not cost the other figures.
    steps |= {name: [*PYTHON, "benchmarks", name] for name in AVAILABLE if name.startswith("gpu_")}
    statuses = {name: subprocess.call(command) for name, command in steps.items()}
    for name, status in statuses.items():
        print(f"{name}: {'FAILED' if status else 'done'}")
    if not sanitizer:
        print("compute-sanitizer: not run, since it is not on the PATH")
    return any(statuses.values())


if __name__ == "__main__":
    sys.exit(main())
