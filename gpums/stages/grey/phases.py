"""Find the phases in a distribution of grey levels.

One phase has a log-concave density, on which the mean-shift map m(x) draws neighbouring points
together: its slope m′(x) = 1 + σ² (log f)″(x) is below 1. Phases meet where that fails, in a
valley or at the foot of a shoulder.

Evidence is an effect times the square root of the voxels under the kernel, and must reach the
square root of the smallest class. That covers sampling noise in a small image, and in a large one
asks for an effect of a fixed size, however many voxels there are.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpums.backend import Backend
from gpums.method.bandwidth import CCA
from gpums.stages.grey.density import CELLS, LATTICE, Slope, Window, look, map_slope
from gpums.stages.grey.distribution import Distribution
from gpums.stages.grey.inliers import FEWEST_VOXELS, SMALLEST_SHARE, smallest_class

DEEP = 8.0  # peak over valley, for Gaussian phases about 5 deviations apart
SHALLOW = 1.3  # and about 3 apart
SLACK = 0.04  # one Gaussian phase has m′ = 0.91 throughout; half of the way to 1 is not one
SHARP = 0.2  # how far m′ passes 1 at the foot of a shoulder that is a third or later class
# A plateau between phases is their blurred edge, unless it outweighs all beyond it by this much.
EDGE_RATIO = 16.0
_SHALLOW_SCALES = slice(3)  # at the others, only a deep valley counts
_SLOPE_NOISE = 2.5  # over three standard errors of the evidence


class Phase(NamedTuple):
    """A range of grey values. A shoulder has no mode."""

    low: float
    high: float
    mode: float | None


def find_phases(
    backend: Backend, data: Distribution, bandwidth: CCA | float, least: float
) -> tuple[list[Phase], Window]:
    """The phases from dark to bright, and the window on the whole range."""
    phases: list[Phase] = []
    parts = [(data.low, data.high)]
    windows = look(backend, data, np.array(parts), bandwidth)
    whole = windows[0]
    while True:
        smaller: list[tuple[float, float]] = []
        for (low, high), window in zip(parts, windows, strict=True):
            if cuts := _deep_valleys(data, window, least):
                smaller += pairwise([low, *cuts, high])
                continue
            cuts, modes = _slight_cuts(backend, window, data.total, least)
            edges = pairwise([low, *cuts, high])
            phases += [Phase(*pair, mode) for pair, mode in zip(edges, modes, strict=True)]
        if not smaller:
            return sorted(phases, key=lambda phase: phase.low), whole
        parts = smaller
        windows = look(backend, data, _occupied(data, np.array(parts), least), bandwidth)


def spare_cuts(backend: Backend, window: Window) -> np.ndarray:
    """The grey values where trajectories part at half the bandwidth, clearest first."""
    apart = map_slope(backend, window, max(window.bandwidth.sigma / 2, 1)).above(1)
    needed = _needed_evidence(smallest_class(window.counts.sum(), SMALLEST_SHARE))
    tops = (apart[1:-1] > np.maximum(apart[:-2], needed)) & (apart[1:-1] >= apart[2:])
    cells = sorted((np.flatnonzero(tops) + 1).tolist(), key=lambda cell: -apart[cell])
    return window.value(np.array([_vertex(apart, cell) for cell in cells]))


def _parting(slope: Slope) -> np.ndarray:
    """The evidence that two phases meet. A flat top has m′ = 1 too, so only flanks get slack."""
    return slope.above(1 - np.minimum(SLACK, slope.steps / 2))


def _needed_evidence(least: float) -> float:
    return math.sqrt(max(least, FEWEST_VOXELS))


def _occupied(data: Distribution, parts: np.ndarray, least: float) -> np.ndarray:
    """The range of each row of `parts`, less empty stretches and strays."""
    ranks = data.below(parts)
    strays = np.minimum(least / 2, (ranks[:, 1:] - ranks[:, :1]) / 8)
    core = data.value_at(ranks + strays * [1, -1])
    margin = np.maximum((core[:, 1:] - core[:, :1]) / 4, CELLS * np.spacing(np.abs(core)))
    return (core + margin * [-1, 1]).clip(parts[:, :1], parts[:, 1:])


def _peaks(heights: np.ndarray, ratio: float, margin: float) -> list[int]:
    """The cells that stand over the dips on both sides by `ratio`, plus `margin`."""
    rising = heights[1:] > heights[:-1]
    turns = [0, *(np.flatnonzero(rising[1:] != rising[:-1]) + 1).tolist(), CELLS - 1]
    peaks, dip, top, top_height = [], 0.0, None, 0.0
    for cell, height in zip([*turns, CELLS], [*heights[turns].tolist(), 0.0], strict=True):
        if top is None:
            dip = min(dip, height)
            if height > ratio * dip + margin:
                top, top_height = cell, height
        elif height > top_height:
            top, top_height = cell, height
        elif top_height > ratio * height + margin:
            peaks.append(top)
            top, dip = None, height
    return peaks


def _lowest(heights: np.ndarray, first: int, last: int) -> float:
    """The lowest place between two cells; of several, the most central."""
    between = heights[first : last + 1]
    bottom = np.flatnonzero(between <= between.min() + 1e-6)
    away = np.abs(bottom - (bottom[0] + bottom[-1]) / 2)
    central = bottom[away == away.min()]
    return first + (central[0] + central[-1]) / 2


def _deep_peaks(window: Window, density: np.ndarray, margin: float, least: float) -> list[int]:
    """The peaks between deep valleys. One too light to be a class joins the nearest other."""
    peaks = _peaks(density, DEEP, margin)
    walls = [dark + int(density[dark:bright].argmin()) for dark, bright in pairwise(peaks)]
    sizes = np.add.reduceat(window.counts, [0, *walls]).tolist()
    while len(peaks) > 1 and min(sizes) < least * (1 - 1e-9):
        light = sizes.index(min(sizes))
        size, peak = sizes.pop(light), peaks.pop(light)
        sizes[min(range(len(peaks)), key=lambda other: abs(peaks[other] - peak))] += size
    return peaks


def _deep_valleys(data: Distribution, window: Window, least: float) -> list[float]:
    """The floor of each deep valley, from the levels themselves: smoothing would move it."""
    handful = min(FEWEST_VOXELS / 2, data.total / 4)  # which chance can put anywhere
    rows = window.densities
    rims = np.minimum(
        np.maximum.accumulate(rows, 1), np.maximum.accumulate(rows[:, ::-1], 1)[:, ::-1]
    )
    rows = rows[(rims > DEEP * rows + handful).any(1)]  # most have none, which is quick to see
    peaks = max((_deep_peaks(window, row, handful, least) for row in rows), key=len, default=[])
    cuts = []
    for dark, bright in pairwise(window.value(np.array(peaks)).tolist()):
        step = (bright - dark) / CELLS
        ranks = data.below(dark + step * (LATTICE + 0.5))
        reach = CELLS // 64
        counts = ranks[2 * reach :] - ranks[: -2 * reach]
        cuts.append(dark + step * (_lowest(counts, 0, len(counts)) + reach + 0.5))
    return cuts


def _slight_cuts(
    backend: Backend, window: Window, total: float, least: float
) -> tuple[list[float], list[float | None]]:
    """Cuts at shallow valleys and at the feet of shoulders, and each piece's mode."""
    needed, sigma = _needed_evidence(least), window.bandwidth.sigma
    roots = np.sqrt(window.densities[_SHALLOW_SCALES])
    found = ((_peaks(row, math.sqrt(SHALLOW), needed), row) for row in roots)
    peaks, heights = max(found, key=lambda each: len(each[0]))
    peaks = peaks or [int(roots[0].argmax())]
    slope = map_slope(backend, window, sigma)
    apart = _parting(slope)
    together = -slope.above(1 - SLACK)

    cuts: list[float] = []
    first, *others = sorted(peaks + _cores(together, peaks, sigma, needed))
    centres = [first]
    for centre in others:
        last = centres[-1]
        if last in peaks and centre in peaks:
            cuts.append(_lowest(heights, last, centre))
        elif apart[last : centre + 1].max() > needed:
            cuts.append(_lowest(-apart, last, centre))
        elif centre in peaks or (last not in peaks and together[centre] > together[last]):
            centres.pop()
        else:
            continue
        centres.append(centre)

    pieces = list(pairwise([0, *cuts, CELLS - 1]))
    for centre, piece in zip(centres, pieces, strict=True):
        cuts += _shoulders(window, slope, centre, piece, total, least)
    cuts.sort()
    density = window.densities[min(1, len(window.densities) - 1)]
    tops = _peaks(np.sqrt(density), 1, needed / 4) or peaks
    modes = [_mode(density, tops, window.ranks, *pair) for pair in pairwise([0, *cuts, CELLS - 1])]
    values = [None if mode is None else float(window.value(mode)) for mode in modes]
    return window.value(np.array(cuts)).tolist(), values


