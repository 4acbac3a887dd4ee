"""Rounded values with strays between them, as a few repaired or interpolated voxels leave them.

Such a histogram is a comb on a thin floor, and each tooth would pass for a sharp phase.
"""

import numpy as np

from gpums.stages.grey.inliers import MOST_PADDINGS, is_labelled

Levels = tuple[np.ndarray, np.ndarray]  # ascending levels, and their counts

_FAINTEST_TOOTH = 64  # times lower than the highest: noise is seen to fade, and strays are not
_FEWEST_TEETH = 6  # fewer may be noiseless phases with blurred edges
_MOST_TEETH = 1024  # any kernel smooths a finer comb


def comb_step(levels: np.ndarray, counts: np.ndarray) -> float:
    """The even step between the well-filled levels if there are strays between them, or 0."""
    if len(levels) <= _FEWEST_TEETH:
        return 0.0
    highest = np.partition(counts, -1 - MOST_PADDINGS)[-1 - MOST_PADDINGS]
    teeth = np.flatnonzero(counts > max(highest / _FAINTEST_TOOTH, 1))
    if not _FEWEST_TEETH <= len(teeth) <= _MOST_TEETH:
        return 0.0
    gaps = np.sort(np.diff(levels[teeth]))
    usual = gaps[len(gaps) // 2]
    even = gaps[np.abs(gaps - usual) < usual / 20]
    if 3 * len(even) < 2 * len(gaps) or np.diff(levels).min() > 0.6 * usual:
        return 0.0
    return 0.0 if is_labelled(levels[teeth], counts[teeth], 0) else float(even.mean())


def without_strays(levels: np.ndarray, counts: np.ndarray) -> Levels:
    """The histogram with each stray on its nearest tooth."""
    if not (step := comb_step(levels, counts)):
        return levels, counts
    with np.errstate(over="ignore"):
        return added(levels, counts, np.rint((levels - levels[counts.argmax()]) / step))


def added(levels: np.ndarray, counts: np.ndarray, keys: np.ndarray) -> Levels:
    """One level for each key, at the mean of those that share it."""
    order = keys.argsort(kind="stable")
    levels, counts, keys = levels[order], counts[order], keys[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
    totals = np.add.reduceat(counts, starts)
    offsets = levels - levels[starts].repeat(np.diff(starts, append=len(levels)))
    return levels[starts] + np.add.reduceat(offsets * counts, starts) / totals, totals
