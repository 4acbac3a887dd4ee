"""Connected objects and their sums. `ObjectPrimitives` says what each method gives."""

import math

import numpy as np

from gpums.backend.cuda.device import Device
from gpums.backend.cuda.kernel import Kernel
from gpums.backend.runs import FIRST, LOW, Runs, flat_steps, rows_behind
from gpums.base.arrays import Box, MemoryArray

_THREADS = 256
_WARP = 32
_FLOATS = ((np.dtype("f4"),), (np.dtype("f8"),))
_LARGEST = np.iinfo(np.int64).max
_INFINITY = int(np.float64("inf").view(np.int64))

CONNECT_RUNS = Kernel("objects.cu", "connect_runs")
FLATTEN_FOREST = Kernel("objects.cu", "flatten_forest")
PAINT_RUNS = Kernel("objects.cu", "paint_runs")
SUM_RUNS = Kernel("objects.cu", "sum_runs")
RANGE_OF_VALUES = Kernel("objects.cu", "range_of_values", _FLOATS)
SUM_VALUES = Kernel("objects.cu", "sum_values", _FLOATS)
COUNT_CROSSINGS = Kernel("objects.cu", "count_crossings", ((np.dtype("u1"),), (np.dtype("u4"),)))
SPREAD_DISTANCE = Kernel("objects.cu", "spread_distance")
POINT_UPHILL = Kernel("objects.cu", "point_uphill")
FIND_SADDLES = Kernel("objects.cu", "find_saddles")


class Objects(Device):
    def connect_runs(self, runs: Runs, connectivity: int) -> Runs:
        xp, count, behind = self.xp, len(runs.starts), rows_behind(connectivity)
        if not count:
            return runs
        parents = xp.arange(count, dtype=np.int32)
        rows = (*runs.shape[1:], behind, len(behind))
        self._start(CONNECT_RUNS, count, runs.starts, runs.stops, count, *rows, parents)
        self._start(FLATTEN_FOREST, count, parents, count)
        roots_so_far = xp.cumsum(parents == xp.arange(count, dtype=np.int32), dtype=np.int32)
        return Runs(*runs[:3], roots_so_far[parents] - np.int32(1), int(roots_so_far[-1]))

    def paint_runs(self, runs: Runs, numbers: MemoryArray, box: Box) -> MemoryArray:
        out = self.xp.zeros(tuple(part.stop - part.start for part in box), np.uint32)
        corner = int(flat_steps(np.array([part.start for part in box]), runs.shape))
        rows = math.prod(out.shape[:2])
        place = (corner, rows, *out.shape[1:])
        self._start(PAINT_RUNS, _WARP * rows, *_of(runs), *runs.shape[1:], numbers, *place, out)
        return out

    def sum_runs(self, runs: Runs, columns: int) -> MemoryArray:
        out = self.xp.zeros((runs.n_pieces, columns), np.int64)
        out[:, FIRST : LOW.stop] = _LARGEST
        self._start(SUM_RUNS, len(runs.starts), *_of(runs), *runs.shape[1:], columns, out)
        return out

    def range_of_values(self, runs: Runs, values: MemoryArray) -> MemoryArray:
        keys = self.xp.full((runs.n_pieces, 2), _INFINITY, np.int64)
        keys[:, 1] = ~_INFINITY
        threads = _WARP * len(runs.starts)
        self._start(RANGE_OF_VALUES, threads, *_of(runs), values, keys, variant=(values.dtype,))
        return self.xp.where(keys < 0, keys ^ _LARGEST, keys).view(np.float64)

    def sum_values(self, runs: Runs, values: MemoryArray, scales: MemoryArray) -> MemoryArray:
        out = self.xp.zeros((runs.n_pieces, 5), np.int64)
        threads = _WARP * len(runs.starts)
        self._start(SUM_VALUES, threads, *_of(runs), values, scales, out, variant=(values.dtype,))
        return out

    def count_crossings(
        self, runs: Runs, padded: MemoryArray, steps: np.ndarray, weights: np.ndarray, ignored: int
    ) -> MemoryArray:
        out = self.xp.zeros(runs.n_pieces, np.int64)
        corner = flat_steps(np.subtract(padded.shape, runs.shape) // 2, padded.shape)
        self._start(
            COUNT_CROSSINGS,
            _WARP * len(runs.starts),
            *(*_of(runs), *runs.shape[1:]),
            *(padded, np.int64(corner), *padded.shape[1:]),
            *(flat_steps(steps, padded.shape), weights, len(weights), np.uint32(ignored), out),
            variant=(padded.dtype,),
        )
        return out

    def spread_distance(self, squares: MemoryArray, axis: int, costs: np.ndarray) -> MemoryArray:
        out, count = self.xp.empty_like(squares), squares.size
        along = (squares.shape[axis], math.prod(squares.shape[axis + 1 :]))
        self._start(SPREAD_DISTANCE, count, squares, count, *along, costs, len(costs), out)
        return out

    def climb(
        self, heights: MemoryArray, steps: np.ndarray, floors: np.ndarray, box: Box
    ) -> MemoryArray:
        peaks, count = self.xp.empty(heights.shape, np.int32), heights.size
        ends = np.array([(part.start, part.stop) for part in box], np.int32)
        where = (count, *heights.shape[1:], ends)
        self._start(POINT_UPHILL, count, heights, *where, steps, floors, len(steps), peaks)
        self._start(FLATTEN_FOREST, count, peaks, count)
        return peaks

    def find_saddles(
        self, heights: MemoryArray, peaks: MemoryArray, steps: np.ndarray, floors: np.ndarray
    ) -> MemoryArray:
        flags, count = self.xp.empty(peaks.shape, np.uint16), peaks.size
        self._start(FIND_SADDLES, count, heights, peaks, count, steps, floors, len(steps), flags)
        return flags

    def _start(
        self, kernel: Kernel, threads: int, *arguments: object, variant: tuple[np.dtype, ...] = ()
    ) -> None:
        """Launch at least `threads`. Python integers go as int32, and host tables are uploaded."""
        if not threads:
            return
        passed = [np.int32(value) if isinstance(value, int) else value for value in arguments]
        passed = [self.xp.asarray(v) if isinstance(v, np.ndarray) else v for v in passed]
        self.launch(kernel, variant, (-(-threads // _THREADS),), (_THREADS,), *passed)


def _of(runs: Runs) -> tuple[MemoryArray, MemoryArray, MemoryArray, int]:
    return runs.starts, runs.stops, runs.pieces, len(runs.starts)
