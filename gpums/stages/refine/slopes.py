"""From voxels with their slopes to curves over the grey values: how many, how flat, how steep.

Inside a phase the slope is that of noise, and it rises to an arch over the values of an edge
(Kindlmann and Durkin 1998).
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from gpums.stages.grey.density import CELLS, LATTICE, find_peaks
from gpums.stages.grey.inliers import SMALLEST_SHARE
from gpums.stages.refine.neighbours import inlier_ends

FEW = 3  # voxels under the kernel, which show nothing
_STEPS, _OCTAVES = 4, 13  # slopes are counted in quarters of an octave, up to the whole range
_COLUMNS = _STEPS * _OCTAVES
_SLOPES = 2.0 ** ((np.arange(_COLUMNS) + 0.5) / _STEPS - _OCTAVES) * CELLS
_ROOM = 1 / 16  # of the range, beyond each end
_WIDTH, _FINEST = 1 / 8, 2.5  # the kernel's σ: of the values' spread, and at least in cells
_PILE = 0.3  # an end with this share of the voxels under its kernel is clipped
_PROMINENT = 1.15  # a mode over the dips beside it


class Slopes:
    """Curves on a lattice of cells, under a Gaussian kernel. Slopes are in cells a voxel."""

    def __init__(self, values: np.ndarray, slopes: np.ndarray, raw: np.ndarray, origin: float):
        """`raw` are the `values` before smoothing, and both are less `origin`."""
        piles = {float(end): int(np.count_nonzero(raw == end)) for end in (raw.min(), raw.max())}
        low, high = _range(values, raw, piles)
        span = high - low or float(np.ptp(values)) or 1.0
        start, self.cell = low - span * _ROOM, span * (1 + 2 * _ROOM) / (CELLS - 1)
        self.start = start + origin
        table = _counted(
            (values - np.float32(start)) / np.float32(self.cell), slopes / np.float32(self.cell)
        )
        self.counts = table.sum(1).astype(float)
        self._running = [0.0, *(self.counts.cumsum() / self.counts.sum()).tolist()]
        by_slope = table.sum(0)[1:].cumsum()
        # Of most voxels, and of the image's strong edges.
        self.usual, self.strong = _SLOPES[
            1 + by_slope.searchsorted(by_slope[-1] * np.array([0.4, 0.98]))
        ].tolist()
        self._squares = float(
            self.counts @ (LATTICE - self.counts @ LATTICE / self.counts.sum()) ** 2
        )
        self.sigma = (
            round(2 * max(_WIDTH * (self._squares / self.counts.sum()) ** 0.5, _FINEST)) / 2
        )

        smoothed = _kernel(self.sigma) @ table.astype(np.float32)
        running = smoothed.cumsum(1)
        quartile = (
            ((running[:, -1:] / 4 + 1e-20 - running) / (smoothed + 1e-20) + 1).clip(0, 1).sum(1)
        )
        self.density = running[:, -1].astype(float)
        self.flat = (
            smoothed @ (1 + (_SLOPES / self.usual) ** 2) ** -1.5
        )  # with less weight for the steeper
        self.low = 2.0 ** (quartile / _STEPS - _OCTAVES) * CELLS  # the lower quartile of the slopes
        self.area = (
            smoothed @ _SLOPES
        )  # their sum, which goes with the area of that value's contour
        self.modes = find_peaks(
            self.flat, _PROMINENT, 0.5
        )  # where mean shift takes the flat voxels
        ends = (((end - start) / self.cell, pile) for end, pile in piles.items())
        self._clipped = [
            (end, pile / len(raw))
            for end, pile in ends
            if pile > max(_PILE * np.interp(end, LATTICE, self.density), FEW)
        ]

    def cells(self, values: Sequence[float] | np.ndarray) -> list[int]:
        places = np.subtract(values, self.start) / self.cell
        return [round(min(max(place, 0), CELLS - 1)) for place in places.tolist()]

    def share(self, first: int, stop: int) -> float:
        return self._running[stop] - self._running[first]

    def explained(self, first: int, stop: int, other: int) -> float:
        """The share of the variance that is lost if some cells' voxels take another's value."""
        return float(self.counts[first:stop] @ (LATTICE[first:stop] - other) ** 2) / max(
            self._squares, 1
        )

    def is_at_an_end(self, cell: int) -> bool:
        return min(cell, CELLS - 1 - cell) < CELLS * _ROOM + 2 * self.sigma

    def pile_at(self, cell: int) -> float:
        """The share of the voxels that are clipped near a cell."""
        return sum(share for end, share in self._clipped if abs(cell - end) < 2 * self.sigma)

    def steepest(self, dark: int, bright: int) -> float:
        """The slope of the edge between two cells. One with no blur has no voxels of its own."""
        between = slice(min(dark, bright), bright + 1)
        seen = np.where(self.density[between] > FEW, self.low[between], (bright - dark) / 4)
        return max(float(seen.max()), 1e-9)

    def edge_width(self, modes: np.ndarray) -> float:
        """In voxels, for the sharpest of the edges between classes."""
        return min((b - a) / self.steepest(a, b) for a, b in pairwise(self.cells(modes)))

    def halves(self) -> tuple[np.ndarray, np.ndarray]:
        """The means on each side of the cut that explains most variance (Otsu), and that cut."""
        sizes, sums = self.counts.cumsum(), (self.counts * LATTICE).cumsum()
        dark = sums / np.maximum(sizes, 1)
        bright = (sums[-1] - sums) / np.maximum(sizes[-1] - sizes, 1)
        cut = int((sizes * (sizes[-1] - sizes) * (bright - dark) ** 2).argmax())
        values = self.start + self.cell * np.array([dark[cut], bright[cut], cut + 0.5])
        return values[:2], values[2:]


def _range(values: np.ndarray, raw: np.ndarray, piles: dict[float, int]) -> tuple[float, float]:
    """A fill value far from the data must not squeeze them into a few cells."""
    low, high = inlier_ends(values)
    if max(piles.values()) > SMALLEST_SHARE * len(raw) > 0 and sum(piles.values()) < 0.98 * len(
        raw
    ):
        first, last = inlier_ends(values[(raw > min(piles)) & (raw < max(piles))])
        low = first if first - low > 2 * (last - first) else low
        high = last if high - last > 2 * (last - first) else high
    return low, high


def _counted(places: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The voxels by cell and slope."""
    rows = (places + np.float32(1.5)).clip(0, CELLS + 1).astype(np.int32)
    columns = (slopes / np.float32(CELLS)).view(np.int32) >> 21  # the leading bits are a logarithm
    columns = (columns - _STEPS * (127 - _OCTAVES)).clip(0, _COLUMNS - 1)
    table = np.bincount(rows * _COLUMNS + columns, minlength=(CELLS + 2) * _COLUMNS)
    return table.reshape(-1, _COLUMNS)[1:-1]


@lru_cache(16)
def _kernel(sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * np.minimum(np.abs(np.arange(1 - CELLS, CELLS)) / sigma, 6) ** 2)
    weights[weights < 1e-5] = 0
    return np.lib.stride_tricks.sliding_window_view(weights.astype(np.float32), CELLS)[::-1].copy()
