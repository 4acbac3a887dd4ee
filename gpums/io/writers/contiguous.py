"""Voxels in C order: written as their blocks arrive, or compressed piece by piece."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedRandom
from pathlib import Path

import imagecodecs
import numpy as np

from gpums.io.labels import Labels, Start

_NEAR_BYTES = 1 << 13  # runs this close are patched in together, which saves a call for each


def run_length(block: tuple[int, ...], shape: tuple[int, ...]) -> int:
    """How many voxels of a block follow each other in the file."""
    return math.prod(block[_last_cut(block, shape) :])


def _last_cut(block: tuple[int, ...], shape: tuple[int, ...]) -> int:
    return max((axis for axis, size in enumerate(block) if size < shape[axis]), default=0)


def write_voxels(file: BufferedRandom, labels: Labels) -> None:
    """Write from the position of a file that is open for reading too, and end after the voxels."""
    origin, shape = file.tell(), (*labels.data.shape, *labels.samples)
    strides = labels.dtype.itemsize * np.cumprod((*shape[1:], 1)[::-1])[::-1]
    end, cut = origin + int(strides[0]) * shape[0], _last_cut(labels.block_shape, shape)
    patching = bool(cut and strides[cut - 1] <= _NEAR_BYTES)
    file.truncate(end)

    def receive(start: Start, block: np.ndarray) -> None:
        corner, outer = origin + int(strides[: len(start)] @ start), cut - patching
        for index in np.ndindex(*block.shape[:outer]):
            offset = corner + int(strides[:outer] @ np.array(index, int))
            file.seek(offset)
            if patching:
                runs = block[index]
                span = bytearray((len(runs) - 1) * strides[outer] + runs[0].nbytes)
                file.readinto(span)
                np.ndarray(runs.shape, runs.dtype, span, 0, strides[outer:].tolist())[...] = runs
                file.seek(offset)
            file.write(span if patching else block[index].data)

    labels.each_block(labels.block_shape, contiguous, receive)
    file.seek(end)


@contextmanager
def spooled_voxels(folder: Path, labels: Labels) -> Iterator[BufferedRandom]:
    """The voxels in a nameless file, for a format whose header needs the counts."""
    with tempfile.TemporaryFile(dir=folder) as file:
        write_voxels(file, labels)
        file.seek(0)
        yield file


def deflate(voxels: np.ndarray) -> bytes:
    """Contiguous voxels as a zlib stream, at the fastest level."""
    return bytes(imagecodecs.deflate_encode(voxels, 1))  # type: ignore[arg-type]


def contiguous(block: np.ndarray, start: Start) -> np.ndarray:
    return np.ascontiguousarray(block)
