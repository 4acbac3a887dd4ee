"""What `label_channels` takes on both backends."""

from typing import NamedTuple

import numpy as np

from gpums.backend.types import Piece
from gpums.base.arrays import MemoryArray

MAX_AXES = 8


class Palettes(NamedTuple):
    """For each row, a voxel x has the label of the prototype nearest to its projection.

    The projection is (clip(x, low, high) - origin) @ basis, in the dtype of these arrays.
    """

    frames: np.ndarray  # (rows, channels, 3 + axes): low, high, origin, and the basis
    prototypes: np.ndarray  # (rows, prototypes, axes), padded with copies
    labels: np.ndarray  # (rows, prototypes), uint16

    def of_rows(self, rows: np.ndarray) -> "Palettes":
        return Palettes(*(table[rows] for table in self))


def usable_mask(piece: Piece) -> MemoryArray | None:
    """The piece's mask, less the voxels that have the ignored value in every channel."""
    if piece.ignore is None:
        return piece.mask
    usable = piece.values[..., 0] != piece.ignore
    for channel in range(1, piece.values.shape[2]):
        usable |= piece.values[..., channel] != piece.ignore
    return usable if piece.mask is None else usable & piece.mask
