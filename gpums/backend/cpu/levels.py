"""Count and label grey levels."""

from typing import Any

import numpy as np

from gpums.backend.cpu.device import Device
from gpums.backend.cpu.jit import repays_numba
from gpums.backend.types import Cuts, Piece, Windows, floor_scaled, leading_bits

_TILE_BYTES = 1 << 18  # NumPy's temporaries stay in cache
_BINCOUNT_SECONDS = 2e-9  # a voxel
_COMPARISON_SECONDS = 1e-10
_MAX_COMPARISONS = 48  # more cuts are looked up or searched
_MIN_PAIRED_BYTES = 1 << 16  # fewer do not repay a table of byte pairs


class Levels(Device):
    def histogram(self, piece: Piece, windows: Windows | None) -> np.ndarray:
        """Counts by row and bin. With no `windows`, a value's bin is its leading bits."""
        dtype = piece.values.dtype
        columns = 1 << leading_bits(dtype) if windows is None else windows.bins + 1
        tables = np.zeros((len(piece.rows), columns + 1), np.uint32)  # pieces are far below 2³²
        count = _count_in_loops if repays_numba(piece.values.size * _BINCOUNT_SECONDS) else _count
        for row, (values, table) in enumerate(zip(piece.values, tables, strict=True)):
            mask = None if piece.mask is None else piece.mask[row].view(np.uint8)
            count(values, mask, piece.ignore, table, _window(windows, row))
        return tables[:, :-1]

    def label(self, piece: Piece, cuts: Cuts, out: np.ndarray) -> None:
        """Write each voxel's label: 0 where it is masked, ignored or not finite."""
        count = cuts.values.shape[1]
        few = (
            count > 0
            and (count <= _MAX_COMPARISONS or piece.values.itemsize > 2)
            and out.dtype == np.uint8
        )
        in_loops = few and repays_numba(piece.values.size * count * _COMPARISON_SECONDS)
        write = _label_in_loops if in_loops else _label
        for row, values in enumerate(piece.values):
            mask = None if piece.mask is None else piece.mask[row].view(np.uint8)
            write(values, mask, piece.ignore, cuts.values[row], cuts.base[row], out[row])


def _window(windows: Windows | None, row: int) -> tuple[Any, Any, Any] | None:
    """First value, last value, and the scale (floats) or shift (integers) that gives a bin."""
    if windows is None:
        return None
    first, exponent = windows.first[row], int(windows.exponent[row])
    step = type(first)(2.0**-exponent) if first.dtype.kind == "f" else exponent
    return first, windows.last[row], step


def _bits(values: np.ndarray) -> np.ndarray:
    return values.view(f"u{values.itemsize}")


def _read_only(array: Any) -> Any:
    """So that one compiled loop serves both writable and read-only arrays."""
    if array is not None:
        array = array.view()
        array.flags.writeable = False
    return array


def _tiles(values: np.ndarray) -> list[slice]:
    size = _TILE_BYTES // values.itemsize
    return [slice(start, start + size) for start in range(0, len(values), size)]


def _count(values: np.ndarray, mask: Any, ignore: Any, table: np.ndarray, window: Any) -> None:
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


def _count_in_loops(
    values: np.ndarray, mask: Any, ignore: Any, table: np.ndarray, window: Any
) -> None:
    from gpums.backend.cpu import level_loops as loops

    values, mask = _read_only(values), _read_only(mask)
    if window is not None:
        loop = loops.count_floats if values.dtype.kind == "f" else loops.count_integers
        loop(values, mask, ignore, table, *window)
    elif mask is not None or values.itemsize > 2 or len(values) < _MIN_PAIRED_BYTES:
        loops.count_leading_bits(values, mask, ignore, table, _bits(values))
    else:
        head = -values.ctypes.data % 8 // values.itemsize
        tail = len(values) - (len(values) - head) % 64
        loop = loops.count_bytes if values.itemsize == 1 else loops.count_shorts
        loop(values[head:tail].view(np.uint64), table)
        if head or tail < len(values):
            np.add.at(table, _bits(np.concatenate([values[:head], values[tail:]])), 1)
        if ignore is not None:
            table[_bits(ignore)] = 0


def _label(
    values: np.ndarray, mask: Any, ignore: Any, cuts: np.ndarray, base: Any, out: np.ndarray
) -> None:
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


def _label_in_loops(
    values: np.ndarray, mask: Any, ignore: Any, cuts: np.ndarray, base: Any, out: np.ndarray
) -> None:
    from gpums.backend.cpu import level_loops as loops

    never_passed = np.inf if cuts.dtype.kind == "f" else np.iinfo(cuts.dtype).max
    sixes = np.full((-(-len(cuts) // 6), 6), never_passed, cuts.dtype)
    sixes.ravel()[: len(cuts)] = cuts
    loops.label(_read_only(values), _read_only(mask), ignore, sixes, base, out)
