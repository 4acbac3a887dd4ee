"""Leave out padding: a constant frame, or the corners of a reconstruction."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import ClassVar, Self

import numpy as np

from gpums.backend import Backend
from gpums.base.arrays import Box, MemoryArray
from gpums.base.errors import GpumsError
from gpums.base.text import number
from gpums.blocks.boxes import Part, relative
from gpums.blocks.inputs import stored_value
from gpums.blocks.patches import Neighbourhoods, sample_neighbourhoods
from gpums.blocks.sample import gather, scattered
from gpums.blocks.voxels import Voxels
from gpums.stages.prepare.geometry import VoxelSize, free_axes, spatial_axes
from gpums.stages.stage import Step

_RUN = 6  # equal voxels along the border, from a corner, make a value worth a closer look
_SAMPLE = 1 << 18
_POINTS = 1 << 10
_DEPTH = 4  # an abrupt edge is nearly as high in its first voxel as this far in
_ABRUPT = 0.45
_STRAYS = 4  # padding outnumbers the lone voxels of its value by this much
_ENCLOSED = 0.3  # of the padding, and of the data: how much padding their convex hull may hold
_STRAY_SHARE = 0.001
_CLIPPED = 0.25  # of the data's mean distance from the value: a lower edge is within the noise
_DIRECTIONS = np.array(
    [way for way in itertools.product(range(-2, 3), repeat=3) if math.gcd(*way) == 1]
)


@dataclass(frozen=True)
class Padding(Step):
    kind: ClassVar[str] = "padding"

    value: int | float
    in_data: bool  # the data have this value too, so only squares of 3 × 3 of it are left out

    @classmethod
    def plan(cls, sources: Sequence[Voxels], spacing: VoxelSize) -> "Padding | None":
        """The step, if all the sources have the same padding."""
        if any(each.channel_axis is not None or each.ignore is not None for each in sources):
            return None
        found = []
        for source in sources:
            found.append(_padding_of(source, spatial_axes(source, spacing)))
            if found[-1] is None or found[-1].value != found[0].value:  # type: ignore[union-attr]
                return None
        return max(filter(None, found), key=lambda step: step.in_data)

    def apply(self, voxels: Voxels) -> Voxels:
        value, plane = stored_value(self.value, voxels.image.dtype), free_axes(voxels)[-2:]
        if value is None or not self.in_data:
            return replace(voxels, ignore=value)
        halo = tuple(2 * (axis in plane) for axis in range(voxels.image.ndim))
        blocks = voxels.blocks(halo, scratch_bytes=4, cpu_tile=1 << 20)
        return replace(voxels, mask=blocks.map(partial(_data_tile, value, plane), bool))

    def decisions(self) -> list[str]:
        return [f"padding: the constant {number(self.value)} around the data gets label 0"]

    def checked(self) -> Self:
        if not math.isfinite(self.value):
            raise GpumsError(f"there is a bad value: {self}")
        return self


def _data_tile(
    value: np.generic,
    plane: list[int],
    backend: Backend,
    box: Box,
    image: Part,
    mask: Part | None = None,
) -> MemoryArray:
    data = ~_squares(backend.xp, image.values == value, plane)
    if mask is not None:
        data &= mask.values.astype(bool)
    return data[relative(box, image.box)]


def _squares(xp: ModuleType, marked: MemoryArray, plane: Sequence[int]) -> MemoryArray:
    """An opening by 3 × 3, in which all beyond the border counts as marked."""
    marked = xp.pad(
        marked, [(2 * (a in plane),) * 2 for a in range(marked.ndim)], constant_values=1
    )
    for combine, axis in itertools.product((xp.logical_and, xp.logical_or), plane):
        along = marked.swapaxes(0, axis)
        marked = combine(combine(along[2:], along[:-2]), along[1:-1]).swapaxes(0, axis)
    return marked


def _padding_of(voxels: Voxels, axes: list[int]) -> Padding | None:
    values = _corner_values(voxels, axes) if axes else []
    sample = sample_neighbourhoods(voxels, axes, _SAMPLE) if values else None
    return next(filter(None, (_judged(sample, value) for value in values if sample)), None)


def _corner_values(voxels: Voxels, axes: list[int]) -> list[np.generic]:
    """Those of the first and the last voxel, where they go on along a border."""
    shape = voxels.image.shape
    index = np.zeros((len(shape), 2, 2, _RUN), np.intp)  # by corner and border
    index[axes[-1], :, 0] = index[axes[-2], :, 1] = np.arange(_RUN)
    index[:, 1] = np.reshape(shape, (-1, 1, 1)) - 1 - index[:, 1]
    values, _ = gather(voxels, list(index))
    runs = (values == values[..., :1]).all(2).any(1)
    return list(dict.fromkeys(values[runs, 0, 0]))


@np.errstate(over="ignore", invalid="ignore")
def _judged(sample: Neighbourhoods, value: np.generic) -> Padding | None:
    values, equal = sample.values, sample.values == value
    data = ~equal if sample.usable is None else ~equal & sample.usable
    equal = equal if sample.usable is None else equal & sample.usable
    padding = _squares(np, equal, (2, 3))
    count, padded, strays = (int(np.count_nonzero(m)) for m in (data, padding, equal & ~padding))
    if not count or padded <= _STRAYS * strays:
        return None
    if 2 * np.count_nonzero(data[..., 1:] & (values[..., 1:] == values[..., :-1])) > count:
        return None  # a mask or a phantom, with no noise
    inner, outer = (_projected(sample, marked) for marked in (data, padding))
    if (outer < inner.max(0)).all(1).mean() * padded > _ENCLOSED * min(count, padded):
        return None
    first, deep = _edge_heights(values, padding, data, float(value))
    if not first > _ABRUPT * deep:
        return None
    offsets = values[data][::16].astype(float) - float(value)
    if strays > _STRAY_SHARE * count and not offsets.min() < 0 < offsets.max():
        first, _ = _edge_heights(values, equal & ~padding, data, float(value))
        if first < _CLIPPED * np.abs(offsets).mean():
            return None  # noise is clipped at this value
        strays = 0  # they are as abrupt, so the same mask made them
    return Padding(value.item(), bool(strays))


def _edge_heights(
    values: np.ndarray, padding: np.ndarray, data: np.ndarray, value: float
) -> tuple[float, float]:
    """How far from `value` the data typically are beside the padding, and further in."""
    first, deep = [], []
    for axis, way in itertools.product((1, 2, 3), (1, -1)):
        own, out, inside = (each.swapaxes(0, axis)[::way] for each in (values, padding, data))
        edge = out[:-_DEPTH] & inside[1 : 1 - _DEPTH] & inside[_DEPTH:]
        first.append(own[1 : 1 - _DEPTH][edge])
        deep.append(own[_DEPTH:][edge])
    near, far = (np.abs(np.concatenate(each).astype(float) - value) for each in (first, deep))
    return (float(np.median(near)), float(np.median(far))) if len(near) else (0, 0)


def _projected(sample: Neighbourhoods, marked: np.ndarray) -> np.ndarray:
    """How far some of the marked voxels lie in each direction."""
    numbers = np.flatnonzero(marked)
    numbers = numbers[scattered(len(numbers), min(len(numbers), _POINTS))]
    patch, *within = np.unravel_index(numbers, marked.shape)
    places = (sample.corners[patch] + np.transpose(within)) / sample.shape
    return places @ _DIRECTIONS[(_DIRECTIONS[:, 0] == 0) | (sample.shape[0] > 1)].T
