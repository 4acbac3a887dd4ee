"""MINC2: an HDF5 file whose integers are scaled to a range of their own in each slice."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gpums.base.arrays import Box
from gpums.io.image import FLIP_RAS_LPS, Image
from gpums.io.readers.calibration import place_in_lps, unit_name
from gpums.io.readers.source import Source

if TYPE_CHECKING:
    import h5py

VOXELS = "minc-2.0/image/0/image"
_LETTERS = {"xspace": "X", "yspace": "Y", "zspace": "Z", "time": "T", "vector_dimension": "C"}


def interpret(stored: Image, dataset: h5py.Dataset) -> Image:
    """The dataset `VOXELS` with its real values, axes and place."""
    names = _text(dataset, "dimorder").split(",")[: dataset.ndim]
    image = replace(stored, axes="".join(_LETTERS.get(name, "?") for name in names))
    if dataset.dtype.kind != "f" and "image-max" in dataset.parent:
        limits = np.iinfo(dataset.dtype)
        first, last = sorted(map(float, dataset.attrs.get("valid_range", (limits.min, limits.max))))
        low, high = (np.asarray(dataset.parent[name], float) for name in ("image-min", "image-max"))
        read = partial(_read, stored.data, first, low, (high - low) / (last - first))
        source = replace(stored.data, dtype=np.dtype(np.float32), read=read, blank=None)
        image = replace(image, data=source, padding=None)
    spatial = [name for name in ("xspace", "yspace", "zspace") if name in names]
    steps, origin, unit = [], np.zeros(3), None
    for name in spatial:
        dimension = dataset.file["minc-2.0/dimensions"][name]
        if _text(dimension, "spacing").startswith("irregular"):
            return replace(image, calibration_fault=f"its steps along {name} are irregular")
        direction = dimension.attrs.get("direction_cosines", np.eye(3)["xyz".index(name[0])])
        steps.append(direction * dimension.attrs.get("step", 1.0))
        origin += direction * dimension.attrs.get("start", 0.0)
        unit = unit_name(_text(dimension, "units"))
    flip = FLIP_RAS_LPS[:3, :3]
    return place_in_lps(image, np.array(steps) @ flip, origin @ flip, unit or "millimeter")


def _text(node: h5py.HLObject, name: str) -> str:
    return str(np.asarray(node.attrs.get(name, "")).astype(str))


def _read(stored: Source, first: float, low: np.ndarray, slope: np.ndarray, box: Box) -> np.ndarray:
    values = stored.read(box).astype(np.float32)
    slices = (*box[: low.ndim], *(None,) * (len(box) - low.ndim))
    values -= first
    values *= slope[slices]
    values += low[slices]
    return values
