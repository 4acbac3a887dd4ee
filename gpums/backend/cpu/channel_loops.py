"""Numba loops over one row of colours. Importing this module loads Numba."""

import numpy as np

from gpums.backend.cpu.jit import jit

_TILE = 512  # each step runs along a tile, in vector registers


def label_by_table(
    values: np.ndarray,
    frame: np.ndarray,
    prototypes: np.ndarray,
    labels: np.ndarray,
    out: np.ndarray,
) -> None:
    """`label` for 8-bit RGB, where colours repeat: each is labelled once and then looked up."""
    table = np.zeros(1 << 24, out.dtype)  # only the pages that are touched take memory
    colours = np.empty((min(len(values), len(table)), 3), np.uint8)
    colours = colours[: _collect(values, table, colours)]
    colours.flags.writeable = False
    found = np.empty(len(colours), out.dtype)
    label(colours, frame, prototypes, labels, found)
    _enter(colours, found, table)
    _look_up(values, table, out)


@jit
def _key(values: np.ndarray, i: int) -> np.uint64:
    red, green, blue = np.uint64(values[i, 0]), np.uint64(values[i, 1]), np.uint64(values[i, 2])
    return red << np.uint64(16) | green << np.uint64(8) | blue


@jit
def _collect(values: np.ndarray, seen: np.ndarray, colours: np.ndarray) -> int:
    count = 0
    for i in range(len(values)):
        if not seen[_key(values, i)]:
            seen[_key(values, i)] = 1
            for channel in range(3):
                colours[count, channel] = values[i, channel]
            count += 1
    return count


@jit
def _enter(colours: np.ndarray, found: np.ndarray, table: np.ndarray) -> None:
    for i in range(len(colours)):
        table[_key(colours, i)] = found[i]


@jit
def _look_up(values: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(values)):
        out[i] = table[_key(values, i)]


@jit
def label(
    values: np.ndarray,
    frame: np.ndarray,
    prototypes: np.ndarray,
    labels: np.ndarray,
    out: np.ndarray,
) -> None:
    axes = prototypes.shape[1]
    at = np.empty((axes, _TILE), frame.dtype)
    x, least = np.empty(_TILE, frame.dtype), np.empty(_TILE, frame.dtype)
    squares = np.empty(_TILE, frame.dtype)
    best, finite = np.empty(_TILE, np.uint32), np.empty(_TILE, np.uint32)
    for start in range(0, len(values), _TILE):
        tile = values[start : start + _TILE]
        count = len(tile)
        at[:], least[:], best[:], finite[:] = 0, np.inf, labels[0], 1
        for channel in range(len(frame)):
            low, high, origin = frame[channel, 0], frame[channel, 1], frame[channel, 2]
            for i in range(count):
                x[i] = tile[i, channel]
            for i in range(count):
                finite[i] &= abs(x[i]) < np.inf
                x[i] = min(max(x[i], low), high) - origin
            for axis in range(axes):
                share = frame[channel, 3 + axis]
                for i in range(count):
                    at[axis, i] += x[i] * share
        for index in range(len(labels)):
            squares[:] = 0
            for axis in range(axes):
                place = prototypes[index, axis]
                for i in range(count):
                    offset = at[axis, i] - place
                    squares[i] += offset * offset
            own = np.uint32(labels[index])
            for i in range(count):
                new, old, held = squares[i], least[i], best[i]
                best[i] = own if new < old else held
                least[i] = new if new < old else old
        written = out[start : start + _TILE]
        for i in range(count):
            written[i] = best[i] * finite[i]
