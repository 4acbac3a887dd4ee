"""Tables as text for people, and as CSV."""

import csv
import io
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from gpums.base.text import number, percent, printable, quantity

Row: TypeAlias = dict[str, Any]

CLASS_COLUMNS = (
    *("file", "time", "channel", "channel_name", "class", "mode", "low", "high"),
    *("voxels", "share", "volume", "unit", "share_low", "share_high"),
)
_MAX_PRINTED_ROWS = 40


def readable(rows: Sequence[Row]) -> list[dict[str, str]]:
    """The class table's rows as cells of text, without the columns that are empty."""
    spreads: dict[int | None, float] = {}
    for channel in {row["channel"] for row in rows}:
        own = [row[name] for row in rows if row["channel"] == channel for name in ("mode", "low")]
        values = [value for value in own if isinstance(value, int | float)]
        spreads[channel] = max(values, default=0) / 2 - min(values, default=0) / 2
    largest = max(row["volume"] or 0 for row in rows)
    table = [_cells(row, spreads[row["channel"]], largest) for row in rows]
    used = [column for column in table[0] if any(cells[column] for cells in table)]
    return [{column: cells[column] for column in used} for cells in table]


def _cells(row: Row, spread: float, largest: float) -> dict[str, str]:
    low, high = _grey(row["low"], spread), _grey(row["high"], spread)
    above = "from" if isinstance(row["low"], int) else "above"
    span = f"{low} to {high}" if low and high else f"{above} {low}" if low else ""
    unit = row["unit"] or ""
    channel = [str(row[name]) for name in ("channel", "channel_name") if row[name] is not None]
    return {
        "time": "" if row["time"] is None else str(row["time"]),
        "channel": " ".join(channel),
        "class": str(row["class"]),
        "mode": _grey(row["mode"], spread),
        "range": span or (high and f"up to {high}"),
        "voxels": number(row["voxels"]),
        "share": percent(row["share"]),
        "share range": _share_range(row),
        "volume" if unit.endswith("3") else "area": unit and quantity(row["volume"], unit, largest),
    }


def _share_range(row: Row) -> str:
    if row.get("share_low") is None:  # rows from a version 1 record lack it
        return ""
    decimals = 1 if row["share_high"] - row["share_low"] > 0.002 else 2
    return f"{100 * row['share_low']:.{decimals}f} to {row['share_high']:.{decimals}%}"


def _grey(value: float | list[float] | None, spread: float) -> str:
    """With the digits that tell a channel's classes apart."""
    if isinstance(value, list):
        return " ".join(number(part, max(map(abs, value)), 3) for part in value)
    return "" if value is None else number(value, spread, 3)


def as_text(rows: Sequence[Row]) -> str:
    """The first rows of the class table."""
    text = aligned_text(readable(rows[:_MAX_PRINTED_ROWS]))
    more = len(rows) - _MAX_PRINTED_ROWS
    return text + f"\nand {more:,} more rows, which --csv and --json give" * (more > 0)


def surrounded_line(found: tuple[int, Sequence[float]] | None) -> str:
    """What to say of a class that surrounds the sample, given the shares inside."""
    if not found:
        return ""
    label, shares = found
    inside = ", ".join(f"{share:.1%} class {k}" for k, share in enumerate(shares, 1) if share)
    return f"class {label} surrounds the sample, which is about {inside} (see --within sample)"


def aligned_text(table: Sequence[Mapping[str, str]]) -> str:
    """Cells of text in right-aligned columns, under their names."""
    lines = [list(table[0]), *([printable(cell) for cell in row.values()] for row in table)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(itertools.starmap(str.rjust, zip(line, widths, strict=True))) for line in lines
    )


def as_csv(rows: Iterable[Row], columns: Sequence[str] = CLASS_COLUMNS) -> str:
    """With every digit, and with text that no spreadsheet takes for a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([csv_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def csv_cell(value: object) -> object:
    if isinstance(value, list):
        return f"({' '.join(map(repr, value))})"
    if not isinstance(value, str):
        return value
    text = printable(value)
    return "'" + text if text.lstrip().startswith(tuple("=+-@")) else text
