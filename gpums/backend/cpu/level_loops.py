"""Numba loops over one row of grey levels. Importing this module loads Numba."""

import numpy as np

from gpums.backend.cpu.jit import jit

_TILE = 2048  # bins are worked out a tile at a time, in vector registers, and counted after


@jit
def count_bytes(words: np.ndarray, table: np.ndarray) -> None:
    """A table for each byte of the word, so that equal neighbours do not wait for each other."""
    tables = np.zeros((8, 256 + 16), np.uint32)  # padded against cache aliasing
    for word in words:
        for lane in range(8):
            tables[lane, (word >> np.uint64(8 * lane)) & np.uint64(255)] += np.uint32(1)
    for lane in range(8):
        for level in range(256):
            table[level] += tables[lane, level]


@jit
def count_shorts(words: np.ndarray, table: np.ndarray) -> None:
    low = np.uint64(0xFFFF)
    for i in range(len(words) // 2):
        first, second = words[2 * i], words[2 * i + 1]
        if first == second and first == (first & low) * np.uint64(0x0001000100010001):
            table[first & low] += np.uint32(8)  # padding and background come in runs
            continue
        for lane in range(4):
            table[(first >> np.uint64(16 * lane)) & low] += np.uint32(1)
            table[(second >> np.uint64(16 * lane)) & low] += np.uint32(1)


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
    differences = np.uint32(0)
    for i in range(len(values)):
        differences |= bins[i] ^ bins[0]
    if differences == 0:
        table[bins[0]] += np.uint32(len(values))
        return
    for i in range(len(values)):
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
    offset = np.floor(first * scale)
    for start in range(0, len(values), _TILE):
        tile = values[start : start + _TILE]
        for i in range(len(tile)):
            x = tile[i]
            inside = (x >= first) & (x <= last)
            bins[i] = np.int32(np.floor(x * scale) - offset if inside else outside)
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
