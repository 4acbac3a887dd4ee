"""The look that all pictures share. Nothing here touches Matplotlib's global settings."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

INK = "#24292f"
FAINT = "#6e7781"
# Neighbouring classes differ in hue and in lightness, also for colour-blind readers.
_PALETTE = ["#3b6fb6", "#f2a900", "#009e73", "#d6456b", "#56c4e9", "#8e5bb5", "#e8dc3a", "#a4552a"]


def class_colours(n_classes: int) -> np.ndarray:
    """Red, green and blue from 0 to 1 for each label, starting at label 0."""
    if n_classes <= len(_PALETTE):
        colours = to_rgba_array(_PALETTE[:n_classes])
    else:
        golden_steps = np.arange(n_classes) * 0.382 % 1
        colours = colormaps["turbo"](0.06 + 0.9 * golden_steps)
    return np.vstack([[1.0, 1.0, 1.0], colours[:, :3]])


def caption(axes: Axes, text: str) -> None:
    axes.set_title(text, loc="left", fontsize=10, color=INK)


def finish_chart(axes: Axes, title: str, x_label: str, y_label: str) -> None:
    caption(axes, title)
    axes.set_xlabel(x_label, fontsize=9, color=FAINT)
    axes.set_ylabel(y_label, fontsize=9, color=FAINT)
    axes.tick_params(which="both", labelsize=8, colors=FAINT)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(FAINT)


def describe(position: dict[str, int]) -> str:
    return ", ".join(f"{axis} = {index}" for axis, index in position.items())


def plottable(values: np.ndarray) -> np.ndarray:
    """As float64, kept to where sums and differences stay finite."""
    return np.clip(np.asarray(values, float), -1e300, 1e300)
