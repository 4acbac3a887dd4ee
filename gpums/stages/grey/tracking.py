"""One set of classes for many slices whose grey values drift.

The drift is taken out, the slices are pooled and fitted once, and the drift is put back into
each slice's thresholds.
"""

import math
from itertools import pairwise

import numpy as np

from gpums.backend import Backend, select_backend
from gpums.method.bandwidth import CCA
from gpums.stages.grey.auto import find_classes, in_units, safe_unit
from gpums.stages.grey.classes import Classes
from gpums.stages.grey.drift import Tracks, follow_drift
from gpums.stages.grey.gain import Slice, carry

Levels = tuple[np.ndarray, np.ndarray]  # ascending levels, and their counts

_POOLED_LEVELS = 1 << 17  # evenly spread slices are pooled up to this many levels in all


def track_classes(
    backend: Backend, histograms: list[Levels], bandwidth: CCA | float, n_classes: int | None
) -> list[Classes]:
    """The same classes for each histogram, of which at least one must have voxels.

    A class that a slice lacks gets none of its voxels.
    """
    ends = [(levels[0], levels[-1]) for levels, _ in histograms if len(levels)]
    unit = safe_unit(np.min(ends), np.max(ends))
    scaled = [(in_units(levels, unit), counts) for levels, counts in histograms]
    found = _track(
        backend, scaled, bandwidth if isinstance(bandwidth, CCA) else bandwidth / unit, n_classes
    )
    return found if unit == 1 else [_scaled(classes, unit) for classes in found]


def _track(
    backend: Backend, histograms: list[Levels], bandwidth: CCA | float, n_classes: int | None
) -> list[Classes]:
    used = [index for index, (levels, _) in enumerate(histograms) if len(levels)]
    filled = [histograms[index] for index in used]
    slices = [Slice(*histogram) for histogram in filled]
    # Each of these small fits depends on the last, so on a GPU each would wait for round trips.
    host = select_backend("cpu")
    tracks = follow_drift(
        slices, lambda index: find_classes(host, *filled[index], bandwidth, None).thresholds
    )
    marks = tracks.values[tracks.reference]
    pool = _pooled(filled, tracks)
    if n_classes is not None and n_classes > len(pool[0]):
        # So many classes are single levels, which leaves no room for drift.
        levels, counts = (np.concatenate(parts) for parts in zip(*filled, strict=True))
        common = find_classes(backend, *added(levels, counts, levels), bandwidth, n_classes)
        return [common] * len(histograms)
    common = find_classes(backend, *pool, bandwidth, n_classes)

    modes = carry(common.modes, marks, tracks.values)
    cuts = np.maximum.accumulate(carry(common.thresholds, marks, tracks.values), axis=1)
    (usual,) = _core_shares([Slice(*pool)], common.modes[None], common.thresholds[None])
    shares = _core_shares(slices, modes, cuts)
    # A neighbour's tail crosses the threshold but hardly reaches the core.
    tails = shares < usual / 3
    found = [common] * len(histograms)
    for row, index in enumerate(used):
        own = cuts[row]
        if tails[row].any():
            own = _without(slices[row], own, tails[row], np.isnan(shares[row]))
        found[index] = common._replace(modes=modes[row], thresholds=own)
    return found


def _scaled(classes: Classes, unit: float) -> Classes:
    limit = np.finfo(float).max / max(unit, 1)
    modes, thresholds = (values.clip(-limit, limit) * unit for values in classes[:2])
    return classes._replace(modes=modes, thresholds=thresholds, bandwidth=classes.bandwidth * unit)


def _pooled(histograms: list[Levels], tracks: Tracks) -> Levels:
    """The anchors and an even sample of the other slices, in the reference's grey values."""
    sizes = np.array([len(levels) for levels, _ in histograms])
    anchors = tracks.anchors[:: math.ceil(sizes[tracks.anchors].sum() / (16 * _POOLED_LEVELS))]
    even = range(0, len(histograms), math.ceil(sizes.sum() / _POOLED_LEVELS))
    chosen = sorted({tracks.reference, *anchors, *even})
    marks = tracks.values[tracks.reference]
    levels, counts = (
        np.concatenate(each) for each in zip(*[histograms[i] for i in chosen], strict=True)
    )
    if (tracks.values == marks).all():
        return added(levels, counts, levels)
    aligned = [_aligned(histograms[index][0], tracks.values[index], marks) for index in chosen]
    levels = np.concatenate(aligned)
    # Bins as wide as the usual step between levels, or each slice's comb would show.
    steps = [np.diff(each).min() for each in aligned if len(each) > 1]
    step = sorted(steps)[len(steps) // 2] if steps else 0
    with np.errstate(over="ignore"):
        keys = np.rint((levels - marks[0]) / step) if step > 0 else levels
    return added(levels, counts, keys)


def _aligned(levels: np.ndarray, own: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """`carry`, for many levels at once."""
    if len(marks) == 1:
        return levels + (marks - own)
    gain = (marks[-1] - marks[0]) / (own[-1] - own[0])
    inside = levels.clip(own[0], own[-1])
    return np.interp(inside, own, marks) + gain * (levels - inside)


def _core_shares(slices: list[Slice], modes: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The share of each class's voxels that are nearer to its mode than to a cut; NaN if empty."""
    probes = np.empty((len(cuts), 3 * cuts.shape[1]))
    probes[:, 0::3] = (modes[:, :-1] + cuts) / 2
    probes[:, 1::3] = cuts
    probes[:, 2::3] = (cuts + modes[:, 1:]) / 2
    ranks = np.array([data.ranks(row) for data, row in zip(slices, probes, strict=True)])
    edges = np.column_stack([ranks[:, 0], ranks[:, 2::3], ranks[:, -1]])
    sizes = np.diff(edges)
    return (ranks[:, 1::3] - ranks[:, 0::3]) / np.where(sizes > 0, sizes, np.nan)


def _without(data: Slice, cuts: np.ndarray, tails: np.ndarray, empty: np.ndarray) -> np.ndarray:
    """Thresholds that give the voxels of the classes `tails` to their neighbours."""
    present = np.flatnonzero(~tails & ~empty)
    if not len(present):
        present = np.array([np.diff(data.ranks(cuts)).argmax()])
    cuts = cuts.copy()
    for dark, bright in pairwise(present):
        cuts[dark:bright] = (cuts[dark] + cuts[bright - 1]) / 2
    cuts[: present[0]] = np.minimum(cuts[: present[0]], np.nextafter(data.levels[0], -np.inf))
    cuts[present[-1] :] = np.maximum(cuts[present[-1] :], data.levels[-1])
    return cuts


def added(levels: np.ndarray, counts: np.ndarray, keys: np.ndarray) -> Levels:
    """One level for each key, at the mean of those that share it."""
    order = keys.argsort(kind="stable")
    levels, counts, keys = levels[order], counts[order], keys[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    totals = np.add.reduceat(counts, starts)
    offsets = levels - levels[starts].repeat(np.diff(starts, append=len(levels)))
    return levels[starts] + np.add.reduceat(offsets * counts, starts) / totals, totals
