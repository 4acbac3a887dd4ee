"""Planes of the image, as they are and with the labels overlaid."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from gpums.report.sample import Cut, Scene
from gpums.report.style import caption, class_colours, describe, finish_chart, plottable

_MAX_ELONGATION = 4  # a longer plane is drawn out of proportion, so that it can be seen


def slices_height(scene: Scene, planes: list[Cut], width: float) -> float:
    """The inches that `draw_slices` needs."""
    if planes[0].labels.ndim == 1:
        return 2.6
    tallness = max(_tallness(scene, cut) for cut in planes)
    return min(len(planes), 2) * (min(0.32 * width * tallness, 4.2) + 0.35)


def draw_slices(figure: FigureBase, scene: Scene, planes: list[Cut]) -> None:
    colours = class_colours(scene.model.n_classes)
    if planes[0].labels.ndim == 1:
        _draw_signal(figure.subplots(), planes[0], colours)
        return
    limits = _display_limits(planes)
    if len(planes) == 1:
        panels = figure.subplots(1, 3, squeeze=False)
    else:
        panels = figure.subplots(2, len(planes)).T
    for column, cut in zip(panels, planes, strict=True):
        shown = _as_rgb(cut.image, limits, cut.labels.ndim)
        grey = shown.mean(-1, keepdims=True)
        tint = colours[cut.labels]
        overlaid = np.where(cut.labels[..., None] > 0, 0.6 * tint + 0.4 * grey, grey)
        where = [describe(cut.at), "centre only" if cut.cropped else ""]
        name = ", ".join(filter(None, ["".join(cut.box)[::-1] if len(planes) > 1 else "", *where]))
        pictures = {name or "Image": shown, "With labels": overlaid, "Labels": tint}
        sampling = (
            "nearest" if min(cut.labels.shape) < 200 else "antialiased"
        )  # few voxels stay sharp
        for axes, (title, picture) in zip(column, pictures.items(), strict=False):
            axes.imshow(
                (picture * 255).round().astype(np.uint8), aspect="auto", interpolation=sampling
            )
            axes.set_box_aspect(_tallness(scene, cut))
            axes.set_axis_off()
            axes.set_anchor("N")
            caption(axes, title)


def _tallness(scene: Scene, cut: Cut) -> float:
    calibrated = all(scene.spacing.get(axis) for axis in cut.box)
    height, width = (
        len(indices) * indices.step * (abs(scene.spacing[axis]) if calibrated else 1)
        for axis, indices in cut.box.items()
    )
    return float(np.clip(height / width, 1 / _MAX_ELONGATION, _MAX_ELONGATION))


def _display_limits(planes: list[Cut]) -> np.ndarray:
    """The values drawn as black and as white, for each channel."""
    used = np.concatenate([plottable(cut.image[cut.labels > 0]) for cut in planes])
    if not len(used):
        return np.array([0.0, 1.0])
    if used.shape[1:] == (3,) and planes[0].image.dtype == np.uint8:
        return np.array([0.0, 255.0])  # a photograph keeps its colours
    low, high = np.quantile(used, [0.002, 0.998], axis=0)
    return np.where(high > low, [low, high], [used.min(0), used.max(0)])


def _as_rgb(image: np.ndarray, limits: np.ndarray, ndim: int) -> np.ndarray:
    low, high = limits
    values = np.clip(np.nan_to_num(plottable(image), nan=-np.inf), low, high)
    scaled = (values - low) / np.where(high > low, high - low, 1)
    if image.ndim == ndim:
        scaled = scaled[..., None]
    if scaled.shape[-1] == 2:
        return scaled[..., [1, 0, 1]]  # green and magenta
    groups = np.array_split(scaled, min(3, scaled.shape[-1]), axis=-1)
    return np.stack([group.mean(-1) for group in groups], axis=-1) * np.ones(3)


def _draw_signal(axes: Axes, cut: Cut, colours: np.ndarray) -> None:
    ((axis, indices),) = cut.box.items()
    used = cut.labels > 0
    values = plottable(cut.image).reshape(len(indices), -1)[used].mean(1)
    axes.scatter(np.array(indices)[used], values, s=9, c=colours[cut.labels[used]], linewidths=0)
    title = ", ".join(filter(None, ["Values by class", describe(cut.at)]))
    finish_chart(axes, title, axis, "mean of the channels" if cut.image.ndim > 1 else "value")
