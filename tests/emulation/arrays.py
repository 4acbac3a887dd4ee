"""`cupy.ndarray` and CuPy's array functions: NumPy does the work, behind CuPy's restrictions."""

import math
import operator
import weakref
from types import SimpleNamespace

import numpy as np

from . import catalogue, ordering
from .machine import Device, OutOfMemoryError, check_entered, get_current_stream, getDevice, machine

# gpums installs no cuBLAS, which these need.
BLAS = {"dot", "vdot", "inner", "matmul", "tensordot", "einsum", "cov", "corrcoef", "kron"}
CATALOGUE = catalogue.load()
POISON = 0x7FFDA5A5  # a NaN as float32 and as float64, and no likely integer
ALIGNMENT = 512  # of CuPy's memory pool
UPLOADS = {"array", "asarray", "asanyarray"}
KEEP_ORDER = {*UPLOADS, "astype", "copy", "asfortranarray", "zeros", "ones", "full", "empty"}
HOST_RESULTS = {"item", "tolist", "tobytes"}
IN_PLACE = {"fill", "sort", "put", "partition", "copyto", "at"}  # they write their first argument
# How often the host waits for these, mostly to learn the size of the result.
WAITS = {"nonzero": 1, "flatnonzero": 1, "argwhere": 1, "compress": 1, "unique": 2, "bincount": 2}
# Parameters that take data, where CuPy accepts no list of numbers.
OPERANDS = {"a", "x", "y", "v", "ar", "array", "self", "input", "condition", "weights"}
STUBS = {"subok": (), "kind": ("stable",)}  # parameters that take only these values, or None
UFUNC_KEYWORDS = {"out", "dtype", "casting"}
UFUNC_METHODS = {
    "at": {"add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"},
    "reduce": {"add", "multiply"},
    "accumulate": {"add", "multiply"},
    "reduceat": {"add"},
}


