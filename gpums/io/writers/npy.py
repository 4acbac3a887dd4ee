"""NumPy's .npy, in the input's own axis order. The record follows the voxels; NumPy ignores it."""

import json
from pathlib import Path

import numpy as np

from gpums.base.atomic import replacing
from gpums.io.labels import Labels
from gpums.io.write import Describe, Record
from gpums.io.writers.raw import run_length, write_voxels

_MIN_FORTRAN_RUN = 1 << 16


def check(sizes: dict[str, int], dtype: np.dtype) -> None:
    """Any shape and type fit."""


def write(path: Path, labels: Labels, describe: Describe) -> None:
    shape = (*labels.data.shape, *labels.samples)
    block, flipped = labels.block_shape, labels.aligned(labels.axes[::-1])
    # Blocks of an input in Fortran order would each touch every page of a file in C order.
    fortran = not labels.samples and run_length(block[::-1], shape[::-1]) > max(
        run_length(block, shape), _MIN_FORTRAN_RUN
    )
    header = {"descr": labels.dtype.str, "fortran_order": fortran, "shape": shape}
    with replacing(path) as draft, draft.open("w+b") as file:
        np.lib.format.write_array_header_1_0(file, header)
        write_voxels(file, flipped if fortran else labels)
        file.write(json.dumps(describe()).encode())


def read_record(path: Path) -> Record:
    voxels = np.load(path, mmap_mode="r")
    with path.open("rb") as file:
        file.seek(voxels.offset + voxels.nbytes)
        return json.loads(file.read())
