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
from gpums.method.bandwidth import CCA, Bandwidth, choose_bandwidths
from gpums.method.body import FEWEST_VOXELS
from gpums.method.distribution import Distribution

CELLS = 256
_LATTICE = np.arange(CELLS, dtype=float)
_SCALES = np.array([1, 1 / 2, 1 / 4, 1 / 8])  # of σ: one β hides phases that lie close together
_SHALLOW_SCALES = 3  # at the finest, only a deep valley counts
_DEEP = 8.0  # peak over valley, for Gaussian phases about 5 deviations apart
_SHALLOW = 1.3  # and about 3 apart
_SLACK = 0.04  # on a flank, m′ this close to 1 is already not one Gaussian phase
_SHARP = 1.2  # the slope at the foot of a shoulder that is a third or later class
_SPACINGS = 2.0  # a narrower kernel sees the levels themselves, and the ripple of rounding
_SPACING_RANKS = np.linspace(0.1, 0.9, 9)
_MODE_MARGIN = 1.5  # in √voxels: over three standard errors


class Phase(NamedTuple):
    """A phase's typical grey value is its mode or, on a shoulder without one, its median."""

    low: float
    high: float
    mode: float | None


class Window(NamedTuple):
    """A range of grey values, binned and smoothed. Lengths are in cells unless named otherwise."""

    start: float  # in grey values
    cell: float  # in grey values
    counts: np.ndarray
    bandwidth: Bandwidth
    densities: np.ndarray  # voxels under the kernel, a row for each scale

    def value(self, position: np.ndarray | float) -> np.ndarray:
        return self.start + (np.asarray(position) + 0.5) * self.cell


def find_phases(
    backend: Backend, data: Distribution, bandwidth: CCA | float, least: float
) -> tuple[list[Phase], Window]:
    """The phases from dark to bright, and the window on the whole range."""
    phases: list[Phase] = []
    parts = [(data.low, data.high)]
    windows = _look(backend, data, np.array(parts), bandwidth)
    whole = windows[0]
    # A peak holds half of the smallest class, and in a tiny image no mere handful.
    margin = max(least / 2, min(FEWEST_VOXELS / 2, data.total / 4))
    while True:
        smaller: list[tuple[float, float]] = []
        for (low, high), window in zip(parts, windows, strict=True):
            if cuts := _deep_valleys(data, window, margin):
                smaller += pairwise([low, *cuts, high])
                continue
            cuts, modes = _slight_cuts(backend, window, (low == data.low, high == data.high), least)
            edges = pairwise([low, *cuts, high])
            phases += [Phase(*pair, mode) for pair, mode in zip(edges, modes, strict=True)]
        if not smaller:
            return sorted(phases, key=lambda phase: phase.low), whole
        parts = smaller
        windows = _look(backend, data, _occupied(data, np.array(parts), least), bandwidth)


def parting(backend: Backend, window: Window, sigma: float) -> tuple[np.ndarray, ...]:
    """The slope m′ in each cell, the slope above which points part, and √(voxels there)."""
    step = backend.shift(_LATTICE[None, :, None], window.counts[None], np.array([sigma]))
    drift = _steady(step.positions[0, :, 0] - _LATTICE).round(8)
    slope = np.ones(CELLS)
    slope[1:-1] += (drift[2:] - drift[:-2]) / 2
    slope[0], slope[-1] = slope[1], slope[-2]
    # A flat top has m′ = 1 too, so it gets no slack.
    neutral = 1 - np.minimum(_SLACK, np.abs(drift) / (2 * sigma))
    return slope, neutral, np.sqrt(_steady(step.density[0]))


def needed_evidence(least: float) -> float:
    return math.sqrt(max(least, FEWEST_VOXELS))


def _steady(sums: np.ndarray) -> np.ndarray:
    """Without the last digits, in which devices differ, so that ties are ties on both."""
    return sums.astype(np.float32).astype(float)


def _occupied(data: Distribution, parts: np.ndarray, least: float) -> np.ndarray:
    """The range of each row of `parts`, less empty stretches and strays."""
    ranks = data.below(parts)
    strays = np.minimum(least / 2, (ranks[:, 1:] - ranks[:, :1]) / 8)
    core = data.value_at(ranks + strays * [1, -1])
    margin = np.maximum((core[:, 1:] - core[:, :1]) / 4, CELLS * np.spacing(np.abs(core)))
    return (core + margin * [-1, 1]).clip(parts[:, :1], parts[:, 1:])


