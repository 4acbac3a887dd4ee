"""The only code that knows a CPU from a GPU.

A backend is an array module, ``xp``, and a few primitives. `Cpu` and `Cuda` offer the same ones.
"""

import re
from collections.abc import Sequence

import numpy as np

from gpums.backend.arrays import array_module, gpu_of, is_device_array, to_host, wait_for
from gpums.backend.cpu import Cpu
from gpums.backend.cuda import Cuda
from gpums.backend.cuda.device import why_unusable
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
    "repays_gpu",
    "select_backend",
    "take",
    "to_host",
    "wait_for",
    "why_unusable",
]

_CUDA_START_SECONDS = 1.0
_COPY_SECONDS = 2e-10  # for a byte to reach a GPU through pinned memory, and its result to return


def check_device(device: str) -> None:
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise GpumsError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}")


def select_backend(device: str, array: object = None, *, heavy: bool = False) -> Backend:
    """The backend that `device` names.

    "auto" follows an `array` that is on a GPU already. For host data it takes a working GPU only
    when the caller says that the job is `heavy`.
    """
    check_device(device)
    home = gpu_of(array)
    if device == "cpu":
        return Cpu()
    if device == "auto":
        return Cuda(home) if home is not None or (heavy and not why_unusable()) else Cpu()
    if reason := why_unusable():
        raise GpumsError(f"device {device!r} is not usable: {reason}")
    return Cuda(int(device.partition(":")[2]) if ":" in device else home)


def repays_gpu(core_seconds: float, nbytes: int) -> bool:
    """Whether all cores would take longer over a job than it takes to start CUDA and copy it."""
    return core_seconds / cpu_count() > _CUDA_START_SECONDS + nbytes * _COPY_SECONDS


def backend_of(array: object) -> Backend:
    """The backend whose memory holds the array; the CPU for a lazy one."""
    return Cpu() if (home := gpu_of(array)) is None else Cuda(home)


def take(array: MemoryArray, index: Sequence[np.ndarray]) -> MemoryArray:
    """`array[index]` for host arrays of indices, on the array's own device."""
    return backend_of(array).call(lambda: array[tuple(index)])
