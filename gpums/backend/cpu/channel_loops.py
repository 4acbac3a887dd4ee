"""The Numba loop over one row of colours. Importing this module loads Numba."""

import numpy as np

from gpums.backend.cpu.jit import jit

_TILE = 512  # each step runs along a tile, in vector registers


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
