"""Smoothing, and the removal of false rims."""

import math

import numpy as np

from gpums.backend.cuda.device import Device
from gpums.backend.cuda.kernel import Kernel
from gpums.backend.smoothing import Smoothing
from gpums.backend.types import VOXEL_DTYPES
from gpums.base.arrays import Box, MemoryArray

_WARP = 32
_MAX_THREADS = 256

SMOOTH = Kernel("refine.cu", "smooth_axis")
RIMS = Kernel("refine.cu", "remove_rims", tuple((dtype,) for dtype in VOXEL_DTYPES))


def _a_block_a_row(shape: tuple[int, ...]) -> tuple[tuple[int], tuple[int]]:
    return (math.prod(shape[:-1]),), (min(-(-shape[-1] // _WARP) * _WARP, _MAX_THREADS),)


class Refine(Device):
    def smooth(self, values: MemoryArray, smoothing: Smoothing, core: Box) -> MemoryArray:
        """See `Backend`."""
        values, weights = smoothing.as_floats(self.xp, values), smoothing.weights
        shape, table = values.shape, self.asarray(weights)
        for axis in (1, 2, 3)[shape[1] == 1 :]:
            out = self.xp.empty(shape, np.float32)
            sizes = map(np.int32, (len(weights) - 1, shape[-1], shape[axis]))
            stride = np.int64(math.prod(shape[axis + 1 :]))
            self.launch(SMOOTH, (), *_a_block_a_row(shape), values, table, *sizes, stride, out)
            values = out
        return self.asarray(values[(slice(None), *core)])

    def remove_rims(
        self,
        labels: MemoryArray,
        values: MemoryArray,
        modes: np.ndarray,
        removable: np.ndarray,
        radius: int,
    ) -> MemoryArray:
        """See `Backend`."""
        out = self.xp.empty(labels.shape, np.uint8)
        inputs = labels, values, self.asarray(modes), self.asarray(removable)
        sizes = map(np.int32, (radius, *labels.shape[1:]))
        self.launch(RIMS, (values.dtype,), *_a_block_a_row(labels.shape), *inputs, *sizes, out)
        return out
