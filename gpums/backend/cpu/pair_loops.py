"""Numba loops over all pairs of points. Importing this module loads Numba.

Points are sorted into compact leaves, and a leaf is skipped where all of it together is below
float64's rounding of the sum.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpums.backend.cpu.jit import jit
from gpums.backend.threads import thread_count, thread_map

_LEAF = 128
_NEGLIGIBLE = 42.0  # e⁻⁴² of a sum, even a hundred times over, changes none of its digits
_PAIRS_A_TASK = (1 << 17, 1 << 26)  # enough to repay waking a thread; few enough to interrupt
_LOG_2_HIGH, _LOG_2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2.0**52 + 1023  # adding it leaves a float's biased exponent in the low bits
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))

_in_any_order = partial(jit, fastmath={"reassoc", "contract", "nsz"})  # so that sums vectorise


class Leaves(NamedTuple):
    points: np.ndarray  # (leaves, dimensions, _LEAF)
    weights: np.ndarray  # (leaves, _LEAF)
    low: np.ndarray  # (dimensions, leaves), like `high`: the bounding boxes
    high: np.ndarray
    log_weights: np.ndarray  # (leaves,)

    @classmethod
    def of(cls, points: np.ndarray, weights: np.ndarray) -> "Leaves":
        count = -(-len(points) // _LEAF)
        order = np.pad(_compact_order(points), (0, count * _LEAF - len(points)), "edge")
        weights = weights[order]
        weights[len(points) :] = 0
        weights = weights.reshape(count, _LEAF)
        leaves = points[order].reshape(count, _LEAF, -1).transpose(0, 2, 1).copy()
        with np.errstate(divide="ignore"):
            log_weights = np.log(weights.sum(1))
        return cls(leaves, weights, leaves.min(2).T.copy(), leaves.max(2).T.copy(), log_weights)

    def similarity(self, seeds: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """Σ w exp(-scale d²), as (seeds, scales)."""
        return self._for_each(_similarity, seeds, len(scales), np.array(scales, float))

    def sums(self, seeds: np.ndarray, sigma: float, kernel: str) -> tuple[np.ndarray, np.ndarray]:
        """Σ w g (x - seed) and Σ w g for each seed."""
        flat = kernel == "flat"
        scale = float(sigma**2 if flat else 0.5 / sigma**2)
        sums = self._for_each(_sums, seeds, seeds.shape[1] + 1, scale, flat)
        return sums[:, :-1], sums[:, -1]

    def _for_each(
        self, loop: Callable[..., None], seeds: np.ndarray, width: int, *arguments: object
    ) -> np.ndarray:
        out, seeds = np.zeros((len(seeds), width)), np.array(seeds, order="C")
        fewest, most = (-(-pairs // self.weights.size) for pairs in _PAIRS_A_TASK)
        size = min(max(-(-len(seeds) // (2 * thread_count())), fewest), most)
        parts = [slice(start, start + size) for start in range(0, len(seeds), size)]
        list(thread_map(lambda part: loop(*self, seeds[part], *arguments, out[part]), parts))
        return out


def _compact_order(points: np.ndarray) -> np.ndarray:
    """The order of a k-d tree whose leaves are full."""
    columns, order = points.T.copy(), np.arange(len(points))
    spans = [(0, len(points))]
    while spans:
        start, stop = spans.pop()
        if (leaves := -(-(stop - start) // _LEAF)) > 1:
            own, half = order[start:stop], leaves // 2 * _LEAF
            widest = np.ptp(columns.take(own[:: leaves // 2], 1), axis=1).argmax()
            own[:] = own[columns[widest].take(own).argpartition(half)]
            spans += [(start, start + half), (start + half, stop)]
    return order


@partial(jit, fastmath={"contract"})
def _gaussians(squares: np.ndarray, scale: float, weights: np.ndarray, near: np.ndarray) -> None:
    """The C library's exp does not vectorise, so this is 2ⁿ times a polynomial."""
    for j in range(len(near)):
        x = -scale * squares[j]
        rounded = x * (1 / math.log(2)) + _ROUNDER
        rest = x - (rounded - _ROUNDER) * _LOG_2_HIGH - (rounded - _ROUNDER) * _LOG_2_LOW
        series = 0.0
        for coefficient in _TAYLOR:
            series = series * rest + coefficient
        power = np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)
        value = series * power * weights[j]
        near[j] = value if x > -708 else 0.0


