"""From a smoothed histogram with no deep valley to the typical cell of each phase in it.

One phase has a log-concave density, on which the mean-shift map m(x) draws neighbouring points
together: its slope m′(x) = 1 + σ² (log f)″(x) is below 1. Phases meet where that fails.

Evidence is an effect times √(voxels under the kernel), in units of √(the smallest class). That
covers sampling noise in a small image, and in a large one asks for an effect of a fixed size.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpums.stages.grey.density import CELLS, Density, find_peaks, lowest_cell, vertex
from gpums.stages.grey.inliers import FEWEST_VOXELS, Inliers

SHALLOW = 1.5  # peak over valley, for Gaussian phases about 3 deviations apart
SLIGHT = 0.5  # the evidence that makes a bend in the density count
SLACK = 0.04  # one Gaussian phase has m′ = 0.91 throughout; half of the way to 1 is not one
SHARP = 0.2  # how far m′ passes 1 at the foot of a clear shoulder
EXPLAINED = 0.15  # the share of the variance that a clear shoulder must explain
# A plateau between phases is their blurred edge, unless it outweighs all beyond it by this much.
EDGE_RATIO = 16.0
_NOISE = 2.5  # over three standard errors of an effect times √(voxels under the kernel)


class _Evidence(NamedTuple):
    """For each cell, at CCA's bandwidth."""

    weights: np.ndarray
    convex: np.ndarray  # that m′ exceeds 1
    apart: np.ndarray  # that two phases meet


def overlapping_phases(density: Density, part: Inliers) -> list[float]:
    unit = math.sqrt(max(part.least, FEWEST_VOXELS))
    # A part is magnified, and with it the steps of a blurred edge, so it needs more evidence.
    scales, strictness = (3, 1.5) if any(part.beyond) else (4, 1)
    roots = np.sqrt(density.heights[:scales]) / unit
    found = [(find_peaks(row, math.sqrt(SHALLOW), 1), row) for row in roots]
    peaks, heights = max(found, key=lambda each: len(each[0]))
    peaks = peaks or [int(roots[0].argmax())]
    cuts = [lowest_cell(heights, *pair) for pair in pairwise(peaks)]

    convex = density.slope(0) * roots[0]
    # A flat top has m′ = 1 too, so only flanks, where points move, get the slack.
    slack = np.minimum(np.abs(density.shifts[0]) / (2 * density.sigmas[0]), SLACK)
    evidence = _Evidence(roots[0], convex, convex + slack * roots[0])
    needed = strictness * max(SLIGHT, _NOISE / unit)
    cores = _cores(evidence, peaks, 2 * density.sigmas[0], needed)
    for dark, bright in pairwise(cores):
        if not any(dark <= cut <= bright for cut in cuts):
            cuts.append(lowest_cell(-evidence.apart, dark, bright))
    cuts += _shoulders(density, part, evidence, sorted(cuts), sorted(cores + peaks), unit)

    heights = roots[min(1, len(roots) - 1)]
    peaks += find_peaks(heights, 1, SLIGHT) if len(cuts) >= len(peaks) else []
    pieces = pairwise(sorted({0, *cuts, CELLS}))
    return [_typical(density, part, heights, peaks, *piece) for piece in pieces]


def _cores(evidence: _Evidence, peaks: list[int], reach: float, needed: float) -> list[int]:
    """Between each two stretches that part points, the cell that draws them together most."""
    walls = [0, *(evidence.apart > needed).nonzero()[0].tolist(), CELLS]
    stretches = [(a, b) for a, b in pairwise(walls) if b - a > 1]
    cores = [a + int(evidence.convex[a:b].argmin()) for a, b in stretches]
    return [
        core
        for core, (start, stop) in zip(cores, stretches, strict=True)
        if evidence.convex[core] < -needed
        # Any density bends down where its range ends, so there it takes a peak.
        and (reach <= core < CELLS - reach or any(start <= peak < stop for peak in peaks))
    ]


def _shoulders(
    density: Density,
    part: Inliers,
    evidence: _Evidence,
    cuts: list[int],
    cores: list[int],
    unit: float,
) -> list[int]:
    """The feet of the shoulders, which are tails that no single phase would have."""
    ranks = density.sums[0]
    feet, bends = [], [(0.0, 0), (0.0, 0)]
    for low, high in pairwise([0, *cuts, CELLS]):
        own = [core for core in cores if low <= core < high] or [low]
        darker, brighter = part.beyond[0] + ranks[low], part.beyond[1] + ranks[-1] - ranks[high]
        first = ranks.searchsorted(ranks[low] + max(part.least, EDGE_RATIO * darker))
        last = ranks.searchsorted(ranks[high] - max(part.least, EDGE_RATIO * brighter), "right")
        for start, stop in (first, own[0]), (own[-1], last):
            if start < min(stop, CELLS):
                foot = int(start + evidence.apart[start:stop].argmax())
                convex = evidence.convex[start:stop]
                bends.append((convex.max(), foot))
                sharp = (convex - SHARP * evidence.weights[start:stop]).max() > SLIGHT
                if sharp and density.explained(low, foot, high) > EXPLAINED:
                    feet.append(foot)
    if feet or cuts or any(part.beyond):
        return feet
    # A phase that is the whole image splits on less. Heavy-tailed noise bends both of its flanks
    # alike; dim objects bend one.
    (weak, _), (strong, foot) = sorted(bends)[-2:]
    return [foot] if strong - weak > max(SLIGHT / 2, _NOISE / unit) else []


def _typical(
    density: Density, part: Inliers, heights: np.ndarray, peaks: list[int], low: int, high: int
) -> float:
    """The mode between two cells or, for a shoulder, the median.

    A shoulder that stays level up to a cliff is the blurred edge of objects too thin to make a
    peak, and their true value is at the cliff.
    """
    if own := [peak for peak in peaks if low <= peak < high]:
        peak = max(own, key=heights.__getitem__)
        tied = (heights[low:high] == heights[peak]).nonzero()[0].tolist()
        if len(tied) > 1 or peak in (0, CELLS - 1):
            return low + (tied[0] + tied[-1]) / 2
        return vertex(heights, peak)
    ranks = density.sums[0]
    dark, bright = low == 0, high == CELLS
    foot, tip = ranks[[high, low] if dark else [low, high]]
    shares = np.array([0.45, 0.5, 0.55, 0.85, 0.9, 0.95])
    at = np.interp(foot + (tip - foot) * shares, ranks, np.arange(-0.5, CELLS)).tolist()
    # The density at the last tenth over that at the median: 1/5 in an exponential tail.
    falls_to = abs(at[2] - at[0]) / max(abs(at[5] - at[3]), 1e-9)
    tip_seen = dark != bright and part.piles[bright] < (1 - shares[-1]) * abs(tip - foot)
    level = min(max((falls_to - 1 / 5) / (2 / 3 - 1 / 5), 0), 1) * tip_seen
    return at[1] + level * (at[4] - at[1])
