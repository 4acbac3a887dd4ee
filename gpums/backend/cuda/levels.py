"""Launch the kernels that count and label grey levels."""

from itertools import product

import numpy as np

from gpums.backend.cuda.device import Device
from gpums.backend.cuda.kernel import Kernel, Variant
from gpums.backend.halves import as_integers
from gpums.backend.types import VOXEL_DTYPES, Cuts, Piece, Windows, leading_bits
from gpums.base.arrays import MemoryArray
from gpums.base.errors import GpumsError

_BINNINGS = [(np.dtype(name), False) for name in ("u2", "f4", "f8")] + [
    (dtype, True) for dtype in VOXEL_DTYPES if dtype.itemsize > 2
]
BYTE_HISTOGRAM = Kernel("byte_histogram.cu", "byte_histogram", ((False,), (True,)))
HISTOGRAM = Kernel(
    "histogram.cu",
    "histogram",
    tuple((*binning, masked) for binning in _BINNINGS for masked in (False, True)),
)
_LABEL_DTYPES = tuple(map(np.dtype, ["u1", "u2", "u4"]))
_SEARCH_STEPS = {1: (), 2: (2, 4), 4: (2, 4, 8), 8: (2, 4, 8)}  # for byte labels, by value size
LABEL = Kernel(
    "label.cu",
    "label",
    tuple(
        (dtype, label_dtype, steps)
        for dtype, label_dtype in product(VOXEL_DTYPES[2:], _LABEL_DTYPES)
        for steps in (_SEARCH_STEPS[dtype.itemsize] if label_dtype == np.uint8 else (0,))
    ),
)
LABEL_BY_TABLE = Kernel(
    "label.cu",
    "label_by_table",
    (
        *product(VOXEL_DTYPES[:2], _LABEL_DTYPES, [False]),
        *product(VOXEL_DTYPES[2:4], _LABEL_DTYPES[:1], [False]),
        (np.dtype("i2"), np.dtype("u1"), True),
    ),
)

_THREADS = 1024  # of a block that keeps a table in shared memory
_SEARCH_THREADS = 256
_SEARCH_WAVES = 16  # many short blocks even out; a block with a table is costly to start
_THREAD_BYTES = 64  # what a thread loads at a time
_MAX_BLOCK_VOXELS = 1 << 31  # shared counters have 32 bits
_BYTE_TABLES = 256 * 32 * 4
_MAX_COUNTER_BYTES = 195 << 10  # on Hopper the rest is the cache that loads in flight need


class Levels(Device):
    def histogram(self, piece: Piece, windows: Windows | None) -> MemoryArray:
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
            blocks = self.resident_blocks(_THREADS, _BYTE_TABLES)
            variant = (piece.mask is not None,)
            self._walk(BYTE_HISTOGRAM, variant, bits, _THREADS, blocks, _BYTE_TABLES, tables)
        if piece.ignore is not None:
            tables[:, int(np.array(piece.ignore).view(unsigned))] = 0
        return tables.view(np.int64)

    def _count_words(self, piece: Piece, windows: Windows | None, tables: MemoryArray) -> None:
        bins = tables.shape[1]
        room = min(self.shared_per_block, _MAX_COUNTER_BYTES)
        if windows is None and room < bins:
            raise GpumsError(f"{self.name} has less than 64 KiB of shared memory a block")
        wide = min(max((room - bins) // 3, 0), bins)  # counters of 4 bytes; the others have 1
        shared_bytes = min(-(-(bins + 3 * wide) // 4) * 4, room)
        edges: list[MemoryArray | None] = [None] * 3
        if windows is not None:
            edges = [self.asarray(a) for a in (windows.first, windows.last, windows.exponent)]
        self._walk(
            HISTOGRAM,
            (piece.values.dtype, windows is not None, piece.mask is not None),
            piece,
            _THREADS,
            self.multiprocessors,
            shared_bytes,
            *_ignored(piece),
            *edges,
            np.uint32(bins),
            np.uint32(wide),
            np.uint32(shared_bytes),
            tables,
        )

    def label(self, piece: Piece, cuts: Cuts, out: MemoryArray) -> None:
        """Write each voxel's label: 0 where it is masked, ignored or not finite."""
        if halves := piece.values.dtype == np.float16:  # these come with byte labels only
            piece, cuts = as_integers(piece, cuts)
        dtype, n_cuts = piece.values.dtype, cuts.values.shape[1]
        values = self.asarray(cuts.values) if n_cuts else None
        arguments = (*_ignored(piece), values, np.uint32(n_cuts), self.asarray(cuts.base), out)
        steps = [steps for steps in _SEARCH_STEPS[dtype.itemsize] if n_cuts < 1 << steps]
        if halves or dtype.itemsize == 1 or (out.itemsize == 1 and not steps):
            table_bytes = out.itemsize << 8 * dtype.itemsize
            launch = _THREADS, self.multiprocessors, table_bytes
            self._walk(LABEL_BY_TABLE, (dtype, out.dtype, halves), piece, *launch, *arguments)
        else:
            variant = dtype, out.dtype, steps[0] if out.itemsize == 1 else 0
            blocks = self.resident_blocks(_SEARCH_THREADS) * _SEARCH_WAVES
            self._walk(LABEL, variant, piece, _SEARCH_THREADS, blocks, 0, *arguments)

    def _walk(
        self,
        kernel: Kernel,
        variant: Variant,
        piece: Piece,
        threads: int,
        blocks: int,
        shared_bytes: int,
        *arguments: object,
    ) -> None:
        """Launch a kernel built on `walk_row`, on a device that runs `blocks` at once."""
        rows, length = piece.values.shape
        tiles = -(-length * piece.values.itemsize // (threads * _THREAD_BYTES))
        parts = max(_parts(rows, blocks, tiles), -(-length // _MAX_BLOCK_VOXELS))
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
