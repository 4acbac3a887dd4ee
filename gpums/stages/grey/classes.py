"""What a rule for grey levels finds."""

from typing import NamedTuple

import numpy as np

from gpums.method.bandwidth import Sweep


class Classes(NamedTuple):
    modes: np.ndarray
    thresholds: np.ndarray  # ascending; a level equal to a threshold is in the lower class
    bandwidth: float
    gamma: float | None = None
    sweep: Sweep | None = None
