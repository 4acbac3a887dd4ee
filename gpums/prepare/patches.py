"""Small boxes from all over an image: a bounded sample that keeps neighbours together."""

import math
from collections.abc import Sequence

import numpy as np

from gpums.execution.voxels import Voxels
from gpums.prepare.values import around_usable, sample

_SAMPLE_VOXELS = 1 << 18
_ENOUGH_SHARE = 1 / 64  # usable; with less, the sample has mostly missed a small mask


def patches_of(
    voxels: Voxels, sides: Sequence[int], counts: Sequence[int], origin: int
) -> np.ndarray:
    """(patches, *counts) floats, with NaN where left out.

    Along each axis, a patch has up to `counts` voxels spread over `sides`. Indices alone choose
    them, so chunks and devices do not matter.
    """
    patches = _patches(voxels, sides, counts, origin)
    if np.isfinite(patches).mean() < _ENOUGH_SHARE:
        return _patches(around_usable(voxels), sides, counts, origin)
    return patches


def _patches(
    voxels: Voxels, sides: Sequence[int], counts: Sequence[int], origin: int
) -> np.ndarray:
    shape = voxels.image.shape
    sides = [min(side, length) for side, length in zip(sides, shape, strict=True)]
    counts = [min(count, side) for count, side in zip(counts, sides, strict=True)]
    # More patches than this would overlap by over a half.
    room = [2 * (length - side) // side + 1 for length, side in zip(shape, sides, strict=True)]
    left, picks = _SAMPLE_VOXELS / math.prod(counts), {}
    for done, axis in enumerate(np.argsort(room, kind="stable").tolist()):
        number = min(room[axis], shape[axis], math.ceil(left ** (1 / (len(shape) - done))))
        left = max(left / number, 1)
        starts = (2 * np.arange(number) + 1) * (shape[axis] - sides[axis] + 1) // (2 * number)
        picks[axis] = np.add.outer(starts, scattered(sides[axis], counts[axis]))
    ordered = [picks[axis] for axis in range(len(shape))]
    values = sample(voxels, [along.ravel() for along in ordered], origin)
    values = values.reshape([size for along in ordered for size in along.shape])
    outer, inner = range(0, values.ndim, 2), range(1, values.ndim, 2)
    return values.transpose(*outer, *inner).reshape(-1, *counts)


def scattered(length: int, count: int) -> np.ndarray:
    """An index from each of `count` equal parts of `length`, at no period that an image shares."""
    parts = np.arange(count)
    return ((parts + parts * 0.6180339887498949 % 1) * (length / count)).astype(np.intp)
