"""Look at a range of grey values on a lattice. All the rule's kernel sums are made here."""

from typing import NamedTuple

import numpy as np

from gpums.backend import Backend
from gpums.method.bandwidth import CCA, Bandwidth, choose_bandwidths
from gpums.stages.grey.distribution import Distribution

CELLS = 256
LATTICE = np.arange(CELLS, dtype=float)
# Of σ. One β hides phases that lie close together, and scatters a rare one that is broad.
_SCALES = np.array([1, 1 / 2, 1 / 4, 1 / 8, 3])
_SPACINGS = 2.0  # a narrower kernel sees the levels themselves, and the ripple of rounding
_SPACING_RANKS = np.linspace(0.1, 0.9, 9)


class Window(NamedTuple):
    """A range of grey values, binned and smoothed. Lengths are in cells unless named otherwise."""

    start: float  # in grey values
    cell: float  # in grey values
    counts: np.ndarray
    ranks: np.ndarray  # the image's voxels below the middle of each cell
    bandwidth: Bandwidth
    densities: np.ndarray  # voxels under the kernel, a row for each scale

    def value(self, position: np.ndarray | float) -> np.ndarray:
        return self.start + (np.asarray(position) + 0.5) * self.cell


class Slope(NamedTuple):
    """The slope m′ of the mean-shift map in each cell of a window."""

    values: np.ndarray
    steps: np.ndarray  # |m(x) − x| / σ
    weights: np.ndarray  # √(voxels under the kernel)

    def above(self, level: np.ndarray | float) -> np.ndarray:
        """The evidence that the slope exceeds `level`."""
        return (self.values - level) * self.weights


def look(
    backend: Backend, data: Distribution, ranges: np.ndarray, bandwidth: CCA | float
) -> list[Window]:
    """A window on each row of `ranges`, with a bandwidth of its own."""
    starts, stops = ranges.T
    cells = (stops - starts) / CELLS
    ranks = data.below(np.column_stack([starts[:, None] + cells[:, None] * LATTICE, stops]))
    counts = np.maximum(ranks[:, 1:] - ranks[:, :-1], 0)
    points = np.broadcast_to(LATTICE[:, None], (len(ranges), CELLS, 1))
    if isinstance(bandwidth, CCA):
        chosen, scales = choose_bandwidths(backend, points, counts, bandwidth), _SCALES
    else:
        chosen = [Bandwidth(min(bandwidth / cell, CELLS**2)) for cell in cells.tolist()]
        scales = _SCALES[:1]
    spacings = data.spacing_at(ranks[:, :1] + (ranks[:, -1:] - ranks[:, :1]) * _SPACING_RANKS)
    floors = np.maximum(_SPACINGS * np.sort(spacings)[:, len(_SPACING_RANKS) // 2] / cells, 1)
    sigmas = np.maximum(np.outer([each.sigma for each in chosen], scales), floors[:, None])
    densities = _steady(backend.similarity(points, counts, 0.5 / sigmas**2))
    middles = (ranks[:, 1:] + ranks[:, :-1]) / 2
    used = [each._replace(sigma=sigma) for each, sigma in zip(chosen, sigmas[:, 0], strict=True)]
    return list(map(Window, starts, cells, counts, middles, used, densities))


def map_slope(backend: Backend, window: Window, sigma: float) -> Slope:
    step = backend.shift(LATTICE[None, :, None], window.counts[None], np.array([sigma]))
    drift = _steady(step.positions[0, :, 0] - LATTICE).round(8)
    values = np.ones(CELLS)
    values[1:-1] += (drift[2:] - drift[:-2]) / 2
    values[0], values[-1] = values[1], values[-2]
    return Slope(values, np.abs(drift) / sigma, np.sqrt(_steady(step.density[0])))


def _steady(sums: np.ndarray) -> np.ndarray:
    """Without the last digits, in which devices differ, so that ties are ties on both."""
    return sums.astype(np.float32).astype(float)
