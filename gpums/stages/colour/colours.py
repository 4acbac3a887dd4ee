"""The default rule for several channels.

Mean shift at the CCA bandwidth proposes classes. One that hides a deep valley is cut again, and
neighbours with no valley between them are joined.
"""

from typing import NamedTuple

import numpy as np

from gpums.backend import Backend
from gpums.method.bandwidth import CCA, Bandwidth
from gpums.method.points.cells import centroids, distinct, numbered, pooled, thinned
from gpums.method.points.clusters import choose_bandwidth
from gpums.method.points.modes import find_modes
from gpums.method.points.nearest import nearest, prototypes
from gpums.stages.colour.mixtures import without_mixtures
from gpums.stages.colour.separation import (
    DEEP,
    covariance,
    is_flat_topped,
    joined,
    mean,
    members,
    separated,
    whitening,
)

_POINTS = 2048  # that CCA and mean shift see, as cells or, in many dimensions, as a sample
_CELLS_A_SIGMA = 2
_SEEDS_A_SIGMA = 4  # seeds lie closer, because they draw the boundaries
_SEEDS = 8192
_FEWEST_SAMPLED = 8
_STRAY_SHARE = 0.03  # of the smaller of two classes, that prototypes may give to the wrong one
_PROTOTYPES_A_CLASS = 10
_FEWEST_TO_JUDGE = 256  # with fewer points no valley is sure, so mean shift alone decides
_CROWD_POINTS = 8192
_CROWD_PARTS = 16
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
    return choose_bandwidth(backend, points, np.ones(len(points)), bandwidth, limit=_POINTS)


def find_colours(
    backend: Backend, points: np.ndarray, sigma: float, grain: np.ndarray, least: int, look: bool
) -> np.ndarray:
    """The class of each point. `look` says whether to look for detail finer than `sigma`."""
    classes = _basins(backend, points, sigma, least)
    if len(points) < _FEWEST_TO_JUDGE:
        return classes
    if not look:
        return joined(points, classes, grain, least)
    classes = separated(points, classes, grain, least)
    for own in members(classes):
        parts = _crowd(points.take(own, 0), grain, least)
        classes[own] = np.where(parts > 0, classes.max() + parts, classes[own])
    return without_mixtures(points, joined(points, classes, grain, least))


def _basins(backend: Backend, points: np.ndarray, sigma: float, least: int) -> np.ndarray:
    """The mode that each point climbs to, or the nearest one that `least` points reach."""
    seeds = pooled(points, np.ones(len(points)), sigma / _SEEDS_A_SIGMA)
    cells = pooled(seeds.points, seeds.weights, sigma / _CELLS_A_SIGMA)
    if len(seeds.points) > _SEEDS:
        seeds = cells._replace(of_point=cells.of_point[seeds.of_point])
    sample = thinned(cells.points, cells.weights, _POINTS)
    starts, weights = sample if len(seeds.points) > _SEEDS else seeds[:2]
    modes = find_modes(backend, *sample, sigma, starts, company=0.5 / _SEEDS_A_SIGMA)
    sizes = np.bincount(modes.of_seed + 1, weights)[1:]
    if sample[0] is not cells.points:  # a lone point of a sparse sample is a mode by chance
        least = max(least, _FEWEST_SAMPLED * len(points) // _POINTS)
    large = np.flatnonzero((sizes >= least) | (sizes == sizes.max()))
    basins = np.searchsorted(large, modes.of_seed)
    strays = ~np.isin(modes.of_seed, large)
    basins[strays] = nearest(starts[strays], modes.centres[large])
    if starts is seeds.points:
        return basins[seeds.of_point]
    places, owners = prototypes(
        starts, weights, basins, _STRAY_SHARE, _PROTOTYPES_A_CLASS * len(large)
    )
    return numbered(owners[nearest(points, places)])


def _crowd(points: np.ndarray, grain: np.ndarray, least: int) -> np.ndarray:
    """Phases so many and so close that they overlap along every direction.

    Cut the class into more parts than it has phases, and join those with no deep valley between.
    """
    step = -(-len(points) // _CROWD_POINTS)
    few, whole = points[::step], np.zeros(len(points), np.intp)
    if len(few) < _FEWEST_TO_JUDGE or not is_flat_topped(few, grain):
        return whole
    count = min(
        _CROWD_PARTS, len(distinct(few[:_FEWEST_TO_JUDGE], np.ones(_FEWEST_TO_JUDGE)).points)
    )
    parts = joined(few, with_count(few, whole[::step], count), grain, least, DEEP)
    if not parts.any():
        return whole
    return numbered(nearest(points, centroids(few, np.ones(len(few)), parts).points))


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

    Distances are in units of the scatter within classes, unless plain ones serve clearly better.
    """
    ones, identity = np.ones(len(points)), np.eye(points.shape[1])
    centres = centroids(points, ones, classes).points
    scatter = covariance(points - centres.take(classes, 0))
    white = whitening(scatter + (1e-6 * np.trace(scatter) + _LEAST_SCATTER) * identity, grain)
    white /= max(np.abs(centres @ white).max(), 1)
    metric, wrong = white, nearest(points @ white, centres @ white) != classes
    if wrong.any():
        plain = nearest(points, centres) != classes
        metric, wrong = (identity, plain) if 2 * plain.sum() < wrong.sum() else (white, wrong)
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