def _shoulders(
    window: Window,
    slope: Slope,
    centre: int,
    piece: tuple[float, float],
    total: float,
    least: float,
) -> list[float]:
    """The feet of the shoulders on either side of a phase that spans the cells `piece`."""
    ends = np.interp(piece, LATTICE, window.ranks).tolist()
    beyond = (ends[0], total - ends[1])
    if ends[1] - ends[0] < EDGE_RATIO * min(beyond):
        return []
    # A peak found at a finer scale may stand on its neighbour's foot, which is not its own.
    drawn = np.flatnonzero(slope.values < 1)
    flanks = (
        drawn[drawn <= centre].max(initial=0) >= LATTICE,
        drawn[drawn >= centre].min(initial=CELLS) <= LATTICE,
    )
    sizes = (window.ranks - ends[0], ends[1] - window.ranks)
    needed, feet, bends = _needed_evidence(least), [], []
    for flank, size, past in zip(flanks, sizes, beyond, strict=True):
        cells = np.flatnonzero(flank & (size >= max(least, EDGE_RATIO * past)))
        if len(cells) and slope.above(1 + SHARP)[cells].max() > needed / 2:
            feet.append(_lowest(-_parting(slope), cells[0], cells[-1]))
        cells = cells[size[cells] >= EDGE_RATIO * sum(beyond)]
        bends.append((slope.above(1)[cells].max(initial=0), cells))
    if feet:
        return feet
    # A phase that is nearly the whole image splits on less. Heavy-tailed noise bends both of its
    # flanks alike; dim objects bend one.
    (slight, _), (strong, cells) = sorted(bends, key=lambda bend: bend[0])
    if strong - slight > max(needed / 4, _SLOPE_NOISE):
        return [_lowest(-_parting(slope), cells[0], cells[-1])]
    return []


