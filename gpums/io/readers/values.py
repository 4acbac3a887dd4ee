"""From stored numbers to intensities: palettes, min-is-white and linear scaling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from gpums.io.readers.request import Request
from gpums.io.readers.source import Source

MIN_IS_WHITE_NOTE = "the file stores white as its lowest value, so its values were inverted"
# Shorter tables list a picture's colours; they are too coarse to display measurements.
_SHORTEST_DISPLAY_TABLE = 17


def apply_palette(
    source: Source, axes: str, palette: np.ndarray, request: Request
) -> tuple[Source, str]:
    """Keep the indices under a display table; otherwise look up their greys or colours.

    `palette` has a row of 8-bit or 16-bit red, green and blue for each index.
    """
    palette = palette >> 8 if palette.max() > 255 else palette
    # ImageJ shows its masks through an inverted table.
    if is_display_table(palette) or (request.as_mask and is_display_table(255 - palette)):
        return source, axes
    grey = _is_grey(palette)
    table = np.ascontiguousarray(palette[:, 0] if grey else palette, np.uint8)
    return source.map(partial(np.take, table, axis=0, mode="clip")), axes + ("" if grey else "S")


def is_display_table(palette: np.ndarray) -> bool:
    """Whether a palette is a ramp over measured values, not a list of a picture's colours."""
    lit = np.flatnonzero(palette.any(axis=1))
    table = palette[: lit.max(initial=0) + 1].astype(int)  # unused entries are black
    if len(table) < _SHORTEST_DISPLAY_TABLE:
        return False
    if _is_grey(table):
        greys, steps = table[:, 0], np.diff(table[:, 0])
        is_even = np.abs(greys - np.linspace(0, 255, len(greys))).max() <= 1.5
        # A list of the greys in use repeats none; a contrast window or a gamma curve does.
        return bool(steps.min() == 0 or (is_even and (steps.min() > 1 or len(greys) == 256)))
    # The ends often mark saturation. Other jumps belong to bands of colour, or to an overlay.
    bends = np.abs(np.diff(table[1:-1], 2, axis=0)).max(axis=1)
    is_banded = np.mean(np.diff(table, axis=0).any(axis=1)) < 0.15
    return bool(is_banded or (np.mean(bends <= 3) >= 0.85 and bends.max() <= 64))


def _is_grey(palette: np.ndarray) -> bool:
    return bool((palette == palette[:, :1]).all())


def invert(values: np.ndarray, *, bits: int) -> np.ndarray:
    """Mirror values within the range of their bit depth."""
    if values.dtype.kind == "u":
        return np.asarray((1 << bits) - 1 - values)
    return -values if values.dtype.kind == "f" else ~values


def scaled_dtype(dtype: np.dtype, bits: int, scalings: Sequence[tuple[float, float]]) -> np.dtype:
    """The narrowest type that holds every (slope, intercept) applied to any stored value."""
    if all(scaling == (1, 0) for scaling in scalings):
        return dtype
    if dtype.kind in "iu" and all(float(n).is_integer() for pair in scalings for n in pair):
        low = -(1 << (bits - 1)) if dtype.kind == "i" else 0
        ends = [abs(slope * n + add) for slope, add in scalings for n in (low, low + 2**bits - 1)]
        for wider in (np.int16, np.int32):
            if max(ends) <= np.iinfo(wider).max:
                return np.dtype(wider)
    return np.result_type(dtype, np.float32)


def scale(values: np.ndarray, *, slope: float, intercept: float, dtype: np.dtype) -> np.ndarray:
    """`slope * values + intercept` in a type from `scaled_dtype`."""
    if (slope, intercept) == (1, 0):
        return values.astype(dtype, copy=False)
    # A product can wrap around in a narrow integer; the sum, which fits, wraps back.
    scaled = values.astype(dtype)
    scaled *= np.array(slope).astype(dtype if dtype.kind == "f" else np.int64).astype(dtype)
    scaled += np.array(intercept).astype(dtype if dtype.kind == "f" else np.int64).astype(dtype)
    return scaled
