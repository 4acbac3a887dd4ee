"""What the primitives of both backends take and return."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpums.base.arrays import MemoryArray

# The types that voxel primitives see. Others are converted on the way in.
VOXEL_DTYPES = tuple(map(np.dtype, ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]))


def voxel_dtype(dtype: np.dtype) -> np.dtype:
    """The type in which the primitives see values of `dtype`."""
    if dtype.kind == "f":
        return np.dtype("f4" if dtype.itemsize <= 4 else "f8")
    return np.dtype("u1") if dtype.kind == "b" else np.dtype(f"{dtype.kind}{dtype.itemsize}")


class Piece(NamedTuple):
    """Contiguous voxels on a backend, a row for each separate fit."""

    values: MemoryArray  # (rows, voxels), or (rows, voxels, channels)
    mask: MemoryArray | None  # (rows, voxels), bool
    ignore: np.generic | None  # a value of the same dtype to leave out
    rows: np.ndarray  # which of the image's fits each row belongs to


@dataclass(frozen=True)
class Windows:
    """Equal bins over the values from `first` to `last`, an entry for each row.

    Bins are 2**exponent wide, so that binning is exact and the same on every device. A float's
    bin is floor(x / width) - floor(first / width); an integer's is (x - first) >> exponent.
    Column `bins` of the table counts the usable voxels outside the window.
    """

    first: np.ndarray
    last: np.ndarray
    exponent: np.ndarray
    bins: int

    def __getitem__(self, rows: np.ndarray) -> "Windows":
        return Windows(self.first[rows], self.last[rows], self.exponent[rows], self.bins)


class Cuts(NamedTuple):
    """Thresholds in the voxels' own dtype: a label is `base` + the number of `values` below it."""

    values: np.ndarray  # (rows, cuts), ascending, padded with the dtype's largest value
    base: np.ndarray  # (rows,), of the labels' dtype


class Shifted(NamedTuple):
    """Where seeds end up, as host arrays."""

    positions: np.ndarray  # (batch, seeds, dimensions)
    density: np.ndarray  # (batch, seeds): the kernel sum of the last step; at 0 a seed stays put
    steps: np.ndarray  # (batch, seeds)
    converged: np.ndarray  # (batch, seeds)


def floor_scaled(values: np.ndarray | np.number, scale: np.number | float) -> np.ndarray:
    """floor(values × scale), also where a tiny negative product underflows to 0."""
    floors = np.floor(values * scale)
    return np.where(values < 0, np.minimum(floors, -1), floors)


def leading_bits(dtype: np.dtype) -> int:
    """How many of a value's top bits index the histogram that needs no range."""
    return min(16, 8 * dtype.itemsize)
