"""Voxels stored one after another, as in raw, .npy, NIfTI, MRC and most TIFF files.

They are read, not memory-mapped: mapped pages count as resident memory, and a file that
shrinks under a map kills the process.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from gpums.base.arrays import Box
from gpums.io.readers.gzipped import DEFLATE_EXPANSION, GzipIndex
from gpums.io.readers.request import require_bytes
from gpums.io.readers.source import Source, extent, flat_indices


class Seekable(Protocol):
    """An open file, or a place in a gzip stream."""

    def seek(self, offset: int, /) -> object: ...
    def readinto(self, out: np.ndarray, /) -> int: ...


def contiguous_source(
    path: Path, offset: int, shape: Sequence[int], dtype: np.dtype, stream: int | None = None
) -> Source:
    """An array in C order that starts `offset` bytes into a file.

    With `stream`, a gzip or zlib stream starts at that byte, and `offset` counts inflated bytes.
    """
    shape = tuple(map(int, shape))
    end = offset + math.prod(shape) * dtype.itemsize
    require_bytes(path, end, expansion=1 if stream is None else DEFLATE_EXPANSION)
    open_file = partial(path.open, "rb") if stream is None else GzipIndex(path, stream, end).open
    blank = 0 if stream is None and dtype.kind in "iuf" else None
    read = partial(_read, open_file, offset, shape, dtype)  # type: ignore[arg-type]
    return Source(str(path), shape, dtype, (1,) * len(shape), read, blank=blank)


def _read(
    open_file: Callable[[], AbstractContextManager[Seekable]],
    offset: int,
    shape: tuple[int, ...],
    dtype: np.dtype,
    region: Box,
) -> np.ndarray:
    block = np.empty(extent(region), dtype)
    with open_file() as file:
        read_box(file, offset, shape, region, block)
    return block


def read_box(
    file: Seekable, offset: int, shape: Sequence[int], region: Box, out: np.ndarray
) -> None:
    """Fill `out` with a box of the array at `offset`, in as few reads as there can be."""
    cut = max((axis for axis, length in enumerate(shape) if out.shape[axis] < length), default=0)
    stride = math.prod(shape[cut + 1 :]) * out.itemsize
    rows = flat_indices(shape[:cut], region[:cut])
    for row, run in zip(rows, out.reshape(len(rows), -1).view(np.uint8), strict=True):
        file.seek(offset + (row * shape[cut] + region[cut].start) * stride)
        if file.readinto(run) < run.size:
            raise OSError("the file is truncated")
