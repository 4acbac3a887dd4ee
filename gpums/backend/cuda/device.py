"""Memory, streams and launches on one GPU. CuPy is imported only when a GPU is wanted."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial, wraps
from inspect import isfunction
from types import ModuleType
from typing import Any

import numpy as np

from gpums.backend.arrays import is_device_array, wait_for
from gpums.backend.cuda.kernel import Kernel, Variant, load
from gpums.backend.threads import Item, Outcome, thread_map
from gpums.backend.types import Array
from gpums.base.errors import GpumsError

_STAGING_BYTES = 1 << 25
_COPY_BYTES = 1 << 28
_MAX_STREAMS = 8  # one host thread fills pinned memory slower than the bus empties it

_streams = threading.local()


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
        (cupy.arange(2) + 1).get()  # needs memory, NVRTC for this card, and a writable cache
    except Exception as error:
        return f"CuPy cannot run its own kernels: {_first_line(error)}"
    return None


def _first_line(error: Exception) -> str:
    return next((line for line in str(error).splitlines() if line.strip("= ")), repr(error))


@cache
def _attributes(cupy: Any, index: int) -> dict[str, int]:
    count = cupy.cuda.runtime.getDeviceCount()
    if index >= count:
        raise GpumsError(f"there is no device 'cuda:{index}': CUDA sees {count} GPU(s)")
    return cupy.cuda.Device(index).attributes


def _on_own_device(method: Callable[..., Outcome]) -> Callable[..., Outcome]:
    """The one place that enters a device. CuPy works on the current one, wherever data is."""

    @wraps(method)
    def entered(self: "Device", *arguments: object, **options: object) -> Outcome:
        with self.active():
            return method(self, *arguments, **options)

    return entered


class Device:
    """One GPU. Every public method of a subclass runs on it, whichever device is current."""

    table_bytes = 1 << 28  # of histograms at a time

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

    def active(self) -> AbstractContextManager[Any]:
        """The context in which `xp` works on this device."""
        return self.xp.cuda.Device(self.index)

    @_on_own_device
    def call(self, function: Callable[[], Outcome]) -> Outcome:
        return function()

    def holds(self, array: Array) -> bool:
        return is_device_array(array) and array.device.id == self.index

    @_on_own_device
    def asarray(self, array: Array, dtype: Any = None) -> Array:
        """The array on this device: contiguous, and copied only if need be."""
        if is_device_array(array):
            return self.xp.ascontiguousarray(
                array if self.holds(array) else self._fetch(array), dtype
            )
        array = np.asarray(array)
        staged = self._pinned(array.shape, dtype or array.dtype.newbyteorder("="))
        np.copyto(staged, array, casting="unsafe")
        uploaded = self.xp.empty(staged.shape, staged.dtype)
        uploaded.set(staged)
        self.xp.cuda.get_current_stream().synchronize()  # `staged` goes back to its pool now
        return uploaded

    @_on_own_device
    def store(self, values: Array, target: Array) -> None:
        """Copy from this device into `target`, wherever that lives."""
        if self.holds(target):
            target[...] = values
        elif is_device_array(target):
            with target.device:
                target[...] = self._fetch(values)
            wait_for(target)
        else:
            target[...] = values.get(out=self._pinned(values.shape, values.dtype))

    def _fetch(self, array: Array) -> Array:
        """Copy from another GPU to the current one. CuPy orders neither side's stream."""
        with array.device:
            array = self.xp.ascontiguousarray(array)
            self.xp.cuda.get_current_stream().synchronize()
        fetched = array.copy()
        self.xp.cuda.get_current_stream().synchronize()
        return fetched

    def _pinned(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        import cupyx

        return cupyx.empty_pinned(shape, dtype)

    def piece_bytes(self, array: Array, copied: bool) -> int:
        """How much of the array one call of a voxel primitive should get."""
        if not is_device_array(array):
            return _STAGING_BYTES
        return _COPY_BYTES if copied else array.nbytes

    def tile_voxels(self, array: Array, scratch_bytes: int, cpu_tile: int) -> int:
        return 1 << 24

    @_on_own_device
    def map(
        self, function: Callable[[Item], Outcome], items: Sequence[Item], arrays: Sequence[Array]
    ) -> Iterator[Outcome]:
        """Run `function` on each of `items`, which are parts of `arrays`.

        Parts of a host array go through several threads, each with a stream of its own, so that
        staging, copies in both directions and kernels overlap.
        """
        if is_device_array(arrays[0]) or len(items) < 2:
            return (self.call(partial(function, item)) for item in items)
        for array in arrays:
            wait_for(array)
        callers_stream = self.xp.cuda.get_current_stream()

        def on_own_stream(item: Item) -> Outcome:
            with self.active(), self._stream() as stream:
                outcome = function(item)
                stream.synchronize()
            return outcome

        callers_stream.synchronize()  # for what the caller has put on the device for `function`
        for_each = thread_map(on_own_stream, items, _MAX_STREAMS)
        return self._drained(for_each, callers_stream)

    @staticmethod
    def _drained(outcomes: Iterator[Outcome], stream: Any) -> Iterator[Outcome]:
        for outcome in outcomes:
            yield outcome
            # Once freed, its memory serves the stream that made it, so ours must be done with it.
            stream.synchronize()

    def _stream(self) -> Any:
        """This thread's stream. It is kept, because CuPy's memory pool is per stream."""
        streams = vars(_streams).setdefault("by_device", {})
        if (self.xp, self.index) not in streams:
            streams[self.xp, self.index] = self.xp.cuda.Stream(non_blocking=True)
        return streams[self.xp, self.index]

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
        *arguments: Any,
        shared_bytes: int = 0,
    ) -> None:
        function = load(self.xp, kernel, variant, self.index, self.shared_per_block)
        function(grid, block, arguments, shared_mem=shared_bytes)
