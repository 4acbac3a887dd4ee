"""Pictures of measured objects, and their report."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, PercentFormatter

from gpums.backend import to_host
from gpums.base.arrays import Array
from gpums.base.text import number
from gpums.blocks.runner import computed
from gpums.report.figure import Row, compose
from gpums.report.object_tables import Summary
from gpums.report.page import (
    MAX_CHANNELS,
    MAX_TABLE_ROWS,
    definitions,
    picture_tag,
    section,
    table_tag,
)
from gpums.report.style import FAINT, caption, class_colours, finish_chart, plottable

_MAX_SIDE = 1024  # pixels of a slice; a larger one shows its centre
_LISTED = 20


class ObjectScene(NamedTuple):
    """Arrays have the axes T, C, Z, Y and X."""

    numbers: Array
    grey: Array
    sides: tuple[float, ...]
    summary: Summary
    table: Mapping[str, np.ndarray]


def plot_objects(scene: ObjectScene) -> Figure:
    return compose(_picture_rows(scene, 0))


def object_sections(scene: ObjectScene) -> list[str]:
    rows = scene.summary.rows(MAX_TABLE_ROWS + 1)
    sections = [section("Summary", definitions(rows[0]) if len(rows) == 1 else table_tag(rows, 0))]
    for channel in range(min(scene.numbers.shape[1], MAX_CHANNELS)):
        place = (f"{name} {cell}" for name, cell in scene.summary.place(channel).items())
        pictures = "".join(map(picture_tag, _picture_rows(scene, channel)))
        sections.append(section(", ".join(["Pictures", *place]), pictures))
    if len(voxels := scene.table["voxels"]):
        largest = np.argsort(-voxels, kind="stable")[:_LISTED]
        shown = {name: column for name, column in scene.table.items() if "bbox" not in name}
        cells = [{name: _cell(column[row]) for name, column in shown.items()} for row in largest]
        sections.append(section("The largest objects", table_tag(cells, 0)))
    return sections


def _cell(value: np.generic) -> str:
    return ("no", "yes")[int(value)] if isinstance(value, np.bool_) else number(value.item())


def _picture_rows(scene: ObjectScene, channel: int) -> list[Row]:
    """Of a channel's first time point."""
    height, width = np.minimum(scene.numbers.shape[3:], _MAX_SIDE) * np.array(scene.sides[1:])
    tallness = float(np.clip(height / width, 1 / 4, 4))
    draw = partial(_draw_slice, scene=scene, channel=channel, tallness=tallness)
    charts = partial(_draw_charts, summary=scene.summary, channel=channel)
    return [
        Row("A slice with the objects overlaid", min(5.4 * tallness, 4.4) + 0.35, draw),
        Row("The objects' sizes, and their share slice by slice", 2.8, charts),
    ]


def _draw_slice(figure: FigureBase, scene: ObjectScene, channel: int, tallness: float) -> None:
    depth, *sizes = scene.numbers.shape[2:]
    window = [slice(max(n - _MAX_SIDE, 0) // 2, (n + _MAX_SIDE) // 2) for n in sizes]
    numbers, grey = (
        to_host(computed(array[(0, min(channel, array.shape[1] - 1), depth // 2, *window)]))
        for array in (scene.numbers, scene.grey)
    )
    grey = plottable(grey)
    finite = grey[~np.isnan(grey)]
    low, high = np.quantile(finite, [0.002, 0.998]) if len(finite) else (0, 1)
    shown = np.nan_to_num((grey.clip(low, high) - low) / (high - low or 1))[..., None] * np.ones(3)
    tints = colormaps["hsv"](numbers * 0.381966 % 1)[..., :3] * 0.8 + 0.2
    overlaid = np.where(numbers[..., None] > 0, 0.75 * tints + 0.25 * shown, shown)
    where = [f"Z = {depth // 2}"] * (depth > 1) + ["centre only"] * (max(sizes) > _MAX_SIDE)
    pictures = {", ".join(where) or "Image": shown, "Objects": overlaid}
    for axes, (title, picture) in zip(figure.subplots(1, 2), pictures.items(), strict=True):
        axes.imshow((picture * 255).round().astype(np.uint8), aspect="auto")
        axes.set_box_aspect(tallness)
        axes.set_axis_off()
        caption(axes, title)


def _draw_charts(figure: FigureBase, summary: Summary, channel: int) -> None:
    values, (times, channels) = summary.values, summary.frames
    panels = figure.subplots(1, 3 + (times > 1))
    colours = class_colours(3)[1:]
    charts = {
        "count_by_diameter": ("Sizes by number", "objects"),
        "share_by_diameter": (f"Sizes by {summary.size_name}", "of the sample"),
    }
    for axes, (name, (title, y_label)) in zip(panels, charts.items(), strict=False):
        if values["count"][channel]:
            axes.stairs(values[name][channel], values["diameter_bins"], fill=True, color=colours[0])
            _log_ticks(axes, values["diameter_bins"])
        finish_chart(axes, title, f"equivalent diameter ({summary.unit})", y_label)
    for (axis, shares), colour in zip(values["share_by_slice"].items(), colours, strict=False):
        panels[2].plot(shares[channel], color=colour, lw=1.2, label=f"along {axis}")
    panels[2].legend(fontsize=8, frameon=False)
    panels[2].set_ylim(bottom=0)
    finish_chart(panels[2], "Share slice by slice", "slice", "of the slice")
    for axes in panels[1:3]:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if times > 1:
        panels[3].plot(values["count"][channel::channels], ".-", color=FAINT)
        finish_chart(panels[3], "Count through time", "time point", "objects")
    for axis in (panels[0].yaxis, *(axes.xaxis for axes in panels[2:])):
        axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def _log_ticks(axes: Axes, bins: np.ndarray) -> None:
    axes.set_xscale("log")
    axes.set_xlim(bins[0] / 1.6, bins[-1] * 1.6)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if bins[-1] < 300 * bins[0] else (1,)))
    # The default labels need Matplotlib's maths parser, which is not thread-safe.
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(float(value))))
    axes.xaxis.set_minor_formatter(FuncFormatter(lambda value, _: ""))
