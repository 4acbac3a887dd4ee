"""What preparation does to an image's values before any step."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from gpums.backend import Backend
from gpums.base.arrays import Box, MemoryArray
from gpums.blocks.boxes import Part
from gpums.blocks.sample import gather, spread
from gpums.blocks.voxels import Voxels
from gpums.stages.grey.histogram import EXACT_INTEGERS

_ORIGIN_SAMPLES = 1 << 12


def origin_of(voxels: Voxels) -> int:
    """What to subtract so that float64 can tell the image's whole numbers apart."""
    if voxels.dtype.kind == "f" or voxels.dtype.itemsize < 8:
        return 0
    each = math.ceil(_ORIGIN_SAMPLES ** (1 / voxels.image.ndim))
    values, mask = gather(voxels, np.ix_(*(spread(length, each) for length in voxels.image.shape)))
    values = np.sort(values if mask is None else values * mask, None)
    values = values[values != 0]
    middle = int(values[len(values) // 2]) if len(values) else 0
    return middle if abs(middle) > EXACT_INTEGERS >> 12 else 0


def with_ignored_masked(voxels: Voxels) -> Voxels:
    """`ignore` as part of the mask, because a prepared value may come to equal it."""
    if voxels.ignore is None:
        return voxels
    blocks = voxels.blocks(shape=voxels.voxel_shape, device="auto", seconds_per_voxel=0)
    mask = blocks.map(partial(_not_ignored, voxels.ignore, voxels.channel_axis), bool)
    return replace(voxels, mask=mask, ignore=None)


def _not_ignored(
    ignore: np.generic,
    channel_axis: int | None,
    backend: Backend,
    _: Box,
    image: Part,
    mask: Part | None = None,
) -> MemoryArray:
    usable = image.values != ignore
    usable = usable if channel_axis is None else usable.any(channel_axis, keepdims=True)
    return usable if mask is None else usable & mask.values.astype(bool)
