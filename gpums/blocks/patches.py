"""A bounded sample of whole neighbourhoods, on the host.

Indices alone choose it. Saved models sample the image that they are applied to, so the choice must
stay as it is.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from gpums.backend import take, to_host
from gpums.base.arrays import Array, Box, MemoryArray, Shape
from gpums.blocks.boxes import box_shape, box_start, whole
from gpums.blocks.runner import is_lazy
from gpums.blocks.sample import usable_box
from gpums.blocks.voxels import Voxels, usable

_SIDES = {2: (48, 48), 3: (16, 24, 24)}  # by the number of spatial axes
_LAYERS = {2: 12, 3: 6}  # patches share their slices, so that few of a file's pages are read
_STEPS = 0.5698402909980532, 0.7548776662466927  # of the R2 sequence, which covers a plane evenly
_GOLDEN = 0.6180339887498949
_ENOUGH_SHARE = 1 / 16  # usable; with less, the patches have mostly missed a small mask


class Neighbourhoods(NamedTuple):
    values: np.ndarray  # (patches, z, y, x), in the image's dtype
    usable: np.ndarray | None  # None if all are
    corners: np.ndarray  # (patches, 3): where each starts along z, y and x
    shape: Shape  # of the image along z, y and x


def sample_neighbourhoods(voxels: Voxels, axes: Sequence[int], size: int) -> Neighbourhoods:
    """Patches that span the two or three `axes`, with about `size` voxels in all."""
    found = _within(whole(voxels.image.shape), voxels, axes, size)
    if found.usable is not None and found.usable.mean() < _ENOUGH_SHARE:
        return _within(usable_box(voxels), voxels, axes, size)
    return found


def _within(box: Box, voxels: Voxels, axes: Sequence[int], size: int) -> Neighbourhoods:
    lengths, image = box_shape(box), voxels.image
    is_small = math.prod(lengths) <= 1.7 * size
    sides = np.ones(len(box), int)
    sides[axes] = np.minimum(np.take(lengths, axes), size if is_small else _SIDES[len(axes)])
    free = np.subtract(lengths, sides) + 1
    if is_small:
        corners = np.indices(free.tolist()).reshape(len(box), -1).T
    else:
        corners = _corners(free, axes, max(size // math.prod(sides), 2))
    corners = corners + box_start(box)
    values, mask = _boxes(image, corners, sides).astype(voxels.dtype, copy=False), None
    if voxels.mask is not None:
        spans = np.greater(voxels.mask.shape, 1)
        mask = _boxes(voxels.mask, corners * spans, np.where(spans, sides, 1)) != 0
    inside = None
    shape = (len(corners), *[1, *sides[axes]][-3:])
    if mask is not None or voxels.ignore is not None or values.dtype.kind == "f":
        inside = usable(np, values, mask, voxels.ignore, ()).reshape(shape)
    return Neighbourhoods(
        np.ascontiguousarray(values.reshape(shape)),
        None if inside is None or inside.all() else inside,
        np.column_stack([0 * corners[:, 0], corners[:, axes]])[:, -3:],
        (1, *(image.shape[axis] for axis in axes))[-3:],
    )


def _boxes(array: Array, corners: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Boxes of the array, stacked on the host."""
    if is_lazy(array):
        from gpums.blocks import lazy

        return lazy.gather_boxes(array, corners, tuple(sides.tolist()))
    if isinstance(array, np.ndarray):
        return np.lib.stride_tricks.sliding_window_view(array, tuple(sides))[tuple(corners.T)]
    index = list(map(np.add.outer, corners.T, np.ix_(*map(np.arange, sides))))
    return to_host(take(cast(MemoryArray, array), index))


def _corners(free: np.ndarray, axes: Sequence[int], count: int) -> np.ndarray:
    """Evenly spread, the first and the last in opposite corners of the image."""
    numbers, layers = np.arange(count), _LAYERS[len(axes)]
    layer = numbers * layers // count
    places = np.empty((len(free), count))
    across = [axis for axis in range(len(free)) if axis not in axes[-2:]]
    for turn, axis in enumerate(sorted(across, key=lambda axis: (free[axis] == 1, -axis))):
        places[axis] = layer * turn * _GOLDEN % 1 if turn else layer / (layers - 1)
    places[axes[-2:]] = np.outer(_STEPS, numbers) % 1 * 1.06 - 0.03  # some lie on the border
    places[:, 0], places[:, -1] = 0, 1
    return np.rint(places.clip(0, 1).T * (free - 1)).astype(np.intp)
