"""Kernel sums over all pairs of weighted points. `gpums.backend.cpu.pairs` describes them.

Sums are in float64, except for large Gaussian jobs: see `precision`.
"""

import math

import numpy as np

from gpums.backend.arrays import to_host
from gpums.backend.cuda.device import Device
from gpums.backend.cuda.kernel import Kernel, Variant
from gpums.backend.cuda.precision import Frame, frame_for
from gpums.backend.types import Shifted
from gpums.base.arrays import MemoryArray

_SINGLE: np.dtype = np.dtype("f4")
_DOUBLE: np.dtype = np.dtype("f8")
_THREADS = 128
_FIELDS = 3  # after a seed's coordinates: density, steps, converged
_MIN_POINTS_A_THREAD = 16
_WAVES = 4  # of resident blocks, so that the last one's idle share is small
_STEPS_A_ROUND = 16  # on a full device; then the seeds that still move close ranks
_WIDE_SEEDS = 8
# Pairs of 3-D points that the slowest multiprocessor gets through well within a display's watchdog.
_PAIRS_A_LAUNCH = {_SINGLE: 1 << 30, _DOUBLE: 1 << 24}

# For each type and number of dimensions (0: any), the seeds that a thread holds.
_HELD = {(_SINGLE, 1): 4, (_SINGLE, 3): 4, (_SINGLE, 8): 2, (_SINGLE, 0): 4}
_HELD |= {(_DOUBLE, dimensions): 1 for dimensions in (1, 3, 8, 0)}
_SCALES_A_THREAD = {1: 2, 3: 2, 8: 4, 0: 4}  # enough that the exponentials outweigh the distance
_KINDS = [(_SINGLE, False), (_DOUBLE, False), (_DOUBLE, True)]  # type, and whether flat

SIMILARITY = Kernel(
    "similarity.cu",
    "similarity",
    tuple((dtype, d, held, _SCALES_A_THREAD[d]) for (dtype, d), held in _HELD.items()),
)
WEIGHTED_MEAN = Kernel(
    "weighted_mean.cu",
    "weighted_mean",
    tuple((dtype, d, _HELD[dtype, d], flat) for dtype, flat in _KINDS for d in (1, 3, 8)),
)
WEIGHTED_MEAN_WIDE = Kernel(
    "weighted_mean.cu",
    "weighted_mean_wide",
    tuple((dtype, _WIDE_SEEDS, flat) for dtype, flat in _KINDS),
)


