"""The joint spatial and range mean shift."""

import itertools
import math

import numpy as np

from gpums.backend.cuda.device import Device
from gpums.backend.cuda.kernel import Kernel
from gpums.backend.window import FilterWindow
from gpums.base.arrays import MemoryArray
from gpums.base.errors import GpumsError

_THREADS = 512  # FILTER_THREADS in filter.cu
_WARP = 32
_TILE_VOXELS = 4 * _THREADS  # several voxels a thread share the cost of the halo
_IN_REGISTERS = (1, 2, 3, 4)  # channels; 0 stands for any number

FILTER = Kernel(
    "filter.cu",
    "mean_shift_filter",
    tuple(itertools.product(map(np.dtype, ["f4", "f8"]), (0, *_IN_REGISTERS), (True, False))),
)


class Neighbourhood(Device):
    def filter(
        self,
        padded: MemoryArray,
        window: FilterWindow,
        bandwidth: float,
        max_iter: int,
        tolerance: float,
    ) -> MemoryArray:
        """See the CPU backend."""
        real, (images, channels) = padded.dtype.type, padded.shape[:2]
        if padded.size // images >= 1 << 31:  # the kernel's offsets within an image are 32-bit
            raise GpumsError(f"spatial_radius is too large to filter {channels} channels on a GPU")
        core = [size - 2 * halo for size, halo in zip(padded.shape[2:], window.halo, strict=True)]
        out = self.xp.empty((images, channels, *core), real)
        known = channels if channels in _IN_REGISTERS else 0
        tile, shared_bytes = self._filter_tile(core, window, channels * padded.itemsize)
        blocks = images * math.prod(-(-size // step) for size, step in zip(core, tile, strict=True))
        self.launch(
            FILTER,
            (padded.dtype, known, shared_bytes > 0),
            (blocks,),
            (min(_THREADS, -(-math.prod(tile) // _WARP) * _WARP),),
            padded,
            self.xp.asarray(np.pad(window.rows, [(0, 0), (0, 1)]).astype(np.int32, order="C")),
            *map(np.int32, (len(window.rows), channels, *core, *window.reach, *tile)),
            real(bandwidth**2),
            real((tolerance * bandwidth) ** 2),
            np.int32(max_iter),
            out,
            None if known else self.xp.empty((2, *out.shape), real),
            np.int64(out.size),
            shared_bytes=shared_bytes,
        )
        return out

    def _filter_tile(
        self, core: list[int], window: FilterWindow, voxel_bytes: int
    ) -> tuple[list[int], int]:
        """A block's voxels along z, y and x, and its shared bytes: 0 if the halo does not fit."""
        tiles = [[1, 1, min(core[2], _WARP)]]  # a warp reads neighbouring banks
        while tiles[-1] != core and math.prod(tiles[-1]) < _TILE_VOXELS:
            tile = list(tiles[-1])
            growing = [axis for axis in range(3) if tile[axis] < core[axis]]
            axis = min(growing, key=lambda axis: tile[axis] / (1 + window.halo[axis]))
            tile[axis] = min(2 * tile[axis], core[axis])
            tiles.append(tile)
        tiles = [tile for tile in tiles if math.prod(tile) >= _THREADS] or tiles[-1:]
        sizes = [voxel_bytes * int(np.add(t, np.multiply(window.halo, 2)).prod()) for t in tiles]
        # The largest tile that leaves room for two more blocks, or else the smallest.
        best = max(sum(3 * size <= self.shared_per_multiprocessor for size in sizes) - 1, 0)
        return tiles[best], sizes[best] if sizes[best] <= self.shared_per_block else 0
