"""From a histogram's classes and the modes of the flat voxels to the candidates for the judge."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpums.stages.grey.classes import Classes
from gpums.stages.grey.inliers import FEWEST_VOXELS, SMALLEST_SHARE
from gpums.stages.grey.phases import DEEP
from gpums.stages.refine.slopes import FEW, Slopes

LARGE = 0.08  # the share of a large class
_VALLEY = 2.5  # peak over valley that sets a large class apart; a small one needs DEEP


class Candidate(NamedTuple):
    value: float
    cell: int  # where it is judged
    share: float = 0  # in the histogram; 0 if only the flat voxels propose it
    apart: tuple[float, float] = (0, 0)  # evidence from the histogram's valley on each side


def of_histogram(
    slopes: Slopes, classes: Classes, levels: np.ndarray, counts: np.ndarray
) -> list[Candidate]:
    modes, cuts, running = classes.modes, classes.thresholds, np.append(0, counts.cumsum())
    places, reach = np.array([modes[:-1], cuts, modes[1:]]), np.diff(modes) / 10
    ends = levels.searchsorted(places - reach), levels.searchsorted(places + reach, "right")
    dark, valley, bright = running[ends[1]] - running[ends[0]] + FEW
    shares = np.diff(running[[0, *levels.searchsorted(cuts, "right"), -1]]) / running[-1]
    depths = np.array([[math.inf, *bright / valley], [*dark / valley, math.inf]])
    apart = zip(*(depths / np.where(shares > LARGE, _VALLEY, DEEP)).tolist(), strict=True)
    return list(map(Candidate, modes.tolist(), slopes.cells(modes), shares.tolist(), apart))


def with_flat_modes(
    slopes: Slopes, proposed: Sequence[Candidate], height: float = 0
) -> list[Candidate]:
    """With the modes of the flat voxels that reach `height` times the highest density.

    A proposed class is judged at such a mode, if one is near.
    """
    found, new = list(proposed), []
    least = height * slopes.density.max(), SMALLEST_SHARE / 2 * slopes.counts.sum(), FEWEST_VOXELS
    for cell in slopes.modes:
        distances = [abs(cell - each.cell) for each in found]
        if min(distances, default=math.inf) <= 2 * slopes.sigma:
            nearest = distances.index(min(distances))
            found[nearest] = found[nearest]._replace(cell=cell)
        elif slopes.density[cell] > max(least):
            new.append(Candidate(slopes.start + cell * slopes.cell, cell))
    return sorted(found + new)
