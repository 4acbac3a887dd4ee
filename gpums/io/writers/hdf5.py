"""An HDF5 dataset named "labels", in gzip chunks. The record is one of its attributes."""

import itertools
import json
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np

from gpums.base.arrays import Shape
from gpums.base.atomic import replacing
from gpums.base.errors import import_extra
from gpums.io.labels import Labels, Start, box_at, padded
from gpums.io.readers.calibration import METERS
from gpums.io.write import Describe
from gpums.io.writers.contiguous import deflate
from gpums.io.writers.geometry import refuse_axes

_LARGEST_CHUNK = {"T": 1, "C": 1, "Z": 16, "Y": 256, "X": 256}


def _h5py() -> ModuleType:
    return import_extra("h5py", "hdf5", "HDF5 output")


def check(sizes: dict[str, int], dtype: np.dtype) -> None:
    _h5py()
    refuse_axes(sizes, "", "HDF5")


def write(path: Path, labels: Labels, describe: Describe) -> None:
    labels = labels.aligned("".join(axis for axis in "TCZYX" if axis in labels.axes))
    shape, image = labels.data.shape, labels.image
    chunk = tuple(map(_chunk_side, labels.axes, labels.block_shape, shape))
    block = tuple(-(-n // side) * side for n, side in zip(labels.block_shape, chunk, strict=True))
    # HDF5 1.8's layout has checksums, and room for an attribute of any size.
    with replacing(path) as draft, _h5py().File(draft, "w", libver=("v108", "v108")) as file:
        dataset = file.create_dataset("labels", shape, labels.dtype, chunks=chunk, compression=1)

        def receive(start: Start, chunks: list[tuple[Start, bytes]]) -> None:
            for corner, encoded in chunks:
                dataset.id.write_direct_chunk(corner, encoded)

        labels.each_block(block, partial(_compressed, chunk), receive)
        for dimension, axis in zip(dataset.dims, labels.axes, strict=True):
            dimension.label = axis.lower()
        dataset.attrs["spacing"] = [image.spacing.get(axis, np.nan) for axis in labels.axes]
        dataset.attrs["origin"] = [image.origin.get(axis, 0.0) for axis in labels.axes]
        dataset.attrs["units"] = [image.units.get(axis, "") for axis in labels.axes]
        if not image.unsound and (unit := METERS.get(image.units.get("X", ""))):  # for Fiji
            steps = [image.spacing.get(axis, 1) * unit * 1e6 for axis in "ZYX"]
            dataset.attrs["element_size_um"] = steps[0 if "Z" in labels.axes else 1 :]
        # Of fixed length: HDF5 can loop for ever on a damaged string of variable length.
        dataset.attrs["gpums"] = np.bytes_(json.dumps(describe()))


def _chunk_side(axis: str, block: int, whole: int) -> int:
    """A side that cuts the axis evenly, or else divides the blocks, which then need no cutting."""
    largest = _LARGEST_CHUNK[axis]
    if block >= whole:
        return -(-whole // -(-whole // largest))
    dividing = (side for side in range(largest, largest // 4, -1) if block % side == 0)
    return next(dividing, min(block, largest))


def _compressed(chunk: Shape, block: np.ndarray, start: Start) -> list[tuple[Start, bytes]]:
    corners = itertools.product(*map(partial(range, 0), block.shape, chunk))
    return [
        (
            tuple(np.add(start, corner).tolist()),
            deflate(padded(block[box_at(corner, chunk)], chunk)),
        )
        for corner in corners
    ]


def record_text(path: Path) -> bytes:
    try:
        with _h5py().File(path, "r") as file:
            # Replacing the file would lose whatever else has been put in it.
            return bytes(file["labels"].attrs["gpums"]) if list(file) == ["labels"] else b""
    except (OSError, KeyError, RuntimeError):  # damaged, or another program's file
        return b""
