"""Count and label grey levels."""

from itertools import product
from typing import Any

import numpy as np

from gpums.backend.cuda.device import Device
from gpums.backend.cuda.kernel import Kernel
from gpums.backend.types import VOXEL_DTYPES, Array, Cuts, Piece, Windows, leading_bits
from gpums.base.errors import GpumsError

_BINNINGS = [(np.dtype(name), False) for name in ("u2", "f4", "f8")] + [
    (dtype, True) for dtype in VOXEL_DTYPES if dtype.itemsize > 2
]
BYTE_HISTOGRAM = Kernel("byte_histogram.cu", "byte_histogram", ((False,), (True,)))
HISTOGRAM = Kernel(
    "histogram.cu",
    "histogram",
    tuple((*binning, *rest) for binning in _BINNINGS for rest in product((False, True), (8, 16))),
)
LABEL = Kernel("label.cu", "label", tuple(product(VOXEL_DTYPES, map(np.dtype, ["u1", "u2", "u4"]))))

_COUNT_THREADS = 1024
_LABEL_THREADS = 256
_THREAD_BYTES = 64  # what a thread loads at a time
_BYTE_TABLES = 256 * 32 * 4
_LABEL_WAVES = 16  # many short blocks even out; a counting block is costly to start and to flush


class Levels(Device):
    def histogram(self, piece: Piece, windows: Windows | None) -> Array:
        """Counts by row and bin. With no `windows`, a value's bin is its leading bits."""
        dtype = piece.values.dtype
        columns = 1 << leading_bits(dtype) if windows is None else windows.bins + 1
        tables = self.xp.zeros((len(piece.rows), columns), np.uint64)
        if dtype.itemsize > 2:
            self._count_words(piece, windows, tables)
            return tables.view(np.int64)
        unsigned = np.dtype(f"u{dtype.itemsize}")
        bits = piece._replace(values=piece.values.view(unsigned), ignore=None)
        if dtype.itemsize == 2:
            self._count_words(bits, None, tables)
        else:
            blocks = self.resident_blocks(_COUNT_THREADS, _BYTE_TABLES)
            variant = (piece.mask is not None,)
            self._walk(BYTE_HISTOGRAM, variant, bits, _COUNT_THREADS, blocks, _BYTE_TABLES, tables)
        if piece.ignore is not None:
            tables[:, int(np.array(piece.ignore).view(unsigned))] = 0
        return tables.view(np.int64)

    def _count_words(self, piece: Piece, windows: Windows | None, tables: Array) -> None:
        columns = tables.shape[1]
        counter_bytes = 2 if 2 * columns + 2 <= self.shared_per_block else 1
        shared_bins = min(columns, self.shared_per_block // counter_bytes)
        if windows is None and shared_bins < columns:
            raise GpumsError(f"{self.name} has less than 64 KiB of shared memory a block")
        shared_bytes = -(-shared_bins * counter_bytes // 4) * 4
        edges: list[Array] = [None] * 3
        if windows is not None:
            edges = [self.asarray(a) for a in (windows.first, windows.last, windows.exponent)]
        self._walk(
            HISTOGRAM,
            (piece.values.dtype, windows is not None, piece.mask is not None, 8 * counter_bytes),
            piece,
            _COUNT_THREADS,
            self.multiprocessors,
            shared_bytes,
            *_ignored(piece),
            *edges,
            np.uint32(columns),
            np.uint32(shared_bins),
            tables,
        )

    def label(self, piece: Piece, cuts: Cuts, out: Array) -> None:
        """Write each voxel's label: 0 where it is masked, ignored or not finite."""
        n_cuts = cuts.values.shape[1]
        self._walk(
            LABEL,
            (piece.values.dtype, out.dtype),
            piece,
            _LABEL_THREADS,
            self.resident_blocks(_LABEL_THREADS) * _LABEL_WAVES,
            0,
            *_ignored(piece),
            self.asarray(cuts.values) if n_cuts else None,
            np.uint32(n_cuts),
            self.asarray(cuts.base),
            out,
        )

    def _walk(
        self,
        kernel: Kernel,
        variant: tuple[Any, ...],
        piece: Piece,
        threads: int,
        blocks: int,
        shared_bytes: int,
        *arguments: Any,
    ) -> None:
        """Launch a kernel built on `walk_row`, on a device that runs `blocks` at once."""
        rows, length = piece.values.shape
        tiles = -(-length * piece.values.itemsize // (threads * _THREAD_BYTES))
        parts = _parts(rows, blocks, tiles)
        mask = None if piece.mask is None else piece.mask.view(np.uint8)
        arguments = (piece.values, mask, np.int64(length), np.uint32(parts), *arguments)
        grid = (rows * parts,)
        self.launch(kernel, variant, grid, (threads,), *arguments, shared_bytes=shared_bytes)


def _parts(rows: int, blocks: int, tiles: int) -> int:
    """Blocks for each row: the fewest that leave at most an eighth of the device's slots idle."""
    parts = max(blocks // rows, 1)
    while parts < tiles and -(rows * parts) % blocks * 7 > rows * parts:
        parts += 1
    return min(parts, tiles)


def _ignored(piece: Piece) -> tuple[np.generic, np.bool_]:
    value = piece.values.dtype.type(0) if piece.ignore is None else piece.ignore
    return value, np.bool_(piece.ignore is not None)
