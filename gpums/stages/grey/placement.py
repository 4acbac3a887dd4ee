"""From the phases' typical values to boundaries at which their volumes come out right."""

from itertools import pairwise

import numpy as np

from gpums.stages.grey.inliers import Inliers

_STEPS = 128  # probes between two centres
_PROBES = np.linspace(0, 1, _STEPS + 1)
_SIDES = np.array([[-4], [4]]) / _STEPS  # the density at a probe is counted this far each way
FLOOR = 1.5  # a valley's floor is where the density is within this factor of its lowest
LEAN = 0.25  # of the difference in spread: it cancels the shrinking of blurred blobs


def boundaries(inliers: Inliers, centres: list[float]) -> list[float]:
    """For each two centres, the point on the valley's floor that is nearest to halfway.

    A blurred edge is halfway at the true edge, and makes a wide floor that holds that point. Sharp
    phases of unequal spread make a narrow floor, which is where fewest voxels are wrong.
    """
    knots, ranks = _cumulative(inliers)
    darkest, brightest = inliers.levels[[0, -1]].tolist()
    cuts = []
    for dark, bright in pairwise(centres):
        span = bright - dark
        if dark < darkest or bright > brightest:
            # Padding takes the gap beside it, and none of the image.
            gap = (dark, min(bright, darkest)) if dark < darkest else (max(dark, brightest), bright)
            cuts.append(sum(gap) / 2)
            continue
        below, above = np.interp(dark + span * (_PROBES + _SIDES), knots, ranks)
        density = above - below
        rim = min(density[: _STEPS // 8].max(), density[-_STEPS // 8 :].max())
        lowest = density.min()
        depth = max(1 - lowest / max(rim, 1), 1e-9)  # no valley, no constraint
        excess = density - (FLOOR * lowest + 2) / depth

        first, middle, last = np.interp([dark, dark + span / 2, bright], knots, ranks).tolist()
        low, high = np.interp([(first + middle) / 2, (middle + last) / 2], ranks, knots).tolist()
        lean = (middle - first >= 1) * (low - dark) - (last - middle >= 1) * (bright - high)
        cuts.append(dark + span * _nearest_on_floor(excess, 0.5 + LEAN * lean / max(span, 1e-300)))
    return cuts


def _cumulative(inliers: Inliers) -> tuple[np.ndarray, np.ndarray]:
    """The knots of the cumulative count, with each level's voxels spread over its step."""
    levels = inliers.levels
    halves = np.minimum(levels[1:] - levels[:-1], inliers.spacing) / 2
    knots, ranks = levels.repeat(2), np.zeros(2 * len(levels) + 1)
    knots[1:-1:2] += halves
    knots[2::2] -= halves
    knots[0], knots[-1] = knots[0] - halves[0], knots[-1] + halves[-1]
    ranks[1:] = inliers.counts.cumsum().repeat(2)
    return knots, ranks[:-1]


def _nearest_on_floor(excess: np.ndarray, aim: float) -> float:
    """The place nearest to `aim` where `excess`, read between the probes too, is not positive."""
    if np.interp(aim, _PROBES, excess) <= 0:
        return aim
    above = excess > 0
    edges = (above[1:] != above[:-1]).nonzero()[0]
    crossings = (edges + excess[edges] / (excess[edges] - excess[edges + 1])) / _STEPS
    return float(crossings[np.abs(crossings - aim).argmin()])
