"""Kernel sums over all pairs of weighted points.

Every argument has a leading batch axis; pad a shorter set of points with weight 0.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gpums.backend.cpu.device import Device
from gpums.backend.cpu.jit import repays_numba
from gpums.backend.types import Shifted
from gpums.base.arrays import MemoryArray

_TILE_PAIRS = 1 << 16  # stays in cache
_NUMPY_SECONDS = 2e-9  # a pair and dimension
_MIN_LOOP_TERMS = 1 << 18  # pairs × dimensions: less never repays compiling the loops


class Pairs(Device):
    free_pairs = 0

    def similarity(
        self, points: MemoryArray, weights: MemoryArray, scales: np.ndarray
    ) -> np.ndarray:
        """Σ_j w_j exp(-scale ‖x_j - x_k‖²) at each point x_k, as (batch, scales, points).

        `points` is (batch, points, dimensions), `weights` (batch, points) and `scales`
        (batch, scales).
        """
        points, weights = self.asarray(points, float), self.asarray(weights, float)
        if (offsets := _lattice_offsets(points)) is not None:
            return _correlated(_gaussians(scales[..., None] * offsets[:, None] ** 2), weights)
        totals = np.empty((*scales.shape, points.shape[1]))
        for x, w, row_scales, row in zip(points, weights, scales, totals, strict=True):
            if _repays_loops(len(x) * x.size):
                from gpums.backend.cpu.pair_loops import Leaves

                row[:] = Leaves.of(x, w).similarity(x, row_scales).T
                continue
            for tile in _tiles(len(x), len(x)):
                squares = _squared_distances(x[tile], x)
                for scale, total in zip(row_scales, row, strict=True):
                    total[tile] = np.exp(-scale * squares) @ w
        return totals

    def shift(
        self,
        points: MemoryArray,
        weights: MemoryArray,
        bandwidths: np.ndarray,
        seeds: MemoryArray | None = None,
        *,
        kernel: str = "gaussian",
        max_iter: int = 1,
        tolerance: float = 1e-3,
    ) -> Shifted:
        """Move each seed to the weighted mean around it, until a step is below `tolerance` × σ.

        `seeds` is (batch, seeds, dimensions), by default the points. `bandwidths` is (batch,).
        """
        points, weights = self.asarray(points, float), self.asarray(weights, float)
        positions = np.array(points if seeds is None else self.asarray(seeds, float))
        shape = positions.shape[:2]
        result = Shifted(positions, np.zeros(shape), np.zeros(shape, int), np.zeros(shape, bool))
        one_step = max_iter == 1 and seeds is None and kernel == "gaussian"
        if one_step and (offsets := _lattice_offsets(points)) is not None:
            near = _gaussians(0.5 * (offsets / bandwidths[:, None]) ** 2)
            sums = _correlated(np.stack([near * offsets, near], 1), weights)
            moves = sums[:, 0] / np.where(sums[:, 1] > 0, sums[:, 1], 1)
            settled = np.abs(moves) <= tolerance * bandwidths[:, None]
            return Shifted(points + moves[..., None], sums[:, 1], result.steps + 1, settled)
        for x, w, sigma, at, density, steps, converged in zip(
            points, weights, bandwidths, *result, strict=True
        ):
            step_sums: Callable[..., tuple[np.ndarray, np.ndarray]] = partial(_sums, x, w)
            if _repays_loops(len(at) * x.size * max_iter):
                from gpums.backend.cpu.pair_loops import Leaves

                step_sums = Leaves.of(x, w).sums
            moving: slice | np.ndarray = slice(None)
            for step in range(max_iter):
                pull, mass = step_sums(at[moving], sigma, kernel)
                move = pull / np.where(mass > 0, mass, 1)[:, None]
                at[moving] += move
                density[moving], steps[moving] = mass, step + 1
                converged[moving] = (move**2).sum(1) <= (tolerance * sigma) ** 2
                moving = np.flatnonzero(~converged)
                if not len(moving):
                    break
        return result


def _repays_loops(terms: int) -> bool:
    return terms >= _MIN_LOOP_TERMS and repays_numba(terms * _NUMPY_SECONDS)


def _lattice_offsets(points: np.ndarray) -> np.ndarray | None:
    """All differences of each set of evenly spaced 1-D points, whose sums are a convolution."""
    _, count, dimensions = points.shape
    if dimensions > 1 or count < 2:
        return None
    x = points[..., 0] - points[:, 0]
    steps = x[:, -1:] / (count - 1)
    offsets = np.arange(1 - count, count) * steps
    return offsets if (abs(x - offsets[:, count - 1 :]) <= 1e-11 * abs(steps)).all() else None


def _gaussians(exponents: np.ndarray) -> np.ndarray:
    """exp(-x), but 0 where products would be subnormal, which is many times slower."""
    return np.exp(-exponents, out=np.zeros(exponents.shape), where=exponents < 660)


def _correlated(kernels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each of `kernels` (batch, kernels, offsets) summed over its set's weights, at each point."""
    pairs = zip(kernels, weights, strict=True)
    return np.array([[np.correlate(kernel, w)[::-1] for kernel in own] for own, w in pairs])


def _sums(
    points: np.ndarray, weights: np.ndarray, seeds: np.ndarray, sigma: float, kernel: str
) -> tuple[np.ndarray, np.ndarray]:
    """Σ w g (x - seed) and Σ w g for each seed."""
    centre = seeds[0]
    moments = np.column_stack([(points - centre) * weights[:, None], weights])
    sums = np.empty((len(seeds), moments.shape[1]))
    for tile in _tiles(len(seeds), len(points)):
        squares = _squared_distances(seeds[tile], points)
        near = squares <= sigma**2 if kernel == "flat" else np.exp(squares * (-0.5 / sigma**2))
        sums[tile] = near @ moments
    return sums[:, :-1] - (seeds - centre) * sums[:, -1:], sums[:, -1]


def _squared_distances(seeds: np.ndarray, points: np.ndarray) -> np.ndarray:
    squares = (seeds[:, :1] - points[:, 0]) ** 2
    for axis in range(1, points.shape[1]):
        squares += (seeds[:, axis, None] - points[:, axis]) ** 2
    return squares


def _tiles(seeds: int, points: int) -> list[slice]:
    size = max(1, _TILE_PAIRS // points)
    return [slice(start, start + size) for start in range(0, seeds, size)]
