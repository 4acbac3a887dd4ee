"""The report of a segmentation or a fit."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from gpums.api.settings import Settings
from gpums.base.arrays import Array
from gpums.base.atomic import write_text
from gpums.base.text import quantity
from gpums.io.scan import Scan, in_order
from gpums.io.writers.units import SYMBOLS
from gpums.model.model import Model
from gpums.report.tables import Row, readable

REPORT_SUFFIXES = (".html", ".htm")


def device_name(devices: Iterable[str]) -> str:
    """The GPUs among the devices that were used. The host always takes part."""
    return ", ".join(sorted(set(devices) - {"cpu"})) or "cpu"


def write_report(
    path: Path,
    scan: Scan,
    model: Model,
    labels: Array | None,
    rows: Sequence[Row],
    notes: Sequence[str],
    settings: Settings,
    device: str,
    command: str = "",
    under_table: str = "",
) -> None:
    """Without `labels`, the model labels the parts that the pictures show."""
    from gpums.report.page import render_report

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
        title=scan.image.path or "Segmentation",
        table=readable(rows),
        under_table=under_table,
        settings=_effective_settings(scan, settings) | {"device": device},
        command=command,
        notes=notes,
        device=settings.options.device,
    )
    write_text(path, page)


def _effective_settings(scan: Scan, settings: Settings) -> dict[str, object]:
    image = scan.image
    defaults = {"classes": "found from the data", "boundaries": "auto", "bandwidth": "CCA"}
    steps = [
        f"{axis} {quantity(image.spacing[axis], SYMBOLS.get(image.units.get(axis), ''))}"
        for axis in in_order("".join(image.spacing))
    ]
    found = {"spacing": ", ".join(steps) or "unknown"}
    if scan.ignore_value is not None:
        found["ignore-value"] = str(scan.ignore_value)
    return (defaults if settings.finds_classes else {}) | settings.recorded() | found