def _cores(together: np.ndarray, peaks: list[int], sigma: float, needed: float) -> list[int]:
    """The stretches that draw points together without holding a peak: a cell for each."""
    inside = np.concatenate([[False], together > 0, [False]])
    cores = []
    for start, stop in np.flatnonzero(inside[1:] != inside[:-1]).reshape(-1, 2).tolist():
        core = start + int(together[start:stop].argmax())
        at_edge = not 2 * sigma <= core <= CELLS - 1 - 2 * sigma  # where any density bends down
        taken = any(start - sigma <= peak <= stop - 1 + sigma for peak in peaks)
        if together[core] > needed and not at_edge and not taken:
            cores.append(core)
    return cores


def _mode(
    density: np.ndarray, peaks: list[int], ranks: np.ndarray, low: float, high: float
) -> float | None:
    """The highest of the peaks between two cells, unless it is a ripple in a tail."""
    height = max((density[peak] for peak in peaks if low <= peak <= high), default=0)
    ends = np.interp([low, high], LATTICE, ranks)
    if height <= np.interp((ends[0] + ends[1]) / 2, ranks, density) / 2:
        return None
    first = math.ceil(low)
    tops = first + np.flatnonzero(density[first : math.floor(high) + 1] == height)
    if len(tops) > 1 or tops[0] in (0, CELLS - 1):
        return (tops[0] + tops[-1]) / 2
    return _vertex(density, tops[0])


def _vertex(heights: np.ndarray, cell: int) -> float:
    """The top of the parabola through a peak and the cells beside it."""
    left, here, right = heights[cell - 1 : cell + 2].tolist()
    return cell + (right - left) / (2 * max(2 * here - left - right, abs(right - left), 1e-9))
