"""Uncompressed voxels in C order, written as their blocks arrive."""

from typing import IO

import numpy as np

from gpums.io.labels import Labels, Start


def write_voxels(file: IO[bytes], labels: Labels) -> None:
    """Write from the file's position on. A memory map would crash on a full disk."""
    origin, shape = file.tell(), (*labels.data.shape, *labels.samples)
    strides = labels.dtype.itemsize * np.cumprod((*shape[1:], 1)[::-1])[::-1]

    def receive(start: Start, block: np.ndarray) -> None:
        split = max((a for a, size in enumerate(shape) if block.shape[a] < size), default=0)
        corner = origin + int(strides[: len(start)] @ start)
        for index in np.ndindex(*block.shape[:split]):
            file.seek(corner + int(strides[:split] @ index))
            file.write(block[index].data)

    labels.each_block(labels.block_shape, contiguous, receive)
    file.seek(origin + int(strides[0]) * shape[0])


def contiguous(block: np.ndarray, start: Start) -> np.ndarray:
    return np.ascontiguousarray(block)
