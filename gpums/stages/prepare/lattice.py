"""The evenly spaced values of an image that was stretched from fewer bits, or stored as floats.

A step moves only some voxels off them. The histogram would then be a comb on a thin floor, whose
teeth pass for classes, so the step puts its result back on them.
"""

import math
from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpums.base.arrays import MemoryArray
from gpums.base.errors import GpumsError

MIN_LEVELS = 32  # an image that spans this many loses little to rounding
_REPEATS = 8  # how often a sample must hit the typical value


class Lattice(NamedTuple):
    step: float
    start: float  # any one of its values

    @classmethod
    def of(cls, sample: np.ndarray, dtype: np.dtype, fewest: int = MIN_LEVELS) -> "Lattice | None":
        """The lattice of a sample with NaN for missing voxels, if it is coarser than `dtype`."""
        values = np.unique(sample[~np.isnan(sample)])
        if not fewest <= len(values) <= sample.size // _REPEATS:
            return None
        gaps = np.diff(values / 2)
        step = float(gaps[gaps <= 1.5 * gaps.min()].mean())
        steps = gaps[gaps / MIN_LEVELS <= step] / step
        if 2 * len(steps) < len(gaps) or np.abs(steps - np.rint(steps)).max() > 0.05:
            return None
        own = dtype.kind != "f" and step < 1
        return None if own else cls(2 * step, float(values[len(values) // 2]))

    def check(self) -> None:
        if not self.step > 0 or not math.isfinite(self.step + self.start):
            raise GpumsError(f"a lattice needs a positive step and a start, not {tuple(self)}")

    def nearest(self, xp: ModuleType, values: MemoryArray) -> MemoryArray:
        return xp.rint((values - self.start) / self.step) * self.step + self.start
