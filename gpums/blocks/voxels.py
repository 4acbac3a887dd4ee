"""An image with everything that says which voxels count, and passes over it fit by fit."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpums.backend import Backend, select_backend
from gpums.backend.halves import INFINITE_KEY
from gpums.backend.types import Piece, voxel_dtype
from gpums.base.arrays import Array, Box, MemoryArray, Shape
from gpums.blocks.boxes import Input, Part, contiguous_boxes, memory_order, whole
from gpums.blocks.runner import Blocks, Outcome, Summary, is_lazy

LabelPiece = Callable[[Backend, Piece, MemoryArray], None]  # fills the array, (rows, voxels)

_STREAMING_SECONDS = 5e-10  # a voxel and core, to count it or to label it


@dataclass(frozen=True)
class Voxels:
    """Build it with `gpums.blocks.inputs.voxels_of`, which checks what users pass."""

    image: Array  # NumPy, CuPy or Dask
    mask: Array | None = None  # as many axes as the image, broadcasts against it; 0 leaves out
    ignore: np.generic | None = None  # of `self.dtype`
    fit_axes: Shape = ()  # a separate fit for each index along these
    channel_axis: int | None = None
    device: str = "auto"

    @property
    def dtype(self) -> np.dtype:
        return voxel_dtype(self.image.dtype)

    @property
    def fit_shape(self) -> Shape:
        return tuple(self.image.shape[axis] for axis in self.fit_axes)

    @property
    def channels(self) -> int | None:
        return None if self.channel_axis is None else self.image.shape[self.channel_axis]

    @property
    def channel_axes(self) -> Shape:
        return () if self.channel_axis is None else (self.channel_axis,)

    @property
    def voxel_shape(self) -> Shape:
        """The image's shape, with length 1 along the channels."""
        return tuple(1 if a == self.channel_axis else n for a, n in enumerate(self.image.shape))

    @property
    def is_lazy(self) -> bool:
        return is_lazy(self.image)

    @property
    def backend(self) -> Backend:
        """Where to solve on this image's summary. Workers choose their own for the blocks."""
        return select_backend("cpu" if self.is_lazy else self.device, self.image)

    def blocks(
        self, halo: Shape | None = None, picks: tuple[np.ndarray, ...] | None = None, **options: Any
    ) -> Blocks:
        """A pass over the image and, if there is one, its mask. Takes the fields of `Blocks`."""
        inputs = [Input(self.image, halo, picks)]
        if self.mask is not None:
            if picks is not None:
                pairs = zip(picks, self.mask.shape, strict=True)
                picks = tuple(along if length > 1 else np.zeros(1, int) for along, length in pairs)
            inputs.append(Input(self.mask, halo, picks))
        return Blocks(inputs, **{"device": self.device, "whole_axes": self.channel_axes, **options})

    def summarise(
        self,
        function: Callable[[Backend, Piece], Outcome],
        add: Callable[[list[Summary]], Summary],
        combine: Callable[[Iterator[Outcome]], Summary] | None = None,
        table_bytes: int = 0,
    ) -> Summary:
        """`Blocks.reduce` on contiguous pieces. An outcome takes `table_bytes` for each row."""
        on_tile = partial(self._layout().summarise, function)
        return self._pieces(table_bytes=table_bytes).reduce(on_tile, add, combine)

    def label(self, function: LabelPiece, dtype: DTypeLike, seconds_per_voxel: float = 0) -> Array:
        """Labels where the image lives, lazy if it is. `function` must pickle."""
        pieces = self._pieces(seconds_per_voxel, shape=self.voxel_shape)
        return self.without_channels(pieces.fill(partial(self._layout().label, function), dtype))

    def _pieces(self, seconds: float = 0, **options: Any) -> Blocks:
        return self.blocks(
            scratch_bytes=0,
            outer_axes=self.fit_axes,
            seconds_per_voxel=seconds or _STREAMING_SECONDS,
            **options,
        )

    def _layout(self) -> "_Layout":
        return _Layout(self.ignore, self.fit_axes, self.fit_shape, self.channel_axes)

    def without_channels(self, array: Array) -> Array:
        """The first channel of an array that has the image's axes."""
        if self.channel_axis is None:
            return array
        return array[(slice(None),) * self.channel_axis + (0, ...)]

    def crop(self, box: dict[int, slice]) -> "Voxels":
        """The part within a slice on some of the axes."""
        index = tuple(box.get(axis, slice(None)) for axis in range(self.image.ndim))
        return replace(self, image=self.image[index], mask=cropped_mask(self.mask, index))

    def batches(self, max_fits: int) -> Iterator["Voxels"]:
        """Parts with at most `max_fits` whole fits each, in the order of the fits."""
        boxes = contiguous_boxes(whole(self.fit_shape), range(len(self.fit_axes)), max_fits)
        for box in boxes:
            yield self.crop(dict(zip(self.fit_axes, box, strict=True))) if boxes[1:] else self


