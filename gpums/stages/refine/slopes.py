"""From voxels with their slopes to curves over the grey values: how many, how flat, how steep.

Inside a phase the slope is that of noise, and it rises to an arch over the values of an edge
(Kindlmann and Durkin 1998).
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpums.stages.grey.density import CELLS, LATTICE, find_peaks
from gpums.stages.grey.inliers import SMALLEST_SHARE
from gpums.stages.refine.neighbours import inlier_ends

_STEPS, _OCTAVES = 4, 13  # slopes are counted in quarters of an octave, up to the whole range
_COLUMNS = _STEPS * _OCTAVES
_SLOPES = 2.0 ** ((np.arange(_COLUMNS) + 0.5) / _STEPS - _OCTAVES) * CELLS  # in cells a voxel
_LOW_SHARE = 0.25
FEW = 3  # voxels under the kernel, which show nothing
_ROOM = 1 / 16  # of the range, beyond each end
_FINEST = 2.5  # cells
_PILE = 0.3  # a class with more than this share of its peak at the extreme value is clipped


class Slopes(NamedTuple):
    """Curves on a lattice of cells. Slopes are in cells a voxel."""

    start: float  # in grey values
    cell: float  # likewise
    sigma: float  # of the kernel
    counts: np.ndarray
    density: np.ndarray  # the voxels under the kernel
    flat: np.ndarray  # the same, with less weight for the steeper
    low: np.ndarray  # the lower quartile of their slopes
    area: np.ndarray  # the sum of their slopes, which goes with the area of that value's contour
    strong: float  # the slope of the image's strong edges
    usual: float  # and that of most voxels
    clipped: tuple[tuple[float, float], ...]  # the cell and the share of each end that is a pile

    @classmethod
    def of(cls, values: np.ndarray, slopes: np.ndarray, raw: np.ndarray) -> "Slopes":
        low, high = inlier_ends(values)
        ends = [float(raw.min()), float(raw.max())]
        piles = [np.count_nonzero(raw == end) for end in ends]
        if (
            max(piles) > SMALLEST_SHARE * len(raw)
            and len(rest := values[(raw > ends[0]) & (raw < ends[1])]) > len(raw) / 64
        ):
            # A fill value far from the data must not squeeze them into a few cells.
            first, last = inlier_ends(rest)
            low = first if first - low > 2 * (last - first) else low
            high = last if high - last > 2 * (last - first) else high
        span = high - low or float(np.ptp(values)) or 1.0
        start, cell = low - span * _ROOM, span * (1 + 2 * _ROOM) / (CELLS - 1)
        rows = ((values - np.float32(start - 1.5 * cell)) / np.float32(cell)).clip(0, CELLS + 1)
        # A float's leading bits are its logarithm.
        columns = (slopes / np.float32(cell * CELLS)).view(np.int32) >> 21
        columns = (columns - _STEPS * (127 - _OCTAVES)).clip(0, _COLUMNS - 1)
        index = rows.astype(np.int32) * _COLUMNS + columns
        table = np.bincount(index, minlength=(CELLS + 2) * _COLUMNS).reshape(-1, _COLUMNS)[1:-1]
        counts, by_slope = table.sum(1).astype(float), table.sum(0)[1:].cumsum()
        usual, strong = _SLOPES[1 + by_slope.searchsorted(by_slope[-1] * np.array([0.4, 0.98]))]
        mean = counts @ LATTICE / counts.sum()
        spread = (counts @ (LATTICE - mean) ** 2 / counts.sum()) ** 0.5
        sigma = round(2 * max(spread / 8, _FINEST)) / 2
        smoothed = _kernel(sigma) @ table.astype(np.float32)
        running = smoothed.cumsum(1)
        wanted = _LOW_SHARE * running[:, -1:] + 1e-20
        quartile = ((wanted - running) / (smoothed + 1e-20) + 1).clip(0, 1).sum(1)
        density = running[:, -1].astype(float)
        ends = [(end - start) / cell for end in ends]
        return cls(
            start,
            cell,
            sigma,
            counts,
            density,
            smoothed @ (1 + (_SLOPES / usual) ** 2) ** -1.5,
            2.0 ** (quartile / _STEPS - _OCTAVES) * CELLS,
            smoothed @ _SLOPES,
            strong,
            usual,
            tuple(
                (end, pile / len(raw))
                for end, pile in zip(ends, piles, strict=True)
                if pile > max(_PILE * np.interp(end, LATTICE, density), FEW)
            ),
        )

    def cells(self, values: Sequence[float] | np.ndarray) -> list[int]:
        return (
            np.rint((np.subtract(values, self.start) / self.cell).clip(0, CELLS - 1))
            .astype(int)
            .tolist()
        )

    def is_at_an_end(self, cell: int) -> bool:
        return min(cell, CELLS - 1 - cell) < CELLS * _ROOM + 2 * self.sigma

    def pile_at(self, cell: int) -> float:
        """The share of the voxels that are clipped near a cell."""
        return sum(share for end, share in self.clipped if abs(cell - end) < 2 * self.sigma)

    def steepest(self, dark: int, bright: int) -> float:
        """The slope of the edge between two cells. One with no blur has no voxels of its own."""
        between = slice(dark, bright + 1)
        seen = np.where(self.density[between] > FEW, self.low[between], (bright - dark) / 4)
        return float(seen.max())

    def edge_width(self, modes: np.ndarray) -> float:
        """In voxels, for the sharpest of the edges between classes."""
        pairs = pairwise(self.cells(modes))
        return min(
            (bright - dark) / max(self.steepest(dark, bright), 1e-9) for dark, bright in pairs
        )

    def halves(self) -> tuple[float, float, float]:
        """The cut that explains most variance (Otsu 1979), between the means of its two sides."""
        sizes, sums = self.counts.cumsum(), (self.counts * LATTICE).cumsum()
        dark = sums / np.maximum(sizes, 1)
        bright = (sums[-1] - sums) / np.maximum(sizes[-1] - sizes, 1)
        cut = int((sizes * (sizes[-1] - sizes) * (bright - dark) ** 2).argmax())
        low, middle, high = self.start + self.cell * np.array([dark[cut], cut + 0.5, bright[cut]])
        return low, middle, high

    def modes(self) -> list[int]:
        """The cells that mean shift reaches among the flat voxels."""
        return find_peaks(self.flat, 1.15, 0.5)


@lru_cache(16)
def _kernel(sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * np.minimum(np.abs(np.arange(1 - CELLS, CELLS)) / sigma, 6) ** 2)
    weights[weights < 1e-5] = 0
    return np.lib.stride_tricks.sliding_window_view(weights.astype(np.float32), CELLS)[::-1].copy()