def allocate(like, order="C"):
    """An aligned, poisoned device array with the shape and type of a host array."""
    if like.dtype.char not in "?bBhHiIlLqQefdFD":
        raise ValueError(f"Unsupported dtype {like.dtype}")
    if machine.used + like.nbytes > machine.profile.memory:
        raise OutOfMemoryError(f"Out of memory allocating {like.nbytes:,} bytes")
    dtype = like.dtype.newbyteorder("=")
    memory = np.full(like.nbytes // 4 + ALIGNMENT, POISON, np.uint32)
    strides = np.empty_like(like, order=order).strides if like.size else None
    start = -memory.ctypes.data % ALIGNMENT
    ordering.watch(memory, get_current_stream())
    machine.used += like.nbytes
    machine.peak = max(machine.peak, machine.used)
    weakref.finalize(memory, _release, like.nbytes, machine.launches).atexit = False
    return ndarray._wrap(np.ndarray(like.shape, dtype, memory, start, strides), getDevice())


def _release(size, launches):
    if launches is machine.launches:  # or else the machine has been reset since
        machine.used -= size


def queue(reads=(), writes=()):
    """Account for a kernel or a copy on these device arrays."""
    check_entered()
    ordering.use([array._values for array in reads], [array._values for array in writes])


def _wait(times=1):
    for _ in range(times):
        get_current_stream().synchronize()


def to_host(value, found=None, host_allowed=False):
    """`value` with the NumPy array behind each device array, which is added to `found`."""
    if isinstance(value, ndarray):
        if found is not None:
            found.append(value)
        if value.device.id != getDevice() and not host_allowed:
            raise ValueError(f"the array is on device {value.device.id}, not {getDevice()}")
        return value._values
    if type(value) in (list, tuple):
        return type(value)(to_host(item, found, host_allowed) for item in value)
    if hasattr(value, "__array__") and not (host_allowed or isinstance(value, np.generic | type)):
        raise TypeError(f"Unsupported type {type(value)}: CuPy takes no host arrays here")
    return value


def _to_device(result, inputs, order):
    if isinstance(result, list | tuple):
        items = [_to_device(item, inputs, order) for item in result]
        return items if isinstance(result, list) else tuple(items)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    for array in inputs:
        if result is array._values:
            return array
        if np.may_share_memory(result, array._values):
            return ndarray._wrap(result, array.device.id)
    array = allocate(np.asarray(result), order)
    array._values[...] = result
    queue(inputs, [array])
    return array


def _compute(function, args, keywords, *, host_allowed=False, order="C"):
    inputs, name = [], function.__name__
    in_place = name in IN_PLACE or (name.startswith("__i") and name != "__invert__")
    target = args[0] if in_place else keywords.get("out")
    target = target[0] if isinstance(target, tuple) else target
    args = to_host(tuple(args), inputs, host_allowed)
    keywords = {key: to_host(value, inputs, host_allowed) for key, value in keywords.items()}
    with np.errstate(all="ignore"):  # a GPU raises no floating-point warnings
        result = _to_device(function(*args, **keywords), inputs, order)
    if isinstance(target, ndarray):
        queue(inputs, [target])
    _wait(WAITS.get(name, 0))
    return result


def _check_call(qualified_name, args, keywords):
    parameters = CATALOGUE[qualified_name]
    name = qualified_name.rpartition(".")[2]
    unknown = set(keywords) - set(parameters)
    if unknown and not parameters[-1].startswith("**"):
        raise TypeError(f"{qualified_name}() got an unexpected keyword argument {unknown.pop()!r}")
    if len(args) > len(parameters) and not any(p.startswith("*") for p in parameters):
        raise TypeError(f"{qualified_name}() takes at most {len(parameters)} arguments")
    for parameter, value in [*zip(parameters, args, strict=False), *keywords.items()]:
        if parameter in STUBS and value not in (None, *STUBS[parameter]):
            raise TypeError(f"{qualified_name}(): {parameter}={value!r} is not supported yet")
        if parameter in OPERANDS and isinstance(value, list | tuple) and name not in UPLOADS:
            raise TypeError(f"{qualified_name}(): {parameter} must be a device array")
        if parameter in ("shape", "*shape", "minlength"):
            for size in value if isinstance(value, list | tuple) else [value or 0]:
                operator.index(size)  # a device scalar is no size


def device_function(qualified_name, function):
    """The CuPy function of that name, done by its NumPy or SciPy counterpart."""
    name = qualified_name.rpartition(".")[2]
    order = "K" if name in KEEP_ORDER or name.endswith("_like") else "C"
    on_host = name in ("shape", "ndim", "size", "result_type", "can_cast")

    def call(*args, **keywords):
        if name in BLAS:
            raise ImportError(f"{qualified_name} needs cuBLAS")
        _check_call(qualified_name, args, keywords)
        keywords.pop("blocking", None)
        if name in HOST_RESULTS:
            args[0].get()
        if name in HOST_RESULTS or on_host:
            return function(*to_host(args, host_allowed=True), **keywords)
        crosses = name in (*UPLOADS, "copy") and isinstance(args[0], ndarray)
        if crosses and args[0].device != Device():
            queue([args[0]])
            args = (_to_device(args[0]._values, [], "K"), *args[1:])
        result = _compute(function, args, keywords, host_allowed=name in UPLOADS, order=order)
        if name.startswith("empty"):
            like, result = np.empty_like(result._values), None
            return allocate(like, order)
        if name in ("count_nonzero", "allclose", "array_equal") and not isinstance(result, ndarray):
            return _to_device(np.asarray(result), [], order)
        return result

    return call


class ufunc:
    def __init__(self, function):
        self._function = function

    def __call__(self, *args, **keywords):
        if unknown := set(keywords) - UFUNC_KEYWORDS:
            raise TypeError(f"Wrong arguments {unknown}: CuPy's ufuncs do not take them")
        if any(isinstance(value, list | tuple) for value in args):
            raise TypeError("Unsupported type: CuPy's ufuncs take no lists")
        return _compute(self._function, args, keywords)

    def __getattr__(self, method):
        if method != "outer" and self._function.__name__ not in UFUNC_METHODS.get(method, ()):
            raise AttributeError(f"CuPy has no {self._function.__name__}.{method}")
        return lambda *args, **keywords: _compute(getattr(self._function, method), args, keywords)


def cupy_attribute(name):
    """`cupy.<name>`, if CuPy has it."""
    if f"cupy.{name}" not in CATALOGUE:
        raise AttributeError(f"module 'cupy' has no attribute {name!r}")
    member = getattr(np, name)
    if CATALOGUE[f"cupy.{name}"]:
        return device_function(f"cupy.{name}", member)
    return ufunc(member) if isinstance(member, np.ufunc) else member


class ndarray:
    """Not a NumPy subclass, so that it reaches the host only when asked to."""

    __module__ = "cupy"
    __slots__ = ("__weakref__", "_values", "device")
    __array_priority__ = 100
    __hash__ = None

    @classmethod
    def _wrap(cls, values, device):
        array = cls()
        array._values, array.device = values, Device(device)
        return array

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data if self.size else 0)

    @property
    def flags(self):
        flags = self._values.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    @property
    def T(self):
        return self.transpose()

    @property
    def __cuda_array_interface__(self):
        return {**self._values.__array_interface__, "version": 3}

    def get(self, stream=None, order="C", out=None, blocking=True):
        machine.downloads.append(self.nbytes)
        with self.device:
            queue([self])
            _wait()
        if out is None:
            return self._values.copy(order)
        self._check_transfer(out, contiguous=out)
        out[...] = self._values
        return out

    def set(self, arr, stream=None):
        self._check_transfer(arr, contiguous=self)
        with self.device:
            queue(writes=[self])
            if isinstance(arr.base, _Pinned):  # such a copy is left to run on
                ordering.use([arr])
        self._values[...] = arr

    def _check_transfer(self, host, contiguous):
        if not isinstance(host, np.ndarray) or host.dtype != self.dtype:
            raise TypeError(f"the host side must be a NumPy array of {self.dtype}")
        if host.shape != self.shape:
            raise ValueError(f"Shape mismatch: {host.shape} and {self.shape}")
        if not (contiguous.flags.c_contiguous or contiguous.flags.f_contiguous):
            raise RuntimeError("Cannot copy into a non-contiguous array")

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, function, method, *args, **keywords):
        return getattr(cupy_attribute(function.__name__), method)(*args, **keywords)

    def __array_function__(self, function, types, args, keywords):
        name = f"{function.__module__}.{function.__name__}".replace("numpy", "cupy", 1)
        if name not in CATALOGUE:
            return NotImplemented
        return device_function(name, function)(*args, **keywords)

    def __getitem__(self, key):
        key = to_host(key, host_allowed=True)  # CuPy uploads host indices
        key = key if isinstance(key, tuple) else (key,)
        arrays = [part for part in key if isinstance(part, np.ndarray | list)]
        if arrays:
            to_host(self)  # unlike a view, this runs a kernel
            _wait(any(np.asarray(part).dtype == bool for part in arrays))
        if not any(part is ... for part in key):
            key = (*key, ...)  # one element is a view too
        return _to_device(self._values[key], [self], "C")

    def __setitem__(self, key, value):
        if isinstance(value, list | tuple):
            raise TypeError("CuPy assigns device arrays and scalars, not lists")
        inputs = []
        index = to_host(key, inputs, host_allowed=True)
        to_host(self)[index] = to_host(value, inputs)
        queue(inputs, [self])

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __reduce__(self):
        return _unpickle, (self.get(),)

    def __repr__(self):
        return repr(self._values)

    def __format__(self, specification):
        return format(self.get(), specification)


