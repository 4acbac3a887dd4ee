"""Tables and reports, as the options ask for them."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpums.base.atomic import replacing
from gpums.base.errors import GpumsError
from gpums.cli.arguments import FITTING, LABELLING, READING, given
from gpums.cli.console import printable
from gpums.cli.models import NamedModel
from gpums.cli.scan import Scan, in_order
from gpums.cli.table import Row, as_csv, as_text, readable
from gpums.cli.targets import Inputs, check_side_target, make_room

Outcome = dict[str, Any]  # of one input: what --json prints
REPORT_SUFFIXES = (".html", ".htm")
_SUFFIXES = {"csv": (".csv",), "json": (".json",), "report": REPORT_SUFFIXES}


def check_results(arguments: Namespace, inputs: Inputs) -> None:
    if arguments.json == arguments.csv == "-":
        raise GpumsError("--json and --csv would both print: give --csv a file, such as table.csv")
    if arguments.json and Path(arguments.json).resolve() == Path(arguments.output).resolve():
        raise GpumsError(f"--json needs another name than the output's, {arguments.output}")
    for option, suffixes in _SUFFIXES.items():
        if (name := getattr(arguments, option)) not in (None, "-"):
            may_replace = arguments.overwrite or arguments.skip_existing
            check_side_target(Path(name), suffixes, inputs, may_replace)
            make_room(Path(name))


def settings_of(arguments: Namespace) -> dict[str, Any]:
    """The options that decide the labels. Labels get shared, so paths lose their folders."""
    settings = given(arguments, READING + FITTING + LABELLING)
    files = {flag: Path(settings[flag]).name for flag in ("--mask", "--model") if flag in settings}
    return {flag[2:]: _finite(value) for flag, value in (settings | files).items()}


def _finite(value: Any) -> Any:
    return str(value) if isinstance(value, float) and value - value else value  # JSON has no NaN


def _effective_settings(scan: Scan, arguments: Namespace) -> dict[str, Any]:
    image, settings = scan.image, {}
    if arguments.model is None and arguments.thresholds is None:
        settings = {"classes": "found from the data", "boundaries": "auto", "bandwidth": "CCA"}
    known = in_order("".join(image.spacing))
    steps = [f"{a} {image.spacing[a]:g} {image.units.get(a, '')}".strip() for a in known]
    found = {"spacing": ", ".join(steps) or "unknown", "device": arguments.device}
    if scan.ignore_value is not None:
        found["ignore-value"] = str(scan.ignore_value)
    return settings | settings_of(arguments) | found


def show(outcome: Outcome, heading: str, arguments: Namespace) -> None:
    if "-" not in (arguments.json, arguments.csv):
        _print(f"{printable(heading)}\n{as_text(outcome['classes'])}\n")


def finish(outcomes: Sequence[Outcome], batch: bool, arguments: Namespace) -> None:
    if arguments.json:
        _put(arguments.json, json.dumps(outcomes if batch else outcomes[0], indent=1) + "\n")
    if arguments.csv:
        rows = [{"file": o["input"]} | row for o in outcomes for row in o.get("classes", ())]
        _put(arguments.csv, as_csv(rows))


def _put(name: str, text: str) -> None:
    if name == "-":
        _print(text)
    else:
        save_text(Path(name), text)


def _print(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))


def save_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, "utf-8")


def save_report(
    path: Path,
    scan: Scan,
    named: NamedModel,
    labels: Any,
    rows: Sequence[Row],
    notes: Sequence[str],
    arguments: Namespace,
) -> None:
    from gpums.report.page import render_report

    model = named.model
    if scan.ignore_value is not None:
        model = replace(model, ignore_value=scan.ignore_value)
    page = render_report(
        scan.data,
        model,
        axes=scan.axes,
        spacing=scan.image.spacing,
        channel_names=scan.image.channel_names,
        mask=scan.mask,
        labels=labels,
        title=scan.image.path,
        table=readable(rows),
        settings=_effective_settings(scan, arguments),
        command=arguments.line,
        notes=notes,
        device=arguments.device,
    )
    save_text(path, page)
