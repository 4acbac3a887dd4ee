"""From a histogram to the typical grey value of each phase.

The range is divided at its deep valleys, and each part is smoothed with a bandwidth of its own,
until none is left. `overlap` then finds the phases within each part.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from gpums.backend import Backend
from gpums.method.bandwidth import CCA
from gpums.stages.grey.density import Density, find_peaks, lowest_cell, smooth
from gpums.stages.grey.inliers import FEWEST_VOXELS, Inliers, cap_pile, inlier_range, level_spacing
from gpums.stages.grey.overlap import overlapping_phases

DEEP = 8.0  # peak over valley, for Gaussian phases about 5 deviations apart


def find_phases(
    backend: Backend, inliers: Inliers, bandwidth: CCA | float
) -> tuple[list[float], Density]:
    """The typical values from dark to bright, and the density of the whole range."""
    centres: list[float] = []
    parts, densities = [inliers], smooth(backend, [inliers], bandwidth)
    whole = densities[0]
    while True:
        smaller: list[Inliers] = []
        for part, density in zip(parts, densities, strict=True):
            if valleys := _deep_valleys(density, part):
                smaller += _divided(part, [density.value(cell + 1e-3) for cell in valleys])
            else:
                centres += map(density.value, overlapping_phases(density, part))
        centres += [part.levels[part.counts.argmax()] for part in smaller if len(part.levels) < 3]
        if not (parts := [part for part in smaller if len(part.levels) >= 3]):
            return sorted(centres), whole
        densities = smooth(backend, parts, bandwidth)


def _deep_valleys(density: Density, part: Inliers) -> list[int]:
    """At the scale that shows most. A peak too light to be a class joins the nearest other."""
    # Chance can put a handful anywhere, and the more so in the magnified tails of a part.
    handful = min(FEWEST_VOXELS / (1 if any(part.beyond) else 2), density.sums[0, -1] / 4)
    rows = density.heights
    left, right = np.maximum.accumulate(rows, 1), np.maximum.accumulate(rows[:, ::-1], 1)
    most: list[int] = []
    for heights in rows[(np.minimum(left, right[:, ::-1]) > DEEP * rows + handful).any(1)]:
        peaks = find_peaks(heights, DEEP, handful)
        if len(peaks) <= max(len(most), 1):
            continue
        valleys = [dark + heights[dark:bright].argmin() for dark, bright in pairwise(peaks)]
        sizes = np.diff(density.sums[0, [0, *valleys, -1]]).tolist()
        while len(peaks) > 1 and min(sizes) < part.least * (1 - 1e-9):
            light = sizes.index(min(sizes))
            size, peak = sizes.pop(light), peaks.pop(light)
            sizes[min(range(len(peaks)), key=lambda other: abs(peaks[other] - peak))] += size
        most = max(most, peaks, key=len)
    finest = rows[density.sigmas.index(min(density.sigmas))]  # a wider kernel moves the valley
    return [lowest_cell(finest, *pair) for pair in pairwise(most)]


def _divided(part: Inliers, cuts: list[float]) -> Iterator[Inliers]:
    """The pieces between `cuts`, each without its own outliers."""
    stops = sorted({0, *part.levels.searchsorted(cuts).tolist(), len(part.levels)})
    sizes = np.add.reduceat(part.counts, stops[:-1]).tolist()
    for index, (start, stop) in enumerate(pairwise(stops)):
        levels, counts = part.levels[start:stop], part.counts[start:stop]
        own = slice(*inlier_range(levels, counts, min(part.least / 2, sizes[index] / 8)))
        levels, counts = levels[own], counts[own].copy()
        spacing, top = level_spacing(levels, counts), counts.argmax()
        beyond = part.beyond[0] + sum(sizes[:index]), part.beyond[1] + sum(sizes[index + 1 :])
        piles = [part.piles[0] * (start == 0), part.piles[1] * (stop == stops[-1])]
        # A narrow phase that is clipped near its peak is too steep to pass in the whole range.
        if top == 0 and not beyond[0]:
            piles[0] += cap_pile(levels, counts, spacing)
        if top == len(counts) - 1 and not beyond[1]:
            piles[1] += cap_pile(-levels[::-1], counts[::-1], spacing)
        yield Inliers(levels, counts, spacing, part.least, (piles[0], piles[1]), beyond)
