"""From a histogram and the slopes of a sample to classes and their boundaries."""

import math
from collections.abc import Sequence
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
from gpums.stages.refine.candidates import LARGE, Candidate, of_histogram, with_flat_modes
from gpums.stages.refine.judge import judge
from gpums.stages.refine.neighbours import quantiles
from gpums.stages.refine.plan import Plan
from gpums.stages.refine.slopes import Slopes
from gpums.stages.refine.walls import at_wall_value

_FAINT = 0.3  # of the step from air to solid
_FEW_BRIGHT, _MANY_MORE = 0.015, 6
_OUTNUMBERS = 4  # as blur leaves half of the excess outside the objects
_CORES = 0.8  # the quantile of a rare class that stands for its objects
_VARIED = 8  # unless their values reach this many times as far as the cut
_EDGES = 3.2  # strong slopes over usual ones: at most 2.8 in noise and in smooth texture
_UNEVEN = 0.12  # how far from a half the share of each of two like phases may be
_RIDGE = 0.06, 0.6  # how far beyond a class's mode its ridges lie, relative to its contrast
_THIN = 1.2  # the slope at its mode over that in the class beside it
_CLIFF = 0.4  # the density there over that at the mode; less is a tail


class Judged(NamedTuple):
    classes: Classes
    decisions: tuple[str, ...] = ()
    is_forced: bool = False  # more classes were asked for than there are phases


def judged_classes(histogram: Histogram, plan: Plan | None, options: Options) -> Judged:
    """The histogram's classes, as far as the slopes bear them out."""
    levels, counts, wanted = histogram.levels(), histogram.counts, options.n_classes

    def proposed(count: int | None) -> Classes:
        return find_classes(select_backend("cpu"), levels, counts, options.bandwidth, count)

    if not plan or not isinstance(options.bandwidth, CCA) or is_labelled(levels, counts):
        return Judged(proposed(wanted))
    found, slopes = _past_a_few_bright(proposed(None), levels, counts, options), plan.slopes
    candidates = with_flat_modes(slopes, of_histogram(slopes, found, levels, counts))
    kept, runner_up = judge(slopes, candidates, wanted)
    if len(kept) > max(wanted or 0, 2) and _is_shaded_air(kept, plan):
        kept, runner_up = [kept[1], *kept[2:]], len(kept)
    if wanted in (None, 2) and _is_one_mixture(slopes, kept):
        modes, cuts = slopes.halves()
        halves = found._replace(modes=modes, thresholds=cuts)
        return Judged(halves, ("classes: two share one peak, so it is cut where they differ most",))
    if wanted and len(kept) != wanted:
        return Judged(proposed(wanted), is_forced=wanted > max(len(kept), 2))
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
    modes = modes + (shifts := _ridge_shifts(slopes, modes))
    cuts = np.where(shifts[1:] + shifts[:-1], (modes[1:] + modes[:-1]) / 2, cuts)
    if len(modes) == 2:
        dark = counts[levels <= cuts[0]].sum() / counts.sum()
        if min(dark, 1 - dark) > LARGE / 2:
            modes, cuts = at_wall_value(plan, modes, cuts)
        elif plan.refinement.sigma:
            modes, cuts = _of_a_rare_class(levels, counts, modes, cuts, 1 if dark > 0.5 else -1)
    found = found._replace(modes=modes, thresholds=cuts)
    return Judged(found, tuple(lines))


def _past_a_few_bright(
    classes: Classes, levels: np.ndarray, counts: np.ndarray, options: Options
) -> Classes:
    """With the dim objects that a few far brighter ones hide from the histogram rule."""
    stop = (
        int(levels.searchsorted(classes.thresholds[0], "right")) if len(classes.modes) == 2 else 0
    )
    if not stop or (bright := counts[stop:].sum()) > _FEW_BRIGHT * counts.sum():
        return classes
    rest = find_classes(
        select_backend("cpu"), levels[:stop], counts[:stop], options.bandwidth, None
    )
    if len(rest.modes) < 2 or counts[levels > rest.thresholds[0]].sum() < _MANY_MORE * bright:
        return classes
    modes, cuts = (
        np.append(rest.modes, classes.modes[1]),
        np.append(rest.thresholds, classes.thresholds),
    )
    return classes._replace(modes=modes, thresholds=cuts)


