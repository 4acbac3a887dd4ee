"""Check the arrays and axes that users pass, and turn them into `Voxels`."""

import math
import os
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpums.backend import backend_of, check_device, is_device_array
from gpums.backend.types import Array, voxel_dtype
from gpums.base.errors import GpumsError
from gpums.blocks.voxels import Voxels

MAX_FITS = 1_000_000


def voxels_of(
    image: Any,
    *,
    mask: Any = None,
    ignore_value: float | None = None,
    fit_axes: Sequence[int] = (),
    channel_axis: int | None = None,
    device: str = "auto",
) -> Voxels:
    check_device(device)
    hidden = np.ma.getmask(image) if np.ma.isMaskedArray(image) else np.ma.nomask
    image = as_array(image, "image")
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
    if mask is not None:
        mask = _aligned_mask(as_array(mask, "mask"), image.shape, channel_axis)
        if hasattr(mask, "dask") and not hasattr(image, "dask"):
            mask = mask.compute()
    if hidden is not np.ma.nomask:
        shown = _aligned_mask(~hidden, image.shape, channel_axis)
        mask = shown if mask is None else np.logical_and(mask, shown)
    return Voxels(image, mask, _stored(ignore_value, image.dtype), fit_axes, channel_axis, device)


def as_array(array: Any, name: str) -> Array:
    """A NumPy, CuPy or Dask array of real numbers. Nothing on disk is read."""
    if isinstance(array, str | os.PathLike):
        raise GpumsError(f"the {name} must be an array, not a path; the gpums command reads files")
    if hasattr(array, "dims") and hasattr(array, "coords"):  # xarray
        array = array.data
    if isinstance(array, np.memmap) or is_device_array(array) or hasattr(array, "dask"):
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


def check_axis(axis: Any, ndim: int, name: str) -> int:
    if not isinstance(axis, Integral) or isinstance(axis, bool):
        raise GpumsError(f"{name} must be the number of an axis, not {axis!r}")
    if not -ndim <= int(axis) < ndim:
        raise GpumsError(f"{name} is {axis}, but the image has {ndim} axes")
    return int(axis) % ndim


def _aligned_mask(mask: Array, shape: tuple[int, ...], channel_axis: int | None) -> Array:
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
        return backend_of(mask).call(lambda: mask.all(channel_axis, keepdims=True))
    return mask[(slice(None),) * channel_axis + (None,)]


def _stored(value: Any, dtype: np.dtype) -> np.generic | None:
    """`value` as the image stores it, or None if no usable voxel can have it."""
    if value is None:
        return None
    if not isinstance(value, Real | np.bool_):
        raise GpumsError(f"ignore_value must be a number, not {value!r}")
    number: Any = value
    working = voxel_dtype(dtype)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            rounded = working.type(dtype.type(number))
        return rounded if np.isfinite(rounded) else None
    limits = np.iinfo(working)
    whole = math.isfinite(number) and number == int(number)
    return working.type(int(number)) if whole and limits.min <= int(number) <= limits.max else None
