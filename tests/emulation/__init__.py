"""A strict stand-in for CuPy that runs the real kernels and launch code on the CPU.

It refuses what CuPy or the driver would refuse, and what they would let through with an
undefined result: a mistyped argument, an access out of bounds or misaligned, a race in shared
memory, a diverged barrier. So does it refuse work on a device that was not entered, memory that
unordered streams share, and CUDA in a forked child. Fresh memory is poisoned. It cannot see races
in global memory that both thread orders survive, or speed.
"""

import importlib
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import numpy as np

from . import arrays, kernels
from . import machine as hardware
from .compiler import CompileException, why_unavailable
from .kernels import KernelFault
from .machine import H100, T4, UnorderedStreams, machine

__all__ = ["H100", "MODULES", "T4", "KernelFault", "UnorderedStreams", "machine", "why_unavailable"]

MODULES = {}  # to put in sys.modules


def _module(name, *members, **named):
    module = MODULES[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update({member.__name__: member for member in members}, **named)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(MODULES[parent], child, module)


def _mirror(name, counterpart):
    """A module that has those functions of `counterpart` that CuPy has."""

    def attribute(function):
        if f"{name}.{function}" not in arrays.CATALOGUE:
            raise AttributeError(f"module {name!r} has no attribute {function!r}")
        original = getattr(importlib.import_module(counterpart), function)
        return arrays.device_function(f"{name}.{function}", original)

    _module(name, __getattr__=attribute)


def get_array_module(*args):
    return MODULES["cupy"] if any(isinstance(value, arrays.ndarray) for value in args) else np


_module(
    "cupy",
    *(arrays.ndarray, arrays.asnumpy, kernels.RawModule),
    *(get_array_module, hardware.get_default_memory_pool),
    __getattr__=arrays.cupy_attribute,
    __version__="14.0.0",
    __emulated__=True,
)
_module("cupy.cuda", hardware.Device, hardware.Stream, hardware.get_current_stream)
_module(
    "cupy.cuda.runtime",
    *(hardware.getDevice, hardware.getDeviceCount, hardware.getDeviceProperties),
    *(hardware.memGetInfo, hardware.CUDARuntimeError),
    driverGetVersion=lambda: 13000,
    runtimeGetVersion=lambda: 13000,
)
_module("cupy.cuda.driver", hardware.CUDADriverError)
_module("cupy.cuda.compiler", CompileException)
_module("cupy.cuda.memory", hardware.OutOfMemoryError)
_module("cupyx", arrays.empty_pinned)
_module("cupyx.scipy")
_mirror("cupyx.scipy.ndimage", "scipy.ndimage")
