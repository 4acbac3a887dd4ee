"""Follow the grey value of each phase from slice to slice."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpums.stages.grey.gain import MOST_GAIN, Slice, carry, follow_gain
from gpums.stages.grey.inliers import SMALLEST_SHARE, smallest_class

_CLASS_SHARES = np.array([[0.02], [0.5], [0.98]])
# A fit costs as much as following some fifty slices, so long stacks ration them.
_SHORT_STACK, _SLICES_A_FIT = 64, 32
_CONTRAST_JUMP = 1.8  # between neighbouring slices; more than this is another phase
_MOSTLY = 0.9  # of the fitted slices must be clear about their phases
_SAME = 1 / 16  # values this close, as a share of their size or gap, agree


class Anchor:
    """A slice with a fit of its own, which also serves the slices after it that look alike."""

    def __init__(self, index: int, data: Slice, cuts: np.ndarray) -> None:
        ranks = data.ranks(cuts)
        sizes = ranks[1:] - ranks[:-1]
        low, self.centres, high = data.level_at(ranks[:-1] + sizes * _CLASS_SHARES)
        self.index, self.cuts, self.shares = index, cuts, sizes / ranks[-1]
        self.width = high[-1] - low[0]
        self.room = _room(self.centres, self.width)
        # Zones beside each class show a phase that appears, however small.
        low, high = np.nextafter(low - (high - low) / 2, -np.inf), high + (high - low) / 2
        self.is_crisp = bool((high[:-1] < low[1:]).all())
        self._zones = np.sort(np.concatenate([cuts, low, high]))
        self._counts = np.diff(data.ranks(self._zones))
        self._middles = ranks[:-1] + sizes / 2
        least = smallest_class(ranks[-1], SMALLEST_SHARE)
        self._fewer = self._counts / 3 + 4 * np.sqrt(self._counts) + least / 2
        self._more = self._fewer.copy()
        if self.is_crisp and len(cuts):
            # With nothing between the classes, their sizes cannot mislead.
            cores = self._zones.searchsorted(self.centres)
            self._fewer[cores], self._more[cores] = (
                np.maximum(self._counts[cores] - least, 0),
                np.inf,
            )

    def follow(self, data: Slice) -> np.ndarray | None:
        """The centres of the same classes in `data`, or None if it needs its own fit."""
        if self._fills(data, self._zones):
            centres = data.medians(self.cuts)
            if (np.abs(centres - self.centres) <= self.room / 8).all():
                return centres
        if len(self.cuts) and self.is_crisp:
            # The same voxels at another brightness, if the empty zones between them move too.
            centres = data.level_at(self._middles)
            if _is_drift(self.centres, centres, fades=False):
                zones = carry(self._zones, self.centres, centres)
                if self._fills(data, zones):
                    return data.medians(carry(self.cuts, self.centres, centres))
        return None

    def _fills(self, data: Slice, zones: np.ndarray) -> bool:
        ranks = data.ranks(zones)
        change = ranks[1:] - ranks[:-1] - self._counts
        return bool(((-self._fewer <= change) & (change <= self._more)).all())


def _room(centres: np.ndarray, width: float) -> np.ndarray:
    """The distance from each centre to the nearest other. One alone has twice its `width`."""
    if len(centres) == 1:
        return np.array([2 * width])
    gaps = np.concatenate([[np.inf], centres[1:] - centres[:-1], [np.inf]])
    return np.minimum(gaps[:-1], gaps[1:])


class Tracks(NamedTuple):
    values: np.ndarray  # ascending grey values that move with the drift, a row for each slice
    reference: int  # the slice to align the others with
    anchors: list[int]  # the slices where something changed


def follow_drift(slices: list[Slice], fit: Callable[[int], np.ndarray]) -> Tracks:
    """How the grey values move. `fit` gives a slice's own thresholds."""
    anchors: list[Anchor] = []
    runs: list[dict[int, np.ndarray]] = []  # the class centres of the slices that each serves
    blurred: list[int] = []  # how many classes each anchor has whose classes touch
    missed, followed = 0, True
    for index, data in enumerate(slices):
        centres = anchors[-1].follow(data) if anchors else None
        if centres is not None:
            runs[-1][index] = centres
        elif len(anchors) < _ration(index, len(slices)):
            anchors.append(Anchor(index, data, fit(index)))
            runs.append({index: anchors[-1].centres})
            blurred += [len(anchors[-1].centres)] * (not anchors[-1].is_crisp)
        else:
            missed += 1
            followed = missed <= (1 - _MOSTLY) * len(slices) or len(blurred) < len(anchors) / 2
            if not followed:
                break
    indices = [anchor.index for anchor in anchors]
    usual = max(sorted(blurred), key=blurred.count, default=0)
    clear = [at for at, each in enumerate(anchors) if each.is_crisp or len(each.centres) == usual]
    if not followed or len(clear) < _MOSTLY * len(anchors):
        return Tracks(*follow_gain(slices), indices)
    richest = max(clear, key=lambda at: (len(anchors[at].centres), np.ptp(anchors[at].centres)))
    return Tracks(_follow_phases(anchors, runs, richest, len(slices)), indices[richest], indices)


