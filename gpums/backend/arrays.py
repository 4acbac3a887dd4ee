"""Where an array lives. None of this imports CuPy."""

import sys
from types import ModuleType
from typing import Protocol, cast

import numpy as np

from gpums.base.arrays import Array


class _Gpu(Protocol):
    id: int

    def __enter__(self) -> object: ...
    def __exit__(self, *error: object) -> None: ...


def _device(array: object) -> _Gpu:
    return cast(_Gpu, cast(np.ndarray, array).device)


def is_device_array(array: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, getattr(cupy, "ndarray", ()))


def array_module(array: object) -> ModuleType:
    return sys.modules["cupy"] if is_device_array(array) else np


def gpu_of(array: object) -> int | None:
    """The number of the GPU that holds the array, or None."""
    return _device(array).id if is_device_array(array) else None


def to_host(array: Array) -> np.ndarray:
    return array_module(array).asnumpy(array) if is_device_array(array) else np.asarray(array)


def wait_for(array: object) -> None:
    """Finish what this thread has queued on the array's GPU, before other streams use it."""
    if is_device_array(array):
        with _device(array):
            array_module(array).cuda.get_current_stream().synchronize()
