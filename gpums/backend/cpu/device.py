"""Memory and scheduling on the CPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from types import ModuleType

import numpy as np
from numpy.typing import DTypeLike

from gpums.backend.arrays import gpu_of, to_host, wait_for
from gpums.backend.cpu.jit import repays_numba
from gpums.backend.cuda import device as cuda
from gpums.backend.threads import Item, Outcome, thread_count, thread_map
from gpums.base.arrays import MemoryArray

_COPY_BYTES = 1 << 21  # a converted piece is still in cache when it is used
_MIN_VIEW_BYTES = 1 << 21  # less does not repay waking a thread
_MAX_VIEW_BYTES = 1 << 27
_TRANSPOSING_SECONDS = 2e-9  # a value, in NumPy


class Device:
    name = "cpu"
    xp: ModuleType = np
    table_bytes = 1 << 24  # of histograms at a time

    def active(self) -> AbstractContextManager[None]:
        """The context in which `xp` works on this device."""
        return nullcontext()

    def lane(self, image: object) -> AbstractContextManager[None]:
        return nullcontext()

    def call(self, function: Callable[[], Outcome]) -> Outcome:
        return function()

    def asarray(self, array: MemoryArray, dtype: DTypeLike | None = None) -> np.ndarray:
        """The array on this device: contiguous, aligned, and copied only if need be."""
        array = to_host(array)
        if array.ndim > 1 and array.shape[0] > 1 and abs(array.strides[-1]) > array.strides[0] > 0:
            array = _transposed(array)
        return np.require(array, dtype, ["C", "A"])

    def store(self, values: MemoryArray, target: MemoryArray) -> None:
        """Copy from this device into `target`, wherever that lives."""
        if (home := gpu_of(target)) is None:
            target[...] = values
        else:
            gpu = cuda.Device(home)
            gpu.store(gpu.asarray(values), target)
            wait_for(target)  # the caller may be on another thread and stream

    def holds(self, array: MemoryArray) -> bool:
        return isinstance(array, np.ndarray)

    def tile_bytes(self, array: MemoryArray) -> int:
        return _MAX_VIEW_BYTES

    def piece_bytes(self, array: MemoryArray, copied: bool) -> int:
        """How much of the array one call of a voxel primitive should get."""
        if copied:
            return _COPY_BYTES
        return min(max(-(-array.nbytes // thread_count()), _MIN_VIEW_BYTES), _MAX_VIEW_BYTES)

    def tile_voxels(self, array: MemoryArray, scratch_bytes: int, cpu_tile: int) -> int:
        return cpu_tile

    def map(
        self,
        function: Callable[[Item], Outcome],
        items: Sequence[Item],
        arrays: Sequence[MemoryArray],
    ) -> Iterator[Outcome]:
        for array in arrays:
            wait_for(array)
        return thread_map(function, items)


def _transposed(array: np.ndarray) -> np.ndarray:
    """A copy of an array whose first axis runs fast in memory, from which C order comes quickly."""
    axes = [axis for axis in range(1, array.ndim) if array.shape[axis] > 1]
    is_matrix = array.strides[0] == array.itemsize <= 8 and all(
        array.strides[a] == array.strides[b] * array.shape[b] for a, b in pairwise(axes)
    )
    if not (is_matrix and array.flags.aligned) or not repays_numba(
        array.size * _TRANSPOSING_SECONDS
    ):
        return array.copy("K")  # gather in memory order, then transpose within the cache
    from gpums.backend.cpu.transposing import transpose

    bits = array.view(f"u{array.itemsize}").reshape(len(array), -1)
    out = np.empty(bits.shape, bits.dtype)
    transpose(bits.T, out)
    return out.view(array.dtype).reshape(array.shape)
