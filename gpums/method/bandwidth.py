"""Correlation comparison (CCA): equations 7 to 10 of Li and Li (2012)."""

import math
import warnings
from dataclasses import dataclass, field
from numbers import Real
from typing import NamedTuple

import numpy as np

from gpums.backend import Backend
from gpums.base.errors import GpumsError, GpumsWarning

MAX_STEPS = 200
AHEAD = 3  # steps that a fit records past its choice
_MAX_GAMMAS_A_CALL = 8
_MAX_FREE_GAMMAS = 16  # which a GPU tries in the time of one, sparing a round trip


def is_positive(value: object) -> bool:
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
    # Each γ past the choice and its correlation, for the report of a fresh fit.
    beyond: tuple[tuple[float, float], ...] = field(
        default=(), compare=False, repr=False, metadata={"saved": False}
    )


class Bandwidth(NamedTuple):
    sigma: float
    gamma: float | None = None  # None, like the sweep, when σ was given
    sweep: Sweep | None = None


def check_bandwidth(bandwidth: object) -> None:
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
    backend: Backend,
    points: np.ndarray,
    weights: np.ndarray,
    bandwidth: CCA | float,
    ahead: int = AHEAD,
) -> list[Bandwidth]:
    """The bandwidth of each set in `points` (batch, points, dimensions)."""
    if not isinstance(bandwidth, CCA):
        return [Bandwidth(float(bandwidth))] * len(points)
    shares = weights / weights.sum(1, keepdims=True)
    points, spreads = standardise(points, shares)
    free = min(backend.free_pairs // (weights.size * points.shape[1]), _MAX_FREE_GAMMAS)
    gammas: list[float] = []
    curves: list[list[float]] = [[] for _ in points]
    totals = np.empty((len(points), 0, points.shape[1]))
    # Most data stop within a step, so the first call tries few γ.
    wanted = ahead + 3 if ahead else 2
    while len(gammas) < wanted:
        steps = range(len(gammas), max(wanted, len(gammas) + free))
        tried = [float(bandwidth.start + bandwidth.step * step) for step in steps]
        fresh = backend.similarity(points, shares, np.array([tried] * len(points)))
        totals = np.concatenate([totals[:, -1:], fresh], axis=1)
        gammas += tried
        for curve, more in zip(curves, _successive_correlations(totals, shares), strict=True):
            curve += more.tolist()
        stops = [_first_stable(curve, bandwidth.threshold) for curve in curves]
        unstable = max(stops) == len(gammas) - 1
        wanted = max(stops) + ahead + 2 + unstable * (min(len(gammas), _MAX_GAMMAS_A_CALL) - 1)
    chosen = []
    for spread, curve, stop in zip(spreads.tolist(), curves, stops, strict=True):
        if capped := curve[stop] < bandwidth.threshold:
            message = f"CCA stopped at its cap, γ = {gammas[stop]:g}, below the threshold"
            warnings.warn(f"{message} {bandwidth.threshold}", GpumsWarning, stacklevel=2)
        beyond = tuple(zip(gammas, curve, strict=False))[stop + 1 :][:ahead]
        sweep = Sweep(tuple(gammas[: stop + 1]), tuple(curve[: stop + 1]), capped, beyond)
        chosen.append(Bandwidth(spread / math.sqrt(2 * gammas[stop]), gammas[stop], sweep))
    return chosen


def _first_stable(curve: list[float], threshold: float) -> int:
    """The step at which the sweep stops, or one past the curve if it must go on."""
    stable = (step for step, correlation in enumerate(curve) if correlation >= threshold)
    return min(next(stable, len(curve)), MAX_STEPS - 1)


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
