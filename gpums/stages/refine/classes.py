"""From a histogram and the slopes of a sample to classes and their boundaries."""

from typing import NamedTuple

import numpy as np

from gpums.backend import select_backend
from gpums.method.bandwidth import CCA
from gpums.stages.grey.auto import find_classes
from gpums.stages.grey.classes import Classes
from gpums.stages.grey.histogram import Histogram
from gpums.stages.grey.inliers import SMALLEST_SHARE, find_inliers, is_labelled
from gpums.stages.grey.placement import boundaries
from gpums.stages.options import Options
from gpums.stages.refine.judge import is_one_mixture, judge, proposals, ridge_shifts
from gpums.stages.refine.slopes import Slopes


class Judged(NamedTuple):
    classes: Classes
    decisions: tuple[str, ...] = ()


def judged_classes(histogram: Histogram, slopes: Slopes | None, options: Options) -> Judged:
    """The histogram's classes, as far as the slopes bear them out."""
    levels, counts, wanted = histogram.levels(), histogram.counts, options.n_classes

    def proposed(count: int | None) -> Classes:
        return find_classes(select_backend("cpu"), levels, counts, options.bandwidth, count)

    if not slopes or not isinstance(options.bandwidth, CCA) or is_labelled(levels, counts):
        return Judged(proposed(wanted))
    found = proposed(None)
    kept, runner_up = judge(slopes, proposals(slopes, found, levels, counts), wanted)
    if wanted in (None, 2) and is_one_mixture(slopes, kept):
        dark, cut, bright = slopes.halves()
        halves = found._replace(modes=np.array([dark, bright]), thresholds=np.array([cut]))
        return Judged(halves, ("classes: two share one peak, so it is cut where they differ most",))
    if wanted and len(kept) != wanted:
        return Judged(proposed(wanted))
    lines = []
    if len(kept) != len(found.modes) and not wanted:
        lines.append(
            f"classes: {len(kept)} by the neighbourhood, {len(found.modes)} by the histogram alone"
        )
    if runner_up and not wanted:
        lines.append(f"close call: the runner-up is --classes {runner_up}")
    modes, cuts = np.array([each.value for each in kept]), found.thresholds
    if not np.array_equal(modes, found.modes):
        modes = modes.clip(levels[0], levels[-1])
        cuts = _boundaries(levels, counts, modes)
    modes = modes + (shifts := ridge_shifts(slopes, modes))
    cuts = np.where(shifts[1:] + shifts[:-1], (modes[1:] + modes[:-1]) / 2, cuts)
    found = found._replace(modes=modes, thresholds=cuts)
    return Judged(found, tuple(lines))


def _boundaries(levels: np.ndarray, counts: np.ndarray, modes: np.ndarray) -> np.ndarray:
    """A class in a tail has no valley before it, so the search for one must not go far."""
    inliers, middles = find_inliers(levels, counts, SMALLEST_SHARE), (modes[1:] + modes[:-1]) / 2
    cuts = boundaries(inliers, modes.tolist()) if len(inliers.levels) > 1 else middles
    return np.clip(cuts, middles - np.diff(modes) / 4, middles + np.diff(modes) / 4)