def _follow_phases(
    anchors: list[Anchor], runs: list[dict[int, np.ndarray]], first: int, slices: int
) -> np.ndarray:
    """Track the phases of the anchor `first` outwards from it."""
    values = np.empty((slices, len(anchors[first].centres)))
    for order in (range(first, len(anchors)), range(first, -1, -1)):
        known, last = anchors[first].centres, anchors[first]
        for at in order:
            anchor, rows, centres = anchors[at], list(runs[at]), np.array([*runs[at].values()])
            classes, tracks, trusted = _match(known, centres[:: order.step][0], last, anchor)
            values[rows] = (
                carry(known, known[tracks], centres[:, classes]) if len(tracks) else known
            )
            if trusted:
                known, last = values[rows[:: order.step][-1]], anchor
    measured = [index for run in runs for index in run]
    filled = [np.interp(np.arange(slices), measured, track) for track in values[measured].T]
    return np.column_stack(filled)


def _ration(index: int, slices: int) -> float:
    """How many fits the slices up to `index` may have: all in a short stack, then a share."""
    spread = max(_SHORT_STACK, slices / _SLICES_A_FIT)
    return _SHORT_STACK / 4 + spread * (index + 1) / slices


def _match(
    known: np.ndarray, centres: np.ndarray, last: Anchor, anchor: Anchor
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Pairs of a class and its track, and whether later slices should start from them.

    `known` are the tracks where the run of `last` ends, `centres` where that of `anchor` begins.
    """
    reach = 1 / 2
    if len(centres) == len(known) > 1:
        if _is_drift(known, centres, fades=_fades(last, anchor)):
            return np.arange(len(known)), np.arange(len(known)), True
        reach = 1 / 4  # one of them is a phase that the tracks lack
    distances = np.abs(centres[:, None] - known)
    nearest = distances.argmin(1)
    moves = distances.min(1)
    room = _room(known, anchor.width)[nearest]
    mutual = distances.argmin(0)[nearest] == np.arange(len(centres))
    classes = np.flatnonzero(mutual & (moves <= room * reach))
    # One class alone may be a dropped frame, and must not lead the tracks astray.
    trusted = len(classes) > 1 or bool((moves <= room / 4)[classes].all())
    return classes, nearest[classes], trusted


def _fades(one: Anchor, other: Anchor) -> bool:
    """Whether the later slice is the earlier with less contrast, as bleaching leaves it."""
    early, late = sorted([one, other], key=lambda anchor: anchor.index)
    if len(early.shares) != len(late.shares):
        return False
    alike = np.abs(early.shares - late.shares) <= np.maximum(early.shares, late.shares) / 3
    return bool(alike.all() and np.ptp(late.centres) < np.ptp(early.centres))


def _is_drift(old: np.ndarray, new: np.ndarray, *, fades: bool) -> bool:
    """Whether as many classes as before are the same phases."""
    old_gaps, new_gaps = np.diff(old), np.diff(new)
    before, after = old[-1] - old[0], new[-1] - new[0]
    if max(before, after) > MOST_GAIN * min(before, after):
        return False
    gain = after / before
    if (np.abs(new - gain * old) <= _SAME * np.minimum(np.abs(new), new_gaps.min())).all():
        return True
    # One phase ends as another begins, and those between stay where they were.
    near = (1 / 4 if 0.8 < gain < 1.25 else _SAME) * min(old_gaps.min(), new_gaps.min())
    if any((np.abs(a[1:] - b[:-1]) <= near).all() for a, b in ((old, new), (new, old))):
        return False
    wider, narrower = np.maximum(old_gaps, new_gaps), np.minimum(old_gaps, new_gaps)
    return fades or bool((wider <= _CONTRAST_JUMP * narrower).all())
