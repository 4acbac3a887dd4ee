"""The only code that knows a CPU from a GPU.

A backend is an array module, ``xp``, and a few primitives. `Cpu` and `Cuda` offer the same ones.
"""

import re

from gpums.backend.arrays import array_module, gpu_of, is_device_array, to_host
from gpums.backend.cpu import Cpu
from gpums.backend.cuda import Cuda
from gpums.backend.cuda.device import why_unusable
from gpums.backend.protocol import Backend
from gpums.backend.usage import devices_used
from gpums.base.errors import GpumsError

__all__ = [
    "Backend",
    "array_module",
    "check_device",
    "devices_used",
    "is_device_array",
    "select_backend",
    "to_host",
    "why_unusable",
]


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
