"""From an image of any size to a coarse grid of cells, and from the cells to a mask of voxels."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from gpums.backend import Backend, to_host
from gpums.base.arrays import Box, MemoryArray, Shape
from gpums.blocks.boxes import Input, Part, box_shape
from gpums.blocks.runner import computed
from gpums.blocks.sample import spread
from gpums.blocks.voxels import Voxels, usable
from gpums.stages.prepare.grid import interpolated

_CELLS = {2: 1 << 16, 3: 1 << 19}  # of one frame, by its number of axes
_PICKS = {2: 4, 3: 2}  # voxels of a cell along each axis
_ALL_CELLS = 1 << 23  # of a long series
_FEWEST_CELLS = 1 << 14  # of one frame in it
_FINEST = 1.5  # voxels along a cell, which averages some noise away
_HUGE = 1e300  # sums over a cell stay finite
FULL = 255  # the cover of a cell that is wholly in the sample
_INSIDE = 0.65 * FULL  # past half height, so that the blurred surface adds no false pores


def cell_shape(shape: Shape, spatial: Shape) -> Shape:
    """How many cells along each axis. Those of a long, thin view are long too."""
    frames = math.prod(shape) // math.prod(shape[axis] for axis in spatial)
    left = float(min(_CELLS[len(spatial)], max(_ALL_CELLS // frames, _FEWEST_CELLS)))
    cells, axes = list(shape), sorted(spatial, key=shape.__getitem__)
    for done, axis in enumerate(axes):
        roots = [math.sqrt(shape[later]) for later in axes[done:]]
        wanted = roots[0] * (left / math.prod(roots)) ** (1 / len(roots))
        cells[axis] = math.ceil(min(wanted, shape[axis] / _FINEST))
        left /= cells[axis]
    return tuple(cells)


def cell_means(voxels: Voxels, spatial: Shape) -> np.ndarray:
    """The mean of a few voxels of each cell, over all channels. NaN where none is usable."""
    cells = cell_shape(voxels.voxel_shape, spatial)
    picks = tuple(
        spread(length, count * min(-(-length // count), _PICKS[len(spatial)]))
        if axis in spatial
        else np.arange(length)
        for axis, (length, count) in enumerate(zip(voxels.image.shape, cells, strict=True))
    )
    blocks = voxels.blocks(picks=picks, shape=cells, seconds_per_voxel=0, device="auto")
    means = blocks.map(partial(_mean_tile, voxels.ignore, voxels.channel_axes), float)
    return to_host(computed(means))


@np.errstate(invalid="ignore")
def _mean_tile(
    ignore: np.generic | None,
    channel_axes: Shape,
    backend: Backend,
    box: Box,
    image: Part,
    mask: Part | None = None,
) -> MemoryArray:
    xp = backend.xp
    known = usable(xp, image.values, mask and mask.values, ignore, channel_axes)
    sums = xp.where(known, image.values.astype(float).clip(-_HUGE, _HUGE), 0)
    counts = known.astype("u4")
    for axis, cells in enumerate(box_shape(box)):  # in a fixed order, so that all devices agree
        each = sums.shape[axis] // cells
        picks = [(slice(None),) * axis + (slice(first, None, each),) for first in range(each)]
        sums, counts = (sum((a[at] for at in picks[1:]), a[picks[0]]) for a in (sums, counts))
    return sums / counts


def masked(voxels: Voxels, cover: np.ndarray) -> Voxels:
    """The voxels without those that the cells' `cover`, from 0 to `FULL`, leaves out."""
    shape = voxels.voxel_shape
    halo = tuple(int(cells < length) for cells, length in zip(cover.shape, shape, strict=True))
    blocks = voxels.blocks(shape=shape, seconds_per_voxel=0, device="auto", cpu_tile=1 << 18)
    image, *mask = blocks.inputs
    blocks = replace(blocks, inputs=[image, Input(cover, halo), *mask])
    return replace(voxels, mask=blocks.map(partial(_inside_tile, cover.shape, shape), bool))


def _inside_tile(
    cells: Shape,
    shape: Shape,
    backend: Backend,
    box: Box,
    _: Part,
    cover: Part,
    mask: Part | None = None,
) -> MemoryArray:
    grid = Part(cover.values.astype("f4"), cover.box)
    inside = interpolated(backend.xp, grid, cells, box, shape) > _INSIDE
    return inside if mask is None else inside & mask.values.astype(bool)
