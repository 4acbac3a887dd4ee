"""How the classes were found, and how they change through the stack."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter, PercentFormatter

from gpums.method.bandwidth import Sweep
from gpums.model.model import Fit
from gpums.report.sample import Cut, Scene
from gpums.report.style import FAINT, INK, class_colours, describe, finish_chart, plottable
from gpums.stages.grey.fit import LevelFit
from gpums.stages.grey.histogram import Histogram

Look = dict[str, Any]

_BARS = 256
_TAIL = 1e-4  # of the voxels at each end may fall outside the histogram
_MAX_NUMBERED = 12
_MAX_DOTS = 20_000


def draw_fit(figure: FigureBase, scene: Scene, cuts: list[Cut]) -> None:
    """The fit at the scene's position: its histogram, or its channels, and its γ sweep."""
    fit, colours = scene.fit_at({}), class_colours(scene.model.n_classes)
    cuts = [cut for cut in cuts if not cut.box.keys() & scene.fit_axes] or cuts[:1]
    values = np.concatenate([cut.values[cut.labels > 0] for cut in cuts])
    labels = np.concatenate([cut.labels[cut.labels > 0] for cut in cuts])
    widths = [2.4] if isinstance(fit, LevelFit) else [1.4, 1.1]
    curve = _curve(fit)
    widths += [1] if curve else []
    panels = figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]
    where = describe({axis: scene.position[axis] for axis in scene.fit_axes})
    where = where and f", {where}"
    name = "prepared value" if scene.model.changes_values else "value"
    if isinstance(fit, LevelFit):
        histogram = fit.histogram
        if histogram is None:
            levels, counts = np.unique(values, return_counts=True)
            histogram, where = Histogram(levels, levels, counts), f" of a sample{where}"
        _draw_histogram(panels[0], fit, histogram, colours)
        name += f" − {histogram.origin}" if histogram.origin else ""
        finish_chart(panels[0], f"Histogram{where}", name, "voxels")
    else:
        values = plottable(values).reshape(len(labels), -1) if len(labels) else np.empty((0, 1))
        _draw_brightness(panels[0], values.mean(1), labels, colours)
        finish_chart(panels[0], f"Histogram of a sample{where}", f"mean {name}", "voxels")
        _draw_channels(panels[1], fit, values, labels, colours)
    if fit.sweep and curve:
        _draw_sweep(panels[-1], fit.sweep, curve)


