"""From proposed classes to those that the neighbourhood bears out.

A phase has an interior, where slopes are lower than on its edges. An edge, a fringe or a patch of
shading has not. Evidence is scaled so that 1 is just enough, and the weakest class goes first.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from gpums.stages.grey.classes import Classes
from gpums.stages.grey.density import LATTICE
from gpums.stages.grey.inliers import FEWEST_VOXELS, SMALLEST_SHARE
from gpums.stages.grey.phases import DEEP
from gpums.stages.refine.slopes import FEW, Slopes

# The slope on a boundary over that inside a class:
_FLAT = 3.0  # the same, with the slope of noise taken off both
_INTERIOR = 1.4  # on a phase's steeper side
_EDGE = 1.25  # on the flatter side of any boundary
_BOTH_SIDES = 1.08  # on each side of a phase that lies between two others
# The slope on a boundary over that of the image's strong edges:
_STRONG, _STRONG_IF_CLIPPED = 0.05, 0.35
_PILE = 0.003
_EXPLAINED = 0.15  # the share of the variance that stands in for an interior
_LONGER = 3.0  # a class is no rim if one of its boundaries is this much longer than the other
_LARGE = 0.08  # a distinct peak with this share is a class, however finely it is scattered
_CLOSE = 1.25


class Candidate(NamedTuple):
    value: float
    cell: int
    in_histogram: bool  # or else only among the flat voxels
    depths: tuple[float, float] = (0, 0)  # its peak in the histogram over the valley on each side
    share: float = 0


class Verdict(NamedTuple):
    classes: list[Candidate]
    runner_up: int | None  # another number of classes with nearly as much evidence


def judge(slopes: Slopes, proposed: Sequence[Candidate], n_classes: int | None = None) -> Verdict:
    """With `n_classes`, a close call goes that way."""
    classes, runner_up = _candidates(slopes, proposed), None
    while len(classes) > 1:
        # What only the flat voxels proposed goes first.
        evidence, weakest = min(
            _evidence(slopes, classes), key=lambda e: (e[0] >= 1 or classes[e[1]].in_histogram, e)
        )
        is_close = 1 / _CLOSE < evidence < _CLOSE
        if len(classes) <= n_classes if is_close and n_classes else evidence >= 1:
            return Verdict(classes, runner_up or (len(classes) - 1 if is_close else None))
        runner_up = len(classes) if is_close else None
        del classes[weakest]
    return Verdict(classes, runner_up)


def proposals(
    slopes: Slopes, classes: Classes, levels: np.ndarray, counts: np.ndarray
) -> list[Candidate]:
    """The classes of a histogram, each with how far it stands out there."""
    modes, cuts, running = classes.modes, classes.thresholds, np.append(0, counts.cumsum())
    places, reach = np.array([modes[:-1], cuts, modes[1:]]), np.diff(modes) / 10
    ends = levels.searchsorted(places - reach), levels.searchsorted(places + reach, "right")
    dark, valley, bright = running[ends[1]] - running[ends[0]] + FEW
    depths = zip([math.inf, *bright / valley], [*dark / valley, math.inf], strict=True)
    shares = np.diff(running[[0, *levels.searchsorted(cuts, "right"), -1]]) / running[-1]
    cells = slopes.cells(modes)
    return list(map(Candidate, modes.tolist(), cells, repeat(True), depths, shares.tolist()))


def _candidates(slopes: Slopes, proposed: Sequence[Candidate]) -> list[Candidate]:
    """A proposed class is judged at the mode of the flat voxels, if one is near."""
    found = list(proposed)
    least, new = max(SMALLEST_SHARE * slopes.counts.sum(), FEWEST_VOXELS) / 2, []
    for cell in slopes.modes():
        distances = [abs(cell - each.cell) for each in found]
        if min(distances, default=math.inf) <= 2 * slopes.sigma:
            nearest = distances.index(min(distances))
            found[nearest] = found[nearest]._replace(cell=cell)
        elif slopes.density[cell] > least:
            new.append(Candidate(slopes.start + cell * slopes.cell, cell, False))
    return sorted(found + new)


def _evidence(slopes: Slopes, classes: list[Candidate]) -> Iterator[tuple[float, int]]:
    """For each boundary and each class, with the class that would go for the lack of it."""
    cells, last = [each.cell for each in classes], len(classes) - 1
    heights, reach = slopes.density[cells].tolist(), round(slopes.sigma)
    inside = slopes.low[cells].tolist()
    piles = [sum(s for end, s in slopes.clipped if abs(cell - end) < 2 * reach) for cell in cells]
    floor = min((slope for slope, pile in zip(inside, piles, strict=True) if not pile), default=0)
    steep = [slopes.steepest(*pair) for pair in pairwise(cells)]
    for dark in range(last):
        pair, apart = (
            slice(dark, dark + 2),
            min(classes[dark].depths[1], classes[dark + 1].depths[0]),
        )
        arch = _ratio(steep[dark] / min(inside[pair]), _EDGE)
        strength = steep[dark] / slopes.strong / _STRONG if last > 1 else math.inf
        lesser = min(dark, dark + 1, key=lambda k: slopes.flat[cells[k]] * (not piles[k]))
        yield max(min(arch, strength), apart / DEEP), lesser
    for k, own in enumerate(classes if last > 1 else ()):
        sides = steep[max(k - 1, 0) : k + 1]
        distinct = min(own.depths) / DEEP
        rise = max(inside[k] - floor, 1e-9)
        interior = min(
            _ratio(max(sides) / inside[k], _INTERIOR), (max(sides) - floor) / rise / _FLAT
        )
        if 0 < k < last:
            dark, bright = (slopes.area[(cells[k] + cells[j]) // 2] for j in (k - 1, k + 1))
            outer = k + 1 if dark > bright else k - 1
            is_rim = max(dark, bright) < _LONGER * min(dark, bright) or heights[outer] > heights[k]
            evidence = min(interior, _ratio(min(sides) / inside[k], _BOTH_SIDES))
            evidence = max(evidence, min(distinct, own.share / _LARGE))
            yield evidence, outer if own.in_histogram and not is_rim else k
        elif not own.in_histogram or heights[k] > 2 * FEW:  # or else the sample cannot tell
            explained = _explained(slopes, cells, k, (cells[k] + cells[k - 1 if k else 1]) // 2)
            if piles[k]:  # clipping makes anything flat
                interior = min(sides[0] / slopes.strong / _STRONG_IF_CLIPPED, piles[k] / _PILE)
                yield max(interior, explained / _EXPLAINED / 2), k
            elif own.in_histogram:
                yield max(interior, distinct, explained / _EXPLAINED), k
            else:
                yield interior, k


def _ratio(arch: float, needed: float) -> float:
    return (arch - 1) / (needed - 1)


def _explained(slopes: Slopes, cells: list[int], outer: int, cut: int) -> float:
    """The share of the variance that is lost if an outer class takes its neighbour's value."""
    counts, own = slopes.counts, slice(cut, None) if outer else slice(cut)
    mean = counts @ LATTICE / counts.sum()
    neighbour = cells[outer - 1 if outer else 1]
    return float(counts[own] @ (LATTICE[own] - neighbour) ** 2 / (counts @ (LATTICE - mean) ** 2))
