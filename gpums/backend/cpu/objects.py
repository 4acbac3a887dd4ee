"""Connected objects and their sums. `ObjectPrimitives` says what each method gives."""

from types import ModuleType

import numpy as np

from gpums.backend.cpu.device import Device
from gpums.backend.runs import Runs, flat_steps, rows_behind
from gpums.base.arrays import Box


def _loops() -> ModuleType:
    from gpums.backend.cpu import object_loops

    return object_loops


class Objects(Device):
    def connect_runs(self, runs: Runs, connectivity: int) -> Runs:
        return Runs(*runs[:3], *_loops().connect_runs(*runs[:3], rows_behind(connectivity)))

    def paint_runs(self, runs: Runs, numbers: np.ndarray, box: Box) -> np.ndarray:
        out = np.zeros([part.stop - part.start for part in box], np.uint32)
        _loops().paint_runs(*runs[:4], numbers, tuple(part.start for part in box), out)
        return out

    def sum_runs(self, runs: Runs, columns: int) -> np.ndarray:
        out = np.zeros((runs.n_pieces, columns), np.int64)
        _loops().sum_runs(*runs[:4], out)
        return out

    def range_of_values(self, runs: Runs, values: np.ndarray) -> np.ndarray:
        out = np.full((runs.n_pieces, 2), [np.inf, -np.inf])
        _loops().range_of_values(*runs[1:4], values.ravel(), out)
        return out

    def sum_values(self, runs: Runs, values: np.ndarray, scales: np.ndarray) -> np.ndarray:
        out = np.zeros((runs.n_pieces, 5), np.int64)
        _loops().sum_values(*runs[1:4], values.ravel(), scales, out)
        return out

    def count_crossings(
        self, runs: Runs, padded: np.ndarray, steps: np.ndarray, weights: np.ndarray, ignored: int
    ) -> np.ndarray:
        out, flat = np.zeros(runs.n_pieces, np.int64), flat_steps(steps, padded.shape)
        _loops().count_crossings(*runs[:4], padded, flat, weights, padded.dtype.type(ignored), out)
        return out

    def spread_distance(self, squares: np.ndarray, axis: int, costs: np.ndarray) -> np.ndarray:
        return _loops().spread_distance(squares, axis, costs)

    def climb(
        self, heights: np.ndarray, steps: np.ndarray, floors: np.ndarray, box: Box
    ) -> np.ndarray:
        ends = tuple(end for part in box for end in (part.start, part.stop))
        moves, floors = (np.insert(each, len(steps) // 2, 0) for each in (steps, floors))
        return _loops().climb(heights, moves, floors, ends).reshape(heights.shape)

    def find_saddles(
        self, heights: np.ndarray, peaks: np.ndarray, steps: np.ndarray, floors: np.ndarray
    ) -> np.ndarray:
        flags = _loops().find_saddles(heights.ravel(), peaks.ravel(), steps, floors)
        return flags.reshape(peaks.shape)