def bar_edges(levels: np.ndarray, counts: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Edges round all but the tails. Each bar holds equally many levels, so there is no comb."""
    running = np.cumsum(counts) / counts.sum()
    shown = np.r_[levels[np.searchsorted(running, [_TAIL, 1 - _TAIL])], marks[np.isfinite(marks)]]
    low, high = shown.min(), shown.max()
    gaps = np.diff(np.unique(levels))
    step = np.median(gaps) if len(gaps) else 1.0
    step = max(min(step, (high - low) / 32 or step), 1e-13 * max(abs(low), abs(high)))
    width = step * max(math.ceil((high - low) / step / _BARS), 1)
    return low - step / 2 + width * np.arange(-3, (high - low) // width + 5)


def _draw_histogram(axes: Axes, fit: LevelFit, histogram: Histogram, colours: np.ndarray) -> None:
    if not len(histogram.counts):
        return
    origin = histogram.origin
    levels = plottable(histogram.levels(origin))
    thresholds, modes = plottable(fit.thresholds - origin), plottable(fit.modes) - origin
    if math.ulp(origin) > 1:
        modes[:] = np.nan  # float64 has rounded them away
    edges = bar_edges(levels, histogram.counts, np.r_[thresholds, modes])
    centres = edges[:-1] / 2 + edges[1:] / 2
    bars = np.histogram(levels, edges, weights=histogram.counts)[0]
    classes = np.searchsorted(thresholds, levels)
    _stack(axes, edges, levels, classes + 1, colours, histogram.counts)
    peaks = [bars[np.searchsorted(thresholds, centres) == k].max(initial=0) for k in set(classes)]
    logarithmic = min(filter(None, peaks)) < bars.max() / 25  # a small class would not show
    if logarithmic:
        axes.set_yscale("log")
        floor = max(bars[bars > 0].min() / 2, bars.max() / 1e7)
        axes.set_ylim(floor, floor * (bars.max() / floor) ** 1.25)
    else:
        axes.set_ylim(0, bars.max() * 1.25)
    _count_ticks(axes)
    heights = bars
    if fit.bandwidth:
        distances = np.abs(centres[:, None] - centres).clip(max=40 * fit.bandwidth)
        kernel = np.exp(-0.5 * (distances / fit.bandwidth) ** 2)
        width = edges[1] - edges[0]
        heights = kernel @ bars * min(width / (fit.bandwidth * math.sqrt(2 * math.pi)), 1)
        axes.plot(centres, heights, color=INK, lw=1.3, label=f"density, σ = {fit.bandwidth:.4g}")
    if (known := np.isfinite(modes)).any():
        dots: Look = {
            "c": colours[1:][: len(modes)][known],
            "edgecolors": INK,
            "zorder": 3,
            "s": 42,
        }
        axes.scatter(modes[known], np.interp(modes[known], centres, heights), **dots)
        axes.plot([], [], "o", mfc="white", mec=INK, label="mode")
    if len(thresholds):
        place = axes.get_xaxis_transform()
        axes.vlines(thresholds, 0, 0.84, INK, "dashed", label="boundary", lw=0.8, transform=place)
        span = edges[-1] - edges[0]
        digits = 3 + max(math.ceil(math.log10(np.abs(edges).max() / span)), 0)
        digits = max(digits, min(len(f"{np.abs(edges).max():.0f}"), 6))
        for threshold in thresholds[np.diff(thresholds, prepend=-np.inf) > span / 16]:
            words: Look = {"transform": place, "fontsize": 8, "color": INK, "ha": "center"}
            axes.text(threshold, 0.86, f"{threshold:.{digits}g}", **words)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper right", ncols=3, fontsize=8, frameon=False, borderaxespad=0)


def _stack(
    axes: Axes,
    edges: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    colours: np.ndarray,
    weights: np.ndarray,
) -> None:
    """A histogram in which each class has its colour."""
    classes = np.arange(len(colours)) + 0.5
    table = np.histogram2d(labels, values, (classes, edges), weights=weights)[0]
    for bars, top, colour in zip(table, table.cumsum(0), colours[1:], strict=True):
        if len(used := np.flatnonzero(bars)):
            part = slice(used[0], used[-1] + 1)
            look: Look = {"fill": True, "color": colour, "alpha": 0.75, "lw": 0}
            axes.stairs(
                top[part], edges[used[0] : used[-1] + 2], baseline=(top - bars)[part], **look
            )
    axes.set_xlim(edges[0], edges[-1])


def _count_ticks(axes: Axes) -> None:
    # The default labels of a log axis need Matplotlib's maths parser, which is not thread-safe.
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _draw_brightness(
    axes: Axes, values: np.ndarray, labels: np.ndarray, colours: np.ndarray
) -> None:
    if len(values):
        edges = bar_edges(*np.unique(values, return_counts=True), values[:0])
        _stack(axes, edges[::2], values, labels, colours, np.ones(len(values)))
        _count_ticks(axes)


def _draw_channels(
    axes: Axes, fit: Fit, values: np.ndarray, labels: np.ndarray, colours: np.ndarray
) -> None:
    """The voxels and modes in the two channels that have least in common."""
    first, second = 0, values.shape[1] - 1
    if len(values) > 1 and second:
        with np.errstate(all="ignore"):  # a constant channel
            likeness = np.nan_to_num(np.abs(np.corrcoef(values.T)), nan=2)
        first, second = sorted(map(int, np.unravel_index(likeness.argmin(), likeness.shape)))
    some = np.random.default_rng(0).permutation(len(values))[:_MAX_DOTS]
    dots: Look = {"s": 4, "alpha": 0.35, "linewidths": 0, "rasterized": True}
    axes.scatter(values[some, first], values[some, second], c=colours[labels[some]], **dots)
    modes = plottable(fit.modes).reshape(len(fit.modes), -1)
    marks: Look = {"c": colours[1 : len(modes) + 1], "edgecolors": INK, "s": 60}
    axes.scatter(modes[:, first], modes[:, second], **marks)
    finish_chart(axes, "Voxels and modes", f"channel {first}", f"channel {second}")


def _curve(fit: Fit) -> list[tuple[float, float]]:
    """Each γ and its correlation. A saved model that stopped at once has no curve."""
    if not (sweep := fit.sweep):
        return []
    curve = [*zip(sweep.gammas, sweep.correlations, strict=True), *sweep.beyond]
    return curve if len(curve) > 1 else []


def _draw_sweep(axes: Axes, sweep: Sweep, curve: list[tuple[float, float]]) -> None:
    gammas, correlations = zip(*curve, strict=True)
    gamma, correlation = sweep.gammas[-1], sweep.correlations[-1]
    axes.plot(gammas, correlations, ".-", color=FAINT, lw=1, clip_on=False)
    axes.plot(gamma, correlation, "o", color=INK, clip_on=False)
    verdict = "stopped at the cap" if sweep.capped else "stable"
    note = f"{verdict} at γ = {gamma:g}\ncorrelation {correlation:.4f}"
    axes.text(0.97, 0.04, note, transform=axes.transAxes, ha="right", fontsize=9, color=INK)
    axes.set_xlim(0, gammas[-1] + gammas[0])
    axes.set_ylim(min(0.95, 1 - 1.3 * (1 - min(correlations))), 1)
    finish_chart(axes, "Bandwidth sweep", "γ", "correlation with the next γ")


def draw_profiles(figure: FigureBase, scene: Scene, stacks: list[Cut]) -> None:
    """Class shares along each of Z and T, and the boundaries too where they are free to drift."""
    colours = class_colours(scene.model.n_classes)
    has_boundaries = isinstance(scene.model.fits[0], LevelFit) and scene.model.n_classes > 1
    along = [next(iter(cut.box)) for cut in stacks]
    drifting = [axis for axis in along if axis in scene.fit_axes and has_boundaries]
    panels = list(figure.subplots(1, len(stacks) + len(drifting), squeeze=False)[0])
    for axis, cut in zip(along, stacks, strict=True):
        _draw_shares(panels.pop(0), axis, cut, colours)
        if axis in drifting:
            _draw_boundaries(panels.pop(0), axis, scene, colours)


def _draw_shares(axes: Axes, axis: str, cut: Cut, colours: np.ndarray) -> None:
    counts = np.array([np.bincount(p.ravel(), minlength=len(colours))[1:] for p in cut.labels])
    totals = counts.sum(1, keepdims=True)
    shares = counts / np.where(totals, totals, np.nan)
    for label, share in enumerate(shares.T, 1):
        marker = "." if len(share) < 40 else ""
        axes.plot(cut.box[axis], share, marker=marker, color=colours[label], label=f"class {label}")
    if len(colours) <= _MAX_NUMBERED:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, frameon=False)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    title = [f"Class shares along {axis}", describe(cut.at), "centre only" * cut.cropped]
    finish_chart(axes, ", ".join(filter(None, title)), axis, "of the slice's voxels")


def _draw_boundaries(axes: Axes, axis: str, scene: Scene, colours: np.ndarray) -> None:
    indices = np.unique(np.linspace(0, scene.sizes[axis] - 1, 1000).astype(int))
    table = np.full((len(indices), len(colours) - 2), np.nan)
    for row, index in zip(table, indices, strict=True):
        fit = scene.fit_at({axis: index})
        if isinstance(fit, LevelFit) and fit.range is not None:
            # Outside its slice's range, a boundary only says that a class is absent.
            cuts = plottable(fit.thresholds)
            row[: len(cuts)] = np.where(
                (cuts >= fit.range[0]) & (cuts < fit.range[1]), cuts, np.nan
            )
    for boundary, colour in zip(table.T, colours[2:], strict=True):
        axes.plot(indices, boundary, marker="." if len(indices) < 40 else "", color=colour)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    finish_chart(axes, f"Where each class starts, along {axis}", axis, "value")
