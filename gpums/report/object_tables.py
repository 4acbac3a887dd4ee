"""Measurements of objects as text for people, as CSV and as JSON."""

import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gpums.base.text import number, percent, printable, quantity
from gpums.report.tables import aligned_text, csv_cell

_ROWS_AT_A_TIME = 1 << 14
_MAX_PRINTED_FRAMES = 40


class Summary(NamedTuple):
    """`values` has an entry for each frame: each channel of each time point."""

    values: dict[str, Any]
    frames: tuple[int, ...]  # how many time points and channels
    channel_names: Sequence[str]
    unit: str

    @property
    def size_name(self) -> str:
        return "volume" if "volume" in self.values else "area"

    def place(self, frame: int) -> dict[str, str]:
        """The frame's time point and channel, where there are several."""
        time, channel = divmod(frame, self.frames[1])
        name = " ".join([str(channel), *self.channel_names[channel : channel + 1]])
        cells = zip(("time", "channel"), (str(time), name), self.frames, strict=True)
        return {column: cell for column, cell, count in cells if count > 1}

    def cells(self, frame: int) -> dict[str, str]:
        """The frame's figures, by their names for people."""
        own = {k: v[frame] for k, v in self.values.items() if np.ndim(v) == 1 and "bins" not in k}
        size, unit, ndim = self.size_name, self.unit, len(self.values["percolates"])
        through = [axis for axis, spans in self.values["percolates"].items() if spans[frame]]
        any_crumbs = self.values["crumbs"].any()

        def diameters(weight: str) -> str:
            found = " / ".join(number(own[f"d{p}{weight}"], digits=3) for p in (10, 50, 90))
            return f"{found} {unit}" if own["count"] else "none"

        return {
            "objects": number(int(own["count"])),
            **({"crumbs, not counted": number(int(own["crumbs"]))} if any_crumbs else {}),
            "share": percent(own["share"]),
            "open": percent(own["open_share"]),
            "closed": percent(own["closed_share"]),
            size: quantity(own[size], f"{unit}^{ndim}"),
            "d10 / d50 / d90": diameters(""),
            f"the same by {size}": diameters(f"_by_{size}"),
            "specific surface": f"{number(own['specific_surface'])} per {unit}",
            "percolates": ", ".join(through) or "no",
        }

    def rows(self, limit: int) -> list[dict[str, str]]:
        count = min(len(self.values["count"]), limit)
        return [self.place(frame) | self.cells(frame) for frame in range(count)]


def summary_text(summary: Summary) -> str:
    """A line for each figure or, for several frames, a table."""
    rows, count = summary.rows(_MAX_PRINTED_FRAMES), len(summary.values["count"])
    if count == 1:
        width = max(map(len, rows[0]))
        return "\n".join(printable(f"{name:<{width}}  {cell}") for name, cell in rows[0].items())
    short = [{k: v for k, v in row.items() if not k.startswith("the same")} for row in rows]
    more = count - len(rows)
    return aligned_text(short) + f"\nand {more:,} more rows, which --json gives" * (more > 0)


def as_json(content: Mapping[str, object]) -> str:
    """With null for NaN, which JSON lacks."""

    def plain(value: object) -> object:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, np.ndarray | float):
            return np.where(np.isnan(value), np.array(None), value).tolist()
        return value

    return json.dumps(plain(content)) + "\n"


def csv_lines(columns: Mapping[str, np.ndarray], constants: Mapping[str, object]) -> Iterator[str]:
    """The header, then many lines at a time. `constants` are further columns with one value."""
    yield _csv_line([*columns, *constants])
    ending = _csv_line(["", *constants.values()])
    for start in range(0, len(next(iter(columns.values()))), _ROWS_AT_A_TIME):
        cells = (column[start : start + _ROWS_AT_A_TIME].tolist() for column in columns.values())
        # JSON's numbers are CSV's, and msgspec writes them ten times as fast as the csv module.
        text = msgspec.json.encode(list(zip(*cells, strict=True))).decode()
        yield text[2:-2].replace("null", "").replace("],[", ending) + ending


def _csv_line(cells: Sequence[object]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(map(csv_cell, cells))
    return text.getvalue()
