"""The default rule for several channels.

Mean shift at the CCA bandwidth proposes classes. One that hides a deep valley is cut again, and
neighbours with no valley between them are joined.
"""

from typing import NamedTuple

import numpy as np

from gpums.backend import Backend
from gpums.method.bandwidth import CCA, Bandwidth
from gpums.method.points.cells import centroids, numbered, pooled, spread, thinned
from gpums.method.points.clusters import choose_bandwidth
from gpums.method.points.modes import find_modes
from gpums.method.points.nearest import nearest, prototypes
from gpums.stages.colour.mixtures import without_mixtures
from gpums.stages.colour.separation import (
    covariance,
    joined,
    mean,
    members,
    separated,
    whitening,
)

_POINTS = 2048  # that CCA and mean shift see, as cells or, in many dimensions, as a sample
_FEWEST_SAMPLED = 8
_STRAY_SHARE = 0.03  # of the smaller of two classes, that prototypes may give to the wrong one
_PROTOTYPES_A_CLASS = 5
_FEWEST_TO_JUDGE = 256  # with fewer points no valley is sure, so mean shift alone decides
_LEAST_SCATTER = 1e-80  # keeps distances finite
_LLOYD_STEPS = 12
_MODE_STEPS = 8


class Regions(NamedTuple):
    """A point x has the class of the prototype nearest to x @ metric."""

    metric: np.ndarray
    prototypes: np.ndarray
    owners: np.ndarray

    def classes(self, points: np.ndarray) -> np.ndarray:
        return self.owners[nearest(points @ self.metric, self.prototypes)]


def colour_bandwidth(backend: Backend, points: np.ndarray, bandwidth: CCA | float) -> Bandwidth:
    ones = np.ones(len(points))
    cells = pooled(points, ones, spread(points, ones) / 6 or 1)  # about σ/2 wide
    return choose_bandwidth(backend, *cells[:2], bandwidth, limit=_POINTS)


def find_colours(
    backend: Backend, points: np.ndarray, sigma: float, grain: np.ndarray, least: int, look: bool
) -> np.ndarray:
    """The class of each point. `look` says whether to look for detail finer than `sigma`."""
    classes = _basins(backend, points, sigma, least)
    if len(points) < _FEWEST_TO_JUDGE:
        return classes
    if not look:
        return joined(points, classes, grain, least)
    classes = joined(points, separated(points, classes, grain, least, sigma), grain, least)
    return without_mixtures(points, classes)