def _unpickle(values):
    return _to_device(values, [], "K")


def _method(name):
    call = device_function(f"cupy.ndarray.{name}", getattr(np.ndarray, name))
    if name not in ("reshape", "transpose", "view", "squeeze", "swapaxes"):
        return call

    def view(self, *args, **keywords):  # needs no kernel, so any device may be current
        result = getattr(self._values, name)(*to_host(args), **keywords)
        if result.size and not np.may_share_memory(result, self._values):
            return call(self, *args, **keywords)  # a reshape that copies
        _check_call(f"cupy.ndarray.{name}", (self, *args), keywords)
        return ndarray._wrap(result, self.device.id)

    return view


def _add_members():
    def binary(name):
        return lambda self, other: ufunc(getattr(np.ndarray, name))(self, other)

    members = {}
    for name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides"):
        members[name] = property(operator.attrgetter(f"_values.{name}"))
    for qualified_name in CATALOGUE:
        owner, _, name = qualified_name.rpartition(".")
        if owner == "cupy.ndarray":
            members[name] = _method(name)
    arithmetic = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
    names = [prefix + name for name in arithmetic.split() for prefix in ("", "r", "i")]
    for name in [*names, "divmod", "eq", "ne", "lt", "le", "gt", "ge"]:
        members[f"__{name}__"] = binary(f"__{name}__")
    for name in ("neg", "pos", "abs", "invert"):
        members[f"__{name}__"] = lambda self, name=name: ufunc(getattr(operator, name))(self)
    for kind in (bool, int, float):
        members[f"__{kind.__name__}__"] = lambda self, kind=kind: kind(self.get())
    for name, member in members.items():
        setattr(ndarray, name, member)


_add_members()


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(order=order, out=out) if isinstance(a, ndarray) else np.asarray(a, order=order)


class _Pinned(np.ndarray):
    pass


def empty_pinned(shape, dtype=float, order="C"):
    size = math.prod(np.atleast_1d(shape)) * np.dtype(dtype).itemsize
    memory = _Pinned(size // 4 + 1, np.uint32)
    memory.fill(POISON)
    ordering.watch(memory, None)
    return np.ndarray(shape, dtype, memory, order=order)
