"""Shading: the slowly varying level of the background, and how contrast follows it.

Objects are bright here; callers negate an image with dark ones. NaN marks what is missing.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpums.backend.types import Array

MAX_GAIN = 4.0  # contrast is stretched or shrunk by at most this
_BACKGROUND_SHARE = 0.25  # the quantile of a cell that stands for its background
_FILLED_CELLS = 3
_SMOOTHINGS = 2
_GROUPS = 5


def cell_levels(xp: Any, cells: Array) -> Array:
    """A low quantile along the last axis: above noise and dead pixels, below objects."""
    ordered = xp.sort(cells, -1)  # NaN goes last
    usable = (~xp.isnan(ordered)).sum(-1, keepdims=True)
    return xp.take_along_axis(ordered, (usable * _BACKGROUND_SHARE).astype(np.intp), -1)[..., 0]


def envelope_halo(reach: int) -> int:
    """How many cells away `envelope` looks."""
    return reach and 2 * reach + 1 + _SMOOTHINGS + _FILLED_CELLS


def envelope(xp: Any, levels: Array, reaches: Sequence[int], ceiling: float, usual: float) -> Array:
    """The smooth surface under `levels`, without what is narrower than 2 × reach + 1 cells.

    A morphological opening. Where that passes `ceiling` it has climbed into a large object, and
    takes its neighbours' level, or else the `usual` one.
    """
    axes = [axis for axis, reach in enumerate(reaches) if reach]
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
    if ceiling < np.inf:
        in_object = surface > ceiling
        for axis in axes:  # the next cells hold its blurred edge
            ((before, after),) = _neighbours(xp, in_object.astype(surface.dtype), axis, 1)
            in_object = in_object | (xp.fmax(before, after) > 0)
        surface = xp.where(in_object, np.nan, surface)
    for axis in axes * _SMOOTHINGS:
        ((before, after),) = _neighbours(xp, surface, axis, 1)
        mean = before / 4 + after / 4 + surface / 2
        surface = xp.where(xp.isnan(mean), surface, mean)
    for axis in axes * _FILLED_CELLS:
        ((before, after),) = _neighbours(xp, surface, axis, 1)
        mean = xp.fmin(before, after) / 2 + xp.fmax(before, after) / 2
        surface = xp.where(xp.isnan(surface), mean, surface)
    return xp.where(xp.isnan(surface), usual, surface)


def _neighbours(xp: Any, values: Array, axis: int, reach: int) -> Iterator[tuple[Array, Array]]:
    """The values at each distance before and after, with NaN beyond the ends."""
    length, leading = values.shape[axis], (slice(None),) * axis
    shape = (*values.shape[:axis], length + 2 * reach, *values.shape[axis + 1 :])
    padded = xp.full(shape, np.nan, values.dtype)
    padded[(*leading, slice(reach, reach + length))] = values
    for distance in range(1, reach + 1):
        before, after = (slice(at, at + length) for at in (reach - distance, reach + distance))
        yield padded[(*leading, before)], padded[(*leading, after)]


def has_bright_objects(patches: np.ndarray) -> bool:
    """Objects are the minority in their neighbourhood, so they skew it towards their side."""
    away = patches - _quantile(patches, 0.5)[:, None]
    size = np.nanquantile(np.abs(away), 0.998)  # keeps hot pixels from outvoting the objects
    away = np.clip(away, -size, size) / (size or 1)
    return bool(np.nansum((away - np.nanmean(away, 1, keepdims=True)) ** 3) >= 0)


class Survey(NamedTuple):
    """What a sample of neighbourhoods says about an image's shading."""

    level: float  # of the typical background
    gain: float  # contrast goes with 1 + gain × (background - level)
    ceiling: float  # anything flat above this is a large object


def survey(patches: np.ndarray, bright: bool) -> Survey:
    """From (patches, voxels), none of them all NaN, and negated unless `bright`."""
    floors = _quantile(patches, 0.1)
    contrasts = _quantile(patches, 0.98) - floors
    # Only a patch with an object's edge in it is sure to show the background.
    telling = contrasts >= np.quantile(contrasts, 0.95) / MAX_GAIN
    order = np.argsort(floors[telling], kind="stable")
    levels, contrasts = floors[telling][order], contrasts[telling][order]
    level = float(np.median(levels))
    groups = np.array_split(np.arange(len(levels)), min(_GROUPS, len(levels)))
    x = np.array([np.median(levels[group]) for group in groups])
    y = np.array([np.quantile(contrasts[group], 0.75) for group in groups])
    gain = _gain(x - level, y) if len(levels) >= 2 * _GROUPS else 0.0
    # More light raises the background and the contrast together.
    gain = max(gain, 0) if bright else min(gain, 0)
    return Survey(level, gain, _ceiling(floors, float(np.quantile(levels, 0.9)), float(y[-1])))


def _gain(levels: np.ndarray, contrasts: np.ndarray) -> float:
    """The relative slope of contrast against level, if they clearly lie on a line."""
    if not np.ptp(levels) or not np.ptp(contrasts):
        return 0.0
    x, y = levels / np.ptp(levels), contrasts / contrasts.max()
    if abs(np.corrcoef(x, y)[0, 1]) < 0.9 or np.ptp(levels) < 0.03 * contrasts.mean():
        return 0.0
    slope, middle = np.polyfit(x, y, 1)
    return float(slope / middle / np.ptp(levels)) if middle > 0 else 0.0


def _ceiling(floors: np.ndarray, top: float, contrast: float) -> float:
    """Shading passes through every level on its way, but a large object leaves a gap."""
    beyond = np.count_nonzero(floors > top + 0.6 * contrast)
    between = np.count_nonzero(floors > top + 0.25 * contrast) - beyond
    return top + 0.4 * contrast if contrast and 4 * between < beyond else np.inf


def _quantile(patches: np.ndarray, share: float) -> np.ndarray:
    usable = np.count_nonzero(~np.isnan(patches), 1)
    return np.sort(patches, 1)[np.arange(len(patches)), (usable * share).astype(int)]
