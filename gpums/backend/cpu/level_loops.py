"""Numba loops over one row of grey levels. Importing this module loads Numba."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpums.backend.cpu.jit import jit

_TILE = 1024  # bins are worked out a tile at a time, in vector registers, and counted after
_AHEAD_BYTES = 4096


def _prefetch_code(typing_context: Any, address: Any) -> Any:
    """Counting keeps the core too busy to run ahead to the next loads. No address faults."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], pointer), flag(0), flag(3), flag(1)])

    return types.void(types.uintp), generate


_prefetch: Any = intrinsic(_prefetch_code)


@jit
def count_shorts(words: np.ndarray, table: np.ndarray) -> None:
    """Count the 16-bit quarters of 64-bit `words`, a cache line at a time."""
    low = np.uint64(0xFFFF)
    for line in range(len(words) // 8):
        _prefetch(words.ctypes.data + np.uintp(64 * line + _AHEAD_BYTES))
        first = words[8 * line]
        if first == words[8 * line + 7] and first == (first & low) * np.uint64(0x0001000100010001):
            differences = np.uint64(0)
            for i in range(8):
                differences |= words[8 * line + i] ^ first
            if differences == 0:  # padding comes in runs, whose increments would queue up
                table[first & low] += np.uint32(32)
                continue
        for i in range(8):
            word = words[8 * line + i]
            for quarter in range(4):
                table[(word >> np.uint64(16 * quarter)) & low] += np.uint32(1)


@jit
def count_bytes(words: np.ndarray, table: np.ndarray) -> None:
    """Counting bytes in pairs takes half as many increments."""
    pairs = np.zeros(1 << 16, np.uint32)
    count_shorts(words, pairs)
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
    table: np.ndarray,
) -> None:
    """Count a tile's `bins`. What is left out goes to the table's spare last column."""
    spare = np.uint32(len(table) - 1)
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
        table[first] += np.uint32(len(values))
        return
    ahead = values.ctypes.data + np.uintp(2 * _TILE * values.itemsize)
    for group in range(len(values) // 8):
        _prefetch(ahead + np.uintp(8 * group * values.itemsize))
        for i in range(8):
            table[bins[8 * group + i]] += np.uint32(1)
    for i in range(len(values) // 8 * 8, len(values)):
        table[bins[i]] += np.uint32(1)


@jit
def count_leading_bits(
    values: np.ndarray,
    mask: np.ndarray | None,
    ignore: np.generic | None,
    table: np.ndarray,
    bits: np.ndarray,
) -> None:
    bins = np.empty(_TILE, np.uint32)
    shift = np.uint8(max(8 * bits.itemsize - 16, 0))
    for start in range(0, len(values), _TILE):
        tile = bits[start : start + _TILE]
        for i in range(len(tile)):
            bins[i] = tile[i] >> shift
        _tally(bins, values[start : start + _TILE], mask, ignore, start, table)


@jit
def _floor_scaled(x: Any, scale: Any) -> Any:
    floor = np.floor(x * scale)
    return np.float32(-1) if (x < 0) & (floor == 0) else floor


@jit
def count_floats(
    values: np.ndarray,
    mask: np.ndarray | None,
    ignore: np.generic | None,
    table: np.ndarray,
    first: float,
    last: float,
    scale: float,
) -> None:
    bins = np.empty(_TILE, np.uint32)
    outside = values.dtype.type(len(table) - 2)
    offset = _floor_scaled(first, scale)
    for start in range(0, len(values), _TILE):
        tile = values[start : start + _TILE]
        for i in range(len(tile)):
            x = tile[i]
            inside = (x >= first) & (x <= last)
            bins[i] = np.int32(_floor_scaled(x, scale) - offset if inside else outside)
        _tally(bins, tile, mask, ignore, start, table)


@jit
def count_integers(
    values: np.ndarray,
    mask: np.ndarray | None,
    ignore: np.generic | None,
    table: np.ndarray,
    first: int,
    last: int,
    shift: int,
) -> None:
    bins = np.empty(_TILE, np.uint32)
    outside = np.uint64(len(table) - 2)
    for start in range(0, len(values), _TILE):
        tile = values[start : start + _TILE]
        for i in range(len(tile)):
            x = tile[i]
            inside = (x >= first) & (x <= last)
            bins[i] = np.uint64(x - first) >> np.uint64(shift) if inside else outside
        _tally(bins, tile, mask, ignore, start, table)


@jit
def label(
    values: np.ndarray,
    mask: np.ndarray | None,
    ignore: np.generic | None,
    cuts: np.ndarray,
    base: int,
    out: np.ndarray,
) -> None:
    """Byte labels by comparison with `cuts`, which come in rows of six that fit in registers."""
    for start in range(0, len(values), 4 * _TILE):
        tile, labels = values[start : start + 4 * _TILE], out[start : start + 4 * _TILE]
        for row in range(len(cuts)):
            a, b, c, d, e, f = cuts[row]
            for i in range(len(tile)):
                x = tile[i]
                below = (x > a) + (x > b) + (x > c) + (x > d) + (x > e) + (x > f)
                label = (labels[i] if row else base) + below
                labels[i] = label if np.isfinite(x) else 0
        if mask is not None:
            usable = mask[start : start + 4 * _TILE]
            for i in range(len(tile)):
                labels[i] = labels[i] if usable[i] else 0
        if ignore is not None:
            for i in range(len(tile)):
                labels[i] = 0 if tile[i] == ignore else labels[i]
