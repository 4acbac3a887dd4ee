"""The paper's algorithm on weighted points in any number of dimensions.

Weights are positive, and coordinates are of moderate size, so that their squares stay finite.
"""

import math
from typing import NamedTuple

import numpy as np

from gpums.backend import Backend
from gpums.method.bandwidth import AHEAD, CCA, Bandwidth, choose_bandwidths
from gpums.method.points.cells import Cells, distinct, pooled, spread, thinned
from gpums.method.points.modes import MAX_ITER, Modes, find_modes
from gpums.method.points.nearest import nearest, prototypes

EXACT_POINTS = 5000  # more are pooled into cells
SAMPLE_POINTS = 1 << 14
_GRID_DIMENSIONS = 4  # with more, nearly every point has a cell of its own, so a sample is taken
_CELLS_PER_SPREAD = {1: 1024, 2: 32, 3: 10}  # for CCA; in more dimensions, as in three
_CELLS_PER_BANDWIDTH = {1: 64, 2: 8, 3: 2}  # the flat kernel's are half as wide
_ENOUGH_CELLS = 4096
_COMPANY = 1 / 64  # in bandwidths, for points that are not pooled


class Clusters(NamedTuple):
    modes: Modes
    labels: np.ndarray  # of the points
    landmarks: np.ndarray  # any other point is in the cluster of the nearest of these
    owners: np.ndarray  # the landmarks' clusters


def choose_bandwidth(
    backend: Backend,
    points: np.ndarray,
    weights: np.ndarray,
    bandwidth: CCA | float,
    *,
    exact: bool = False,
    limit: int = EXACT_POINTS,
    ahead: int = AHEAD,
) -> Bandwidth:
    if isinstance(bandwidth, CCA) and not exact:
        if len(points) > limit:
            points, weights = _thinned_if_wide(points, weights, 4 * limit)
            width = spread(points, weights) / _CELLS_PER_SPREAD[min(points.shape[1], 3)]
            points, weights = thinned(*pooled(points, weights, width or 1)[:2], limit)
        else:
            points, weights, _ = distinct(points, weights)
    return choose_bandwidths(backend, points[None], weights[None], bandwidth, ahead)[0]


def flat_radius(points: np.ndarray, weights: np.ndarray, sigma: float) -> float:
    """The radius of the flat kernel that stands for a Gaussian: σ √(d + 2) has its variance.

    Clusters fill few of many dimensions, and that radius would span them all. So past three, d
    is what the kernel sees: where points fill d dimensions, its neighbours lie σ √d away.
    """
    dimensions = float(points.shape[1])
    if dimensions > 3:
        points, weights, _ = distinct(*thinned(points, weights, EXACT_POINTS))
        points, weights = thinned((points - points[0]) / sigma, weights, 512)
        lengths = (points**2).sum(1)
        squares = lengths[:, None] + lengths - 2 * points @ points.T
        np.fill_diagonal(squares, squares.max())
        near = weights * np.exp((squares.min(1, keepdims=True) - squares) / 2)
        seen = np.average((near * squares).sum(1) / near.sum(1), weights=weights)
        dimensions = min(max(1.5 * seen, 3), dimensions)  # with room for the outer points
    return sigma * math.sqrt(dimensions + 2)


def _thinned_if_wide(
    points: np.ndarray, weights: np.ndarray, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    wide = points.shape[1] > _GRID_DIMENSIONS
    return thinned(points, weights, limit) if wide else (points, weights)


def grid_cells(
    points: np.ndarray, weights: np.ndarray, bandwidth: float, flat: bool = False
) -> tuple[Cells, float]:
    """Cells that are fine against the bandwidth, and how close their seeds must come to merge."""
    fineness = _CELLS_PER_BANDWIDTH[min(points.shape[1], 3)] * (1 + flat)
    cells = pooled(points, weights, bandwidth / fineness)
    # A Gaussian smooths a grid as wide as σ away; the flat kernel's seeds would stick to it.
    while len(cells.points) > _ENOUGH_CELLS and fineness > (4 if flat else 1):
        fineness //= 2
        coarser = pooled(cells.points, cells.weights, bandwidth / fineness)
        cells = coarser._replace(of_point=coarser.of_point[cells.of_point])
    return cells, 0.5 / fineness


def find_clusters(
    backend: Backend,
    points: np.ndarray,
    weights: np.ndarray,
    bandwidth: float,
    *,
    kernel: str = "gaussian",
    seeds: np.ndarray | None = None,
    max_iter: int = MAX_ITER,
    exact: bool = False,
) -> Clusters:
    """By the Gaussian kernel a point belongs to the mode that it climbs to.

    By the flat kernel, or from given seeds, it belongs to the nearest mode.
    """
    flat = kernel == "flat"
    sample, sample_weights = points, weights
    if exact:
        cells = Cells(points, weights, np.arange(len(points)))
        company = 0.0 if flat and seeds is None else None  # the flat kernel's paths soon coincide
    elif len(points) <= EXACT_POINTS:
        cells, company = distinct(points, weights), 0 if flat else _COMPANY
    else:
        sample, sample_weights = _thinned_if_wide(points, weights, SAMPLE_POINTS)
        cells, company = grid_cells(sample, sample_weights, bandwidth, flat)
        if flat and seeds is None:  # only the modes matter, and nearby seeds reach the same one
            seeds = pooled(cells.points, cells.weights, bandwidth / 2).points
    modes = find_modes(
        backend,
        cells.points,
        cells.weights,
        bandwidth,
        cells.points if seeds is None else seeds,
        kernel=kernel,
        max_iter=max_iter,
        company=company,
    )
    if not len(modes.centres):
        return Clusters(modes, np.full(len(points), -1), modes.centres, modes.of_seed[:0])
    if flat or seeds is not None:
        landmarks, owners = modes.centres, np.arange(len(modes.centres))
    elif sample is points:
        return Clusters(modes, modes.of_seed[cells.of_point], cells.points, modes.of_seed)
    else:
        landmarks, owners = prototypes(cells.points, cells.weights, modes.of_seed, 0.01, 256)
    return Clusters(modes, owners[nearest(points, landmarks)], landmarks, owners)
