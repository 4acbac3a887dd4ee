"""The pictures of a result as one Matplotlib figure, made without pyplot."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure, FigureBase

from gpums.report.charts import draw_fit, draw_profiles
from gpums.report.sample import Scene
from gpums.report.slices import draw_slices, slices_height

WIDTH = 11.0  # inches


class Row(NamedTuple):
    description: str
    height: float
    draw: Callable[[FigureBase], None]


def picture_rows(scene: Scene) -> list[Row]:
    planes, stacks = scene.read()
    rows = [
        Row(
            "Slices with the labels overlaid",
            slices_height(scene, planes, WIDTH),
            partial(draw_slices, scene=scene, planes=planes),
        ),
        Row(
            "Histogram with the classes, and the bandwidth sweep",
            3.1,
            partial(draw_fit, scene=scene, cuts=stacks or planes),
        ),
    ]
    if stacks:
        draw = partial(draw_profiles, scene=scene, stacks=stacks)
        rows.append(Row("Class shares through the stack", 2.4, draw))
    return rows


def compose(rows: list[Row]) -> Figure:
    heights = [row.height for row in rows]
    figure = Figure((WIDTH, sum(heights)), layout="constrained", facecolor="white")
    parts = figure.subfigures(len(rows), height_ratios=heights, squeeze=False)[:, 0]
    for part, row in zip(parts, rows, strict=True):
        row.draw(part)
    return figure


def plot_scene(scene: Scene) -> Figure:
    """Slices with labels, the histogram and γ sweep, and class shares through a stack."""
    return compose(picture_rows(scene))
