"""What smoothing takes, and the conversion that comes first."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpums.base.arrays import MemoryArray


class Smoothing(NamedTuple):
    weights: np.ndarray  # float32, at each distance from 0; with both sides they add up to 1
    limits: tuple[float, float] = (-np.inf, np.inf)  # values are clipped to these first
    ignore: np.generic | None = None

    def as_floats(self, xp: ModuleType, values: MemoryArray) -> MemoryArray:
        """A new array of clipped float32, with NaN where a value is ignored or not finite."""
        with np.errstate(over="ignore"):
            floats = values.astype(np.float32)
        xp.clip(floats, *np.array(self.limits, np.float32), out=floats)
        if values.dtype.kind == "f":
            xp.copyto(floats, np.nan, where=~xp.isfinite(values))
        if self.ignore is not None:
            xp.copyto(floats, np.nan, where=values == self.ignore)
        return floats