class Pairs(Device):
    free_pairs = 1 << 24

    def similarity(
        self, points: MemoryArray, weights: MemoryArray, scales: np.ndarray
    ) -> np.ndarray:
        points, weights = to_host(points), to_host(weights)
        sets, count, dimensions = points.shape
        if not count * scales.size:
            return np.empty((*scales.shape, count))
        frame = frame_for(points, weights, scales.max(1), count)
        compiled = _compiled_dimensions(dimensions)
        width = compiled or dimensions
        rows, device_scales = self._uploaded(
            frame.dtype, _rows(frame, points, weights, width), frame.scales(scales)
        )
        totals = self.xp.empty((*scales.shape, count), frame.dtype)
        held, together = _HELD[frame.dtype, compiled], _SCALES_A_THREAD[compiled]
        jobs = sets * -(-scales.shape[1] // together)
        team = self._team(jobs, count, count, held, _share(frame.dtype, width, count * together))
        a_block = _THREADS // team * held
        self._launch_in_turns(
            SIMILARITY,
            (frame.dtype, compiled, held, together),
            jobs * -(-count // a_block),
            a_block * _share(frame.dtype, width, count * together),
            rows,
            device_scales,
            totals,
            *map(np.int32, (count, width, scales.shape[1], team)),
        )
        return totals.get() * frame.mass[:, None, None]

    def shift(
        self,
        points: MemoryArray,
        weights: MemoryArray,
        bandwidths: np.ndarray,
        seeds: MemoryArray | None = None,
        *,
        kernel: str = "gaussian",
        max_iter: int = 1,
        tolerance: float = 1e-3,
    ) -> Shifted:
        points, weights, flat = to_host(points), to_host(weights), kernel == "flat"
        seeds = points if seeds is None else to_host(seeds)
        bandwidths, dimensions = np.asarray(bandwidths, float), points.shape[2]
        scales = bandwidths**2 if flat else 0.5 / bandwidths**2
        exact = flat or (max_iter > 1 and tolerance < Frame.FINEST_STEP)
        width = _compiled_dimensions(dimensions) or dimensions
        quickest = frame_for(points, weights, scales, 0 if exact else seeds.shape[1])
        for frame in (quickest, Frame.plain(len(points))):
            state = np.zeros((*seeds.shape[:2], width + _FIELDS), frame.dtype)
            state[..., :dimensions] = frame.inward(seeds)
            negligible = (tolerance * bandwidths * frame.factor) ** 2
            limits = np.column_stack([frame.scales(scales[:, None]), negligible])
            if state.size and max_iter:
                packed = _rows(frame, points, weights, width), limits, state
                rows, limits, state = self._uploaded(frame.dtype, *packed)
                state = self._climb(rows, limits, state, flat, max_iter)
            density, steps, converged = np.moveaxis(state[..., width:], -1, 0)
            if frame.resolves(density):
                break
        return Shifted(
            frame.outward(state[..., :dimensions]),
            density * frame.mass[:, None],
            steps.astype(int),
            converged > 0,
        )

    def _climb(
        self, rows: MemoryArray, limits: MemoryArray, state: MemoryArray, flat: bool, max_iter: int
    ) -> np.ndarray:
        """Step in rounds. Between them only the lengths of the queues reach the host."""
        sets, count, width = rows.shape[0], rows.shape[1], rows.shape[2] - 1
        dtype, seeds, wide = rows.dtype, state.shape[1], not _compiled_dimensions(width)
        share = _share(dtype, width, count)
        sums = self.xp.empty((sets, seeds, width + 1), dtype) if wide else None
        queue, moving, left = None, seeds, max_iter
        while moving:
            last: tuple[object, ...]
            if wide:
                kernel, a_block, last = WEIGHTED_MEAN_WIDE, _WIDE_SEEDS, (np.int32(width), sums)
                variant: Variant = (dtype, _WIDE_SEEDS, flat)
            else:
                held = _HELD[dtype, width]
                team = self._team(sets, moving, count, held, share)
                kernel, a_block, last = WEIGHTED_MEAN, _THREADS // team * held, (np.int32(team),)
                variant = (dtype, width, held, flat)
            groups, resident = -(-moving // a_block), self.resident_blocks(_THREADS)
            together = -(-min(sets * groups, resident) // self.multiprocessors)
            steps = min(left, max(int(1 / (share * a_block * together)), 1))
            steps = min(steps, _STEPS_A_ROUND) if sets * groups > resident else steps
            left -= steps
            next_queue = self.xp.zeros((sets, 1 + seeds), np.int32) if left else None
            self._launch_in_turns(
                kernel,
                variant,
                sets * groups,
                share * a_block * steps,
                *(rows, limits, state, queue, next_queue),
                *map(np.int32, (count, seeds, groups, steps)),
                *last,
            )
            queue = next_queue
            moving = 0 if queue is None else int(queue[:, 0].get().max())
        return to_host(state)

    def _uploaded(self, dtype: np.dtype, *arrays: np.ndarray) -> list[MemoryArray]:
        """The arrays on the device, in one copy."""
        whole = self.asarray(np.concatenate([array.ravel() for array in arrays], dtype=dtype))
        ends = np.cumsum([array.size for array in arrays]).tolist()
        return [
            whole[end - a.size : end].reshape(a.shape) for a, end in zip(arrays, ends, strict=True)
        ]

    def _team(self, jobs: int, seeds: int, points: int, held: int, share: float) -> int:
        """How many threads share out the points for the same seeds.

        Enough to fill the device, and to end a block in time when a seed takes `share` of a launch.
        """
        team, wanted = 1, _WAVES * self.resident_blocks(_THREADS)
        while team < _THREADS and 2 * team * _MIN_POINTS_A_THREAD <= points:
            a_block = _THREADS // team * held
            overlap = self.resident_blocks(_THREADS) // self.multiprocessors
            if jobs * -(-seeds // a_block) >= wanted and a_block * share * overlap <= 1:
                break
            team *= 2
        return team

    def _launch_in_turns(
        self, kernel: Kernel, variant: Variant, blocks: int, share: float, *arguments: object
    ) -> None:
        """Launch `blocks`, each of which takes `share` of a multiprocessor's time in a launch."""
        turn = min(self.multiprocessors * math.ceil(1 / share), 1 << 30)
        for first in range(0, blocks, turn):
            grid = (min(turn, blocks - first),)
            self.launch(kernel, variant, grid, (_THREADS,), *arguments, np.int64(first))


def _compiled_dimensions(dimensions: int) -> int:
    """Points are padded with zeros to this many dimensions; 0 if they have too many."""
    return next((compiled for compiled in (1, 3, 8) if dimensions <= compiled), 0)


def _share(dtype: np.dtype, dimensions: int, pairs: int) -> float:
    """How much of a multiprocessor's time in one launch these pairs take."""
    return pairs * max(dimensions / 3, 1) / _PAIRS_A_LAUNCH[dtype]


def _rows(frame: Frame, points: np.ndarray, weights: np.ndarray, width: int) -> np.ndarray:
    rows = np.zeros((*points.shape[:2], width + 1), frame.dtype)
    rows[..., : points.shape[2]] = frame.inward(points)
    rows[..., -1] = frame.weights(weights)
    return rows
