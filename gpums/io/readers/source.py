"""Voxels that are still in their file, and how they become a NumPy or a Dask array."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpums.base.arrays import Array, Box
from gpums.base.errors import GpumsError
from gpums.blocks.boxes import block_shape
from gpums.io.readers.request import reading, shape_text

IN_MEMORY_BYTES = 64 << 20
BLOCK_BYTES = 32 << 20
# Past this size blocks double, since the number of tasks then costs more than their memory.
_HUGE_BYTES = 128 << 30
_THICK = 32  # slices
_MAX_IMAGE_BYTES = 1 << 48
_MAX_GRAIN_BYTES = 16 << 30


@dataclass(frozen=True, eq=False)
class Source:
    """A recipe for reading any box of an array. It can be pickled, and holds no open file.

    `grain` is the shape of the smallest part that the file can decode alone. `read` takes a
    slice with explicit bounds for every axis. `blank` is the value that zero bytes in the file
    read as; it is None for a compressed file, whose decoder notices them.
    """

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype
    grain: tuple[int, ...]
    read: Callable[[Box], np.ndarray]
    fortran_order: bool = False
    blank: float | None = None

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> Source:
        """Apply a function of each voxel's value, which may add a last axis."""
        probe = function(np.full(1, self.blank or 0, self.dtype))
        return replace(
            self,
            shape=self.shape + probe.shape[1:],
            dtype=probe.dtype,
            grain=self.grain + probe.shape[1:],
            read=partial(_read_mapped, self, function),
            blank=None if self.blank is None else probe.flat[0].item(),
        )

    def first(self, count: int, axis: int) -> Source:
        """Keep the first samples along a short axis."""
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return replace(self, shape=shape, read=partial(_read_first, self, axis))

    def keep_axes(self, kept: Sequence[int]) -> Source:
        """Drop the other axes, which have length 1."""
        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in kept),
            grain=tuple(self.grain[axis] for axis in kept),
            read=partial(_read_kept, self, tuple(kept)),
        )

    def load(self, *, lazy: bool, whole_axes: Sequence[int] = ()) -> Array:
        """A NumPy array if it is small and `lazy` is false, otherwise a Dask array."""
        dtype = self.dtype.newbyteorder("=")
        size = math.prod(self.shape) * dtype.itemsize
        self._check(size)
        if size <= IN_MEMORY_BYTES and not lazy:
            return read_region(self, whole(self.shape))
        import dask.array as da

        budget = BLOCK_BYTES * (2 if size > _HUGE_BYTES else 1) // dtype.itemsize
        grain = [
            length if axis in whole_axes else min(length, self.grain[axis])
            for axis, length in enumerate(self.shape)
        ]
        order = slice(None, None, -1 if self.fortran_order else 1)
        array = da.from_array(
            _DaskHandle(self, self.shape, len(self.shape), dtype),
            chunks=block_shape(self.shape[order], grain[order], budget)[order],
            name=f"read-{os.urandom(16).hex()}",  # the file may change between two reads
            getitem=_read_block,
            meta=np.empty((0,) * len(self.shape), dtype),
        )
        array.read_from = self  # for `in_thick_chunks`
        return array

    def _check(self, size: int) -> None:
        shape = shape_text(self.shape)
        if self.dtype.kind not in "biuf":
            raise GpumsError(f"{self.path} holds {self.dtype} values, and gpums needs real numbers")
        if min(self.shape) < 1:
            raise GpumsError(f"{self.path} holds no voxels: its shape is {shape}")
        if size > _MAX_IMAGE_BYTES:
            raise GpumsError(f"{self.path} claims a size of {shape}, past the limit of 256 TiB")
        if math.prod(map(min, self.shape, self.grain)) * self.dtype.itemsize > _MAX_GRAIN_BYTES:
            raise GpumsError(
                f"{self.path} ({shape}) has parts of over 16 GiB that cannot be decoded piecewise: "
                "save it in tiles or uncompressed"
            )


def in_thick_chunks(array: Array, axes: str) -> Array:
    """A lazy file whose chunks are a few large slices, cut anew into bands through many slices."""
    source = getattr(array, "read_from", None)
    if source is None or not set("ZYX") <= set(axes) or source.fortran_order:
        return array
    if array.chunksize[axes.index("Z")] >= _THICK:  # type: ignore[attr-defined]
        return array
    grain = dict(zip(axes, source.grain, strict=True))
    grain |= {axis: max(grain[axis], 2) for axis in "ZY"}  # tiles grow towards a cube
    whole = [at for at, axis in enumerate(axes) if axis == "S" or (axis, grain[axis]) == ("X", 1)]
    return replace(source, grain=tuple(grain.values())).load(lazy=True, whole_axes=whole)


@dataclass(frozen=True, eq=False)
class _DaskHandle:
    """What `dask.array.from_array` asks of an array."""

    source: Source
    shape: tuple[int, ...]
    ndim: int
    dtype: np.dtype


def _read_block(handle: _DaskHandle, region: Box) -> np.ndarray:
    return read_region(handle.source, region)


def read_region(source: Source, region: Box) -> np.ndarray:
    """Read a box in native byte order; any failure names the file."""
    with reading(source.path):
        block = source.read(region)
        return block.astype(block.dtype.newbyteorder("="), copy=False)


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, length) for length in shape)


def extent(region: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in region)


def flat_indices(shape: Sequence[int], region: Box) -> list[int]:
    """The C-order index of every element of a box."""
    indices = [0]
    for length, part in zip(shape, region, strict=True):
        indices = [outer * length + i for outer in indices for i in range(part.start, part.stop)]
    return indices


def _read_mapped(
    source: Source, function: Callable[[np.ndarray], np.ndarray], region: Box
) -> np.ndarray:
    ndim = len(source.shape)
    return function(source.read(region[:ndim]))[(slice(None),) * ndim + region[ndim:]]


def _read_first(source: Source, axis: int, region: Box) -> np.ndarray:
    # Samples are interleaved, so reading them all is faster than skipping some.
    block = source.read((*region[:axis], slice(0, source.shape[axis]), *region[axis + 1 :]))
    return block[(slice(None),) * axis + (region[axis],)]


def _read_kept(source: Source, kept: tuple[int, ...], region: Box) -> np.ndarray:
    parts = dict(zip(kept, region, strict=True))
    full = tuple(parts.get(axis, slice(0, 1)) for axis in range(len(source.shape)))
    return source.read(full).reshape(extent(region))
