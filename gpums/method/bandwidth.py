"""Correlation comparison (CCA): equations 7 to 10 of Li and Li (2012)."""

import math
import warnings
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpums.backend import Backend
from gpums.base.errors import GpumsError, GpumsWarning

MAX_STEPS = 200
_MAX_GAMMAS_A_CALL = 8
_MAX_FREE_GAMMAS = 16  # which a GPU tries in the time of one, sparing a round trip


def is_positive(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


@dataclass(frozen=True, kw_only=True)
class CCA:
    """Choose the bandwidth by correlation comparison.

    γ grows from `start` by `step` until the total similarities at γ and at γ + step correlate
    by at least `threshold`. The bandwidth is then σ = √(β / 2γ), where β is the variance.

    Examples
    --------
    >>> CCA(threshold=0.99)
    CCA(start=5.0, step=5.0, threshold=0.99)
    """

    start: float = 5.0
    step: float = 5.0
    threshold: float = 0.97

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not is_positive(value):
                raise GpumsError(f"CCA's {name} must be a positive number, not {value!r}")
        if self.threshold > 1:
            raise GpumsError(f"CCA's threshold is a correlation, at most 1, not {self.threshold}")


@dataclass(frozen=True)
class Sweep:
    """The γ values that CCA tried. The last one is its choice."""

    gammas: tuple[float, ...]
    correlations: tuple[float, ...]  # of the similarity at γ with that at γ + step
    capped: bool = False  # it stopped at MAX_STEPS, not at the threshold


class Bandwidth(NamedTuple):
    sigma: float
    gamma: float | None = None  # None, like the sweep, when σ was given
    sweep: Sweep | None = None


def check_bandwidth(bandwidth: Any) -> None:
    if not isinstance(bandwidth, CCA) and not is_positive(bandwidth):
        raise GpumsError(f"bandwidth must be CCA() or a positive number, not {bandwidth!r}")


def standardise(points: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each set of points with mean 0 and β = 1, and its √β. Identical points count as β = 1."""
    points = points / 2 - points[np.arange(len(points)), shares.argmax(1), None] / 2
    size = np.abs(points).max((1, 2), keepdims=True)  # taken out first, so squares stay finite
    points = points / np.where(size > 0, size, 1)
    points -= shares[:, None] @ points
    spread = np.sqrt(shares[:, None] @ (points**2).sum(2, keepdims=True))
    return points / np.where(spread > 0, spread, 1), np.where(
        spread > 0, spread * size * 2, 1
    ).ravel()


def choose_bandwidths(
    backend: Backend, points: np.ndarray, weights: np.ndarray, bandwidth: CCA | float
) -> list[Bandwidth]:
    """The bandwidth of each set in `points` (batch, points, dimensions)."""
    if not isinstance(bandwidth, CCA):
        return [Bandwidth(float(bandwidth))] * len(points)
    shares = weights / weights.sum(1, keepdims=True)
    points, spreads = standardise(points, shares)
    gammas = bandwidth.start + bandwidth.step * np.arange(MAX_STEPS + 1.0)
    curves: list[list[float]] = [[] for _ in points]
    open_sets = np.arange(len(points))
    totals = np.empty((len(points), 0, points.shape[1]))
    done, free = 0, min(backend.free_pairs // (weights.size * points.shape[1]), _MAX_FREE_GAMMAS)
    while len(open_sets) and done < len(gammas):
        # Most data stop at once, so the first call tries the fewest γ.
        tried = gammas[done : done + max(min(max(done, 2), _MAX_GAMMAS_A_CALL), free)]
        done += len(tried)
        scales = np.tile(tried, (len(open_sets), 1))
        fresh = backend.similarity(points[open_sets], shares[open_sets], scales)
        totals = np.concatenate([totals[:, -1:], fresh], axis=1)
        correlations = _successive_correlations(totals, shares[open_sets])
        stable = correlations >= bandwidth.threshold
        for index, row, flags in zip(open_sets, correlations, stable, strict=True):
            curves[index] += row[: flags.argmax() + 1 if flags.any() else None].tolist()
        open_sets, totals = open_sets[~stable.any(1)], totals[~stable.any(1)]
    if len(open_sets):
        message = f"CCA stopped at its cap, γ = {gammas[-2]:g}, below the threshold"
        warnings.warn(f"{message} {bandwidth.threshold}", GpumsWarning, stacklevel=2)
    sweeps = [
        Sweep(tuple(gammas[: len(curve)].tolist()), tuple(curve), curve[-1] < bandwidth.threshold)
        for curve in curves
    ]
    return [
        Bandwidth(float(spread) / math.sqrt(2 * sweep.gammas[-1]), sweep.gammas[-1], sweep)
        for spread, sweep in zip(spreads, sweeps, strict=True)
    ]


def _successive_correlations(totals: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Weighted Pearson correlation of each row of `totals` (batch, γ, points) with the next."""
    shares = shares[:, :, None]
    means = totals @ shares
    deviations = totals / means - 1
    spreads = np.sqrt(deviations**2 @ shares)[..., 0]
    products = ((deviations[:, :-1] * deviations[:, 1:]) @ shares)[..., 0]
    flat = np.minimum(spreads[:, :-1], spreads[:, 1:]) < 1e-10  # the same everywhere is stable
    scale = np.where(flat, 1, spreads[:, :-1] * spreads[:, 1:])
    # Rounding keeps the devices' last digits from deciding.
    return np.where(flat, 1.0, np.round(products / scale, 12))
