"""The paper's rule: one class for each mode that mean shift reaches.

In one dimension Gaussian mean shift keeps the order of points, so a class is the interval between
two valleys. Valleys and modes are the roots of the drift m(x) - x, and finding roots is both
quicker and more exact than climbing from every level.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gpums.backend import Backend
from gpums.method.bandwidth import CCA, choose_bandwidths, standardise
from gpums.stages.grey.classes import Classes

EXACT_LEVELS = 4096  # more are pooled into cells that are fine against σ
_CELLS_PER_SIGMA = 64
_PROBES_PER_SIGMA = 16
_REACH = 30  # in σ: past it the Gaussian nears the smallest float64
_PROBES_A_CALL = 512


def find_valleys(
    backend: Backend, levels: np.ndarray, counts: np.ndarray, bandwidth: CCA | float
) -> Classes:
    weights = counts / counts.sum()
    points, point_weights = _pooled_for_sweep(levels, weights)
    (chosen,) = choose_bandwidths(backend, points[None, :, None], point_weights[None], bandwidth)
    gaps = np.diff(levels / 2) > _REACH * chosen.sigma  # halved, so that they stay finite
    starts = np.flatnonzero(np.r_[True, gaps])
    modes, thresholds = [], []
    for start, stop in zip(starts, [*starts[1:], len(levels)], strict=True):
        if start:
            thresholds.append([levels[start - 1] / 2 + levels[start] / 2])
        x = (levels[start:stop] - levels[start]) / chosen.sigma
        peaks, valleys = _roots(backend, x, weights[start:stop])
        modes.append(levels[start] + peaks * chosen.sigma)
        thresholds.append(levels[start] + valleys * chosen.sigma)
    return Classes(np.concatenate(modes), np.concatenate(thresholds), *chosen)


def _pooled(x: np.ndarray, weights: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centroid and weight of each run of equal `cells`."""
    starts = np.flatnonzero(np.r_[True, cells[1:] != cells[:-1]])
    totals = np.add.reduceat(weights, starts)
    return np.add.reduceat(x * weights, starts) / totals, totals


def _pooled_for_sweep(levels: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(levels) <= EXACT_LEVELS:
        return levels, weights
    scaled = standardise(levels[None, :, None], weights[None])[0].ravel()
    cells = np.floor(scaled * 256)
    while np.count_nonzero(np.diff(cells)) >= EXACT_LEVELS:
        cells //= 2
    return _pooled(levels, weights, cells)


def _roots(backend: Backend, x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The modes that points `x` reach with σ = 1, and the valleys between them."""
    if len(x) == 1:
        return x, x[:0]
    points = (x, weights)
    if len(x) > EXACT_LEVELS:
        points = _pooled(x, weights, np.floor(x * _CELLS_PER_SIGMA))
    drift = partial(_drift, backend, *points)
    # Every mode lies within σ of a point.
    cells = np.unique(np.unique(np.floor(x))[:, None] + np.arange(-1, 3))
    probes = (cells[:, None] + np.arange(_PROBES_PER_SIGMA) / _PROBES_PER_SIGMA).ravel()
    rising = drift(probes) > 0
    turns = np.flatnonzero(rising[:-1] != rising[1:])
    roots = _refined(drift, probes[turns], probes[turns + 1], rising[turns])
    peaks, valleys = roots[::2], roots[1::2]
    reached = np.unique(np.searchsorted(valleys, x))
    return peaks[reached], valleys[reached[:-1]]


def _refined(
    drift: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray, rising: np.ndarray
) -> np.ndarray:
    """Narrow each bracket to the place where the drift stops being `rising`, or starts to."""
    parts = 16
    fractions = np.arange(1, parts) / parts
    while (width := high - low).max() > 1e-6:
        inside = drift((low[:, None] + width[:, None] * fractions).ravel()).reshape(len(low), -1)
        before = ((inside > 0) == rising[:, None]).sum(1)
        low = low + width * before / parts
        high = low + width / parts
    return np.where(rising, (low + high) / 2, high)  # a level on a valley joins the lower class


def _drift(backend: Backend, x: np.ndarray, weights: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """m(x) - x at ascending `probes`, rounded so that the devices' last digits do not decide."""
    drifts = []
    for start in range(0, len(probes), _PROBES_A_CALL):
        seeds = probes[start : start + _PROBES_A_CALL]
        near = slice(*np.searchsorted(x, [seeds[0] - 2 * _REACH, seeds[-1] + 2 * _REACH]))
        points = (x[near] - seeds[0])[None, :, None]
        seeds = (seeds - seeds[0])[None, :, None]
        moved = backend.shift(points, weights[None, near], np.ones(1), seeds).positions
        drifts.append((moved - seeds).ravel())
    return np.round(np.concatenate(drifts), 10)
