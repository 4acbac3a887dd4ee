"""Memory, streams and launches on one GPU. CuPy is imported only when a GPU is wanted."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, cached_property, partial, wraps
from inspect import isfunction
from queue import LifoQueue
from types import ModuleType
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from gpums.backend.arrays import gpu_of, is_device_array, wait_for
from gpums.backend.cuda.kernel import Kernel, Variant, load
from gpums.backend.threads import Item, Outcome, is_worker, thread_map
from gpums.base.arrays import MemoryArray, Shape
from gpums.base.errors import GpumsError

Stream: TypeAlias = AbstractContextManager[object]

_LANES = 8  # one host thread fills pinned memory slower than the bus empties it
_STAGING_BYTES = 1 << 25
_COPY_BYTES = 1 << 28
_COPIES_OF_A_PIECE = 8  # as it came, converted, its mask, its labels, and room for its table
_MAX_TILE_VOXELS = 1 << 24
_MAX_TABLE_BYTES = 1 << 30
_MIN_TILE_BYTES = 1 << 20  # less would take for ever: better to run out of memory
_OUT_OF_MEMORY = 2  # the status of both the runtime and the driver

_in_lane = ContextVar("in_lane", default=False)


@cache
def why_unusable() -> str | None:
    """Why no GPU can be used, or None. Runs none of our kernels, so it hides no fault of theirs."""
    try:
        import cupy
    except ModuleNotFoundError:
        return 'CuPy is not installed: run pip install ".[cuda13]" (or cuda12) in the checkout'
    except OSError as error:
        return f"CuPy cannot start ({_first_line(error)}): set CUPY_CACHE_DIR to a writable folder"
    except ImportError as error:
        return f"CuPy cannot be imported: {_first_line(error)}"
    try:
        if cupy.cuda.runtime.getDeviceCount() == 0:
            return "no CUDA device was found"
    except RuntimeError as error:
        return f"no working NVIDIA driver or device: {_first_line(error)}"
    try:
        with cupy.cuda.Device():
            (cupy.arange(2) + 1).get()  # needs memory, NVRTC for this card, and a writable cache
    except Exception as error:
        return f"CuPy cannot run its own kernels: {_first_line(error)}"
    return None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=why_unusable.cache_clear)  # CUDA does not survive a fork


def _first_line(error: Exception) -> str:
    return next((line for line in str(error).splitlines() if line.strip("= ")), repr(error))


@cache
def _attributes(cupy: ModuleType, index: int) -> dict[str, int]:
    count = cupy.cuda.runtime.getDeviceCount()
    if index >= count:
        raise GpumsError(f"there is no device 'cuda:{index}': CUDA sees {count} GPU(s)")
    return cupy.cuda.Device(index).attributes


def has_started() -> bool:
    """Whether this process has used a GPU."""
    return _attributes.cache_info().currsize > 0


@cache
def _lanes(cupy: ModuleType, index: int) -> "LifoQueue[Stream]":
    """The idle streams of the current device. They are kept: CuPy pools memory by stream."""
    lanes: LifoQueue[Stream] = LifoQueue()
    for _ in range(_LANES):
        lanes.put(cupy.cuda.Stream(non_blocking=True))
    return lanes


def _on_own_device(method: Callable[..., Outcome]) -> Callable[..., Outcome]:
    @wraps(method)
    def entered(self: "Device", *arguments: object, **options: object) -> Outcome:
        with self.active():
            return method(self, *arguments, **options)

    return entered


class Device:
    """One GPU. Every public method of a subclass runs on it, whichever device is current."""

    def __init_subclass__(cls) -> None:
        for name, member in list(vars(cls).items()):
            if isfunction(member) and not name.startswith("_"):
                setattr(cls, name, _on_own_device(member))

    def __init__(self, index: int | None = None) -> None:
        import cupy

        self.xp: ModuleType = cupy
        self.index: int = cupy.cuda.Device().id if index is None else index
        self.name = f"cuda:{self.index}"
        attributes = _attributes(cupy, self.index)
        self.multiprocessors = attributes["MultiProcessorCount"]
        self.threads_per_multiprocessor = attributes["MaxThreadsPerMultiProcessor"]
        self.shared_per_multiprocessor = attributes["MaxSharedMemoryPerMultiprocessor"]
        self.shared_per_block = attributes["MaxSharedMemoryPerBlockOptin"]

    @contextmanager
    def active(self) -> Iterator[None]:
        """The one place that enters a device. CuPy works on the current one, wherever data is."""
        try:
            with self.xp.cuda.Device(self.index):
                yield
        except (self.xp.cuda.memory.OutOfMemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and getattr(error, "status", 0) != _OUT_OF_MEMORY:
                raise
            raise GpumsError(
                f"{self.name} is out of memory: free some, keep the image in host memory or on "
                "disk so that it passes through in blocks, or use device='cpu' (--device cpu)"
            ) from error

    @contextmanager
    def lane(self, image: object) -> Iterator[None]:
        """On one of several workers, wait for a turn on the device; the one place for streams.

        So memory does not grow with the number of threads. Host data gets a stream of its own,
        which lets staging, copies in both directions and kernels overlap.
        """
        with self.active():
            if not is_worker() or _in_lane.get():
                yield
                return
            lanes = _lanes(self.xp, self.index)
            stream, token = lanes.get(), _in_lane.set(True)
            try:
                self._wait()  # for a mask that was made on the device
                # Results for a device array outlive the turn, so they stay on the current stream.
                with nullcontext() if is_device_array(image) else stream:
                    try:
                        yield
                    finally:
                        self._wait()
            finally:
                _in_lane.reset(token)
                lanes.put(stream)

    @_on_own_device
    def call(self, function: Callable[[], Outcome]) -> Outcome:
        return function()

    def map(
        self,
        function: Callable[[Item], Outcome],
        items: Sequence[Item],
        arrays: Sequence[MemoryArray],
    ) -> Iterator[Outcome]:
        """Run `function` on each of `items`, which are parts of `arrays`."""
        if is_device_array(arrays[0]) or len(items) < 2 or is_worker():
            for item in items:
                yield self.call(partial(function, item))
            return

        def in_lane(item: Item) -> Outcome:
            with self.lane(arrays[0]):
                return function(item)

        for array in arrays:
            wait_for(array)
        self._wait()  # for what the caller has put on the device for `function`
        for outcome in thread_map(in_lane, items, _LANES):
            yield outcome
            # Once freed, its memory serves the stream that made it, so ours must be done with it.
            self._wait()

    @_on_own_device
    def _wait(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def holds(self, array: MemoryArray) -> bool:
        return gpu_of(array) == self.index

    @_on_own_device
    def asarray(self, array: MemoryArray, dtype: DTypeLike | None = None) -> MemoryArray:
        """The array on this device: contiguous, and copied only if need be."""
        if is_device_array(array):
            own = array if self.holds(array) else self._fetch(array)
            return self.xp.ascontiguousarray(own, dtype)
        array = np.asarray(array)
        staged = self._pinned(array.shape, dtype or array.dtype.newbyteorder("="))
        np.copyto(staged, array, casting="unsafe")
        return self.xp.asarray(staged)  # does not wait: CuPy keeps `staged` until it is copied

    @_on_own_device
    def store(self, values: MemoryArray, target: MemoryArray) -> None:
        """Copy from this device into `target`, wherever that lives."""
        if (home := gpu_of(target)) is None:
            target[...] = self.xp.asnumpy(values, out=self._pinned(values.shape, values.dtype))
        elif self.holds(values) and home == self.index:
            target[...] = values
        else:
            other = Device(home)
            other.store(other.asarray(values), target)

    def _fetch(self, array: MemoryArray) -> MemoryArray:
        """Copy from another GPU to this one. CuPy orders neither side's stream."""
        array = Device(gpu_of(array)).asarray(array)
        wait_for(array)
        fetched = array.copy()
        self._wait()
        return fetched

    def _pinned(self, shape: Shape, dtype: DTypeLike) -> np.ndarray:
        import cupyx

        return cupyx.empty_pinned(shape, dtype)

    @cached_property
    def budget(self) -> int:
        """The bytes that a pass may take in all: half of what is free when it first asks."""
        with self.active():
            pool = self.xp.get_default_memory_pool()
            free = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
            return min(free, (pool.get_limit() or math.inf) - pool.used_bytes()) // 2

    @property
    def table_bytes(self) -> int:
        return min(_MAX_TABLE_BYTES, self.budget // 2)

    def tile_bytes(self, array: MemoryArray) -> int:
        """The share of the budget for work on one tile of the array."""
        alone = is_device_array(array) and not is_worker()
        return max(self.budget // (1 if alone else _LANES), _MIN_TILE_BYTES)

    def piece_bytes(self, array: MemoryArray, copied: bool) -> int:
        """How much of the array one call of a voxel primitive should get."""
        if self.holds(array) and not copied:
            return array.nbytes
        wanted = _COPY_BYTES if is_device_array(array) else _STAGING_BYTES
        return min(wanted, self.tile_bytes(array) // _COPIES_OF_A_PIECE)

    def tile_voxels(self, array: MemoryArray, scratch_bytes: int, cpu_tile: int) -> int:
        return min(_MAX_TILE_VOXELS, self.tile_bytes(array) // (scratch_bytes + array.itemsize))

    def resident_blocks(self, threads: int, shared_bytes: int = 0) -> int:
        """How many such blocks the whole device runs at once, registers aside."""
        reserved = 1024  # the driver's own shared memory in each block
        by_memory = self.shared_per_multiprocessor // (shared_bytes + reserved)
        by_threads = self.threads_per_multiprocessor // threads
        return self.multiprocessors * max(1, min(by_memory, by_threads))

    def launch(
        self,
        kernel: Kernel,
        variant: Variant,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        *arguments: object,
        shared_bytes: int = 0,
    ) -> None:
        function = load(self.xp, kernel, variant, self.index, self.shared_per_block)
        function(grid, block, arguments, shared_mem=shared_bytes)
