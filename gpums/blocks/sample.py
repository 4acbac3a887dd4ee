"""A bounded sample of an image, on the host.

Indices alone choose it, so it never depends on chunks, threads, memory order or the device. Of a
lazy image only the chunks that hold some of it are read, and from a GPU it comes in one copy.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from gpums.backend import Backend, take, to_host
from gpums.base.arrays import Array, Box, MemoryArray, Shape
from gpums.blocks.boxes import Part, box_start, runs_between, whole
from gpums.blocks.floats import as_floats
from gpums.blocks.runner import is_lazy
from gpums.blocks.voxels import Voxels, usable

_ENOUGH_SHARE = 1 / 64  # usable; with less, the patches have mostly missed a small mask
_MAX_GATHERED = 1 << 24  # values; past it, searching for the usable voxels is quicker


class Patches(NamedTuple):
    values: np.ndarray  # (patches, *voxels along each axis): float64, NaN where left out
    corners: np.ndarray  # (patches, axes): where each patch starts in the image
    offsets: np.ndarray  # (voxels, axes): where its voxels lie from there


def gather(voxels: Voxels, index: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
    """The image's values and the mask's at `index`, which has an array for each axis."""
    values = _gathered(voxels.image, index).astype(voxels.dtype, copy=False)
    if voxels.mask is None:
        return values, None
    pairs = zip(index, voxels.mask.shape, strict=True)
    index = [along if length > 1 else np.zeros([1] * along.ndim, int) for along, length in pairs]
    return values, _gathered(voxels.mask, index) != 0


def _gathered(array: Array, index: Sequence[np.ndarray]) -> np.ndarray:
    if not is_lazy(array):
        return to_host(take(cast(MemoryArray, array), index))
    from gpums.blocks import lazy

    return lazy.gather(array, index)


def sample_patches(
    voxels: Voxels,
    sides: Sequence[int],
    counts: Sequence[int] | None = None,
    origin: int = 0,
    size: int = 1 << 18,
) -> Patches:
    """Boxes of `sides` on a grid over the image, with about `size` values in all, less `origin`.

    With `counts`, a patch holds only that many scattered indices along each axis. A patch has all
    the channels. Where a mask leaves few voxels, the grid covers just the box around them.

    Saved models sample the image that they are applied to, so the choice must stay as it is.
    """
    shape, sides, counts = voxels.image.shape, list(sides), list(counts or sides)
    for axis in voxels.channel_axes:
        sides[axis] = counts[axis] = shape[axis]
    patches = _patches_in(whole(shape), voxels, sides, counts, origin, size)
    if np.isfinite(patches.values).mean() < _ENOUGH_SHARE:
        return _patches_in(usable_box(voxels), voxels, sides, counts, origin, size)
    return patches


def _patches_in(
    box: Box, voxels: Voxels, sides: list[int], counts: list[int], origin: int, size: int
) -> Patches:
    lengths = [part.stop - part.start for part in box]
    sides = list(map(min, sides, lengths))
    offsets = [scattered(side, min(count, side)) for count, side in zip(counts, sides, strict=True)]
    free = [length - side + 1 for length, side in zip(lengths, sides, strict=True)]
    # More patches than this would overlap by over a half.
    room = [min(2 * ends // side + 1, ends) for ends, side in zip(free, sides, strict=True)]
    left, starts = size / math.prod(map(len, offsets)), [np.empty(0)] * len(box)
    for done, axis in enumerate(np.argsort(room, kind="stable").tolist()):
        number = min(room[axis], math.ceil(left ** (1 / (len(box) - done))))
        left = max(left / number, 1)
        starts[axis] = box[axis].start + spread(free[axis], number)
    corners = _grid(starts)
    index = list(map(np.add.outer, corners.T, np.ix_(*offsets)))
    values, mask = gather(voxels, index)
    inside = usable(np, values, mask, voxels.ignore, tuple(a + 1 for a in voxels.channel_axes))
    floats = as_floats(np, Part(values, box), None if inside.all() else Part(inside, box), origin)
    return Patches(floats.astype(float, order="C"), corners, _grid(offsets))


def _grid(indices: list[np.ndarray]) -> np.ndarray:
    return np.stack(np.meshgrid(*indices, indexing="ij"), -1).reshape(-1, len(indices))


def spread(length: int, count: int) -> np.ndarray:
    """The middle index of each of `count` equal parts of `length`."""
    return (2 * np.arange(count) + 1) * length // (2 * count)


def scattered(length: int, count: int) -> np.ndarray:
    """An index from each of `count` equal parts of `length`, at no period that an image shares."""
    parts = np.arange(count)
    return ((parts + parts * 0.6180339887498949 % 1) * (length / count)).astype(np.intp)


def usable_box(voxels: Voxels) -> Box:
    """The smallest box that holds every usable voxel; the whole image if there is none."""
    extent = partial(_usable_extent, voxels.ignore, voxels.channel_axes)
    found = voxels.blocks(scratch_bytes=4, cpu_tile=1 << 20).reduce(extent, _joint_extent)
    if not len(found):
        return whole(voxels.image.shape)
    ends = zip(found.min(0).tolist(), found.max(0).tolist(), voxels.image.shape, strict=True)
    return tuple(
        slice(0, length) if axis == voxels.channel_axis else slice(first, last + 1)
        for axis, (first, last, length) in enumerate(ends)
    )


def _usable_extent(
    ignore: np.generic | None,
    channel_axes: Shape,
    backend: Backend,
    box: Box,
    image: Part,
    mask: Part | None = None,
) -> np.ndarray:
    """Rows with the lowest and the highest index of the tile's usable voxels, or none."""
    inside = usable(backend.xp, image.values, mask and mask.values, ignore, channel_axes)
    ends = []
    for axis, part in enumerate(box):
        others = tuple(other for other in range(len(box)) if other != axis)
        seen = np.flatnonzero(to_host(backend.xp.any(inside, others) if others else inside))
        if not len(seen):
            return np.empty((0, len(box)), int)
        ends.append(seen[[0, -1]] + part.start)
    return np.transpose(ends)


