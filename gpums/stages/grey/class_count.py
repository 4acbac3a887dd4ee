"""Reach a given number of classes from those that the data show."""

import heapq
import math
from itertools import pairwise

import numpy as np

from gpums.stages.grey.density import Density, vertex
from gpums.stages.grey.inliers import FEWEST_VOXELS, Inliers

# A cut at a foot has the shape's support, so it wins with a third of the best cut's variance.
_FOOT_BONUS = 3.0
_RELAXATIONS = 64


def merged(
    levels: np.ndarray,
    counts: np.ndarray,
    centres: np.ndarray,
    cuts: np.ndarray,
    n_classes: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Join the neighbours whose voxels move least on the way to their joint mean."""
    starts = np.append(0, levels.searchsorted(cuts, "right"))
    sizes = np.add.reduceat(counts, starts).astype(float)
    # However far away a small class lies, that must not outweigh two large ones.
    running = counts.cumsum()
    low, high = levels[running.searchsorted(running[-1] * np.array([0.01, 0.99]))]
    span = high - low or np.inf
    means = np.add.reduceat(levels.clip(low - span, high + span) * counts, starts) / sizes
    while len(centres) > n_classes:
        joint = sizes[:-1] + sizes[1:]
        dark = int((sizes[:-1] * sizes[1:] / joint * np.diff(means)).argmin())
        pair = slice(dark, dark + 2)
        centres = np.delete(centres, dark + int(sizes[dark] >= sizes[dark + 1]))
        means[dark], sizes[dark] = means[pair] @ sizes[pair] / joint[dark], joint[dark]
        means, sizes, cuts = (
            np.delete(means, dark + 1),
            np.delete(sizes, dark + 1),
            np.delete(cuts, dark),
        )
    return centres, cuts


def split(
    levels: np.ndarray,
    body: Inliers,
    density: Density | None,
    centres: np.ndarray,
    cuts: np.ndarray,
    n_classes: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Add the cuts that remove most variance. The clear cuts that are there stay."""
    sums = _Sums(levels, body)
    clear = _is_clear(sums, centres, cuts)
    centres, cuts = centres[np.append(True, clear) & np.append(clear, True)], cuts[clear]
    found = levels.searchsorted(cuts, "right")
    spare = levels.searchsorted(_feet(density, body.least) if density else [], "right").tolist()
    edges = [0, *found.tolist(), len(levels)]
    offers: list[tuple[float, int, int, int]] = []

    def offer(start: int, stop: int) -> None:
        if stop - start > 1:
            middle = sums.middle(start, stop)
            options = [(sums.gain(start, middle, stop), middle)]
            # Of the feet that are not the class's own edge, the clearest.
            for foot in spare:
                if start < foot < stop:
                    gain = math.sqrt(_FOOT_BONUS) * sums.gain(start, foot, stop)
                    if gain > options[0][0]:
                        options.append((gain, foot))
                        break
            gain, place = max(options)
            heapq.heappush(offers, (-gain, start, place, stop))

    for start, stop in pairwise(edges):
        offer(start, stop)
    while len(edges) <= n_classes:
        _, start, place, stop = heapq.heappop(offers)
        edges.append(place)
        offer(start, place)
        offer(place, stop)

    bounds = np.sort(edges)
    pinned = np.isin(bounds[1:-1], [*found, *spare])
    bounds = _relaxed(sums, bounds, pinned)
    new_cuts = (levels[bounds[1:-1] - 1] + levels[bounds[1:-1]]) / 2
    new_cuts = np.where(new_cuts < levels[bounds[1:-1]], new_cuts, levels[bounds[1:-1] - 1])
    new_cuts[bounds[1:-1].searchsorted(found)] = cuts
    new_centres = sums.means(bounds)
    new_centres[new_cuts.searchsorted(centres)] = centres
    return new_centres, new_cuts


def _feet(density: Density, least: float) -> list[float]:
    """The grey values where mean shift parts points at half the bandwidth, clearest first."""
    row = min(1, len(density.sigmas) - 1)
    apart = density.slope(row) * np.sqrt(density.heights[row] / max(least, FEWEST_VOXELS))
    tops = (apart[1:-1] > np.maximum(apart[:-2], 1)) & (apart[1:-1] >= apart[2:])
    cells = sorted((np.flatnonzero(tops) + 1).tolist(), key=lambda cell: -apart[cell])
    return [density.value(vertex(apart, cell)) for cell in cells]


class _Sums:
    """Running sums over the levels, in which those outside the body weigh next to nothing."""

    def __init__(self, levels: np.ndarray, body: Inliers) -> None:
        weights = np.zeros(len(levels))
        weights[levels.searchsorted(body.levels)] = body.counts
        self.levels = levels
        self.origin = float(body.levels[len(body.levels) // 2])
        self.sizes, self.moments = np.zeros((2, len(levels) + 1))
        weights.cumsum(out=self.sizes[1:])
        (weights * (levels - self.origin)).cumsum(out=self.moments[1:])

    def means(self, bounds: np.ndarray) -> np.ndarray:
        sizes, moments = self.sizes[bounds], self.moments[bounds]
        return self.origin + (moments[1:] - moments[:-1]) / np.maximum(sizes[1:] - sizes[:-1], 1)

    def middle(self, start: int, stop: int) -> int:
        """The first level above the mean, leaving a level on each side."""
        mean = self.origin + self._mean(start, stop)
        return min(max(int(self.levels.searchsorted(mean, "right")), start + 1), stop - 1)

    def gain(self, start: int, place: int, stop: int) -> float:
        """The square root of the squared error that a cut before level `place` removes."""
        dark, bright = self.sizes[place] - self.sizes[start], self.sizes[stop] - self.sizes[place]
        step = self._mean(place, stop) - self._mean(start, place)
        return math.sqrt(dark * bright / max(dark + bright, 1)) * step

    def _mean(self, start: int, stop: int) -> float:
        size = max(self.sizes[stop] - self.sizes[start], 1)
        return float((self.moments[stop] - self.moments[start]) / size)


def _is_clear(sums: _Sums, centres: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Whether the density at each cut is at most half of that at the denser centre beside it."""
    places, reach = np.array([centres[:-1], cuts, centres[1:]]), np.diff(centres) / 8
    above = sums.sizes[sums.levels.searchsorted(places + reach, "right")]
    dark, middle, bright = above - sums.sizes[sums.levels.searchsorted(places - reach)]
    return middle <= np.maximum(dark, bright) / 2


def _relaxed(sums: _Sums, bounds: np.ndarray, pinned: np.ndarray) -> np.ndarray:
    """Move each free cut to midway between its classes' means, as k-means does."""
    for _ in range(_RELAXATIONS):
        means = sums.means(bounds)
        moved = bounds.copy()
        free = sums.levels.searchsorted((means[:-1] + means[1:]) / 2, "right")
        moved[1:-1] = np.where(pinned, bounds[1:-1], free)
        if (moved == bounds).all() or (moved[1:] <= moved[:-1]).any():
            break
        bounds = moved
    return bounds
