"""From voxels to fits: choose the rule, and put its thresholds on the edges of bins."""

import math
from collections.abc import Sequence

import numpy as np

from gpums.backend import Backend
from gpums.base.errors import GpumsError
from gpums.blocks.voxels import Voxels
from gpums.stages.grey.auto import find_classes
from gpums.stages.grey.classes import Classes
from gpums.stages.grey.count import summarise
from gpums.stages.grey.fit import LevelFit, threshold_array
from gpums.stages.grey.histogram import EXACT_INTEGERS, Histogram
from gpums.stages.grey.tracking import track_classes
from gpums.stages.grey.valleys import find_valleys
from gpums.stages.options import Options


def fit_levels(sources: Sequence[Voxels], options: Options) -> list[LevelFit]:
    return fit_histograms(summarise(sources), sources[0], options)


def fit_histograms(histograms: list[Histogram], voxels: Voxels, options: Options) -> list[LevelFit]:
    """A fit for each of the histograms, which are those of `voxels` and their like."""
    if not any(len(histogram.counts) for histogram in histograms):
        raise nothing_usable(voxels)
    # Fits along `per_axis` share their phases; those along `independent_axis` do not.
    groups = 1 if options.independent_axis is None else voxels.fit_shape[0]
    size = len(histograms) // groups
    backend, dtype = voxels.backend, voxels.image.dtype.name
    with backend.active():
        return [
            fit
            for start in range(0, len(histograms), size)
            for fit in fit_group(backend, histograms[start : start + size], options, dtype)
        ]


def nothing_usable(voxels: Voxels) -> GpumsError:
    causes = {
        "outside the mask": voxels.mask is not None,
        f"equal to ignore_value ({voxels.ignore})": voxels.ignore is not None,
        "NaN or infinite": voxels.dtype.kind == "f",
    }
    every = " or ".join(cause for cause, possible in causes.items() if possible)
    return GpumsError(f"there is nothing to segment: every voxel is {every}")


def fit_group(
    backend: Backend, histograms: list[Histogram], options: Options, dtype: str
) -> list[LevelFit]:
    origin = max(histograms, key=lambda histogram: len(histogram.counts)).origin
    if histograms[0].low.dtype.kind != "f" and histograms[0].low.itemsize == 8:
        # Far from the origin, float64 cannot tell neighbouring integers apart.
        histograms = [histogram.pooled(histogram.levels(origin)) for histogram in histograms]
    points = [(histogram.levels(origin), histogram.counts) for histogram in histograms]
    found: Sequence[Classes | None]
    if not any(len(counts) for _, counts in points):
        found = [None] * len(points)
    elif options.boundaries == "valleys":
        found = [
            find_valleys(backend, *p, options.bandwidth) if len(p[0]) else None for p in points
        ]
    elif len(points) == 1:
        found = [find_classes(backend, *points[0], options.bandwidth, options.n_classes)]
    else:
        found = track_classes(backend, points, options.bandwidth, options.n_classes)
    return [
        on_bin_edges(classes, histogram, levels, origin, dtype)
        if classes and len(levels)
        else LevelFit.from_thresholds([])
        for classes, histogram, (levels, _) in zip(found, histograms, points, strict=True)
    ]


def on_bin_edges(
    classes: Classes, histogram: Histogram, levels: np.ndarray, origin: int, dtype: str
) -> LevelFit:
    """No threshold splits a bin, so the counts are exact and the devices agree."""
    low, high, counts = histogram
    below = np.searchsorted(levels, classes.thresholds, "right")
    below = below[below < len(levels)]  # classes above the brightest voxel are left out
    ends = low[0].item(), high[-1].item()
    wide = low.dtype.kind != "f" and (origin or max(map(abs, ends)) > EXACT_INTEGERS)
    thresholds = []
    for threshold, index in zip(classes.thresholds.tolist(), below.tolist(), strict=False):
        threshold = origin + math.floor(threshold) if wide else threshold
        if threshold >= (above := low[index].item()):
            threshold = above - 1 if wide else math.nextafter(above, -math.inf)
        thresholds.append(max(threshold, high[index - 1].item()) if index else threshold)
    running = np.concatenate([[0], np.cumsum(counts)])
    return LevelFit(
        threshold_array(thresholds) if wide else np.array(thresholds, float),
        classes.modes[: len(below) + 1] + float(origin),
        np.diff(running[np.concatenate([[0], below, [-1]])]),
        histogram,
        bandwidth=float(classes.bandwidth),
        gamma=classes.gamma,
        sweep=classes.sweep,
        dtype=dtype,
        range=ends,
    )
