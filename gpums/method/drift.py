"""Follow the grey value of each phase from slice to slice."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpums.method.body import SMALLEST_SHARE, smallest_class

_EDGE_SHARES = np.array([[0.02], [0.98]])
_CONTRAST_JUMP = 1.8  # between neighbouring slices; more than this is another phase
_MOST_GAIN = 20.0  # even where all values fall or rise as one
_SAME = 1 / 16  # values this close, as a share of their size or gap, agree


class Slice:
    """A histogram that answers questions of rank."""

    def __init__(self, levels: np.ndarray, counts: np.ndarray) -> None:
        self.levels = levels
        self.running = np.zeros(len(counts) + 1)
        counts.cumsum(out=self.running[1:])

    def ranks(self, cuts: np.ndarray) -> np.ndarray:
        """The voxels up to each cut, after a 0 and before the total."""
        stops = [0, *self.levels.searchsorted(cuts, "right").tolist(), len(self.levels)]
        return self.running[stops]

    def level_at(self, ranks: np.ndarray) -> np.ndarray:
        return self.levels[self.running[1:-1].searchsorted(ranks)]

    def medians(self, cuts: np.ndarray) -> np.ndarray:
        ranks = self.ranks(cuts)
        return self.level_at((ranks[:-1] + ranks[1:]) / 2)


class Anchor:
    """A slice with a fit of its own, which also serves the slices after it that look alike."""

    def __init__(self, index: int, data: Slice, cuts: np.ndarray) -> None:
        self.index, self.cuts, self.centres = index, cuts, data.medians(cuts)
        ranks = data.ranks(cuts)
        low, high = data.level_at(ranks[:-1] + np.diff(ranks) * _EDGE_SHARES)
        self.shares = np.diff(ranks) / ranks[-1]
        self.width = high[-1] - low[0]
        self._slack = np.diff(self.centres).min(initial=self.width) / 8
        # Zones beside each class show a phase that appears, however small.
        margin = (high - low) / 2
        beside = [np.nextafter(low - margin, -np.inf), high + margin]
        self._zones = np.sort(np.concatenate([cuts, *beside]))
        self._counts = np.diff(data.ranks(self._zones))
        least = smallest_class(ranks[-1], SMALLEST_SHARE)
        self._allowed = self._counts / 3 + 4 * np.sqrt(self._counts) + least / 2

    def follow(self, data: Slice) -> np.ndarray | None:
        """The centres of the same classes in `data`, or None if it needs its own fit."""
        ranks = data.ranks(self._zones)
        if (np.abs(ranks[1:] - ranks[:-1] - self._counts) > self._allowed).any():
            return None
        centres = data.medians(self.cuts)
        return centres if np.abs(centres - self.centres).max() <= self._slack else None


class Tracks(NamedTuple):
    """The grey value of each phase, a row for each slice."""

    values: np.ndarray
    reference: int  # the slice that shows the most phases
    anchors: list[int]


def follow_phases(slices: list[Slice], fit: Callable[[int], np.ndarray]) -> Tracks:
    """Track the phases of the richest slice outwards. `fit` gives a slice's own thresholds."""
    anchors: list[Anchor] = []
    runs: list[list[np.ndarray]] = []
    for index, data in enumerate(slices):
        centres = anchors[-1].follow(data) if anchors else None
        if centres is None:
            anchors.append(Anchor(index, data, fit(index)))
            runs.append([])
            centres = anchors[-1].centres
        runs[-1].append(centres)

    def richness(at: int) -> tuple[int, float]:
        centres = anchors[at].centres
        return len(centres), centres[-1] - centres[0]

    first = max(range(len(anchors)), key=richness)
    values = np.empty((len(slices), len(anchors[first].centres)))
    for order in (range(first, len(anchors)), range(first, -1, -1)):
        known, last = anchors[first].centres, anchors[first]
        for at in order:
            anchor, run = anchors[at], np.array(runs[at])
            classes, tracks, trusted = _match(known, last, anchor)
            rows = carry(known, known[tracks], run[:, classes]) if len(tracks) else known
            values[anchor.index : anchor.index + len(run)] = rows
            if trusted:
                known = values[anchor.index + (len(run) - 1) * (order.step > 0)]
                last = anchor
    return Tracks(values, anchors[first].index, [anchor.index for anchor in anchors])


def carry(values: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Where `values` go when the ascending marks `old` move to `new`, or to each row of it."""
    if len(old) == 1:
        return values + (new - old)
    below = (old.searchsorted(values, "right") - 1).clip(0, len(old) - 1)
    # Past the outermost marks, the whole range gives the gain.
    outside = (values < old[0]) | (values >= old[-1])
    low, high = np.where(outside, 0, below), np.where(outside, len(old) - 1, below + 1)
    gains = (new[..., high] - new[..., low]) / np.maximum(old[high] - old[low], 1e-300)
    return new[..., below] + (values - old[below]) * gains


def _match(known: np.ndarray, last: Anchor, anchor: Anchor) -> tuple[np.ndarray, np.ndarray, bool]:
    """Pairs of a class and its track, and whether later slices should start from them.

    `known` is where the tracks were at the anchor `last`.
    """
    centres, reach = anchor.centres, 1 / 2
    if len(centres) == len(known) > 1:
        if _is_drift(known, centres, _fades(last, anchor)):
            return np.arange(len(known)), np.arange(len(known)), True
        reach = 1 / 4  # one of them is a phase that the tracks lack
    gaps = np.diff(known) if len(known) > 1 else np.array([2 * anchor.width])
    distances = np.abs(centres[:, None] - known)
    nearest = distances.argmin(1)
    moves = distances.min(1)
    room = np.minimum(gaps[np.maximum(nearest - 1, 0)], gaps[np.minimum(nearest, len(gaps) - 1)])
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


def _is_drift(old: np.ndarray, new: np.ndarray, fades: bool) -> bool:
    """Whether as many classes as before are the same phases."""
    old_gaps, new_gaps = np.diff(old), np.diff(new)
    before, after = old[-1] - old[0], new[-1] - new[0]
    if max(before, after) > _MOST_GAIN * min(before, after):
        return False
    gain = after / before
    if (np.abs(new - gain * old) <= _SAME * np.minimum(np.abs(new), new_gaps.min())).all():
        return True
    # One phase ends as another begins, and those between stay where they were.
    near = _SAME * min(old_gaps.min(), new_gaps.min())
    if any((np.abs(a[1:] - b[:-1]) <= near).all() for a, b in ((old, new), (new, old))):
        return False
    wider, narrower = np.maximum(old_gaps, new_gaps), np.minimum(old_gaps, new_gaps)
    return fades or bool((wider <= _CONTRAST_JUMP * narrower).all())
