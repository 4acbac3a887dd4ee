"""Remove outliers and padding from a histogram, and measure the spacing of its levels."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

SMALLEST_SHARE = 4e-4  # between 0.1% of pores, which is a class, and 0.01% of hot pixels
FEWEST_VOXELS = 12  # fewer are hot pixels, however small the image
_MOST_LABELS = 16
_WIDE_GAP = 2.5  # in steps between levels: stretching and rounding leave gaps of up to 2
_FEWEST_STEPS = 6  # fewer levels show no shape
_ZONES = 16  # to a range: smoothing spreads the pile at a clipped end over one
_WELL_FILLED = 1 / 64  # of the fullest levels


class Inliers(NamedTuple):
    """The part of a histogram whose shape decides the classes."""

    levels: np.ndarray
    counts: np.ndarray
    spacing: float  # of the levels
    least: float  # voxels in the smallest class
    piles: tuple[float, float] = (0, 0)  # voxels left out of `counts` at clipped ends
    beyond: tuple[float, float] = (0, 0)  # the image's voxels in darker and brighter parts
    padding: tuple[float, ...] = ()  # single levels outside `levels` that are classes
    labelled: bool = False  # each of `levels` is a class


def smallest_class(total: float, share: float = SMALLEST_SHARE) -> float:
    return max(share * total, min(FEWEST_VOXELS, max(total // 8, 1)))


def find_inliers(levels: np.ndarray, counts: np.ndarray, share: float) -> Inliers:
    """`share` is the least part of the voxels that makes a class."""
    padding: list[float] = []
    while True:
        total = int(counts.sum())
        least = smallest_class(total, share)
        if is_labelled(levels, counts):
            full = (counts >= least) | (len(levels) <= 2)
            held = counts[full].astype(float)
            return Inliers(levels[full], held, 0, least, padding=tuple(padding), labelled=True)
        start, stop = inlier_range(levels, counts, least)
        inner, held = levels[start:stop], counts[start:stop].astype(float)
        spacing = level_spacing(inner, held)
        if len(inner) == 1 and total - held[0] >= FEWEST_VOXELS:
            # However little lies in the padding, that is the image.
            dark, bright = start == 0, stop == len(levels)
        elif len(inner) < 3:
            dark = bright = False
        else:
            dark = _is_padding(inner, held, spacing, least)
            bright = _is_padding(inner[::-1], held[::-1], spacing, least)
        if not (dark or bright) or len(padding) == _MOST_LABELS:
            _cap_spike(inner, held, spacing)
            piles = cap_pile(inner, held, spacing), cap_pile(-inner[::-1], held[::-1], spacing)
            return Inliers(inner, held, spacing, least, piles, padding=tuple(padding))
        # Start again without it, so that the rest is judged as if it had never been there.
        padding.append(inner[0] if dark else inner[-1])
        rest = slice(start + 1, None) if dark else slice(stop - 1)
        levels, counts = levels[rest], counts[rest]


def _is_padding(levels: np.ndarray, counts: np.ndarray, spacing: float, least: float) -> bool:
    """Whether the first level is a spike beyond a gap. Levels run inwards, up or down."""
    (spike, _, beside), (first, second, third) = counts[:3].tolist(), levels[:3].tolist()
    gap, steps = abs(second - first), abs(second - first) / abs(third - second)
    missing = steps > _WIDE_GAP and steps * beside > 2 * FEWEST_VOXELS  # more than by chance
    heavy = spike > beside * len(levels)  # more than clipping piles up
    return gap > _WIDE_GAP * spacing and spike >= max(least, 2 * beside) and (missing or heavy)


def _cap_spike(levels: np.ndarray, counts: np.ndarray, spacing: float) -> None:
    """Cut down the fullest level if it is a fill value in the midst of a larger phase."""
    top = int(counts.argmax())
    value, spike = levels.item(top), counts.item(top)
    near, wide = _WIDE_GAP * spacing, (levels.item(-1) - levels.item(0)) / 8
    edges = levels.searchsorted([value - wide, value - near, value + near, value + wide]).tolist()
    if edges[1] < top < edges[2] - 1:
        beside = max(counts[edges[1] : top].max(), counts[top + 1 : edges[2]].max())
        if 4 * beside < spike < counts[edges[0] : edges[3]].sum() / 2:
            counts[top] = beside


def cap_pile(levels: np.ndarray, counts: np.ndarray, spacing: float) -> float:
    """Cut the pile of a clipped dark end down to the counts beside it, and return what went.

    A pile is clipping if the tail beside it would make it by going on for half the range.
    """
    if len(levels) <= _FEWEST_STEPS:
        return 0.0
    span = levels.item(-1) - levels.item(0)
    width = max(span / _ZONES, spacing)
    depths = [width / 2, width, 2 * width, 3 * width, _WIDE_GAP * spacing]
    half, *stops, near = levels.searchsorted([levels[0] + 0.99 * d for d in depths]).tolist()
    own, beside, further = (counts[a:b].sum() for a, b in pairwise([0, *stops]))
    # Smoothing spreads a small pile over some levels. A phase would fade out towards the end.
    spread = beside < own < counts.sum() / 10 and counts[: stops[0]].argmax() < half
    stop, end = stops[:2] if spread else (1, near)
    excess = np.maximum(counts[:stop] - counts[stop : max(end, stop + 1)].max(), 0)
    if not 0 < (pile := float(excess.sum())) < min(beside, further) * span / width / 2:
        return 0.0
    counts[:stop] -= excess
    return pile


def inlier_range(levels: np.ndarray, counts: np.ndarray, least: float) -> tuple[int, int]:
    """The levels that remain without those far out and too few to be a class."""
    reach = int(least) + 1  # no level is empty
    first = counts[:reach].cumsum().searchsorted(least)
    last = -1 - counts[: -reach - 1 : -1].cumsum().searchsorted(least)
    low, high = sorted((levels.item(first), levels.item(last)))
    margin = (high - low) / 8
    return int(levels.searchsorted(low - margin)), int(levels.searchsorted(high + margin, "right"))


def level_spacing(levels: np.ndarray, counts: np.ndarray) -> float:
    """The step to which values were rounded, ignoring interpolated voxels between the steps."""
    if len(levels) < 2:
        return 0.0
    fullest = np.sort(counts)[-min(4, len(counts))]  # past padding and clipped ends
    filled = counts >= fullest * _WELL_FILLED
    teeth = levels[filled]
    if is_labelled(teeth, counts[filled]):
        return float((levels[1:] - levels[:-1]).min())
    gaps = np.sort(teeth[1:] - teeth[:-1])
    usual = gaps.searchsorted(_WIDE_GAP * gaps[(len(gaps) - 1) // 2])
    return float(gaps[usual * 9 // 10])  # the longer step of an uneven comb


def is_labelled(levels: np.ndarray, counts: np.ndarray) -> bool:
    """Whether, but for strays, each level is a phase, as in a mask, and no step of coarse noise."""
    if len(levels) <= 2:
        return True
    least = smallest_class(total := counts.sum())
    full = counts >= max(least, 2)
    if not 2 <= np.count_nonzero(full) <= _MOST_LABELS:
        return False
    if counts[~full].sum() >= min(least, counts[full].min() / 8):
        return False
    labels, logs = levels[full], np.log(counts[full])
    gaps = np.diff(labels)
    # Noise fades out or changes smoothly from level to level, and noisy phases are clusters.
    thin_end = (counts[full][[0, -1]] < total / 100) & (gaps[[0, -1]] < 1.5 * gaps.min())
    beyond = np.maximum(labels[0] - levels, levels - labels[-1])
    fades = (len(gaps) > 1 and thin_end.any()) or (abs(beyond - gaps.min()) < gaps.min() / 16).any()
    smooth = len(labels) > _FEWEST_STEPS and (np.diff(logs) ** 2).sum() + 1 < len(logs) * logs.var()
    clustered = len(labels) > 3 and gaps.max() > 10 * np.median(gaps)
    return not (fades or smooth or clustered)
