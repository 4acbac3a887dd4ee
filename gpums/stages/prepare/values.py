"""Voxels as floats, with NaN where they are left out."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpums.backend import Backend, select_backend, to_host
from gpums.backend.types import Array
from gpums.blocks.block import Box
from gpums.blocks.tiles import Input, Part, Tiling
from gpums.blocks.voxels import Voxels
from gpums.stages.grey.histogram import EXACT_INTEGERS


def float_dtype(dtype: np.dtype) -> np.dtype:
    """The narrowest float that can stand in for `dtype`."""
    return np.dtype("f4" if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else "f8")


def as_floats(xp: Any, image: Part, mask: Part | None, origin: int = 0) -> Array:
    """A new array of the values less `origin`, with NaN for those masked out or infinite."""
    values = image.values
    if origin and values.dtype.kind in "iu" and _holds(values.dtype, origin):
        at = values.dtype.type(origin)
        above, below = ((a - b).astype("u8").astype("f8") for a, b in [(values, at), (at, values)])
        floats = xp.where(values >= at, above, -below)
    else:
        floats = values.astype(float_dtype(values.dtype))
        floats = floats - float(origin) if origin else floats
    if values.dtype.kind == "f":
        floats = xp.where(xp.isfinite(floats), floats, np.nan)
    return floats if mask is None else xp.where(mask.values.astype(bool), floats, np.nan)


def _holds(dtype: np.dtype, number: int) -> bool:
    return np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


def origin_of(voxels: Voxels) -> int:
    """What to subtract so that float64 can tell the image's whole numbers apart."""
    if voxels.dtype.kind == "f" or voxels.dtype.itemsize < 8:
        return 0
    values = np.sort(_sample(voxels, _raw, voxels.dtype, spread_picks(voxels.image.shape)), None)
    values = values[values != 0]
    middle = int(values[len(values) // 2]) if len(values) else 0
    return middle if abs(middle) > EXACT_INTEGERS >> 12 else 0


def spread_picks(shape: tuple[int, ...], count: int = 1 << 12) -> list[np.ndarray]:
    each = math.ceil(count ** (1 / len(shape)))
    return [(2 * np.arange(each) + 1) * length // (2 * each) for length in shape]


def inputs_of(voxels: Voxels, halo: Any = None, picks: Any = None) -> list[Input]:
    """The image and, if there is one, its mask."""
    inputs = [Input(voxels.image, halo, picks)]
    if (mask := voxels.mask) is not None:
        if picks is not None:
            pairs = zip(picks, mask.shape, strict=True)
            picks = tuple(along if length > 1 else np.zeros(1, int) for along, length in pairs)
        inputs.append(Input(mask, halo, picks))
    return inputs


def sample(voxels: Voxels, picks: list[np.ndarray], origin: int) -> np.ndarray:
    """The voxels at these indices on each axis, as float64 on the host."""
    function = partial(_floats, origin)
    return _sample(voxels, function, float_dtype(voxels.dtype), picks).astype(float)


def _sample(voxels: Voxels, function: Any, dtype: np.dtype, picks: list[np.ndarray]) -> np.ndarray:
    unique, repeats = zip(*(np.unique(p, return_inverse=True) for p in picks), strict=True)
    tiling = Tiling(function, tuple(map(len, unique)), dtype, "auto")
    values = tiling.run(*inputs_of(voxels, picks=unique), lazy=voxels.is_lazy)
    return to_host(computed(values))[np.ix_(*repeats)]


def _floats(origin: int, backend: Backend, _: Box, image: Part, mask: Part | None = None) -> Array:
    return as_floats(backend.xp, image, mask, origin)


def _raw(backend: Backend, _: Box, image: Part, mask: Part | None = None) -> Array:
    return image.values if mask is None else image.values * mask.values.astype(bool)


def computed(array: Array) -> Array:
    if not hasattr(array, "dask"):
        return array
    from gpums.blocks.schedule import compute

    return compute(array)[0]


def with_ignored_masked(voxels: Voxels) -> Voxels:
    """`ignore` as part of the mask, because a prepared value may come to equal it."""
    if voxels.ignore is None:
        return voxels
    axis = voxels.channel_axis
    shape = tuple(1 if a == axis else length for a, length in enumerate(voxels.image.shape))
    function = partial(_not_ignored, voxels.ignore, axis)
    mask = Tiling(function, shape, bool, "auto", axis).run(*inputs_of(voxels), lazy=voxels.is_lazy)
    return replace(voxels, mask=mask, ignore=None)


def _not_ignored(
    ignore: np.generic,
    channel_axis: int | None,
    backend: Backend,
    _: Box,
    image: Part,
    mask: Part | None = None,
) -> Array:
    usable = image.values != ignore
    usable = usable if channel_axis is None else usable.any(channel_axis, keepdims=True)
    return usable if mask is None else usable & mask.values.astype(bool)


def usable_box(voxels: Voxels) -> list[range]:
    """The smallest box that holds every usable voxel; the whole image if there is none."""
    ndim = voxels.image.ndim
    tiling = Tiling(_usable, voxels.image.shape, bool, "auto")
    usable = tiling.run(*inputs_of(voxels), lazy=voxels.is_lazy)
    with select_backend("auto", usable).active():
        seen = [usable.any(tuple(set(range(ndim)) - {axis})) for axis in range(ndim)]
    if voxels.is_lazy:
        from gpums.blocks.schedule import compute

        seen = list(compute(*seen))
    indices = [np.flatnonzero(to_host(along)) for along in seen]
    return [
        range(found[0], found[-1] + 1)
        if len(found) and axis != voxels.channel_axis
        else range(size)
        for axis, (found, size) in enumerate(zip(indices, voxels.image.shape, strict=True))
    ]


def _usable(backend: Backend, _: Box, image: Part, mask: Part | None = None) -> Array:
    return ~backend.xp.isnan(as_floats(backend.xp, image, mask))
