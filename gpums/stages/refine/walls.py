"""From two classes in a stack to the true value of one that forms thin walls, as in a foam."""

import numpy as np

from gpums.stages.refine.neighbours import MARGIN, quantiles
from gpums.stages.refine.plan import Plan

_FEWEST = 200  # inner voxels
_THIN = 0.36  # of a class's voxels lie inside it, at most
# Relative to the step between the modes:
_UNIFORM = 0.55  # the spread of the inner voxels; objects of varied brightness have more
_SHORTFALL = 0.3  # of the mode


def at_wall_value(plan: Plan, modes: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The modes and the cut, by the value inside the thickest walls.

    Blur keeps most of a thin wall from its value, so halfway to its mode would make it too thick.
    """
    sample, origin = plan.samples[0], plan.refinement.origin
    if sample.ndim < 3:
        return modes, cuts
    values = sample.smoothed(plan.refinement.sigma)
    is_bright = values > np.float32(cuts[0] - origin)
    end = int(sample.at(is_bright).mean() < 0.5)  # the smaller class
    (own,) = (sample.at(is_bright) == end).nonzero()
    around = [sample.at(is_bright, a, d, own) == end for a in range(3) for d in (-MARGIN, MARGIN)]
    inner = own[np.all(around, 0)]
    if not _FEWEST <= len(inner) < _THIN * len(own):
        return modes, cuts
    low, high = quantiles(sample.at(values, points=inner), 0.1, 0.9)
    value = float(sample.points[inner].mean()) + origin  # smoothing would lower even these
    step = abs(modes[1] - modes[0])
    if high - low > _UNIFORM * step or abs(value - modes[end]) > _SHORTFALL * step:
        return modes, cuts
    modes = np.where(np.arange(2) == end, value, modes)
    return modes, modes.mean(keepdims=True)