@jit
def _gaps(low: np.ndarray, high: np.ndarray, seed: np.ndarray, gaps: np.ndarray) -> int:
    """The squared distance to each leaf's box, and the nearest leaf."""
    gaps[:] = 0
    for axis in range(len(seed)):
        at = seed[axis]
        for leaf in range(len(gaps)):
            gap = max(max(low[axis, leaf] - at, at - high[axis, leaf]), 0.0)
            gaps[leaf] += gap * gap
    return int(gaps.argmin())


@jit
def _squares(points: np.ndarray, leaf: int, seed: np.ndarray, squares: np.ndarray) -> None:
    at = seed[0]
    for j in range(len(squares)):
        squares[j] = (points[leaf, 0, j] - at) ** 2
    for axis in range(1, len(seed)):
        at = seed[axis]
        for j in range(len(squares)):
            squares[j] += (points[leaf, axis, j] - at) ** 2


@_in_any_order
def _total(values: np.ndarray) -> float:
    total = 0.0
    for j in range(len(values)):
        total += values[j]
    return total


@_in_any_order
def _add_pull(
    points: np.ndarray, leaf: int, seed: np.ndarray, near: np.ndarray, pull: np.ndarray
) -> None:
    for axis in range(len(seed)):
        at, total = seed[axis], 0.0
        for j in range(len(near)):
            total += near[j] * (points[leaf, axis, j] - at)
        pull[axis] += total


@jit
def _similarity(
    points: np.ndarray,
    weights: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    log_weights: np.ndarray,
    seeds: np.ndarray,
    scales: np.ndarray,
    totals: np.ndarray,
) -> None:
    gaps, squares, near = np.empty(len(points)), np.empty(_LEAF), np.empty(_LEAF)
    floors = np.empty(len(scales))
    for index, seed in enumerate(seeds):
        nearest = _gaps(low, high, seed, gaps)
        floors[:] = -np.inf
        for turn in range(len(points)):
            leaf = nearest if turn == 0 else 0 if turn == nearest else turn
            measured = False
            for column, scale in enumerate(scales):
                if log_weights[leaf] - scale * gaps[leaf] <= floors[column]:
                    continue
                if not measured:
                    _squares(points, leaf, seed, squares)
                    measured = True
                _gaussians(squares, scale, weights[leaf], near)
                totals[index, column] += _total(near)
                if turn == 0:
                    floors[column] = np.log(totals[index, column]) - _NEGLIGIBLE


@jit
def _sums(
    points: np.ndarray,
    weights: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    log_weights: np.ndarray,
    seeds: np.ndarray,
    scale: float,
    flat: bool,
    sums: np.ndarray,
) -> None:
    gaps, squares, near = np.empty(len(points)), np.empty(_LEAF), np.empty(_LEAF)
    for index, seed in enumerate(seeds):
        nearest = _gaps(low, high, seed, gaps)
        floor, own = -np.inf, sums[index]
        for turn in range(len(points)):
            leaf = nearest if turn == 0 else 0 if turn == nearest else turn
            if gaps[leaf] > scale if flat else log_weights[leaf] - scale * gaps[leaf] <= floor:
                continue
            _squares(points, leaf, seed, squares)
            if flat:
                for j in range(len(near)):
                    weight = weights[leaf, j]
                    near[j] = weight if squares[j] <= scale else 0.0
            else:
                _gaussians(squares, scale, weights[leaf], near)
            mass = _total(near)
            if mass > 0:
                _add_pull(points, leaf, seed, near, own)
                own[-1] += mass
            if turn == 0:
                floor = np.log(own[-1]) - _NEGLIGIBLE
