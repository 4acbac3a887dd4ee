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
from gpums.stages.grey.density import CELLS, LATTICE
from gpums.stages.grey.inliers import FEWEST_VOXELS
from gpums.stages.grey.phases import DEEP
from gpums.stages.refine.slopes import FEW, Slopes

# The slope on a boundary over that inside a class:
_FLAT = 4.0  # the same, with the slope of noise taken off both
_INTERIOR = 1.4  # on a phase's steeper side
_EDGE = 1.25  # on the flatter side of any boundary
_BOTH_SIDES = 1.08  # on each side of a phase that lies between two others
# The slope on a boundary over that of the image's strong edges:
_FAINT = 0.06
_VALLEY = 2.5  # peak over valley in the histogram, for a large class; a small one needs DEEP
_AS_STEEP = 0.3
_SMALL = 0.003
_NOISIER = 1.15  # the slope of noise differs by this much between phases
_PILE = 0.005
_EXPLAINED = 0.15  # the share of the variance that stands in for an interior
_LONGER = 3.0  # a class is no rim if one of its boundaries is this much longer than the other
_LARGE = 0.08  # a distinct peak with this share is a class, however finely it is scattered
_CLIFF = 0.4  # the density there over that at the mode; less is a tail
_RIDGE = 0.06, 0.6  # how far beyond a class's mode its ridges lie, relative to its contrast
_EDGES = 3.2  # strong slopes over usual ones: at most 2.8 in noise and in smooth texture
_UNEVEN = 0.12
_CLOSE = 1.25


class Candidate(NamedTuple):
    value: float
    cell: int
    in_histogram: bool  # or else only among the flat voxels
    apart: tuple[float, float] = (
        0,
        0,
    )  # the evidence from the valley on each side, in the histogram
    share: float = 0


class Verdict(NamedTuple):
    classes: list[Candidate]
    runner_up: int | None  # another number of classes with nearly as much evidence


def judge(
    slopes: Slopes, proposed: Sequence[Candidate], n_classes: int | None = None, least: float = 0
) -> Verdict:
    """With `n_classes`, a close call goes that way.

    Modes of the flat voxels are candidates too, from a height of `least` times the highest.
    """
    classes, runner_up = _candidates(slopes, proposed, least * slopes.density.max()), None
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


def is_one_mixture(slopes: Slopes, classes: Sequence[Candidate]) -> bool:
    """Whether two phases of like size share one peak, whose shoulders are only their fringes."""
    if len(slopes.modes()) > 1 or slopes.strong < _EDGES * slopes.usual:
        return False
    if any(each.share < _LARGE for each in classes):
        return False
    _, cut, _ = slopes.cells(slopes.halves())
    return bool(abs(slopes.counts[: cut + 1].sum() / slopes.counts.sum() - 0.5) < _UNEVEN)


def ridge_shifts(slopes: Slopes, modes: np.ndarray) -> np.ndarray:
    """How far beyond their modes the outer classes' true values lie.

    Blur keeps most voxels of thin objects from their true value, but not their flat ridges.
    """
    shifts, cells, flat = np.zeros(len(modes)), slopes.cells(modes), slopes.modes()
    for end, inner in ((0, 1), (-1, -2))[: 2 * (len(modes) > 1)]:
        own, gap = cells[end], cells[end] - cells[inner] or math.inf
        ridges = [cell for cell in flat if (cell - own) / gap > -0.5]
        if len(ridges) == 1 and _RIDGE[0] < (ridges[0] - own) / gap < _RIDGE[1]:
            is_cliff = slopes.density[ridges[0]] > _CLIFF * slopes.density[own]
            is_cliff &= not slopes.pile_at(ridges[0])
            shifts[end] = is_cliff * (ridges[0] - own) * slopes.cell
    return shifts


def proposals(
    slopes: Slopes, classes: Classes, levels: np.ndarray, counts: np.ndarray
) -> list[Candidate]:
    """The classes of a histogram, each with how far it stands out there."""
    modes, cuts, running = classes.modes, classes.thresholds, np.append(0, counts.cumsum())
    places, reach = np.array([modes[:-1], cuts, modes[1:]]), np.diff(modes) / 10
    ends = levels.searchsorted(places - reach), levels.searchsorted(places + reach, "right")
    dark, valley, bright = running[ends[1]] - running[ends[0]] + FEW
    shares = np.diff(running[[0, *levels.searchsorted(cuts, "right"), -1]]) / running[-1]
    depths = np.array([[math.inf, *bright / valley], [*dark / valley, math.inf]])
    apart = zip(*(depths / np.where(shares > _LARGE, _VALLEY, DEEP)).tolist(), strict=True)
    cells = slopes.cells(modes)
    return list(map(Candidate, modes.tolist(), cells, repeat(True), apart, shares.tolist()))


