"""From candidates to the classes that the neighbourhood bears out.

A phase has an interior, where slopes are lower than on its edges. An edge, a fringe or a patch of
shading has not. Evidence is scaled so that 1 is just enough, and the weakest class goes first.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from gpums.stages.grey.density import CELLS
from gpums.stages.refine.candidates import LARGE, Candidate
from gpums.stages.refine.slopes import FEW, Slopes

# The slope on a boundary over that inside a class:
_EDGE = 1.25  # for any boundary, on its flatter side
_INTERIOR = 1.4  # for a class, on its steeper side
_FLAT = 4.0  # the same without the slope of noise, which tells a phase from objects that vary
_GRAINS = 1.5  # an outer class may be this much less flat, as small grains are
_NOISIER = 1.15  # that slope differs by this much between phases
_BETWEEN = 1.08  # on both sides of a class between two others
_CLEARLY_BETWEEN = 1.45, 2.2  # if only flat voxels propose it; and so that it need not be _FLAT
# The slope on a boundary over that of other edges:
_FAINT = 0.06  # of the image's strong ones
_FRINGE = 0.3  # of the steepest boundary
_SMALL, _PILE = 0.003, 0.005  # the least share of a class in a tail, and of a clipped one
_CORE = 0.15  # the part of such a class that is clipped; a bright fringe has less
_EXPLAINED = 0.15  # the share of the variance that stands in for an interior
_OBJECTS = 0.02  # a class with this share and a strong edge needs to explain less
_LONGER = 3.0  # a class is no rim if one of its boundaries is this much longer than the other
_CLOSE = 1.25


class Verdict(NamedTuple):
    classes: list[Candidate]
    runner_up: int | None  # another number of classes with nearly as much evidence


def judge(slopes: Slopes, candidates: Sequence[Candidate], n_classes: int | None = None) -> Verdict:
    """With `n_classes`, a close call goes that way."""
    classes, runner_up = list(candidates), None
    while len(classes) > 1:
        # What only the flat voxels proposed goes first.
        evidence, weakest = min(
            _Case(slopes, classes).evidence(),
            key=lambda each: (each[0] >= 1 or classes[each[1]].share > 0, each),
        )
        is_close = 1 / _CLOSE < evidence < _CLOSE
        if len(classes) <= n_classes if is_close and n_classes else evidence >= 1:
            return Verdict(classes, runner_up or (len(classes) - 1 if is_close else None))
        runner_up = len(classes) if is_close else None
        del classes[weakest]
    return Verdict(classes, runner_up)


class _Case:
    """The evidence for one set of classes."""

    def __init__(self, slopes: Slopes, classes: list[Candidate]) -> None:
        self.slopes, self.classes, self.last = slopes, classes, len(classes) - 1
        self.cells = cells = [each.cell for each in classes]
        self.edges = [0, *((dark + bright) // 2 for dark, bright in pairwise(cells)), CELLS]
        self.shares = [slopes.share(*pair) for pair in pairwise(self.edges)]
        self.inside: list[float] = slopes.low[cells].tolist()
        self.steep = [slopes.steepest(*pair) for pair in pairwise(cells)]
        self.piles = list(map(slopes.pile_at, cells))

    def evidence(self) -> Iterator[tuple[float, int]]:
        """For each boundary and each class, with the class that would go for the lack of it."""
        yield from map(self._boundary, range(self.last))
        for k, own in enumerate(self.classes):
            if own.share and self.slopes.density[own.cell] <= 2 * FEW:
                continue  # the sample cannot tell
            if 0 < k < self.last:
                yield self._middle(k)
            elif self.last > 1 or not (own.share or self.shares[k] > LARGE):
                yield self._outer(k), k

    def _boundary(self, dark: int) -> tuple[float, int]:
        evidence = _ratio(self.steep[dark] / min(self.inside[dark : dark + 2]), _EDGE)
        if self.last > 1:
            evidence = min(evidence, self.steep[dark] / self.slopes.strong / _FAINT)
        weights = [self.slopes.flat[self.cells[k]] * (not self.piles[k]) for k in (dark, dark + 1)]
        lesser = dark + int(weights[1] < weights[0])
        one, other = self.classes[dark : dark + 2]
        if self.last == 1 and 0 < self.classes[lesser].share < _OBJECTS:
            return (
                _CLOSE,
                lesser,
            )  # noise hides the edges of a few small objects, but not their tail
        if lesser == self.last > 1 and one.share and other.share > LARGE:
            # The mode of a long tail can be a bump at its foot, from where its edge does not show.
            tail = min(2 * other.cell - one.cell, CELLS - 1)
            if self.slopes.share(tail, CELLS) > _OBJECTS:
                steep = self.slopes.steepest(one.cell, tail)
                evidence = max(evidence, _ratio(steep / self.inside[dark], _FLAT / 2))
        apart = one.apart[1], other.apart[0]
        is_speck = 0 < min(one.share, other.share) < LARGE  # its valley says nothing of the other
        return max(evidence, apart[lesser - dark] if is_speck else min(apart)), lesser

    def _near(self, k: int) -> range:
        return range(max(k - 1, 0), min(k + 1, self.last) + 1)

    def _flat(self, k: int, steep: float = 0) -> float:
        """The evidence that a class is flat inside, against `steep` or its steeper boundary."""
        near = self._near(k)
        noise = _NOISIER * min(self.inside[j] for j in near if j == k or not self.piles[j])
        steep = steep or max(self.steep[near.start : k + 1])
        return (steep - noise) / max(self.inside[k] - noise, 1e-9) / _FLAT

    def _interior(self, k: int) -> float:
        own, steep = self.classes[k], max(self.steep[self._near(k).start : k + 1])
        evidence = _ratio(steep / self.inside[k], _INTERIOR)
        evidence = min(evidence, max(self.shares[k] / _SMALL, min(own.apart)))
        if self.piles[k] or not own.share:  # a flat spot in a fringe has a faint edge
            large = 0 if self.piles[k] else self.shares[k] / LARGE
            evidence = min(evidence, max(steep / max(self.steep) / _FRINGE, large))
        if not own.share and self.shares[k] < LARGE:  # objects that vary have flat spots anywhere
            ceiling = _NOISIER * min(self.inside) + max(self.steep) / _FLAT / _GRAINS
            evidence = min(evidence, *(ceiling / self.inside[j] for j in self._near(k) if j != k))
        return evidence

    def _middle(self, k: int) -> tuple[float, int]:
        own, shares, interior = self.classes[k], self.shares, self._interior(k)
        arch = min(self.steep[k - 1 : k + 1]) / self.inside[k]
        # What is no rim of its neighbours stays, and one of them is a part of it.
        dark, bright = self.slopes.area[self.edges[k : k + 2]]
        part, goes = k + 1 if dark > bright else k - 1, k
        if shares[k] > max(shares[k - 1], shares[k + 1]):
            goes = k + 1 if self.steep[k] < self.steep[k - 1] else k - 1
        elif own.share and max(dark, bright) > _LONGER * min(dark, bright):
            goes = part if shares[part] < shares[k] else k
        if own.share:
            flat = interior if goes == k else self._flat(k, self.steep[k - int(goes > k)])
            evidence = min(interior, _ratio(arch, _BETWEEN), flat)
        else:
            needed, enough = (_ratio(arch, each) for each in _CLEARLY_BETWEEN)
            evidence = min(interior, needed, max(self._flat(k), enough))
        # A large class that stands apart is one, however finely it is scattered.
        return max(evidence, min(*own.apart, own.share / LARGE)), goes

    def _outer(self, k: int) -> float:
        own, beside = self.classes[k], k - 1 if k else 1
        evidence = min(self._interior(k), self._flat(k) * (1 if self.piles[k] else _GRAINS))
        if self.slopes.is_at_an_end(own.cell):  # as clipped voxels are, even under noise
            evidence = min(
                evidence, _ratio(self.steep[min(k, beside)] / self.inside[beside], _EDGE)
            )
        explained = self.slopes.explained(self.edges[k], self.edges[k + 1], self.cells[beside])
        explained /= _EXPLAINED
        if self.piles[k]:  # clipping makes anything flat
            pile = self.piles[k] / max(_PILE, _CORE * self.shares[k])
            return max(min(evidence, pile), explained / 3)
        is_strong = 2 * self.steep[min(k, beside)] > max(self.steep)
        if own.share > (_OBJECTS if is_strong else LARGE):
            explained *= 3  # bone varies, and beside air it explains little
        return max(evidence, min(own.apart), explained) if own.share else evidence


def _ratio(arch: float, needed: float) -> float:
    return (arch - 1) / (needed - 1)