def cropped_mask(mask: Array | None, box: Box) -> Array | None:
    """The part of a mask that broadcasts against `box` of its image."""
    if mask is None:
        return None
    sizes = zip(box, mask.shape, strict=True)
    return mask[tuple(part if size > 1 else slice(None) for part, size in sizes)]


def usable(
    xp: ModuleType,
    values: MemoryArray,
    mask: MemoryArray | None,
    ignore: np.generic | None,
    channel_axes: Shape,
) -> MemoryArray:
    """Where values are finite and inside the mask, in a voxel that is not `ignore` throughout."""
    if values.dtype == np.float16:  # NumPy tests these one at a time
        found = values.view(np.uint16) & INFINITE_KEY != INFINITE_KEY
    else:
        found = xp.isfinite(values) if values.dtype.kind == "f" else xp.ones(values.shape, bool)
    if ignore is not None:
        kept = values != ignore
        found &= kept.any(channel_axes, keepdims=True) if channel_axes else kept
    if mask is not None:
        found &= mask.astype(bool, copy=False)
    return found


@dataclass(frozen=True)
class _Layout:
    """Turns a tile into a `Piece`, which has a contiguous row for each fit."""

    ignore: np.generic | None
    fit_axes: Shape
    fit_shape: Shape
    channel_axes: Shape

    def summarise(
        self,
        function: Callable[[Backend, Piece], Outcome],
        backend: Backend,
        box: Box,
        *parts: Part,
    ) -> Outcome:
        order = memory_order(parts[0].values, self.fit_axes, self.channel_axes)
        return function(backend, self._piece(backend, box, order, *parts))

    def label(
        self, function: LabelPiece, backend: Backend, box: Box, *parts: Part, out: MemoryArray
    ) -> None:
        order = memory_order(out, self.fit_axes, self.channel_axes)
        piece, out = self._piece(backend, box, order, *parts), out.transpose(*order)
        if backend.holds(out) and out.flags.c_contiguous:
            function(backend, piece, out.reshape(piece.values.shape[:2]))
        else:
            labels = backend.xp.empty(piece.values.shape[:2], out.dtype)
            function(backend, piece, labels)
            backend.store(labels.reshape(out.shape), out)

    def _piece(
        self, backend: Backend, box: Box, order: Shape, image: Part, mask: Part | None = None
    ) -> Piece:
        rows = np.zeros(1, np.intp)
        for axis, length in zip(self.fit_axes, self.fit_shape, strict=True):
            rows = np.add.outer(rows * length, np.arange(box[axis].start, box[axis].stop)).ravel()
        values = backend.asarray(image.values.transpose(*order), voxel_dtype(image.values.dtype))
        spatial = values.shape[: values.ndim - len(self.channel_axes)]
        shape = len(rows), math.prod(spatial) // len(rows)
        inside = None
        if mask is not None:
            inside = mask.values.transpose(*order)
            inside = inside[..., 0] if self.channel_axes else inside
            inside = backend.asarray(backend.xp.broadcast_to(inside, spatial), bool).reshape(shape)
        return Piece(
            values.reshape(shape + values.shape[len(spatial) :]), inside, self.ignore, rows
        )
