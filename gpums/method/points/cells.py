"""Fewer weighted points that stand for many."""

import math
from typing import NamedTuple

import numpy as np

_DENSE_CELLS = 4  # for each point: a grid up to this size is counted, and a larger one is sorted
_GOLDEN = (math.sqrt(5) - 1) / 2


class Cells(NamedTuple):
    points: np.ndarray  # (cells, dimensions)
    weights: np.ndarray
    of_point: np.ndarray  # the cell that each given point is in


def distinct(points: np.ndarray, weights: np.ndarray) -> Cells:
    """Identical points as one, in lexical order."""
    order = np.lexsort(points.T[::-1])
    ordered = points[order]
    fresh = np.r_[True, (ordered[1:] != ordered[:-1]).any(1)]
    of_point = np.empty(len(points), np.intp)
    of_point[order] = np.cumsum(fresh) - 1
    return Cells(ordered[fresh], np.bincount(of_point, weights), of_point)


def pooled(points: np.ndarray, weights: np.ndarray, width: float) -> Cells:
    """The centroid and weight of each occupied cell of a grid. Weights must be positive."""
    keys, size = np.zeros(len(points), np.int64), 1
    for column in points.T:
        steps = column - column.min()
        np.floor(np.divide(steps, width, out=steps), out=steps)
        if (length := steps.max() + 1) > len(points):  # mostly empty, perhaps past any integer
            values, steps = np.unique(steps, return_inverse=True)
            length = len(values)
        if size * int(length) >= 1 << 62:
            keys, size = _renumbered(keys, size)
        keys *= int(length)
        keys += steps.astype(np.int64)
        size *= int(length)
    return centroids(points, weights, _renumbered(keys, size)[0])


def centroids(points: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> Cells:
    """The groups, which are numbered from 0 without a gap, as cells."""
    totals = np.bincount(groups, weights)
    # Offsets from a member keep the digits, and give identical points back exactly.
    members = np.empty(len(totals), np.intp)
    members[groups] = np.arange(len(groups))
    means = points[members]
    for column, mean in zip(points.T, means.T, strict=True):
        mean += np.bincount(groups, (column - mean.take(groups)) * weights) / totals
    return Cells(means, totals, groups)


def numbered(classes: np.ndarray) -> np.ndarray:
    """The same groups, numbered without a gap."""
    return (np.cumsum(np.bincount(classes) > 0) - 1)[classes]


def _renumbered(keys: np.ndarray, size: int) -> tuple[np.ndarray, int]:
    if size > max(_DENSE_CELLS * len(keys), 1 << 16):
        values, numbers = np.unique(keys, return_inverse=True)
        return numbers, len(values)
    occupied = np.zeros(size, bool)
    occupied[keys] = True
    places = np.flatnonzero(occupied)
    numbers = np.empty(size, np.intp)
    numbers[places] = np.arange(len(places))
    return numbers[keys], len(places)


def thinned(points: np.ndarray, weights: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `limit` of the points, drawn evenly by weight, with weights that keep the total."""
    if len(points) <= limit:
        return points, weights
    running = np.cumsum(weights)
    strata = np.arange(limit)
    draws = (strata + strata * _GOLDEN % 1) * (running[-1] / limit)  # no period to lock on to
    chosen, times = np.unique(np.searchsorted(running, draws, "right"), return_counts=True)
    return points[chosen], times * (running[-1] / limit)


def spread(points: np.ndarray, weights: np.ndarray) -> float:
    """√β: the root mean square distance from the mean."""
    shares = weights / weights.sum()
    return math.sqrt(sum(shares @ (column - shares @ column) ** 2 for column in points.T))
