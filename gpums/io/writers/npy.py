"""NumPy's .npy, in the input's own axis order. The record follows the voxels; NumPy ignores it."""

import json
from pathlib import Path

import numpy as np

from gpums.atomic import replacing
from gpums.io.labels import Labels
from gpums.io.write import Describe, Record
from gpums.io.writers.raw import write_voxels

SIGNATURES = (b"\x93NUMPY",)


def check(sizes: dict[str, int], dtype: np.dtype) -> None:
    """Any shape and type fit."""


def write(path: Path, labels: Labels, describe: Describe) -> None:
    shape = (*labels.data.shape, *labels.samples)
    header = {"descr": labels.dtype.str, "fortran_order": False, "shape": shape}
    with replacing(path) as draft, draft.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        write_voxels(file, labels)
        file.write(json.dumps(describe()).encode())


def read_record(path: Path) -> Record:
    voxels = np.load(path, mmap_mode="r")
    with path.open("rb") as file:
        file.seek(voxels.offset + voxels.nbytes)
        return json.loads(file.read())
