"""Check the arrays and axes that users pass, and turn them into `Voxels`."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

from gpums.backend import Backend, check_device, is_device_array, to_host
from gpums.backend.types import voxel_dtype
from gpums.base.arrays import Array, Box, MemoryArray, Shape
from gpums.base.errors import GpumsError
from gpums.blocks.boxes import Input, Part
from gpums.blocks.runner import Blocks, computed, is_dask, is_lazy
from gpums.blocks.voxels import Voxels

MAX_FITS = 1_000_000


def voxels_of(
    image: object,
    *,
    mask: object = None,
    ignore_value: float | None = None,
    fit_axes: Sequence[int] = (),
    channel_axis: int | None = None,
    device: str = "auto",
) -> Voxels:
    check_device(device)
    image, shown = _unmasked(image, "image")
    if image.ndim == 0:
        raise GpumsError("the image is a single number; it needs at least one axis")
    if image.size == 0:
        raise GpumsError(f"the image is empty: its shape is {image.shape}")
    fit_axes = tuple(check_axis(axis, image.ndim, "per_axis") for axis in fit_axes)
    if channel_axis is not None:
        channel_axis = check_axis(channel_axis, image.ndim, "channel_axis")
        if image.ndim == 1:
            raise GpumsError("the image is a single voxel; it needs an axis beside channel_axis")
    if len({*fit_axes, channel_axis}) <= len(fit_axes):
        raise GpumsError("per_axis, independent_axis and channel_axis must name different axes")
    if (fits := math.prod(image.shape[axis] for axis in fit_axes)) > MAX_FITS:
        raise GpumsError(f"per_axis asks for {fits:,} fits; the limit is {MAX_FITS:,}")
    inside = None
    if mask is not None:
        inside = _aligned_mask(as_mask(mask), image.shape, channel_axis)
        inside = inside if is_lazy(image) else computed(inside)
    if shown is not None:
        shown = _aligned_mask(shown, image.shape, channel_axis)
        inside = shown if inside is None else _both(inside, shown)
    ignore = stored_value(ignore_value, image.dtype)
    return Voxels(image, inside, ignore, fit_axes, channel_axis, device)


def as_mask(mask: object) -> Array:
    """An array that is 0 where the mask is 0, NaN or itself masked."""
    values, shown = _unmasked(mask, "mask")
    values = values if values.ndim else values[None]
    values = nonzero(values) if values.dtype.kind == "f" else values
    return values if shown is None else _both(values, shown)


def nonzero(array: Array) -> Array:
    """Where the values are neither 0 nor NaN."""
    return _each_value(array, _is_nonzero, np.dtype(bool))


def converted(array: Array, dtype: np.dtype) -> Array:
    """The array as `dtype`, where it lives."""
    if is_masked(array):
        return array.astype(dtype)
    return _each_value(array, partial(_as_type, dtype), dtype)


def is_masked(array: object) -> bool:
    """Whether it is a NumPy masked array, or a Dask array of them."""
    if is_dask(array):
        from dask.array.utils import meta_from_array

        array = meta_from_array(array)
    return np.ma.isMaskedArray(array)


def as_array(array: Any, name: str) -> Array:
    """A NumPy, CuPy or Dask array of real numbers. Nothing on disk is read."""
    if isinstance(array, str | os.PathLike):
        raise GpumsError(f"the {name} must be an array, not a path; the gpums command reads files")
    if hasattr(array, "dims") and hasattr(array, "coords"):  # xarray
        array = array.data
    if isinstance(array, np.memmap) or is_device_array(array) or is_dask(array):
        pass
    elif hasattr(array, "__cuda_array_interface__"):
        import cupy

        array = cupy.asarray(array)
    elif hasattr(array, "chunks") and hasattr(array, "dtype"):  # Zarr, HDF5
        from gpums.blocks.lazy import as_dask

        array = as_dask(array)
    else:
        try:
            array = np.asarray(array)
        except ValueError as error:
            raise GpumsError(f"the {name} is not a rectangular array") from error
    if array.dtype.kind == "c":
        raise GpumsError(f"the {name} is {array.dtype}; take abs() or .real of complex data first")
    if array.dtype.kind not in "buif":
        raise GpumsError(f"the {name} must hold real numbers, not dtype {array.dtype}")
    if any(math.isnan(size) for size in array.shape):
        raise GpumsError(f"the {name} has chunks of unknown size; call compute_chunk_sizes() first")
    return array


def check_axis(axis: object, ndim: int, name: str) -> int:
    if not isinstance(axis, Integral) or isinstance(axis, bool):
        raise GpumsError(f"{name} must be the number of an axis, not {axis!r}")
    if not -ndim <= int(axis) < ndim:
        raise GpumsError(f"{name} is {axis}, but the image has {ndim} axes")
    return int(axis) % ndim


def _unmasked(source: object, name: str) -> tuple[Array, Array | None]:
    """The values of an array, and where they count if it is a masked one."""
    array = as_array(source, name)
    if isinstance(source, np.ma.MaskedArray):
        return array, None if source.mask is np.ma.nomask else ~np.ma.getmaskarray(source)
    if not is_masked(array):
        return array, None
    from gpums.blocks.lazy import unmasked

    return unmasked(array)


def _both(mask: Array, shown: Array) -> Array:
    return np.logical_and(shown, mask if is_dask(mask) else to_host(mask))


def _each_value(
    array: Array, function: Callable[[MemoryArray], MemoryArray], dtype: np.dtype, axes: Shape = ()
) -> Array:
    """`function` of the array, block by block on its own device. It reduces `axes` to length 1."""
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(array.shape))
    blocks = Blocks([Input(array)], "auto", shape, axes, seconds_per_voxel=0, cpu_tile=1 << 20)
    return blocks.map(partial(_of_values, function), dtype)


def _of_values(
    function: Callable[[MemoryArray], MemoryArray], backend: Backend, box: Box, part: Part
) -> MemoryArray:
    return function(part.values)


def _as_type(dtype: np.dtype, values: MemoryArray) -> MemoryArray:
    return values.astype(dtype)


def _all_along(axis: int, values: MemoryArray) -> MemoryArray:
    return cast(MemoryArray, values.all(axis, keepdims=True))


def _is_nonzero(values: MemoryArray) -> MemoryArray:
    return abs(values) > 0 if values.dtype.kind == "f" else values != 0


def _aligned_mask(mask: Array, shape: Shape, channel_axis: int | None) -> Array:
    """The mask with as many axes as the image, and none longer than 1 along the channels."""
    given = mask.shape
    has_channels = channel_axis is None or mask.ndim == len(shape)
    target = [size for axis, size in enumerate(shape) if has_channels or axis != channel_axis]
    pairs = zip(given[::-1], target[::-1], strict=False)
    if mask.ndim > len(target) or any(size not in (1, needed) for size, needed in pairs):
        raise GpumsError(f"the mask's shape {given} does not broadcast to the image's {shape}")
    mask = mask[(None,) * (len(target) - mask.ndim) + (...,)]
    if channel_axis is None:
        return mask
    if has_channels:
        return _each_value(mask, partial(_all_along, channel_axis), np.dtype(bool), (channel_axis,))
    return mask[(slice(None),) * channel_axis + (None,)]


def stored_value(value: float | None, dtype: np.dtype) -> np.generic | None:
    """`value` as the image stores it, or None if no usable voxel can have it."""
    if value is None:
        return None
    if not isinstance(value, Real | np.bool_):
        raise GpumsError(f"ignore_value must be a number, not {value!r}")
    working = voxel_dtype(dtype)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            rounded = working.type(dtype.type(value))
        return rounded if np.isfinite(rounded) else None
    limits = np.iinfo(working)
    whole = math.isfinite(value) and value == int(value)
    return working.type(int(value)) if whole and limits.min <= int(value) <= limits.max else None