def _basins(backend: Backend, points: np.ndarray, sigma: float, least: int) -> np.ndarray:
    """The mode that each point climbs to, or the nearest one that `least` points reach."""
    cells = pooled(points, np.ones(len(points)), sigma / 2)
    coarse = pooled(cells.points, cells.weights, sigma)  # the kernel smooths this grid away
    sample = thinned(coarse.points, coarse.weights, _POINTS)
    sparse = sample[0] is not coarse.points
    seeds, weights = sample if sparse else cells[:2]
    modes = find_modes(backend, *sample, sigma, seeds, company=1 / 4)
    sizes = np.bincount(modes.of_seed, weights)
    if sparse:  # a lone point of such a sample is a mode by chance
        least = max(least, _FEWEST_SAMPLED * len(points) // _POINTS)
    large = np.flatnonzero((sizes >= least) | (sizes == sizes.max()))
    basins = nearest(modes.centres, modes.centres[large])[modes.of_seed]
    limit = _PROTOTYPES_A_CLASS * len(large)
    places, owners = prototypes(seeds, weights, basins, _STRAY_SHARE, limit)
    return numbered(owners[nearest(points, places)])


def with_count(points: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    """Exactly `count` classes, by the joins that add least variance or the cuts that remove most.

    Fewer, if the points differ too little for float64 to cut them.
    """
    groups = members(classes)
    centres, sizes, _ = centroids(points, np.ones(len(points)), classes)
    while len(groups) > count:
        costs = ((centres[:, None] - centres) ** 2).sum(2) / (1 / sizes[:, None] + 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        a, b = sorted(divmod(int(costs.argmin()), len(groups)))
        centres[a] = np.average(centres[[a, b]], 0, sizes[[a, b]])
        sizes[a] += sizes[b]
        groups[a] = np.concatenate([groups[a], groups.pop(b)])
        centres, sizes = np.delete(centres, b, 0), np.delete(sizes, b)
    cuts = [_best_cut(points, own) for own in groups] if len(groups) < count else []
    cut_from = [False] * len(groups)
    while len(groups) < count:
        best = int(np.argmax([gain for gain, _ in cuts]))
        if len(parts := cuts[best][1]) == 1:
            break
        groups[best : best + 1], cut_from[best : best + 1] = parts, [True, True]
        cuts[best : best + 1] = [_best_cut(points, own) for own in parts]
    classes = np.empty_like(classes)
    for number, own in enumerate(groups):
        classes[own] = number
    if len(cut := np.flatnonzero(cut_from)):
        own = np.concatenate([groups[number] for number in cut])
        classes[own] = cut[_settled(points.take(own, 0), np.searchsorted(cut, classes[own]))]
    return classes


def _best_cut(points: np.ndarray, own: np.ndarray) -> tuple[float, list[np.ndarray]]:
    """Otsu's cut along the widest axis: the variance that it removes, and the two parts."""
    offsets = points.take(own, 0) - points[own[0]]
    along = offsets @ np.linalg.eigh(covariance(offsets))[1][:, -1]
    ordered = np.sort(along)
    if ordered[0] == ordered[-1]:
        return -1.0, [own]
    below = np.arange(1, len(own))
    gains = np.cumsum(ordered - ordered.mean())[:-1] ** 2 * len(own) / (below * (len(own) - below))
    place = np.where(ordered[1:] > ordered[:-1], gains, -1).argmax()
    return gains[place], [own[along <= ordered[place]], own[along > ordered[place]]]


def _settled(points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Lloyd's steps, for as long as they leave no class empty."""
    for _ in range(_LLOYD_STEPS):
        centres = centroids(points, np.ones(len(points)), classes).points
        moved = nearest(points, centres)
        if not np.bincount(moved, minlength=len(centres)).all():
            break
        classes, changed = moved, np.count_nonzero(moved != classes)
        if changed <= len(points) // 1000:
            break
    return classes


def regions_of(points: np.ndarray, classes: np.ndarray, grain: np.ndarray) -> Regions:
    """A few prototypes that give the points their classes.

    Distances are in units of the scatter within classes.
    """
    ones, identity = np.ones(len(points)), np.eye(points.shape[1])
    centres = centroids(points, ones, classes).points
    scatter = covariance(points - centres.take(classes, 0))
    metric = whitening(scatter + (1e-6 * np.trace(scatter) + _LEAST_SCATTER) * identity, grain)
    metric /= max(np.abs(centres @ metric).max(), 1)
    wrong = nearest(points @ metric, centres @ metric) != classes
    if not wrong.any():
        return Regions(metric, centres @ metric, np.arange(len(centres)))
    # A few points stand for each class, and as many for those of it that need more prototypes.
    strata = [own for own in members(2 * classes + wrong) if len(own)]
    drawn = [thinned(own, ones[: len(own)], _POINTS // 2) for own in strata]
    kept, weights = map(np.concatenate, zip(*drawn, strict=True))
    limit = _PROTOTYPES_A_CLASS * len(centres)
    found = prototypes(points[kept] @ metric, weights, classes[kept], _STRAY_SHARE, limit)
    return Regions(metric, *found)


def mode_of(
    backend: Backend, points: np.ndarray, colours: np.ndarray, own: np.ndarray, sigma: float
) -> np.ndarray:
    """The most typical of a class's `own` among the `colours`, which lie at `points`."""
    own = own[:: -(-len(own) // _POINTS)]
    points, colours = points[own], colours[own].astype(float)
    offsets = points - mean(points)
    sigma = np.sqrt(min((offsets**2).sum(1).mean(), sigma * sigma) + _LEAST_SCATTER)
    seed = points[(offsets**2).sum(1).argmin()]
    ones = np.ones((1, len(points)))
    peak = backend.shift(
        points[None], ones, np.array([sigma]), seed[None, None], max_iter=_MODE_STEPS
    )
    near = np.exp(-0.5 * ((points - peak.positions[0]) ** 2).sum(1) / sigma**2)
    typical = colours[near.argmax()]
    return typical + 2 * (near / near.sum() @ (colours / 2 - typical / 2))
