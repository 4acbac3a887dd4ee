"""Label voxels of several channels."""

import numpy as np

from gpums.backend.cpu.device import Device
from gpums.backend.cpu.jit import repays_numba
from gpums.backend.palettes import Palettes, usable_mask
from gpums.backend.types import Piece

_TILE = 1 << 14  # NumPy's temporaries stay in cache
_TABLE_VOXELS = 1 << 21  # from here, and with this many prototypes, a look-up is quicker
_TABLE_PROTOTYPES = 8
_NUMPY_SECONDS = 5e-10  # a voxel and entry of its palette


class Channels(Device):
    def label_channels(self, piece: Piece, palettes: Palettes, out: np.ndarray) -> None:
        """Write each voxel's label: 0 where it is masked, ignored or not finite."""
        entries = palettes.frames[0].size + palettes.prototypes[0].size
        label = _label
        if repays_numba(out.size * entries * _NUMPY_SECONDS):
            from gpums.backend.cpu import channel_loops as loops

            rgb = piece.values.dtype == np.uint8 and piece.values.shape[2] == 3
            many = out.shape[1] >= _TABLE_VOXELS and palettes.labels.shape[1] >= _TABLE_PROTOTYPES
            label = loops.label_by_table if rgb and many else loops.label
        values = piece.values.view()
        values.flags.writeable = False  # so that one compiled version serves both kinds of array
        for row in zip(values, *palettes, out, strict=True):
            label(*row)
        if (usable := usable_mask(piece)) is not None:
            out *= usable.view(np.uint8) != 0


def _label(
    values: np.ndarray,
    frame: np.ndarray,
    prototypes: np.ndarray,
    labels: np.ndarray,
    out: np.ndarray,
) -> None:
    for start in range(0, len(values), _TILE):
        channels = values[start : start + _TILE].T.astype(frame.dtype, order="C")
        at = np.zeros((prototypes.shape[1], channels.shape[1]), frame.dtype)
        for x, (low, high, origin), basis in zip(channels, frame[:, :3], frame[:, 3:], strict=True):
            at += (x.clip(low, high) - origin) * basis[:, None]
        least = np.full(channels.shape[1], np.inf, frame.dtype)
        best = np.full(channels.shape[1], labels[0], out.dtype)
        for prototype, label in zip(prototypes, labels.astype(out.dtype), strict=True):
            squares = sum(np.square(at - prototype[:, None]))
            best += (squares < least) * (label - best)
            np.minimum(least, squares, out=least)
        out[start : start + _TILE] = best * np.isfinite(channels).all(0)
