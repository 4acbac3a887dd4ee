"""`cupy.RawModule`: check a launch as CuPy and the driver do, and its arguments as they do not."""

import ctypes
import functools
import math
import threading
from typing import NamedTuple

import numpy as np

from . import compiler
from .arrays import POISON, ndarray, queue, to_host
from .machine import (
    DEFAULT_SHARED_BYTES,
    MAX_BLOCK,
    MAX_GRID,
    MAX_THREADS,
    CUDADriverError,
    getDevice,
    machine,
)

_one_launch_at_a_time = threading.Lock()


class KernelFault(CUDADriverError):
    """A running kernel did something whose result is undefined on a GPU."""


class Launch(NamedTuple):
    name: str
    grid: tuple
    block: tuple
    shared_bytes: int
    device: int


class _Parameter(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in ("is_pointer", "kind", "size")]


class _Request(ctypes.Structure):  # Launch in runtime.cpp
    _fields_ = [
        *((name, ctypes.c_void_p) for name in ("entry", "arguments", "arrays")),
        *((name, ctypes.c_size_t) for name in ("n_arrays", "dynamic_shared", "dynamic_bytes")),
        *((name, ctypes.c_uint * 3) for name in ("grid", "block")),
        *((name, ctypes.c_uint) for name in ("poison", "reverse", "flush_subnormals")),
        ("fault_offset", ctypes.c_size_t),
        ("fault", ctypes.c_char * 200),
    ]


class _Library:
    """One compiled instantiation."""

    def __init__(self, code, expression):
        self.path = compiler.build_kernel(code, expression)
        self.runtime = ctypes.CDLL(compiler.build_runtime())
        library = ctypes.CDLL(self.path)
        self.entry = ctypes.cast(library.emulated_entry, ctypes.c_void_p)
        self.dynamic_shared = library.emulated_dynamic_shared
        self.dynamic_shared.restype = ctypes.c_size_t
        library.emulated_parameters.restype = ctypes.POINTER(_Parameter)
        self.parameters = []
        while (parameter := library.emulated_parameters()[len(self.parameters)]).kind:
            self.parameters.append(parameter)
        self.only_float32 = {p.size for p in self.parameters if chr(p.kind) == "f"} == {4}
        with _one_launch_at_a_time:
            self.static_bytes = self.runtime.static_shared_bytes(self.entry)


_load = functools.cache(_Library)


def _marshal(value, parameter):
    """The bytes that CuPy would pass, if they are what the parameter expects."""
    kind, size = chr(parameter.kind), parameter.size
    wanted = "a structure" if kind == "V" else np.dtype(f"{kind}{size}")
    if parameter.is_pointer:
        if value is None:
            return bytes(8)
        if not isinstance(value, ndarray):
            raise TypeError(f"expected a device array, got {type(value)}")
        same_bits = value.itemsize == size and (value.dtype.kind == "f") == (kind == "f")
        if kind != "V" and not same_bits:
            raise TypeError(f"expected an array of {wanted}, got one of {value.dtype}")
        return np.uint64(value.data.ptr).tobytes()

    if type(value) in (int, float):
        value = np.int64(value) if type(value) is int else np.float64(value)
    by_value = isinstance(value, np.ndarray) and value.size == 1 and kind == "V"
    if not (by_value or isinstance(value, np.generic)):
        raise TypeError(f"expected a NumPy scalar of {wanted}, got {type(value)}")
    integers = {value.dtype.kind, kind} == {"i", "u"}
    same_value = value.dtype.kind == kind or (integers and 0 <= int(value) < 2 ** (8 * size - 1))
    if value.itemsize != size or not same_value:
        raise TypeError(f"expected {wanted} ({size} bytes), but CuPy would pass {value.dtype}")
    return value.tobytes()


def _dimensions(sizes, limits):
    if not isinstance(sizes, tuple):
        raise TypeError(f"grid and block are tuples, got {sizes!r}")
    sizes = (*sizes, 1, 1)[:3]
    if not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True)):
        raise CUDADriverError(f"CUDA_ERROR_INVALID_VALUE: {sizes} is outside 1..{limits}")
    return sizes


class RawKernel:
    def __init__(self, code, name):
        self.name = name
        self._library = _load(code, name)
        self.shared_size_bytes = self._library.static_bytes
        if self.shared_size_bytes > DEFAULT_SHARED_BYTES:
            raise compiler.CompileException(f"{name} uses too much static shared memory")
        self._dynamic_limits = {}  # the driver keeps one for each device

    @property
    def max_dynamic_shared_size_bytes(self):
        return self._dynamic_limits.get(getDevice(), DEFAULT_SHARED_BYTES - self.shared_size_bytes)

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size):
        if size + self.shared_size_bytes > machine.profile.shared_per_block:
            raise CUDADriverError(f"CUDA_ERROR_INVALID_VALUE: {size} bytes of shared memory")
        self._dynamic_limits[getDevice()] = size

    def __call__(self, grid, block, args, *, shared_mem=0, stream=None):
        grid, block = _dimensions(grid, MAX_GRID), _dimensions(block, MAX_BLOCK)
        if math.prod(block) > MAX_THREADS:
            raise CUDADriverError(f"CUDA_ERROR_INVALID_VALUE: a block of {block} threads")
        if not 0 <= shared_mem <= self.max_dynamic_shared_size_bytes:
            raise CUDADriverError(f"CUDA_ERROR_INVALID_VALUE: {shared_mem} bytes of shared memory")
        parameters = self._library.parameters
        if len(args) != len(parameters):
            raise TypeError(f"{self.name} takes {len(parameters)} arguments, got {len(args)}")
        values = []
        for index, (value, parameter) in enumerate(zip(args, parameters, strict=True)):
            try:
                values.append(_marshal(value, parameter))
            except TypeError as error:
                raise TypeError(f"{self.name}, argument {index}: {error}") from None
        arrays = [value for value in args if isinstance(value, ndarray)]
        before = [to_host(array).tobytes() for array in arrays]
        self._run(Launch(self.name, grid, block, shared_mem, getDevice()), values, to_host(arrays))
        queue(arrays, [a for a, b in zip(arrays, before, strict=True) if a._values.tobytes() != b])

    def _run(self, launch, values, arrays):
        library = self._library
        pointers = (ctypes.c_char_p * len(values))(*values)
        # A kernel may touch the elements of the views that it was given, not their whole buffers.
        spans = np.array([np.lib.array_utils.byte_bounds(array) for array in arrays], np.uint64)
        with _one_launch_at_a_time:
            reverse = len(machine.launches) % 2 if machine.reverse is None else machine.reverse
            machine.launches.append(launch)
            request = _Request(
                *(library.entry, ctypes.addressof(pointers), spans.ctypes.data, len(spans)),
                *(library.dynamic_shared(), launch.shared_bytes, launch.grid, launch.block),
                *(POISON, reverse, library.only_float32),
            )
            failed = library.runtime.run_grid(ctypes.byref(request))
        if failed:
            where = compiler.source_lines(library.path, request.fault_offset)
            raise KernelFault(f"{self.name}: {request.fault.decode()} {where}")


class RawModule:
    def __init__(self, *, code, options=(), name_expressions=None):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self._code = code
        self._expressions = tuple(name_expressions or ())

    def compile(self):
        """Instantiations compile one by one, when first asked for."""

    def get_function(self, name):
        if name not in self._expressions:
            raise CUDADriverError(f"CUDA_ERROR_NOT_FOUND: {name} is not in name_expressions")
        return RawKernel(self._code, name)
