"""Voxels as floats, with NaN where they are left out."""

from types import ModuleType

import numpy as np

from gpums.base.arrays import MemoryArray
from gpums.blocks.boxes import Part


def float_dtype(dtype: np.dtype) -> np.dtype:
    """The narrowest float that can stand in for `dtype`."""
    return np.dtype("f4" if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else "f8")


def as_floats(xp: ModuleType, image: Part, mask: Part | None, origin: int = 0) -> MemoryArray:
    """A new array of the values less `origin`, with NaN for those masked out or infinite."""
    values = image.values
    if origin and values.dtype.kind in "iu" and _holds(values.dtype, origin):
        at = values.dtype.type(origin)
        above, below = ((a - b).astype("u8").astype("f8") for a, b in [(values, at), (at, values)])
        floats = xp.where(values >= at, above, -below)
    else:
        floats = values.astype(float_dtype(values.dtype))
        floats = floats - float(origin) if origin else floats
    if values.dtype.kind == "f":
        floats = xp.where(xp.isfinite(floats), floats, np.nan)
    return floats if mask is None else xp.where(mask.values.astype(bool), floats, np.nan)


def _holds(dtype: np.dtype, number: int) -> bool:
    return np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
