"""Count and label grey levels on the CPU: in NumPy, or in Numba loops once those pay."""

from typing import NamedTuple

import numpy as np

from gpums.backend.cpu.device import Device
from gpums.backend.cpu.jit import repays_numba
from gpums.backend.halves import as_integers
from gpums.backend.types import Cuts, Piece, Windows, floor_scaled, leading_bits

_TILE_BYTES = 1 << 18  # NumPy's temporaries stay in cache
_BINCOUNT_SECONDS = 2e-9  # a voxel
_COMPARISON_SECONDS = 1e-10
_MAX_COMPARISONS = 48  # more cuts are looked up or searched
_MIN_PAIRED_BYTES = 1 << 17  # fewer do not repay a table of byte pairs
_MIN_VOXELS_FOR_COPIES = 1 << 21  # fewer do not repay clearing and adding four tables
_REPEAT_SHARE = 0.01  # of neighbours with equal values, from which four tables are faster than one
_TABLE_GAP = 272  # counters between copies, so that a bin's four do not share a cache set


class _Row(NamedTuple):
    """The voxels of one fit. The arrays are read-only, so that one compiled loop serves all."""

    values: np.ndarray
    mask: np.ndarray | None
    ignore: np.generic | None


class _Window(NamedTuple):
    first: np.number
    last: np.number
    step: np.floating | int  # the scale (floats) or the shift (integers) that gives a bin


class Levels(Device):
    def histogram(self, piece: Piece, windows: Windows | None) -> np.ndarray:
        """Counts by row and bin. With no `windows`, a value's bin is its leading bits."""
        dtype = piece.values.dtype
        columns = 1 << leading_bits(dtype) if windows is None else windows.bins + 1
        tables = np.zeros((len(piece.rows), columns + 1), np.uint32)  # pieces are far below 2³²
        count = _count_in_loops if repays_numba(piece.values.size * _BINCOUNT_SECONDS) else _count
        for index, row in enumerate(_rows(piece)):
            count(row, None if windows is None else _window(windows, index), tables[index])
        return tables[:, :-1]

    def label(self, piece: Piece, cuts: Cuts, out: np.ndarray) -> None:
        """Write each voxel's label: 0 where it is masked, ignored or not finite."""
        dtype, n_cuts = piece.values.dtype, cuts.values.shape[1]
        by_table = n_cuts > _MAX_COMPARISONS and dtype.itemsize <= 2
        seconds = piece.values.size * _COMPARISON_SECONDS * (20 if dtype == np.float16 else n_cuts)
        if by_table or out.dtype != np.uint8 or not n_cuts or not repays_numba(seconds):
            for index, row in enumerate(_rows(piece)):
                _label(row, cuts.values[index], cuts.base[index], out[index])
            return
        from gpums.backend.cpu import level_loops as loops

        loop = loops.label
        if dtype == np.float16:
            loop, (piece, cuts) = loops.label_halves, as_integers(piece, cuts)
        for row, *arguments in zip(_rows(piece), *_grouped(cuts), cuts.base, out, strict=True):
            loop(*row, *arguments)


def _rows(piece: Piece) -> list[_Row]:
    values = _read_only(piece.values)
    masks = [None] * len(values) if piece.mask is None else _read_only(piece.mask).view(np.uint8)
    return [_Row(*pair, piece.ignore) for pair in zip(values, masks, strict=True)]


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


def _window(windows: Windows, row: int) -> _Window:
    first, exponent = windows.first[row], int(windows.exponent[row])
    step = type(first)(2.0**-exponent) if first.dtype.kind == "f" else exponent
    return _Window(first, windows.last[row], step)


def _bits(values: np.ndarray) -> np.ndarray:
    return values.view(f"u{values.itemsize}")


def _tiles(values: np.ndarray) -> list[slice]:
    size = _TILE_BYTES // values.itemsize
    return [slice(start, start + size) for start in range(0, len(values), size)]


def _count(row: _Row, window: _Window | None, table: np.ndarray) -> None:
    values, mask, ignore = row
    for tile in _tiles(values):
        x = values[tile] if mask is None else values[tile][mask[tile] != 0]
        x = x if ignore is None else x[x != ignore]
        if window is None:
            bins = _bits(x) >> (8 * x.itemsize - 16) if x.itemsize > 2 else _bits(x)
        else:
            first, last, step = window
            inside = x[(x >= first) & (x <= last)]
            table[-2] += len(x) - len(inside)
            if x.dtype.kind == "f":
                bins = floor_scaled(inside, step) - floor_scaled(first, step)
            else:
                bins = _bits(inside - first) >> step
        counts = np.bincount(bins.astype(np.intp))
        table[: len(counts)] += counts.astype(table.dtype)