def _look(
    backend: Backend, data: Distribution, ranges: np.ndarray, bandwidth: CCA | float
) -> list[Window]:
    starts, stops = ranges.T
    cells = (stops - starts) / CELLS
    ranks = data.below(starts[:, None] + cells[:, None] * np.arange(CELLS + 1))
    counts = np.maximum(ranks[:, 1:] - ranks[:, :-1], 0)
    points = np.broadcast_to(_LATTICE[:, None], (len(ranges), CELLS, 1))
    if isinstance(bandwidth, CCA):
        chosen, scales = choose_bandwidths(backend, points, counts, bandwidth), _SCALES
    else:
        chosen = [Bandwidth(min(bandwidth / cell, CELLS**2)) for cell in cells.tolist()]
        scales = _SCALES[:1]
    spacings = data.spacing_at(ranks[:, :1] + (ranks[:, -1:] - ranks[:, :1]) * _SPACING_RANKS)
    floors = np.maximum(_SPACINGS * np.sort(spacings)[:, len(_SPACING_RANKS) // 2] / cells, 1)
    sigmas = np.maximum(np.outer([each.sigma for each in chosen], scales), floors[:, None])
    densities = _steady(backend.similarity(points, counts, 0.5 / sigmas**2))
    return [
        Window(starts[i], cells[i], counts[i], each._replace(sigma=sigmas[i, 0]), densities[i])
        for i, each in enumerate(chosen)
    ]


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


def _clearest(rows: np.ndarray, ratio: float, margin: float) -> tuple[list[int], np.ndarray]:
    """The peaks of the smoothest row among those that have the most, and that row."""
    return max(((_peaks(row, ratio, margin), row) for row in rows), key=lambda x: len(x[0]))


def _lowest(heights: np.ndarray, first: int, last: int) -> float:
    """The lowest place between two cells; of several, the most central."""
    between = heights[first : last + 1]
    bottom = np.flatnonzero(between <= between.min() + 1e-6)
    away = np.abs(bottom - (bottom[0] + bottom[-1]) / 2)
    central = bottom[away == away.min()]
    return first + (central[0] + central[-1]) / 2


def _deep_valleys(data: Distribution, window: Window, margin: float) -> list[float]:
    """The floor of each deep valley, from the levels themselves: smoothing would move it."""
    peaks, _ = _clearest(window.densities, _DEEP, margin)
    cuts = []
    for dark, bright in pairwise(window.value(np.array(peaks)).tolist()):
        step = (bright - dark) / CELLS
        ranks = data.below(dark + step * (_LATTICE + 0.5))
        reach = CELLS // 64
        counts = ranks[2 * reach :] - ranks[: -2 * reach]
        cuts.append(dark + step * (_lowest(counts, 0, len(counts)) + reach + 0.5))
    return cuts


def _slight_cuts(
    backend: Backend, window: Window, outer: tuple[bool, bool], least: float
) -> tuple[list[float], list[float | None]]:
    """Cuts at shallow valleys and at the feet of shoulders, and each piece's mode."""
    needed, sigma = needed_evidence(least), window.bandwidth.sigma
    roots = np.sqrt(window.densities[:_SHALLOW_SCALES])
    peaks, heights = _clearest(roots, math.sqrt(_SHALLOW), needed)
    peaks = peaks or [int(roots[0].argmax())]
    slope, neutral, weight = parting(backend, window, sigma)
    apart = (slope - neutral) * weight
    together = (1 - _SLACK - slope) * weight

    centres = sorted(peaks + _cores(together, peaks, sigma, needed))
    cuts: list[float] = []
    kept = centres[:1]
    for centre in centres[1:]:
        last = kept[-1]
        if last in peaks and centre in peaks:
            cuts.append(_lowest(heights, last, centre))
        elif apart[last : centre + 1].max() > needed:
            cuts.append(_lowest(-apart, last, centre))
        else:
            if centre in peaks or (last not in peaks and together[centre] > together[last]):
                kept[-1] = centre
            continue
        kept.append(centre)

    # Past the outermost centres. Between two of them, a plateau is their blurred edge.
    sharp = (slope - _SHARP) * weight
    upto = window.counts.cumsum() - window.counts / 2
    roomy = (upto >= least) & (upto <= window.counts.sum() - least)
    apart, sharp = np.where(roomy, apart, 0), np.where(roomy, sharp, 0)
    flanks = [(0, kept[0]), (kept[-1], CELLS - 1)]
    for (first, last), is_outer in zip(flanks, outer, strict=True):
        if is_outer and sharp[first : last + 1].max() > needed / 2:
            cuts.append(_lowest(-apart, first, last))
    if all(outer) and not cuts:
        # Heavy-tailed noise bends both flanks alike; dim objects bend one.
        bent = np.where(roomy, (slope - 1) * weight, 0)
        dark, bright = (max(bent[first : last + 1].max(), 0) for first, last in flanks)
        if abs(bright - dark) > max(needed / 4, 2.5):
            cuts.append(_lowest(-apart, *flanks[int(bright > dark)]))
    cuts.sort()
    density = window.densities[min(1, len(window.densities) - 1)]
    tops = _peaks(np.sqrt(density), 1, _MODE_MARGIN) or peaks
    modes = [_mode(density, tops, upto, *pair) for pair in pairwise([0, *cuts, CELLS - 1])]
    values = [None if mode is None else float(window.value(mode)) for mode in modes]
    return window.value(np.array(cuts)).tolist(), values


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
    density: np.ndarray, peaks: list[int], upto: np.ndarray, low: float, high: float
) -> float | None:
    """The highest of the peaks between two cells, unless it is a ripple in a tail."""
    height = max((density[peak] for peak in peaks if low <= peak <= high), default=0)
    ends = np.interp([low, high], _LATTICE, upto)
    if height <= np.interp((ends[0] + ends[1]) / 2, upto, density) / 2:
        return None
    first = math.ceil(low)
    tops = first + np.flatnonzero(density[first : math.floor(high) + 1] == height)
    if len(tops) > 1 or tops[0] in (0, CELLS - 1):
        return (tops[0] + tops[-1]) / 2
    left, here, right = density[tops[0] - 1 : tops[0] + 2].tolist()
    return tops[0] + (right - left) / (2 * max(2 * here - left - right, abs(right - left), 1e-9))