def _candidates(slopes: Slopes, proposed: Sequence[Candidate], least: float) -> list[Candidate]:
    """A proposed class is judged at the mode of the flat voxels, if one is near."""
    found = list(proposed)
    least, new = max(least, _SMALL / 12 * slopes.counts.sum(), FEWEST_VOXELS), []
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
    edges = [0, *((dark + bright) // 2 for dark, bright in pairwise(cells)), CELLS]
    running = np.append(0, slopes.counts.cumsum())
    shares = (np.diff(running[edges]) / running[-1]).tolist()
    inside, piles = slopes.low[cells].tolist(), list(map(slopes.pile_at, cells))
    steep = [slopes.steepest(*pair) for pair in pairwise(cells)]
    for dark, (one, other) in enumerate(pairwise(classes)):
        evidence = _ratio(steep[dark] / min(inside[dark : dark + 2]), _EDGE)
        if last > 1:
            evidence = min(evidence, steep[dark] / slopes.strong / _FAINT)
        lesser = min(dark, dark + 1, key=lambda k: slopes.flat[cells[k]] * (not piles[k]))
        yield max(evidence, min(one.apart[1], other.apart[0])), lesser
    for k, own in enumerate(classes):
        if last == 1 and (own.in_histogram or shares[k] > _LARGE):
            continue  # the boundary alone decides
        sides, near = steep[max(k - 1, 0) : k + 1], range(max(k - 1, 0), min(k + 1, last) + 1)
        floor = _NOISIER * min(inside[j] for j in near if j == k or not piles[j])
        flat = (max(sides) - floor) / max(inside[k] - floor, 1e-9) / _FLAT
        interior = min(_ratio(max(sides) / inside[k], _INTERIOR), shares[k] / _SMALL)
        if piles[k] or not own.in_histogram:  # a flat spot in a fringe has a faint edge
            large = 0 if piles[k] else shares[k] / _LARGE
            interior = min(interior, flat, max(max(sides) / max(steep) / _AS_STEEP, large))
        evidence = min(interior, flat)
        if 0 < k < last:
            # What is no rim of its neighbours stays, and one of them is a part of it.
            dark, bright = slopes.area[edges[k : k + 2]]
            outer, goes = k + 1 if dark > bright else k - 1, k
            if shares[k] > max(shares[k - 1], shares[k + 1]):
                goes = k + 1 if steep[k] < steep[k - 1] else k - 1
            elif own.in_histogram and max(dark, bright) > _LONGER * min(dark, bright):
                goes = outer if shares[outer] < shares[k] else k
            evidence = min(
                interior if goes == k else evidence, _ratio(min(sides) / inside[k], _BOTH_SIDES)
            )
            yield max(evidence, min(*own.apart, own.share / _LARGE)), goes
            continue
        beside = k - 1 if k else 1
        if slopes.is_at_an_end(own.cell):  # as clipped voxels are, even under noise
            evidence = min(evidence, _ratio(sides[0] / inside[beside], _EDGE))
        explained = _explained(slopes, slice(edges[k], edges[k + 1]), cells[beside]) / _EXPLAINED
        if piles[k]:  # clipping makes anything flat
            yield max(min(evidence, piles[k] / _PILE), explained / 3), k
        elif not own.in_histogram:
            yield evidence, k
        elif slopes.density[own.cell] > 2 * FEW:  # or else the sample cannot tell
            yield max(evidence, min(own.apart), explained), k


def _ratio(arch: float, needed: float) -> float:
    return (arch - 1) / (needed - 1)


def _explained(slopes: Slopes, own: slice, neighbour: int) -> float:
    """The share of the variance that is lost if the voxels in some cells take another's value."""
    counts = slopes.counts
    mean = counts @ LATTICE / counts.sum()
    return float(counts[own] @ (LATTICE[own] - neighbour) ** 2 / (counts @ (LATTICE - mean) ** 2))
