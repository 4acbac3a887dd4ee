"""Count the voxels in each class of several channels, without keeping their labels."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from gpums.backend import Backend, to_host
from gpums.backend.palettes import Palettes
from gpums.backend.types import Piece, leading_bits
from gpums.blocks.voxels import Voxels
from gpums.stages.colour.fit import ChannelFit, label_piece, palettes_of


def sum_counts(fits: Sequence[ChannelFit], sources: Sequence[Voxels]) -> np.ndarray:
    """How many voxels of each fit get each label, 0 included."""
    palettes = palettes_of(fits, sources[0])
    shape = len(fits), int(palettes.labels.max()) + 1
    count, combine = partial(_count_piece, palettes, shape[1]), partial(_by_fit, shape)
    table_bytes = 8 << leading_bits(np.min_scalar_type(shape[1] - 1))
    return _total([source.summarise(count, _total, combine, table_bytes) for source in sources])


def _total(tables: list[np.ndarray]) -> np.ndarray:
    return np.sum(tables, 0)


def _count_piece(
    palettes: Palettes, labels: int, backend: Backend, piece: Piece
) -> tuple[np.ndarray, np.ndarray]:
    out = backend.xp.empty(piece.values.shape[:2], np.min_scalar_type(labels - 1))
    label_piece(palettes, backend, piece, out)
    table = backend.histogram(Piece(out, None, None, piece.rows), None)
    return piece.rows, to_host(table[:, :labels]).astype(np.int64)


def _by_fit(shape: tuple[int, int], tables: Iterator[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    total = np.zeros(shape, np.int64)
    for rows, table in tables:
        total[rows] += table
    return total
