"""NumPy's .npy, in the input's own axis order. The record follows the voxels; NumPy ignores it."""

import json
import math
import os
from pathlib import Path
from tokenize import TokenError

import numpy as np

from gpums.base.atomic import replacing
from gpums.io.labels import Labels
from gpums.io.write import Describe
from gpums.io.writers.contiguous import run_length, write_voxels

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


def record_text(path: Path) -> bytes:
    with path.open("rb") as file:
        try:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        except (ValueError, TokenError):  # not a .npy file of the version that we write
            return b""
        file.seek(math.prod(shape) * dtype.itemsize, os.SEEK_CUR)
        return file.read() if file.peek(1).startswith(b"{") else b""
