"""The smoothed histogram and the mean-shift map over ranges of grey values.

All kernel sums of the default rule are made here: one sweep and one step for all ranges and scales.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpums.backend import Backend
from gpums.method.bandwidth import AHEAD, CCA, Bandwidth, choose_bandwidths
from gpums.stages.grey.inliers import Inliers

CELLS = 256
LATTICE = np.arange(CELLS, dtype=float)
_POWERS = LATTICE ** np.arange(3)[:, None]
# Of CCA's σ, which hides phases that lie close together and scatters a rare one that is broad.
SCALES = (1, 1 / 2, 1 / 4, 1 / 8, 3)
# In level spacings, for the whole range and for a part of it, which may be a single narrow phase:
# a finer kernel sees how unevenly values were rounded.
_FINEST = (1.5, 2.0)


class Density(NamedTuple):
    """A range of grey values on a lattice. Lengths are in cells unless named otherwise."""

    start: float  # in grey values
    cell: float  # in grey values
    sums: np.ndarray  # of 1, x and x² over the voxels below each cell, and over all; piles count
    bandwidth: Bandwidth
    sigmas: list[float]
    heights: np.ndarray  # voxels under the kernel, a row for each of `sigmas`
    shifts: np.ndarray  # m(x) − x, likewise

    def value(self, position: float) -> float:
        return self.start + position * self.cell

    def slope(self, row: int) -> np.ndarray:
        """m′(x) − 1: negative where the mean-shift map draws neighbouring points together."""
        slope = np.empty(CELLS)
        slope[1:-1] = (self.shifts[row, 2:] - self.shifts[row, :-2]) / 2
        slope[0], slope[-1] = slope[1], slope[-2]
        return slope

    def explained(self, low: int, cut: int, high: int) -> float:
        """The share of the range's variance that a cut between two cells explains."""
        (n0, n1, n2), (x0, x1, x2) = self.sums[:2, [low, cut, high]].tolist()
        size, total, squares = self.sums[:, -1].tolist()
        step = (x2 - x1) / max(n2 - n1, 1) - (x1 - x0) / max(n1 - n0, 1)
        return (n2 - n1) * (n1 - n0) / max(n2 - n0, 1) * step**2 / (squares - total**2 / size)


def smooth(backend: Backend, parts: Sequence[Inliers], bandwidth: CCA | float) -> list[Density]:
    """The density of each of `parts`, with a bandwidth of its own."""
    starts = [part.levels.item(0) for part in parts]
    cells = [(part.levels.item(-1) - part.levels.item(0)) / (CELLS - 1) for part in parts]
    counts = np.array(list(map(_binned, parts, cells)))
    sums, piled = np.zeros((len(parts), 3, CELLS + 1)), counts.copy()
    piled[:, :: CELLS - 1] += [part.piles for part in parts]
    (piled[:, None] * _POWERS).cumsum(2, out=sums[..., 1:])
    points = LATTICE[None, :, None].repeat(len(parts), 0)
    scales: tuple[float, ...] = SCALES
    if isinstance(bandwidth, CCA):
        ahead = 0 if any(parts[0].beyond) else AHEAD  # only the whole range's sweep is shown
        chosen = choose_bandwidths(backend, points, counts, bandwidth, ahead)
    else:
        chosen, scales = [Bandwidth(min(bandwidth / cell, CELLS**2)) for cell in cells], (1,)
    sigmas = [
        [
            max(own.sigma * scale, _FINEST[any(part.beyond)] * part.spacing / cell, 1)
            for scale in scales
        ]
        for own, part, cell in zip(chosen, parts, cells, strict=True)
    ]
    moved = backend.shift(
        points.repeat(len(scales), 0), counts.repeat(len(scales), 0), np.array(sigmas).ravel()
    )
    # Without the last digits, in which devices differ, so that ties are ties on both.
    steady = np.array([moved.density, moved.positions[..., 0] - LATTICE], np.float32)
    heights, shifts = steady.astype(float).reshape(2, len(parts), len(scales), CELLS)
    return list(map(Density, starts, cells, sums, chosen, sigmas, heights, shifts))


def _binned(part: Inliers, cell: float) -> np.ndarray:
    """Linear binning: each level is shared between the two cells beside it."""
    places = (part.levels - part.levels[0]) / cell
    below = places.astype(np.intp)
    upper = (places - below) * part.counts
    counts = np.bincount(below, part.counts - upper, CELLS)
    counts[1:] += np.bincount(below, upper, CELLS)[:-1]
    return counts


def find_peaks(heights: np.ndarray, ratio: float, margin: float) -> list[int]:
    """The cells that stand over the dips on both sides by `ratio`, plus `margin`."""
    rising = heights[1:] > heights[:-1]
    turns = [0, *((rising[1:] != rising[:-1]).nonzero()[0] + 1).tolist(), CELLS - 1]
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


def lowest_cell(heights: np.ndarray, first: int, last: int) -> int:
    """The lowest cell from `first` to `last`; of several, the middle one."""
    between = heights[first : last + 1]
    bottom = (between <= between.min() + 1e-6).nonzero()[0]
    return first + int(bottom[len(bottom) // 2])


def vertex(heights: np.ndarray, cell: int) -> float:
    """The top of the parabola through a peak and the cells beside it."""
    left, here, right = heights[cell - 1 : cell + 2].tolist()
    return cell + (right - left) / (2 * max(2 * here - left - right, abs(right - left), 1e-9))
