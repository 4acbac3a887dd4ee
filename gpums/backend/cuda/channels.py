"""Label voxels of several channels."""

import numpy as np

from gpums.backend.cuda.device import Device
from gpums.backend.cuda.kernel import Kernel
from gpums.backend.palettes import MAX_AXES, Palettes, usable_mask
from gpums.backend.types import Piece
from gpums.base.arrays import MemoryArray

_THREADS = 256
_TILE = 4 * _THREADS
_WAVES = 8
_CONVERTED_VALUES = 1 << 25  # at a time, of the types that have no variant
_AXES = (3, MAX_AXES)
_TYPES = [
    (np.dtype(voxel), np.dtype(working))
    for voxel, working in [("u1", "f4"), ("u2", "f4"), ("f4", "f4"), ("f8", "f8")]
]

NEAREST_COLOUR = Kernel(
    "nearest_colour.cu", "nearest_colour", tuple((*t, axes) for t in _TYPES for axes in _AXES)
)


class Channels(Device):
    def label_channels(self, piece: Piece, palettes: Palettes, out: MemoryArray) -> None:
        """Write each voxel's label: 0 where it is masked, ignored or not finite."""
        rows, length, channels = piece.values.shape
        working, given = palettes.frames.dtype, palettes.prototypes.shape[2]
        axes = next(axes for axes in _AXES if axes >= given)
        padded = [np.pad(table, [(0, 0), (0, 0), (0, axes - given)]) for table in palettes[:2]]
        tables = self.asarray(np.hstack([table.reshape(rows, -1) for table in padded]))
        owners, mask = self.asarray(palettes.labels), usable_mask(piece)
        direct = (piece.values.dtype, working) in _TYPES
        size = rows * length if direct else max(_CONVERTED_VALUES // channels, 1)
        some_rows = max(size // length, 1)
        for row in range(0, rows, some_rows):
            for start in range(0, length, size):
                box = slice(row, row + some_rows), slice(start, start + size)
                values = piece.values[box] if direct else piece.values[box].astype(working)
                tiles_a_row = -(-values.shape[1] // _TILE)
                tiles = len(values) * tiles_a_row
                self.launch(
                    NEAREST_COLOUR,
                    (values.dtype, working, axes),
                    (min(tiles, _WAVES * self.resident_blocks(_THREADS)),),
                    (_THREADS,),
                    values,
                    None if mask is None else mask[box],
                    tables[box[0]],
                    owners[box[0]],
                    out[box].view(np.uint8),
                    np.int64(values.shape[1]),
                    *map(np.int32, (channels, owners.shape[1], out.itemsize)),
                    *map(np.int64, (tiles_a_row, tiles)),
                )
