"""The slowly varying level of the background, on a grid of cells.

Objects are bright here; callers negate an image with dark ones. NaN marks what is missing.
"""

from collections.abc import Iterator, Sequence
from types import ModuleType

import numpy as np

from gpums.base.arrays import MemoryArray

_BACKGROUND_SHARE = 0.25  # the quantile of a cell that stands for its background
_FILLED_CELLS = 3
_SMOOTHINGS = 2


def cell_levels(xp: ModuleType, cells: MemoryArray) -> MemoryArray:
    """A low quantile along the last axis: above noise and dead pixels, below objects."""
    ordered = xp.sort(cells, -1)  # NaN goes last
    usable = (~xp.isnan(ordered)).sum(-1, keepdims=True)
    return xp.take_along_axis(ordered, (usable * _BACKGROUND_SHARE).astype(np.intp), -1)[..., 0]


def envelope_halo(reach: int) -> int:
    """How many cells away `envelope` looks."""
    return reach and 2 * (reach + 1) + _SMOOTHINGS + _FILLED_CELLS


def envelope(
    xp: ModuleType,
    levels: MemoryArray,
    reaches: Sequence[int],
    bounds: tuple[float, float],
    rough: MemoryArray,
) -> MemoryArray:
    """The smooth surface under `levels`, without what is narrower than 2 × reach + 1 cells.

    A morphological opening. Below `bounds` lies the sample's surround, and above them it has
    climbed into a large object. There it takes its neighbours' level, or else the `rough` one.
    """
    axes = [axis for axis, reach in enumerate(reaches) if reach]
    if bounds[0] > -np.inf:
        levels = _without(xp, levels, levels < bounds[0], axes)
    missing, surface = xp.isnan(levels), levels
    for axis in axes:
        for before, after in _neighbours(xp, surface, axis, reaches[axis]):
            surface = xp.fmin(surface, xp.fmin(before, after))
    surface = xp.where(missing, np.nan, surface)
    for axis in axes:
        middle = surface
        for before, after in _neighbours(xp, middle, axis, reaches[axis]):
            # A slope goes on past the border; a plain opening would cut its top off.
            mirrored = xp.where(
                xp.isnan(before + after), middle + (middle - xp.fmin(before, after)), np.nan
            )
            surface = xp.fmax(xp.fmax(surface, mirrored), xp.fmax(before, after))
    surface = xp.minimum(surface, levels)
    if bounds[1] < np.inf:
        surface = _without(xp, surface, surface > bounds[1], axes)
    for axis in axes * _SMOOTHINGS:
        ((before, after),) = _neighbours(xp, surface, axis, 1)
        mean = before / 4 + after / 4 + surface / 2
        surface = xp.where(xp.isnan(mean), surface, mean)
    for axis in axes * _FILLED_CELLS:
        ((before, after),) = _neighbours(xp, surface, axis, 1)
        mean = xp.fmin(before, after) / 2 + xp.fmax(before, after) / 2
        surface = xp.where(xp.isnan(surface), mean, surface)
    return xp.where(xp.isnan(surface), rough, surface)


def _without(
    xp: ModuleType, levels: MemoryArray, cells: MemoryArray, axes: Sequence[int]
) -> MemoryArray:
    """With NaN at `cells` and next to them, where their blurred edge lies."""
    for axis in axes:
        ((before, after),) = _neighbours(xp, cells.astype(levels.dtype), axis, 1)
        cells = cells | (xp.fmax(before, after) > 0)
    return xp.where(cells, np.nan, levels)


def _neighbours(
    xp: ModuleType, values: MemoryArray, axis: int, reach: int
) -> Iterator[tuple[MemoryArray, MemoryArray]]:
    """The values at each distance before and after, with NaN beyond the ends."""
    length, leading = values.shape[axis], (slice(None),) * axis
    shape = (*values.shape[:axis], length + 2 * reach, *values.shape[axis + 1 :])
    padded = xp.full(shape, np.nan, values.dtype)
    padded[(*leading, slice(reach, reach + length))] = values
    for distance in range(1, reach + 1):
        before, after = (slice(at, at + length) for at in (reach - distance, reach + distance))
        yield padded[(*leading, before)], padded[(*leading, after)]