def _joint_extent(extents: list[np.ndarray]) -> np.ndarray:
    ends = np.concatenate(extents)
    return np.array([ends.min(0), ends.max(0)]) if len(ends) else ends


def sample_voxels(sources: Sequence[Voxels], wanted: int) -> list[np.ndarray]:
    """For each fit, about `wanted` usable voxels from all `sources`, as (voxels, channels).

    A fit's voxels are numbered in C order and cut into equal runs, and a hash picks one of each
    run. Unlike a grid, that meets thin lines.
    """
    fits, channels = math.prod(sources[0].fit_shape), sources[0].channels or 1
    total = sum(source.image.size for source in sources) // (fits * channels)
    runs = np.full(fits, -(-total // wanted))  # their length; 0 once a fit has enough
    samples = [np.empty((0, channels), sources[0].dtype)] * fits
    while runs.any():
        found = [_picked_voxels(source, runs) for source in sources]
        for fit in np.flatnonzero(runs).tolist():
            samples[fit] = np.concatenate([by_fit[fit] for by_fit in found])
            # Where a mask leaves few, look again more closely.
            count, run = len(samples[fit]), int(runs[fit])
            runs[fit] = (
                0 if run == 1 or 3 * count >= wanted else max(run * (count + 3) // wanted, 1)
            )
    return samples


def _picked_voxels(voxels: Voxels, runs: np.ndarray) -> list[np.ndarray]:
    shape, channels = voxels.voxel_shape, voxels.channels or 1
    order = (*voxels.fit_axes, *(a for a in range(len(shape)) if a not in voxels.fit_axes))
    lengths, a_fit = [shape[axis] for axis in order], math.prod(shape) // len(runs)
    if (a_fit // runs[runs > 0]).sum() * channels > _MAX_GATHERED:
        search = partial(_usable_picks, voxels.ignore, voxels.channel_axes, order, lengths, runs)
        numbers = np.sort(voxels.blocks(scratch_bytes=12).reduce(search, np.concatenate))
    else:
        picks = {run: _picks(np.arange(-(-a_fit // run)), run) for run in set(runs.tolist()) - {0}}
        picks = {run: within[within < a_fit] for run, within in picks.items()}
        numbers = np.concatenate([fit * a_fit + picks[runs[fit]] for fit in np.flatnonzero(runs)])
    places = dict(zip(order, np.unravel_index(numbers, lengths), strict=True))
    index = [
        np.arange(channels)[None] if axis == voxels.channel_axis else places[axis][:, None]
        for axis in range(len(shape))
    ]
    values, mask = gather(voxels, index)
    if not (inside := usable(np, values, mask, voxels.ignore, (1,))).all():
        values, numbers = values[kept := inside.all(1)], numbers[kept]
    return np.split(values, numbers.searchsorted(np.arange(1, len(runs)) * a_fit))


def _picks(runs: np.ndarray, length: int | np.ndarray) -> np.ndarray:
    """The number of each run's pick, by the mixing steps of SplitMix64."""
    bits = (runs.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return runs * length + (bits >> np.uint64(1)).view(np.int64) % length


def _usable_picks(
    ignore: np.generic | None,
    channel_axes: Shape,
    order: Shape,
    lengths: list[int],
    runs: np.ndarray,
    backend: Backend,
    box: Box,
    image: Part,
    mask: Part | None = None,
) -> np.ndarray:
    inside = usable(backend.xp, image.values, mask and mask.values, ignore, channel_axes)
    inside = backend.xp.all(inside, channel_axes, keepdims=True) if channel_axes else inside
    places = np.unravel_index(to_host(backend.xp.flatnonzero(inside)), inside.shape)
    numbers = np.ravel_multi_index([places[a] + box_start(box)[a] for a in order], lengths)
    fit, within = np.divmod(numbers, math.prod(lengths) // len(runs))
    run = np.maximum(runs[fit], 1)
    return numbers[(runs[fit] > 0) & (_picks(within // run, run) == within)]


def sample_chunks(array: Array, count: int, whole_axes: Shape = ()) -> list[Box]:
    """The boxes of `count` chunks from all over a Dask array, or one box if there are no more.

    For a preview at least cost. Unlike the samples above, it does depend on the chunks.
    """
    chunks = getattr(array, "chunks", None) or [[length] for length in array.shape]
    runs = [
        runs_between(
            np.unique(np.cumsum([0, *([sum(sizes)] if a in whole_axes else sizes)])).tolist()
        )
        for a, sizes in enumerate(chunks)
    ]
    grid = list(map(len, runs))
    if math.prod(grid) <= count:
        return [whole(array.shape)]
    chosen = np.transpose(np.unravel_index(scattered(math.prod(grid), count), grid))
    places = chosen if count > 1 else [np.floor_divide(grid, 2)]
    return [tuple(along[i] for along, i in zip(runs, place, strict=True)) for place in places]


def glimpse(voxels: Voxels, size: int = 1 << 14) -> np.ndarray:
    """About `size` usable voxels, as (voxels, channels). Of a Dask array, from its middle chunk."""
    if isinstance(voxels.image, np.memmap):  # reads only the pages that it touches
        voxels = replace(voxels, image=np.asarray(voxels.image))
    (box,) = sample_chunks(voxels.image, 1, voxels.channel_axes)
    part = replace(voxels.crop(dict(enumerate(box))), fit_axes=())
    total = part.image.size // (part.channels or 1)
    return _picked_voxels(part, np.array([-(-total // size)]))[0]
