"""Set aside what has no shape to analyse: outliers, padding, clipping, and images of labels."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

# Between 0.1% of pores, which is a class, and 0.01% of hot pixels, which is not.
SMALLEST_SHARE = 4e-4
# Fewer voxels than this are a few hot pixels, however small the image.
FEWEST_VOXELS = 12
_PILE = 8  # a level with this many times the voxels of those beside it stands apart
_MOST_LABELS = 16
MOST_PADDINGS = 3  # such as a scanner's, a mask's and a user's own


class Body(NamedTuple):
    """The part of a histogram whose shape decides the classes."""

    levels: np.ndarray
    counts: np.ndarray  # with clipped ends cut down to their neighbours
    clipped: tuple[int, int]  # voxels taken off the dark end and the bright end
    padding: tuple[float, ...]  # single levels outside the body that are classes


def smallest_class(total: float, share: float) -> float:
    return max(share * total, min(FEWEST_VOXELS, max(total // 8, 1)))


def find_body(levels: np.ndarray, counts: np.ndarray, share: float) -> Body:
    padding: list[float] = []
    while len(levels) > 2:
        least = smallest_class(counts.sum(), share)
        start, stop = _inliers(levels, counts, least)
        inside, held = levels[start:stop], counts[start:stop]
        if len(inside) == 1 and counts.sum() - held[0] >= FEWEST_VOXELS:
            # However little lies in the padding, it is the image.
            dark, bright = (
                "padding" if at_end else "plain" for at_end in (start == 0, stop == len(levels))
            )
        elif len(inside) < 5 or is_labelled(inside, held, least):
            dark = bright = "plain"
        else:
            dark, bright = _end(inside, held, least), _end(inside[::-1], held[::-1], least)
        if "padding" not in (dark, bright) or len(padding) >= MOST_PADDINGS:
            clipped = (
                int(held[0] - held[1]) if dark == "clipped" else 0,
                int(held[-1] - held[-2]) if bright == "clipped" else 0,
            )
            if any(clipped):
                held = held.copy()
                held[[0, -1]] -= clipped
            return Body(inside, held, clipped, tuple(padding))
        # Start again without it, so that the rest is judged as if it had never been there.
        if dark == "padding":
            padding.append(inside[0])
        if bright == "padding":
            padding.append(inside[-1])
        rest = slice(
            start + 1 if dark == "padding" else 0, stop - 1 if bright == "padding" else None
        )
        levels, counts = levels[rest], counts[rest]
    return Body(levels, counts, (0, 0), tuple(padding))


def is_labelled(levels: np.ndarray, counts: np.ndarray, least: float) -> bool:
    """Whether each level is a phase, as in a mask or a phantom, not a step of coarse noise."""
    if len(levels) > _MOST_LABELS:
        return False
    if len(levels) <= 2:
        return True
    gaps = np.diff(levels)
    # Noise fades out over the closest levels, and noisy phases are clusters of them.
    fades = (counts[[0, -1]] < counts.sum() / 100) & (gaps[[0, -1]] < 1.5 * gaps.min())
    clustered = len(levels) > 3 and gaps.max() > 10 * np.median(gaps)
    return bool(counts.min() >= max(least, 2) and not fades.any() and not clustered)


def _inliers(levels: np.ndarray, counts: np.ndarray, least: float) -> tuple[int, int]:
    """The levels that remain without those past a wide gap and too few to be a class."""
    reach = int(least) + 1  # no level is empty
    first = int(counts[:reach].cumsum().searchsorted(least))
    last = len(levels) - 1 - int(counts[: -reach - 1 : -1].cumsum().searchsorted(least))
    if last <= first:
        return first, first + 1
    wide = (levels[last] - levels[first]) * max(1 / 8, 1.5 / (last - first))
    dark = _attached(levels[first + 1 :: -1], counts[first::-1], wide)
    return first - dark, last + 1 + _attached(levels[last - 1 :], counts[last:], wide)


def _attached(levels: np.ndarray, counts: np.ndarray, wide: float) -> int:
    """How many levels of a tail join the body. `counts` starts at the body's last level and runs
    outwards; `levels` starts one earlier."""
    if len(counts) == 1:
        return 0
    gaps = np.abs(levels[1:] - levels[:-1])
    if counts[0] > _PILE * counts[1:].sum() and abs(gaps[1] - gaps[0]) > gaps[0] / 4:
        return 0  # strays past a clipped end or a label, off the rhythm of its levels
    breaks = np.flatnonzero(gaps[1:] > wide)
    return int(breaks[0]) if len(breaks) else len(counts) - 1


def _end(levels: np.ndarray, counts: np.ndarray, least: float) -> str:
    """Whether the first level is plain, clipped or padding. Levels run inwards, up or down."""
    if counts[0] <= 2 * counts[1] and counts[0] < least:
        return "plain"
    span = float(levels[-1] - levels[0])

    def depth(level: float) -> float:
        return float(level - levels[0]) / span

    # Clipping piles voxels up where a tail is cut off. It leaves no gap or dip before the pile.
    gap = depth(levels[1]) / max(depth(levels[2]) - depth(levels[1]), 1e-100)
    before, after = counts[1] / max(gap, 1e-100), float(counts[2])
    missing = gap * after > max(2 * FEWEST_VOXELS, least / 4)  # more than chance leaves out
    dips = min(counts[0], after) > _PILE * before
    if counts[0] >= least and missing and (dips or gap > 2.5):
        return "padding"
    # Densities are voxels over the whole range: beside the end, and in the nearest eighth.
    beside = float(counts[1] + counts[2]) / max(depth(levels[2]), 1e-100)
    inner = max(bisect_left(levels, 1 / 8, key=depth), 4)
    near = float(counts[1 : inner + 1].sum())
    if beside * depth(levels[inner]) > 1.5 * near and near + counts[0] > counts.sum() / 50:
        return "plain"  # the top of a phase that sits at the end of the range
    if counts[0] >= least and counts[0] > beside:
        return "padding"  # more than a tail as long again as the range could have piled up
    return "clipped" if counts[0] > 2 * counts[1] else "plain"
