"""float16 pieces and cuts as 16-bit integers, for loops and kernels that have no such float."""

import numpy as np

from gpums.backend.types import Cuts, Piece

INFINITE_KEY = 0x7C00


def order_keys(halves: np.ndarray) -> np.ndarray:
    """int16 keys that compare as the float16 values do. NaN lies beyond ±`INFINITE_KEY`."""
    bits = halves.view(np.int16)
    return np.where(bits < 0, -(bits & 0x7FFF), bits)


def as_integers(piece: Piece, cuts: Cuts) -> tuple[Piece, Cuts]:
    """A float16 piece as its bits, with the value to ignore and the cuts as `order_keys`."""
    ignore = None if piece.ignore is None else order_keys(np.array([piece.ignore], np.float16))[0]
    bits = piece._replace(values=piece.values.view(np.int16), ignore=ignore)
    return bits, cuts._replace(values=order_keys(cuts.values))
