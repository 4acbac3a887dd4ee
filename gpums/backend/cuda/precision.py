"""When sums over all pairs may be taken in float32, and the units that they then need.

Such sums are within 1e-4 of float64's, relatively, and a weighted mean is within 1e-4 σ.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

MIN_SINGLE_POINTS = 1 << 14  # histograms have fewer, and must agree across devices exactly
MIN_SINGLE_PAIRS = 1 << 24
_MAX_EXTENT = 128  # from the centre, in units of about σ: float32 rounds positions there by 4e-6
_MIN_SHARE = 2.0**-64  # of the heaviest weight; smaller sums lose terms that underflow


@dataclass(frozen=True)
class Frame:
    """For each set: its points are (x - origin) × factor, and its weights are divided by mass.

    In float32, Gaussians are powers of two and weights are their base-2 logarithms.
    """

    FINEST_STEP: ClassVar[float] = 1e-4  # in σ: the tightest tolerance that float32 can meet

    dtype: np.dtype
    origin: np.ndarray
    factor: np.ndarray
    mass: np.ndarray

    @classmethod
    def plain(cls, sets: int) -> "Frame":
        return cls(np.dtype("f8"), np.zeros((sets, 1, 1)), np.ones(sets), np.ones(sets))

    @property
    def is_single(self) -> bool:
        return self.dtype.itemsize == 4

    def inward(self, points: np.ndarray) -> np.ndarray:
        if not self.is_single:
            return points
        return ((points - self.origin) * self.factor[:, None, None]).clip(-1e15, 1e15)

    def outward(self, points: np.ndarray) -> np.ndarray:
        return points / self.factor[:, None, None] + self.origin

    def scales(self, scales: np.ndarray) -> np.ndarray:
        return scales / (math.log(2) * self.factor[:, None] ** 2) if self.is_single else scales

    def weights(self, weights: np.ndarray) -> np.ndarray:
        if not self.is_single:
            return weights
        with np.errstate(divide="ignore"):
            return np.log2(weights / self.mass[:, None])

    def resolves(self, sums: np.ndarray) -> bool:
        """Whether `sums` taken in this frame are large enough to trust."""
        return not self.is_single or bool(sums.min() >= _MIN_SHARE)


def frame_for(points: np.ndarray, weights: np.ndarray, scales: np.ndarray, seeds: int) -> Frame:
    """Float32 with each set's largest scale at 1, if the job is large and that loses little."""
    sets, count = weights.shape
    if count >= MIN_SINGLE_POINTS and count * seeds >= MIN_SINGLE_PAIRS:
        columns = np.ascontiguousarray(points.transpose(0, 2, 1), float)
        low, high = columns.min(2)[:, None] / 2, columns.max(2)[:, None] / 2
        factor, mass = np.sqrt(scales / math.log(2)), weights.max(1).astype(float)
        light = (weights != 0) & (weights < _MIN_SHARE * mass[:, None])
        compact = (high - low).max((1, 2)) * factor <= _MAX_EXTENT
        if (compact & (factor > 0) & (mass > 0)).all() and not light.any():
            return Frame(np.dtype("f4"), low + high, factor, mass)
    return Frame.plain(sets)
