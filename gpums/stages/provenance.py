"""What every kind of fit records of how it was made."""

from dataclasses import dataclass

import numpy as np

from gpums.base.errors import GpumsError
from gpums.method.bandwidth import Sweep
from gpums.stages.stage import Stage

Extreme = int | float | tuple[float, ...]  # a number, or one for each channel


@dataclass(frozen=True, eq=False, kw_only=True)
class Provenance(Stage):
    bandwidth: float | None = None
    gamma: float | None = None
    sweep: Sweep | None = None
    dtype: str | None = None  # of the data that it saw, like `range`
    range: tuple[Extreme, Extreme] | None = None  # lowest and highest

    def check_provenance(self, value_shape: tuple[int, ...]) -> None:
        if self.dtype is not None and self.dtype not in np.sctypeDict:
            raise GpumsError(f"{self.dtype!r} is not a dtype")
        if any(np.shape(end) != value_shape for end in self.range or ()):
            raise GpumsError(f"the range {self.range} does not match the modes")
