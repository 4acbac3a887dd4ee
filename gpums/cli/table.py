"""The class table: a row for each time point, channel and class; as text, CSV and JSON."""

import csv
import io
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpums.cli.console import printable
from gpums.cli.models import NamedModel, fits_by_axis
from gpums.io.image import Image
from gpums.io.writers.units import SYMBOLS

Row = dict[str, Any]
TABLE_AXES = "TC"
_COLUMNS = (
    *("file", "time", "channel", "channel_name", "class", "mode", "low", "high"),
    *("voxels", "share", "volume", "unit"),
)
_MAX_PRINTED_ROWS = 40


def fitted_counts(named: NamedModel) -> tuple[np.ndarray, str]:
    """The fit's own voxel counts, by those of the table's axes that it has, and those axes."""
    letters = named.fit_letters
    axes = "".join(axis for axis in TABLE_AXES if axis in letters)
    return np.einsum(f"{letters}k->{axes}k", named.model.counts), axes


def class_rows(
    named: NamedModel, counts: np.ndarray, axes: str, image: Image | None, own_range: bool
) -> list[Row]:
    """`counts` is indexed by `axes` and the class. Volumes need a calibrated `image`.

    Unless the counted voxels are those of the fit (`own_range`), the outer classes are open-ended.
    """
    size, unit = (image and image.voxel_size) or (None, None)
    power = len(image.measured_axes) if image else 0
    unit = f"{SYMBOLS.get(unit) or unit or 'unit'}^{power}" if size else None
    names = (image.channel_names if image else ()) or named.channel_names
    fits, rows = fits_by_axis(named), []
    for index in np.ndindex(*counts.shape[:-1]):
        at = dict(zip(axes, index, strict=True))
        here = fits[(*(at.get(axis, slice(None)) for axis in named.fit_letters), ...)].ravel()
        place = {"time": at.get("T"), "channel": at.get("C")}
        place["channel_name"] = names[at["C"]] if "C" in at and at["C"] < len(names) else None
        total = int(counts[index].sum())
        for number, extent in enumerate(_extents(here, own_range)):
            voxels = int(counts[index][number])
            amounts = {"voxels": voxels, "share": voxels / total if total else 0.0}
            volume = {"volume": size and voxels * size, "unit": unit}
            rows.append(place | {"class": number + 1} | extent | amounts | volume)
    return rows


def _extents(fits: Any, own_range: bool) -> Iterator[Row]:
    """Each class's mode and limits. Where fits drift, their mean mode and widest limits."""
    for number in range(max(len(fit.counts) for fit in fits)):
        having = [fit for fit in fits if number < len(fit.counts)]
        having = [fit for fit in having if fit.counts[number]] or having
        weights = [max(fit.counts[number], 1) for fit in having]
        mode = having[0].modes[number]
        if len(having) > 1:
            mode = np.average([fit.modes[number] for fit in having], 0, weights)
        lows, highs = zip(*(_limits(fit, number, own_range) for fit in having), strict=True)
        yield {
            "mode": None if np.isnan(mode).any() else mode.tolist(),
            "low": None if None in lows else min(lows),
            "high": None if None in highs else max(highs),
        }


def _limits(fit: Any, number: int, own_range: bool) -> tuple[Any, Any]:
    if fit.thresholds is None:
        return None, None
    lowest, highest = fit.range if own_range and fit.range else (None, None)
    low, high = [None, *fit.thresholds.tolist(), None][number : number + 2]
    if fit.dtype and np.dtype(fit.dtype).kind != "f":
        lowest, highest = (end if end is None else int(end) for end in (lowest, highest))
        low = None if low is None else math.floor(low) + 1
        high = None if high is None else math.floor(high)
    return lowest if low is None else low, highest if high is None else high


def readable(rows: Sequence[Row]) -> list[dict[str, str]]:
    """The rows as cells of text, without the columns that are empty."""
    table = [_cells(row) for row in rows]
    used = [column for column in table[0] if any(cells[column] for cells in table)]
    return [{column: cells[column] for column in used} for cells in table]


def _cells(row: Row) -> dict[str, str]:
    low, high = _text(row["low"]), _text(row["high"])
    above = "from" if isinstance(row["low"], int) else "above"
    span = f"{low} to {high}" if low and high else f"{above} {low}" if low else ""
    unit = row["unit"] or ""
    return {
        "time": _text(row["time"]),
        "channel": " ".join(filter(None, [_text(row["channel"]), row["channel_name"]])),
        "class": str(row["class"]),
        "mode": _text(row["mode"]),
        "range": span or (high and f"up to {high}"),
        "voxels": f"{row['voxels']:,}",
        "share": f"{row['share']:.2%}" if not 0 < row["share"] < 1e-4 else "<0.01%",
        "volume" if unit.endswith("3") else "area": unit and f"{row['volume']:.6g} {unit}",
    }


def _text(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(f"{part:.4g}" for part in value)
    return "" if value is None else str(value) if isinstance(value, int) else f"{value:.6g}"


def as_text(rows: Sequence[Row]) -> str:
    table = readable(rows[:_MAX_PRINTED_ROWS])
    lines = [list(table[0]), *([printable(cell) for cell in row.values()] for row in table)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = [
        "  ".join(itertools.starmap(str.rjust, zip(line, widths, strict=True))) for line in lines
    ]
    if len(rows) > len(table):
        text.append(f"and {len(rows) - len(table):,} more rows, which --csv and --json give")
    return "\n".join(text)


def as_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    writer.writerows([_csv_cell(row.get(column)) for column in _COLUMNS] for row in rows)
    return text.getvalue()


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list):
        return f"({' '.join(map(repr, value))})"
    if not isinstance(value, str):
        return value
    text = printable(value)
    return "'" + text if text.lstrip().startswith(tuple("=+-@")) else text  # not a formula
