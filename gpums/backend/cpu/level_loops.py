"""Numba loops that count and label one row of grey levels. Importing this module loads Numba.

Counting loops take four tables and use them in turn, because increments of one counter in quick
succession wait for each other. The four may be the same array. Each ends in a spare counter, for
the voxels that are left out.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from gpums.backend.cpu.jit import jit
from gpums.backend.cpu.lanes import intrinsic
from gpums.backend.halves import INFINITE_KEY

Tables = tuple[np.ndarray, ...]

_TILE = 1024  # bins are worked out a tile at a time, in vector registers, and counted after
_AHEAD_BYTES = 4096


@intrinsic
def prefetch(_: object, address: types.Type) -> tuple[Signature, Callable[..., None]]:
    """Start to load the cache line at `address`, which need not be valid."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], pointer), flag(0), flag(3), flag(1)])

    return types.void(types.uintp), generate


@jit
def count_shorts(words: np.ndarray, tables: Tables) -> None:
    """Count the 16-bit quarters of 64-bit `words`, a cache line at a time."""
    low = np.uint64(0xFFFF)
    a, b, c, d = tables
    for line in range(len(words) // 8):
        prefetch(words.ctypes.data + np.uintp(64 * line + _AHEAD_BYTES))
        first = words[8 * line]
        if first == words[8 * line + 7] and first == (first & low) * np.uint64(0x0001000100010001):
            differences = np.uint64(0)
            for i in range(8):
                differences |= words[8 * line + i] ^ first
            if differences == 0:  # padding comes in runs
                a[first & low] += np.uint32(32)
                continue
        for i in range(8):
            word = words[8 * line + i]
            a[word & low] += np.uint32(1)
            b[(word >> np.uint64(16)) & low] += np.uint32(1)
            c[(word >> np.uint64(32)) & low] += np.uint32(1)
            d[word >> np.uint64(48)] += np.uint32(1)


@jit
def add_byte_pairs(pairs: np.ndarray, table: np.ndarray) -> None:
    """Add the counts of 65,536 `pairs` of bytes to the `table` of single bytes."""
    for high in range(256):
        row = pairs[256 * high : 256 * high + 256]
        total = np.uint32(0)
        for low in range(256):
            table[low] += row[low]
            total += row[low]
        table[high] += total


@jit
def _tally(
    bins: np.ndarray,
    values: np.ndarray,
    mask: np.ndarray | None,
    ignore: np.generic | None,
    start: int,
    tables: Tables,
) -> None:
    """Count the `bins` of a tile of `values`, which begins at `start` in the mask."""
    a, b, c, d = tables
    spare = np.uint32(len(a) - 1)
    if mask is not None:
        usable = mask[start : start + len(values)]
        for i in range(len(values)):
            bins[i] = bins[i] if usable[i] else spare
    if ignore is not None:
        for i in range(len(values)):
            bins[i] = spare if values[i] == ignore else bins[i]
    first = bins[0]
    differences = np.uint32(0)
    for i in range(len(values)):
        differences |= bins[i] ^ first
    if differences == 0:
        a[first] += np.uint32(len(values))
        return
    ahead = values.ctypes.data + np.uintp(2 * _TILE * values.itemsize)
    for group in range(len(values) // 8):
        prefetch(ahead + np.uintp(8 * group * values.itemsize))
        for i in range(8 * group, 8 * group + 8, 4):
            a[bins[np.uintp(i)]] += np.uint32(1)
            b[bins[np.uintp(i + 1)]] += np.uint32(1)
            c[bins[np.uintp(i + 2)]] += np.uint32(1)
            d[bins[np.uintp(i + 3)]] += np.uint32(1)
    for i in range(len(values) // 8 * 8, len(values)):
        a[bins[i]] += np.uint32(1)


@jit
def count_leading_bits(
    values: np.ndarray,
    mask: np.ndarray | None,
    ignore: np.generic | None,
    tables: Tables,
    bits: np.ndarray,
) -> None:
    bins = np.empty(_TILE, np.uint32)
    shift = np.uint8(max(8 * bits.itemsize - 16, 0))
    for start in range(0, len(values), _TILE):
        tile = bits[start : start + _TILE]
        for i in range(len(tile)):
            bins[i] = tile[i] >> shift
        _tally(bins, values[start : start + _TILE], mask, ignore, start, tables)


@jit
def _floor_scaled(x: float, scale: float) -> float:
    floor = np.floor(x * scale)
    return floor - np.float32((x < 0) & (floor == 0))


@jit
def count_floats(
    values: np.ndarray,
    mask: np.ndarray | None,
    ignore: np.generic | None,
    tables: Tables,
    first: float,
    last: float,
    scale: float,
) -> None:
    bins = np.empty(_TILE, np.uint32)
    outside = values.dtype.type(len(tables[0]) - 2)
    offset = _floor_scaled(first, scale)
    for start in range(0, len(values), _TILE):
        tile = values[start : start + _TILE]
        for i in range(len(tile)):
            x = tile[i]
            inside = (x >= first) & (x <= last)
            bins[i] = np.int32(_floor_scaled(x, scale) - offset if inside else outside)
        _tally(bins, tile, mask, ignore, start, tables)


@jit
def count_integers(
    values: np.ndarray,
    mask: np.ndarray | None,
    ignore: np.generic | None,
    tables: Tables,
    first: int,
    last: int,
    shift: int,
) -> None:
    bins = np.empty(_TILE, np.uint32)
    outside = np.uint64(len(tables[0]) - 2)
    for start in range(0, len(values), _TILE):
        tile = values[start : start + _TILE]
        for i in range(len(tile)):
            x = tile[i]
            inside = (x >= first) & (x <= last)
            bins[i] = np.uint64(x - first) >> np.uint64(shift) if inside else outside
        _tally(bins, tile, mask, ignore, start, tables)


@jit
def label(
    values: np.ndarray,
    mask: np.ndarray | None,
    ignore: np.generic | None,
    first: tuple[np.generic, ...],
    others: np.ndarray,
    base: int,
    out: np.ndarray,
) -> None:
    """Byte labels by comparison with the `first` cuts, and with rows of six `others`."""
    for start in range(0, len(values), _TILE):
        tile, labels = values[start : start + _TILE], out[start : start + _TILE]
        for line in range(0, tile.nbytes, 64):
            prefetch(tile.ctypes.data + np.uintp(line + _AHEAD_BYTES))
        for i in range(len(tile)):
            x, label = tile[i], np.uint8(base)
            for cut in first:
                label = np.uint8(label + (x > cut))
            labels[i] = label if np.isfinite(x) else 0
        for row in range(len(others)):
            a, b, c, d, e, f = others[row]
            for i in range(len(tile)):
                x = tile[i]
                below = (x > a) + (x > b) + (x > c) + (x > d) + (x > e) + (x > f)
                labels[i] += np.uint8(below)
        if len(others):  # a branch in the loop above would keep it from being vectorised
            for i in range(len(tile)):
                labels[i] = labels[i] if np.isfinite(tile[i]) else 0
        if mask is not None:
            usable = mask[start : start + _TILE]
            for i in range(len(tile)):
                labels[i] = labels[i] if usable[i] else 0
        if ignore is not None:
            for i in range(len(tile)):
                labels[i] = 0 if tile[i] == ignore else labels[i]


@jit
def label_halves(
    bits: np.ndarray,
    mask: np.ndarray | None,
    ignore: np.generic | None,
    first: tuple[np.generic, ...],
    others: np.ndarray,
    base: int,
    out: np.ndarray,
) -> None:
    """`label` for float16 values as int16 `bits`. `ignore` and the cuts are `order_keys`."""
    keys, left_out = np.empty(4 * _TILE, np.int16), np.int16(INFINITE_KEY)
    for start in range(0, len(bits), 4 * _TILE):
        part = slice(start, start + 4 * _TILE)
        tile = bits[part]
        for i in range(len(tile)):
            size = np.int16(tile[i] & 0x7FFF)
            keys[i] = left_out if size >= left_out else np.int16(-size) if tile[i] < 0 else size
        if ignore is not None:
            for i in range(len(tile)):
                keys[i] = left_out if keys[i] == ignore else keys[i]
        if mask is None:
            label(keys[: len(tile)], None, left_out, first, others, base, out[part])
        else:
            label(keys[: len(tile)], mask[part], left_out, first, others, base, out[part])
