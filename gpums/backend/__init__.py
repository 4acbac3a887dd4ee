"""The only code that knows a CPU from a GPU.

A backend is an array module, ``xp``, and a few primitives. `Cpu` and `Cuda` offer the same ones.
"""

import re
from collections.abc import Sequence

import numpy as np

from gpums.backend.arrays import array_module, gpu_of, is_device_array, to_host, wait_for
from gpums.backend.cpu import Cpu
from gpums.backend.cuda import Cuda
from gpums.backend.cuda.device import has_started, why_unusable
from gpums.backend.protocol import Backend
from gpums.backend.threads import cpu_count
from gpums.backend.usage import devices_used
from gpums.base.arrays import MemoryArray
from gpums.base.errors import GpumsError

__all__ = [
    "Backend",
    "array_module",
    "backend_of",
    "check_device",
    "devices_used",
    "is_device_array",
    "placed_like",
    "repays_gpu",
    "select_backend",
    "take",
    "to_host",
    "wait_for",
    "why_unusable",
]

# Assumed, not measured on a card.
_CUDA_START_SECONDS = 1.0
_PASS_SECONDS = 0.02  # once CUDA has started
_COPY_SECONDS = 1e-10  # for a byte to reach a GPU through pinned memory, while results return
_ROOMY_BYTES = 1 << 27  # with a smaller budget, "auto" leaves host data on the CPU


def check_device(device: str) -> None:
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise GpumsError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}")


def select_backend(device: str, array: object = None, *, heavy: bool = False) -> Backend:
    """The backend that `device` names.

    "auto" follows an `array` that is on a GPU already. For host data it takes a working GPU with
    memory to spare, if the caller says that the job is `heavy`.
    """
    check_device(device)
    home = gpu_of(array)
    if device == "cpu":
        return Cpu()
    if device == "auto":
        if home is not None:
            return Cuda(home)
        roomy = heavy and not why_unusable() and (gpu := Cuda()).budget >= _ROOMY_BYTES
        return gpu if roomy else Cpu()
    if reason := why_unusable():
        raise GpumsError(
            f"device {device!r} is not usable: {reason}. Use 'cpu', or see `gpums doctor`"
        )
    return Cuda(int(device.partition(":")[2]) if ":" in device else home)


def repays_gpu(core_seconds: float, nbytes: int) -> bool:
    """Whether all cores would take longer over a job than it takes to start CUDA and copy it."""
    start = _PASS_SECONDS if has_started() else _CUDA_START_SECONDS
    return core_seconds / cpu_count() > start + nbytes * _COPY_SECONDS


def backend_of(array: object) -> Backend:
    """The backend whose memory holds the array; the CPU for a lazy one."""
    return Cpu() if (home := gpu_of(array)) is None else Cuda(home)


def placed_like(values: np.ndarray, other: object) -> MemoryArray:
    """Host values, on the GPU that holds `other` if one does."""
    return backend_of(other).asarray(values) if is_device_array(other) else values


def take(array: MemoryArray, index: Sequence[np.ndarray]) -> MemoryArray:
    """`array[index]` for host arrays of indices, on the array's own device."""
    return backend_of(array).call(lambda: array[tuple(index)])