def _is_shaded_air(classes: Sequence[Candidate], plan: Plan) -> bool:
    """Whether the two darkest classes are the air around a sample and the air in its pores.

    The beam hardening that shades a sample also makes its pores a little brighter.
    """
    sample, origin = plan.samples[0], plan.refinement.origin
    solid = max(classes[1:], key=lambda each: plan.slopes.density[each.cell]).value - origin
    air, pores = (each.value - origin for each in classes[:2])
    if not plan.refinement.shading or pores - air > _FAINT * (solid - air):
        return False
    radii = np.hypot(*sample.places(np.arange(len(sample)))[1:])
    outer, inner = (radii[np.abs(sample.light[0] - at) < (pores - air) / 4] for at in (air, pores))
    return len(outer) * len(inner) > 0 and quantiles(outer, 0.2)[0] > quantiles(inner, 0.8)[0]


def _is_one_mixture(slopes: Slopes, classes: Sequence[Candidate]) -> bool:
    """Whether two phases of like size share one peak, whose shoulders are only their fringes."""
    has_edges = slopes.strong > _EDGES * slopes.usual
    if len(slopes.modes) > 1 or not has_edges or any(each.share < LARGE for each in classes):
        return False
    (cut,) = slopes.cells(slopes.halves()[1])
    return abs(slopes.share(0, cut + 1) - 0.5) < _UNEVEN


def _ridge_shifts(slopes: Slopes, modes: np.ndarray) -> np.ndarray:
    """How far beyond their modes the outer classes' true values lie.

    Blur keeps most voxels of thin objects from their true value, but not their flat ridges.
    """
    shifts, cells = np.zeros(len(modes)), slopes.cells(modes)
    for end, inner in ((0, 1), (-1, -2))[: 2 * (len(modes) > 1)]:
        own, gap = cells[end], cells[end] - cells[inner] or math.inf
        ridges = [cell for cell in slopes.modes if (cell - own) / gap > -0.5]
        if len(ridges) == 1 and _RIDGE[0] < (ridges[0] - own) / gap < _RIDGE[1]:
            is_cliff = slopes.density[ridges[0]] > _CLIFF * slopes.density[own]
            is_thin = slopes.low[own] > _THIN * slopes.low[cells[inner]]
            if is_cliff and is_thin and not slopes.pile_at(ridges[0]):
                shifts[end] = (ridges[0] - own) * slopes.cell
    return shifts


def _of_a_rare_class(
    levels: np.ndarray, counts: np.ndarray, modes: np.ndarray, cuts: np.ndarray, way: int
) -> tuple[np.ndarray, np.ndarray]:
    """After smoothing, most of a rare class is blur around its objects, or the other's noise.

    `way` is 1 if the rare class is the bright one, and otherwise -1.
    """
    main = modes[::way][0]
    # From here on, values are distances from the main mode towards the rare class.
    away, running = way * (levels[::way] - main), np.append(0, counts[::way].cumsum())
    rare, cut = way * (modes[::way][1] - main), way * (cuts[0] - main)

    def beyond(share: float) -> float:
        below = running[away.searchsorted(cut)]
        return away[max(running.searchsorted(below + share * (running[-1] - below)) - 1, 0)]

    if beyond(0.99) < _VARIED * cut:
        for _ in range(4):
            rare = max(rare, beyond(_CORES))
            cut = max(cut, rare / 2)
    # The far flank shows how many voxels noise puts at each distance.
    probes, sides = np.linspace(cut, max(0.8 * rare, cut), 32), np.array([-rare, rare]) / 20
    ends = running[away.searchsorted(np.add.outer(sides, [probes, -probes]))]
    own, mirrored = ends[1] - ends[0]
    cut = probes[np.argmax(own > _OUTNUMBERS * mirrored)]
    return main + way * np.array([0, rare])[::way], np.array([main + way * cut])


def _boundaries(levels: np.ndarray, counts: np.ndarray, modes: np.ndarray) -> np.ndarray:
    """A class in a tail has no valley before it, so the search for one must not go far."""
    inliers, middles = find_inliers(levels, counts, SMALLEST_SHARE), (modes[1:] + modes[:-1]) / 2
    cuts = boundaries(inliers, modes.tolist()) if len(inliers.levels) > 1 else middles
    return np.clip(cuts, middles - np.diff(modes) / 4, middles + np.diff(modes) / 4)
