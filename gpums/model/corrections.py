"""From a grey fit to one with a boundary moved."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from gpums.base.errors import GpumsError
from gpums.stages.grey.fit import LevelFit, threshold_array


def with_boundary(fit: LevelFit, boundary: int, value: float) -> LevelFit:
    """With the threshold above class `boundary` at `value`, or at the neighbour in its way.

    The counts come from the fit's histogram, and are 0 if it has none.
    """
    thresholds = fit.thresholds.tolist()
    if not isinstance(boundary, Integral) or not 1 <= boundary <= len(thresholds):
        raise GpumsError(
            f"there is no boundary above class {boundary}: the classes are 1 to {len(fit.counts)}"
        )
    (value,) = threshold_array([value]).tolist()
    limits = [-np.inf, *thresholds, np.inf]
    thresholds[boundary - 1] = min(max(value, limits[boundary - 1]), limits[boundary + 1])
    cuts, counts = np.array(thresholds, float), np.zeros_like(fit.counts)
    if fit.histogram is not None:
        np.add.at(counts, cuts.searchsorted(fit.histogram.levels()), fit.histogram.counts)
    modes = fit.modes.clip(np.r_[-np.inf, cuts], np.r_[cuts, np.inf])
    moved = threshold_array(thresholds)
    return replace(fit, thresholds=moved, modes=modes, counts=counts, margins=None)
