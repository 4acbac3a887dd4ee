"""Objects as runs of voxels, and the primitives that work on them."""

import itertools
from typing import NamedTuple, Protocol

import numpy as np

from gpums.backend.arrays import array_module
from gpums.base.arrays import Box, MemoryArray, Shape

# The columns of `sum_runs`. Positions are z, y and x within the block.
VOXELS, FIRST = 0, 1  # FIRST is the flat index of the piece's first voxel
LOW, HIGH, SUMS = slice(2, 5), slice(5, 8), slice(8, 11)  # the bounding box, and Σz, Σy, Σx
PRODUCTS = slice(11, 17)  # Σzz, Σzy, Σzx, Σyy, Σyx, Σxx, modulo 2⁶⁴

LIMB = 1 << 26  # `sum_values` counts in steps of 1 / LIMB and 1 / LIMB²


class Runs(NamedTuple):
    """Stretches of voxels along the last axis of a 3-D block, in C order.

    Each belongs to a piece, which is the part of an object that lies in this block.
    """

    shape: Shape
    starts: MemoryArray  # int32: flat indices
    stops: MemoryArray
    pieces: MemoryArray  # int32, from 0
    n_pieces: int


def find_runs(values: MemoryArray) -> tuple[Runs, MemoryArray]:
    """The runs of equal, non-zero values in a 3-D array, each its own piece, and those values."""
    xp, flat = array_module(values), values.ravel()
    changes = xp.empty(flat.size + 1, bool)
    xp.not_equal(flat[1:], flat[:-1], out=changes[1:-1])
    changes[:: values.shape[-1]] = True
    edges = xp.flatnonzero(changes)
    found = flat.take(edges[:-1])
    kept = xp.flatnonzero(found)
    starts, stops = (ends.take(kept).astype(np.int32) for ends in (edges, edges[1:]))
    pieces = xp.arange(len(kept), dtype=np.int32)
    return Runs(values.shape, starts, stops, pieces, len(kept)), found.take(kept)


def neighbours(connectivity: int, shape: Shape) -> np.ndarray:
    """The (z, y, x) steps to a voxel's neighbours, in C order: the second half lies ahead."""
    steps = itertools.product(*[(-1, 0, 1) if size > 1 else (0,) for size in shape])
    near = [step for step in steps if 0 < sum(map(abs, step)) <= connectivity]
    return np.array(near, np.int64).reshape(-1, 3)


def flat_steps(steps: np.ndarray, shape: Shape) -> np.ndarray:
    """(z, y, x) steps as differences of flat indices."""
    return steps @ np.array([shape[1] * shape[2], shape[2], 1])


def rows_behind(connectivity: int) -> np.ndarray:
    """The earlier rows that touch a row: the z and y step, and 1 if runs touch at corners."""
    steps = [(-1, -1), (-1, 0), (-1, 1), (0, -1)]
    rows = [(z, y, connectivity - abs(z) - abs(y)) for z, y in steps]
    return np.array([(z, y, min(spare, 1)) for z, y, spare in rows if spare >= 0], np.int32)


class ObjectPrimitives(Protocol):
    """Arrays are 3-D and contiguous. Results are whole numbers or extremes, so devices agree."""

    def connect_runs(self, runs: Runs, connectivity: int) -> Runs:
        """The same runs, with one piece for all that are connected."""

    def paint_runs(self, runs: Runs, numbers: MemoryArray, box: Box) -> MemoryArray:
        """The voxels within `box`: each piece's uint32 number, and 0 elsewhere."""

    def sum_runs(self, runs: Runs, columns: int) -> MemoryArray:
        """Each piece's int64 sums: the columns up to FIRST, SUMS or PRODUCTS."""

    def range_of_values(self, runs: Runs, values: MemoryArray) -> MemoryArray:
        """Each piece's least and greatest finite value, of a float32 or float64 block."""

    def sum_values(self, runs: Runs, values: MemoryArray, scales: MemoryArray) -> MemoryArray:
        """Each piece's count of finite values, then Σt and Σt² in two limbs each, as int64.

        t = (value − scales[piece, 0]) × scales[piece, 1] must lie from 0 to 1.
        """

    def count_crossings(
        self, runs: Runs, padded: MemoryArray, steps: np.ndarray, weights: np.ndarray, ignored: int
    ) -> MemoryArray:
        """Each piece's summed weights of the steps that end on another number, but not `ignored`.

        `padded` holds uint8 or uint32, with the same margin before and after the runs' block.
        """

    def spread_distance(self, squares: MemoryArray, axis: int, costs: np.ndarray) -> MemoryArray:
        """The least of squares[i ± k] + costs[k] along an axis. Both are uint16, under 2¹⁵."""

    def climb(
        self, heights: MemoryArray, steps: np.ndarray, floors: np.ndarray, box: Box
    ) -> MemoryArray:
        """For each voxel above 0, the int32 flat index of the peak that it climbs to.

        A voxel within `box` moves to its highest neighbour; of equal heights, the earlier is the
        higher. The k-th of the flat `steps` is open only if its higher end reaches `floors[k]`.
        `heights` and `floors` are uint16, and heights are 0 wherever a step would leave them.
        """

    def find_saddles(
        self, heights: MemoryArray, peaks: MemoryArray, steps: np.ndarray, floors: np.ndarray
    ) -> MemoryArray:
        """uint16 flags: bit k where the k-th step ahead may be the highest pass between basins.

        A pass is left out if the one beside it joins the same two basins at a greater height.
        """
