"""NRRD with gzip, as 3D Slicer and ITK read it. The record is a key and value in the header."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np

from gpums.base.atomic import replacing
from gpums.io.labels import Labels
from gpums.io.write import Describe
from gpums.io.writers.contiguous import spooled_voxels
from gpums.io.writers.geometry import lps_affine, numbers_text, refuse_axes, spatial_axes
from gpums.io.writers.units import SYMBOLS

_MAGIC, _RECORD_KEY = b"NRRD0005\n", b"gpums:="
_FLOAT_TYPES = {"float32": "float", "float64": "double"}


def check(sizes: dict[str, int], dtype: np.dtype) -> None:
    refuse_axes(sizes, "", "NRRD")


def write(path: Path, labels: Labels, describe: Describe) -> None:
    space = spatial_axes(labels)
    others = "".join(axis for axis in "TC" if labels.sizes.get(axis, 1) > 1)
    labels = labels.aligned(others + space)
    with spooled_voxels(path.parent, labels) as voxels:
        record = _RECORD_KEY + json.dumps(describe()).encode()
        with replacing(path) as draft, draft.open("wb") as file:
            file.write(_MAGIC + _fields(labels, len(space)) + record + b"\n\n")
            with gzip.GzipFile("", "wb", 1, file, 0) as zipped:
                shutil.copyfileobj(voxels, zipped, 1 << 22)


def _fields(labels: Labels, space: int) -> bytes:
    affine, others = lps_affine(labels.image)[:space], labels.axes[::-1][space:]
    directions = [f"({numbers_text(affine[:, axis], ',')})" for axis in range(space)]
    unit = SYMBOLS.get(labels.image.units.get("X"), "").replace("µ", "u").replace("Å", "angstrom")
    fields = {
        "type": _FLOAT_TYPES.get(labels.dtype.name, labels.dtype.name),
        "dimension": len(labels.axes),
        **({"space": "left-posterior-superior"} if space == 3 else {"space dimension": 2}),
        "sizes": " ".join(map(str, labels.data.shape[::-1])),
        "space directions": " ".join(directions + ["none"] * len(others)),
        "kinds": " ".join(["domain"] * space + ["list"] * len(others)),
        "labels": " ".join(f'"{axis.lower()}"' for axis in labels.axes[::-1]),
        "endian": "little",
        "encoding": "gzip",
        "space origin": f"({numbers_text(affine[:, 3], ',')})",
        **({"space units": " ".join([f'"{unit}"'] * space)} if unit else {}),
    }
    return "".join(f"{key}: {value}\n" for key, value in fields.items()).encode()


def record_text(path: Path) -> bytes:
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) == _MAGIC:
            while line := file.readline().strip():
                if line.startswith(_RECORD_KEY):
                    return line.removeprefix(_RECORD_KEY)
    return b""
