"""Count the voxels in each class of several channels, without keeping their labels."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gpums.backend import to_host
from gpums.backend.palettes import Palettes
from gpums.backend.types import Piece, leading_bits
from gpums.blocks.block import Block, Box
from gpums.blocks.voxels import Voxels
from gpums.stages.colour.fit import ChannelFit, label_piece, palettes_of


def sum_counts(fits: Sequence[ChannelFit], sources: Sequence[Voxels]) -> np.ndarray:
    """How many voxels of each fit get each label, 0 included."""
    count = partial(_count_block, palettes_of(fits, sources[0]))
    return _total([source.summarise(count, _total) for source in sources])


def _total(tables: list[np.ndarray]) -> np.ndarray:
    return np.sum(tables, 0)


def _count_block(palettes: Palettes, block: Block) -> np.ndarray:
    backend, labels = block.backend, int(palettes.labels.max()) + 1
    dtype = np.min_scalar_type(labels - 1)

    def count(piece: Piece, box: Box) -> tuple[np.ndarray, np.ndarray]:
        out = backend.xp.empty(piece.values.shape[:2], dtype)
        label_piece(palettes, backend, piece, out)
        table = backend.histogram(Piece(out, None, None, piece.rows), None)
        return piece.rows, to_host(table[:, :labels]).astype(np.int64)

    total = np.zeros((len(palettes.labels), labels), np.int64)
    max_rows = max(backend.table_bytes // (8 << leading_bits(dtype)), 1)
    for rows, table in block.map(count, max_rows):
        total[rows] += table
    return total