def _count_in_loops(row: _Row, window: _Window | None, table: np.ndarray) -> None:
    from gpums.backend.cpu import level_loops as loops

    values, mask, ignore = row
    if window is not None:
        tables = _four_tables(table, values)
        loop = loops.count_floats if values.dtype.kind == "f" else loops.count_integers
        loop(*row, tables, *window)
    elif mask is not None or values.itemsize > 2 or values.nbytes < _MIN_PAIRED_BYTES:
        # Neighbouring floats often share their leading bits, and masked voxels share a bin.
        tables = _four_tables(table, values, always=True)
        loops.count_leading_bits(*row, tables, _bits(values))
    else:
        _count_by_words(values, table)
        if ignore is not None:
            table[_bits(np.asarray(ignore))] = 0
        return
    _add_copies(tables)


def _count_by_words(values: np.ndarray, table: np.ndarray) -> None:
    """Count 8- or 16-bit values, 16 bits at a time: pairs of bytes need half the increments."""
    from gpums.backend.cpu import level_loops as loops

    head = -values.ctypes.data % 8 // values.itemsize
    tail = len(values) - (len(values) - head) % 64
    shorts = values[head:tail].view(np.uint16)
    tables = _four_tables(table if values.itemsize == 2 else np.zeros(1 << 16, np.uint32), shorts)
    loops.count_shorts(shorts.view(np.uint64), tables)
    _add_copies(tables)
    if values.itemsize == 1:
        loops.add_byte_pairs(tables[0], table)
    if head or tail < len(values):
        np.add.at(table, _bits(np.concatenate([values[:head], values[tail:]])), 1)


def _four_tables(
    table: np.ndarray, values: np.ndarray, always: bool = False
) -> tuple[np.ndarray, ...]:
    """`table` and three empty copies if neighbouring `values` often repeat, else four times it."""
    if len(values) < _MIN_VOXELS_FOR_COPIES:
        return (table,) * 4
    step = len(values) // 2048 | 1
    if not always and np.mean(values[:-1:step] == values[1::step]) < _REPEAT_SHARE:
        return (table,) * 4
    return table, *np.zeros((3, len(table) + _TABLE_GAP), table.dtype)[:, _TABLE_GAP:]


def _add_copies(tables: tuple[np.ndarray, ...]) -> None:
    total, *others = tables
    for other in others:
        if other is not total:
            total += other


def _label(row: _Row, cuts: np.ndarray, base: np.integer, out: np.ndarray) -> None:
    values, mask, ignore = row
    flags = np.empty(min(len(values), _TILE_BYTES // values.itemsize), bool)
    lookup = None
    if len(cuts) > _MAX_COMPARISONS and values.itemsize <= 2:
        levels = np.arange(1 << 8 * values.itemsize, dtype=_bits(values).dtype).view(values.dtype)
        lookup = (np.searchsorted(cuts, levels) + base).astype(out.dtype)
    for tile in _tiles(values):
        x, labels = values[tile], out[tile]
        flag = flags[: len(x)]
        ones = flag.view(np.uint8)
        if lookup is not None:
            lookup.take(_bits(x), out=labels, mode="wrap")
        elif len(cuts) > _MAX_COMPARISONS or not len(cuts):
            labels[:] = np.searchsorted(cuts, x) + base if len(cuts) else base
        else:
            x = x.astype(np.float32) if x.dtype == np.float16 else x  # compares far faster
            for index, cut in enumerate(cuts):
                np.greater(x, cut, out=flag)
                np.add(labels if index else base, ones, out=labels)
        if mask is not None:
            np.not_equal(mask[tile], 0, out=flag)
            labels *= ones
        if ignore is not None:
            np.not_equal(x, ignore, out=flag)
            labels *= ones
        if x.dtype.kind == "f" and not np.isfinite(x, out=flag).all():
            labels *= ones


def _grouped(cuts: Cuts) -> tuple[list[tuple[np.generic, ...]], np.ndarray]:
    """Each row's first two or four cuts, and the others in sixes: as many as fit in registers.

    Groups are filled up with a value that no voxel exceeds.
    """
    dtype, (rows, n_cuts) = cuts.values.dtype, cuts.values.shape
    highest = np.inf if dtype.kind == "f" else np.iinfo(dtype).max
    first = 2 if n_cuts <= 2 else 4
    padded = np.full((rows, n_cuts + (first - n_cuts) % 6), highest, dtype)
    padded[:, :n_cuts] = cuts.values
    others = padded[:, first:].copy().reshape(rows, padded.shape[1] // 6, 6)
    return list(map(tuple, padded[:, :first])), others
