"""Feed an in-memory array of any layout to a backend, in contiguous pieces of bounded size."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from gpums.backend import Backend, array_module
from gpums.backend.types import Array, Piece

Outcome = TypeVar("Outcome")
Box = tuple[slice, ...]
LabelPiece = Callable[[Backend, Piece, Array], None]  # fills its last argument, (rows, voxels)


def voxel_dtype(dtype: np.dtype) -> np.dtype:
    """The type in which the primitives see values of `dtype`."""
    if dtype.kind == "f":
        return np.dtype("f4" if dtype.itemsize <= 4 else "f8")
    return np.dtype("u1") if dtype.kind == "b" else np.dtype(f"{dtype.kind}{dtype.itemsize}")


def boxes(shape: tuple[int, ...], limit: int) -> list[Box]:
    """Cover `shape` with boxes of at most `limit` elements that follow each other in C order."""
    axis = next(a for a in range(len(shape) + 1) if math.prod(shape[a:]) <= max(limit, 1))
    if axis == 0:
        return [()]
    length = shape[axis - 1]
    count = -(-length // max(limit // math.prod(shape[axis:]), 1))
    outer = [[slice(i, i + 1) for i in range(size)] for size in shape[: axis - 1]]
    runs = [slice(length * i // count, length * (i + 1) // count) for i in range(count)]
    return list(itertools.product(*outer, runs))


def block_shape(shape: Sequence[int], grain: Sequence[int], budget: int) -> tuple[int, ...]:
    """Double a grain, axis by axis, up to `budget` voxels.

    Tiles and chunks grow towards a cube first. Then come the axes that are free to cut, from
    the last, so that a block is one run of the file.
    """
    block = list(grain)
    while True:
        short = [axis for axis, length in enumerate(shape) if block[axis] < length]
        if not short:
            return tuple(block)
        tiled = [axis for axis in reversed(short) if grain[axis] > 1]
        axis = min(tiled, key=block.__getitem__, default=short[-1])
        longer = min(2 * block[axis], shape[axis])
        if math.prod(block) // block[axis] * longer > budget:
            return tuple(block)
        block[axis] = longer


class Block:
    """Part of an image, in host or GPU memory.

    `mask` broadcasts against `image`. `rows` numbers the fits along `fit_axes`, and `start` is
    the index of the block's first voxel in the whole image.
    """

    def __init__(
        self,
        backend: Backend,
        image: Array,
        mask: Array | None,
        ignore: np.generic | None,
        fit_axes: tuple[int, ...],
        channel_axis: int | None,
        rows: np.ndarray,
        start: tuple[int, ...],
    ) -> None:
        self.backend, self.ignore, self.rows = backend, ignore, rows
        self.dtype = voxel_dtype(image.dtype)
        channel_axes = () if channel_axis is None else (channel_axis,)
        others = set(range(image.ndim)) - {*fit_axes, *channel_axes}
        # Walking in memory order makes Fortran order and transposed views free.
        self.order = (*fit_axes, *sorted(others, key=lambda a: (-abs(image.strides[a]), a)))
        self.start = tuple(start[axis] for axis in self.order)
        self.image = image.transpose(*self.order, *channel_axes)
        self.shape = self.image.shape[: len(self.order)]
        self.mask = None
        if mask is not None:
            mask = mask.transpose(*self.order, *channel_axes)
            mask = mask[..., 0] if channel_axes else mask
            self.mask = array_module(mask).broadcast_to(mask, self.shape)

    def map(
        self, function: Callable[[Piece, Box], Outcome], max_rows: int | None = None
    ) -> Iterator[Outcome]:
        """Run `function` on each piece, in order. Its box indexes `self.image`."""
        ready = [(self.image, self.dtype), (self.mask, np.dtype(bool))]
        copied = any(
            array is not None
            and not (
                self.backend.holds(array) and array.flags.c_contiguous and array.dtype == dtype
            )
            for array, dtype in ready
        )
        voxels = math.prod(self.shape)
        limit = self.backend.piece_bytes(self.image, copied) * voxels // self.image.nbytes
        limit = min(limit, (max_rows or self.rows.size) * (voxels // self.rows.size))
        parts = boxes(self.shape, limit)
        return self.backend.map(lambda box: function(self._piece(box), box), parts, self.image)

    def _piece(self, box: Box) -> Piece:
        rows = np.ravel(self.rows[box[: self.rows.ndim]])
        values = self.backend.asarray(self.image[box], self.dtype)
        values = values.reshape(len(rows), -1, *self.image.shape[len(self.shape) :])
        if self.mask is None:
            return Piece(values, None, self.ignore, rows)
        mask = self.backend.asarray(self.mask[box], bool).reshape(len(rows), -1)
        return Piece(values, mask, self.ignore, rows)

    def label(self, label_piece: LabelPiece, dtype: Any) -> Array:
        """A label for each voxel, in the memory where the image lives."""
        xp = array_module(self.image)
        if xp is np:
            labels = np.empty(self.shape, dtype)
        else:
            with self.image.device:
                labels = xp.empty(self.shape, dtype)

        def fill(piece: Piece, box: Box) -> None:
            target, shape = labels[box], piece.values.shape[:2]
            if self.backend.holds(target):
                label_piece(self.backend, piece, target.reshape(shape))
            else:
                out = self.backend.xp.empty(shape, dtype)
                label_piece(self.backend, piece, out)
                self.backend.store(out.reshape(target.shape), target)

        for _ in self.map(fill):
            pass
        return labels.transpose(*np.argsort(self.order).tolist())
