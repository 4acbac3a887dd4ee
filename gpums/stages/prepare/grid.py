"""The background on a grid of cells that grow with the radius, so that the cost does not."""

import math
from collections.abc import Sequence
from functools import partial
from types import ModuleType

import numpy as np

from gpums.backend import Backend
from gpums.base.arrays import Array, Box, MemoryArray
from gpums.blocks.boxes import Input, Part, box_shape, relative
from gpums.blocks.floats import as_floats, float_dtype
from gpums.blocks.runner import Blocks, computed
from gpums.blocks.sample import scattered
from gpums.blocks.voxels import Voxels
from gpums.stages.prepare.geometry import each_axis
from gpums.stages.prepare.patch_statistics import Survey
from gpums.stages.prepare.shading import cell_levels, envelope, envelope_halo

_CELLS_A_RADIUS = 3
_CELL_SAMPLES = 64
_KEPT_BYTES = 1 << 26  # of a lazy image's grid; a larger one is worked out again on each pass


def background_grid(
    voxels: Voxels,
    radii: Sequence[float],
    sign: int,
    origin: int,
    found: Survey,
    padding: float | None,
) -> Array:
    """The background at the middle of each cell. `sign` is -1 for dark objects."""
    most, shape, reaches, picks = each_axis(_CELL_SAMPLES, radii), [], [], []
    for length, radius in zip(voxels.image.shape, radii, strict=True):
        cells = max(round(length / max(radius / _CELLS_A_RADIUS, min(radius, 2), 1)), 1)
        shape.append(cells)
        reaches.append(min(math.ceil(min(radius, length) * cells / length - 0.25), cells - 1))
        picks.append(scattered(length, cells * min(-(-length // cells), most)))
    dtype, lazy = float_dtype(voxels.dtype), voxels.is_lazy
    blocks = voxels.blocks(picks=tuple(picks), shape=tuple(shape), whole_axes=())
    levels = blocks.map(partial(_level_tile, sign, origin, padding), dtype)
    if lazy and levels.nbytes <= _KEPT_BYTES:
        levels = computed(levels)
    elif lazy:
        from gpums.blocks.lazy import cloned

        levels = cloned(levels)  # reads the image anew, or it would wait in memory for its halo
    function = partial(_envelope_tile, sign, reaches, found, tuple(shape))
    inputs = [Input(levels, tuple(map(envelope_halo, reaches)))]
    return Blocks(inputs, voxels.device, cpu_tile=1 << 20).map(function, dtype)


def _level_tile(
    sign: int,
    origin: int,
    padding: float | None,
    backend: Backend,
    box: Box,
    image: Part,
    mask: Part | None = None,
) -> MemoryArray:
    floats, cells = as_floats(backend.xp, image, mask, origin), box_shape(box)
    if padding is not None:
        floats = backend.xp.where(floats == padding, np.nan, floats)
    floats *= sign
    pairs = zip(cells, floats.shape, strict=True)
    floats = floats.reshape([size for count, picked in pairs for size in (count, picked // count)])
    floats = floats.transpose(*range(0, floats.ndim, 2), *range(1, floats.ndim, 2))
    return cell_levels(backend.xp, floats.reshape(*cells, -1))


@np.errstate(over="ignore", invalid="ignore")
def _envelope_tile(
    sign: int,
    reaches: list[int],
    found: Survey,
    cells: tuple[int, ...],
    backend: Backend,
    box: Box,
    levels: Part,
) -> MemoryArray:
    fallback = found.rough.at(backend.xp, places(levels.box, cells), levels.values.dtype)
    surface = envelope(backend.xp, levels.values, reaches, found.bounds, fallback)
    return surface[relative(box, levels.box)] * sign


def places(box: Box, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Where the elements in `box` lie along each axis of an array, from -1 to 1."""
    pairs = zip(box, shape, strict=True)
    return [(2 * np.arange(part.start, part.stop) + 1) / length - 1 for part, length in pairs]


def interpolated(
    xp: ModuleType, grid: Part, cells: tuple[int, ...], box: Box, shape: tuple[int, ...]
) -> MemoryArray:
    """The grid, linear between and beyond its `cells`, at the voxels in `box` of an image."""
    values = grid.values
    for axis in reversed(range(len(box))):  # the slow gather comes first, on few rows
        if 1 < cells[axis] < shape[axis]:
            at = (np.arange(box[axis].start, box[axis].stop) + 0.5) * cells[axis] / shape[
                axis
            ] - 0.5
            below = np.clip(np.floor(at), 0, cells[axis] - 2)
            index = xp.asarray(below.astype(np.intp) - grid.box[axis].start)
            share = (at - below).astype(values.dtype).reshape(-1, *[1] * (len(box) - axis - 1))
            rise = xp.diff(values, axis=axis).take(index, axis)
            rise *= xp.asarray(share)
            rise += values.take(index, axis)
            values = rise
    return values
