"""Small boxes from all over an image: a bounded sample that keeps neighbours together."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpums.blocks.voxels import Voxels
from gpums.stages.prepare.values import sample, usable_box

_SAMPLE_VOXELS = 1 << 18
_ENOUGH_SHARE = 1 / 64  # usable; with less, the sample has mostly missed a small mask


class Patches(NamedTuple):
    values: np.ndarray  # (patches, *voxels along each axis): floats, NaN where left out
    corners: np.ndarray  # (patches, axes): where each patch starts in the image
    offsets: np.ndarray  # (voxels, axes): where its voxels lie from there


def patches_of(voxels: Voxels, sides: Sequence[int], counts: Sequence[int], origin: int) -> Patches:
    """Patches with up to `counts` voxels spread over `sides` along each axis.

    Indices alone choose them, so chunks and devices do not matter.
    """
    patches = _within(
        [range(length) for length in voxels.image.shape], voxels, sides, counts, origin
    )
    if np.isfinite(patches.values).mean() < _ENOUGH_SHARE:
        return _within(usable_box(voxels), voxels, sides, counts, origin)
    return patches


def _within(
    box: list[range], voxels: Voxels, sides: Sequence[int], counts: Sequence[int], origin: int
) -> Patches:
    sides = [min(side, len(along)) for side, along in zip(sides, box, strict=True)]
    offsets = [scattered(side, min(count, side)) for count, side in zip(counts, sides, strict=True)]
    free = [len(along) - side + 1 for along, side in zip(box, sides, strict=True)]
    # More patches than this would overlap by over a half.
    room = [min(2 * ends // side + 1, ends) for ends, side in zip(free, sides, strict=True)]
    left, corners = _SAMPLE_VOXELS / math.prod(map(len, offsets)), [np.empty(0)] * len(box)
    for done, axis in enumerate(np.argsort(room, kind="stable").tolist()):
        number = min(room[axis], math.ceil(left ** (1 / (len(box) - done))))
        left = max(left / number, 1)
        corners[axis] = box[axis].start + (2 * np.arange(number) + 1) * free[axis] // (2 * number)
    picks = list(map(np.add.outer, corners, offsets))
    values = sample(voxels, [along.ravel() for along in picks], origin)
    values = values.reshape([size for along in picks for size in along.shape])
    values = values.transpose(*range(0, values.ndim, 2), *range(1, values.ndim, 2))
    return Patches(values.reshape(-1, *map(len, offsets)), _grid(corners), _grid(offsets))


def _grid(indices: list[np.ndarray]) -> np.ndarray:
    return np.stack(np.meshgrid(*indices, indexing="ij"), -1).reshape(-1, len(indices))


def scattered(length: int, count: int) -> np.ndarray:
    """An index from each of `count` equal parts of `length`, at no period that an image shares."""
    parts = np.arange(count)
    return ((parts + parts * 0.6180339887498949 % 1) * (length / count)).astype(np.intp)


def each_axis(samples: int, radii: Sequence[float]) -> int:
    """How many along each spatial axis make about `samples` in all."""
    return round(samples ** (1 / max(sum(map(bool, radii)), 1)))
