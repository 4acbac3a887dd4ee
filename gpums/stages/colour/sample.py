"""From voxels to a sample of colours for each fit.

A fit's voxels are numbered in C order and cut into runs of `stride`. A hash picks one voxel of
each run, so the sample never depends on chunks, threads, memory order or the device.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from gpums.backend import array_module, to_host
from gpums.backend.palettes import usable_mask
from gpums.backend.types import Array, Piece
from gpums.blocks.block import Block, Box
from gpums.blocks.voxels import Voxels

FEWEST_SAMPLED = 1 << 15  # a class of 0.1% still has dozens in it
MOST_SAMPLED = 1 << 17
_SHARE = 8  # between those, one voxel in this many
_SAMPLE_VALUES = 1 << 24  # over all fits and channels; past it each fit has fewer
_MIN_SAMPLE_VOXELS = 1 << 8
_MAX_PICKS = 1 << 22  # with more runs, going through the usable voxels is quicker

Picked = list[tuple[int, np.ndarray, np.ndarray]]  # a fit, the voxels' numbers, their values


def sample(sources: Sequence[Voxels]) -> list[np.ndarray]:
    """For each fit, usable voxels drawn evenly from all `sources`, as (voxels, channels)."""
    fits, channels = math.prod(sources[0].fit_shape), sources[0].channels or 1
    total = sum(source.image.size for source in sources) // (fits * channels)
    affordable = max(_SAMPLE_VALUES // (fits * channels), _MIN_SAMPLE_VOXELS)
    wanted = min(max(total // _SHARE, FEWEST_SAMPLED), MOST_SAMPLED, affordable)
    strides = np.full(fits, -(-total // wanted))  # 0 once a fit has enough
    samples = [np.empty((0, channels), sources[0].dtype)] * fits
    while strides.any():
        found = defaultdict(list)
        for source in sources:
            pick = partial(_pick, strides=strides.copy(), places=_places(source))
            by_fit = defaultdict(list)
            for fit, numbers, values in source.summarise(pick, _joined):
                by_fit[fit].append((numbers, values))
            for fit, parts in by_fit.items():
                numbers, values = map(np.concatenate, zip(*parts, strict=True))
                found[fit].append(values.take(numbers.argsort(kind="stable"), 0))
        for fit in np.flatnonzero(strides).tolist():
            samples[fit] = np.concatenate([samples[fit][:0], *found[fit]])
            # Where a mask leaves few, look again more closely.
            count, stride = len(samples[fit]), int(strides[fit])
            enough = stride == 1 or 3 * count >= wanted
            strides[fit] = 0 if enough else max(stride * (count + 3) // wanted, 1)
    return samples


def _places(voxels: Voxels) -> dict[int, int]:
    """What a step along each axis within a fit adds to a voxel's number."""
    shape = voxels.image.shape
    axes = [a for a in range(len(shape)) if a not in (*voxels.fit_axes, voxels.channel_axis)]
    return {axis: math.prod(shape[a] for a in axes[i + 1 :]) for i, axis in enumerate(axes)}


def _joined(parts: list[Picked]) -> Picked:
    return [entry for part in parts for entry in part]


def _picked_in(runs: np.ndarray, stride: int) -> np.ndarray:
    """The number of each run's pick, by the mixing steps of SplitMix64."""
    bits = (runs.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return runs * stride + (bits >> np.uint64(1)).view(np.int64) % stride


def _pick(block: Block, strides: np.ndarray, places: dict[int, int]) -> Picked:
    inner = slice(block.rows.ndim, None)
    axes = list(zip(block.order[inner], block.start[inner], block.shape[inner], strict=True))
    first = sum(places[axis] * start for axis, start, _ in axes)
    last = sum(places[axis] * (start + size - 1) for axis, start, size in axes)
    own = strides[block.rows]
    searched = (own > 0) & (own * _MAX_PICKS < last - first)
    picked: Picked = []
    if searched.any():
        only = np.zeros_like(strides)
        only[block.rows[searched]] = own[searched]
        picked = _search(block, only, places)
    for stride in np.unique(own[(own > 0) & ~searched]).tolist():
        rest = numbers = _picked_in(np.arange(first // stride, last // stride + 1), stride)
        inside, index = np.ones(len(numbers), bool), {}
        for axis, start, size in sorted(axes):
            along, rest = np.divmod(rest, places[axis])
            index[axis] = along - start
            inside &= (along >= start) & (along < start + size)
        if not axes:
            inside &= numbers == 0
        rows = [along[:, None] for along in np.argwhere(own == stride).T]
        where = (*rows, *(index[axis][inside][None] for axis, _, _ in axes))
        picked += _gather(block, block.rows[own == stride], numbers[inside], where)
    return picked


def _gather(
    block: Block, fits: np.ndarray, numbers: np.ndarray, where: tuple[np.ndarray, ...]
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    if not len(numbers):
        return

    def taken(array: Array) -> np.ndarray:
        index = tuple(map(array_module(array).asarray, where))
        return to_host(array[(*index, ...)]).reshape(len(fits), len(numbers), -1)

    values = taken(block.image).astype(block.dtype, copy=False)
    mask = None if block.mask is None else taken(block.mask)[..., 0] != 0
    usable = _usable(Piece(values, mask, block.ignore, fits))
    for fit, own, kept in zip(fits.tolist(), values, usable, strict=True):
        yield (fit, numbers, own) if kept.all() else (fit, numbers[kept], own[kept])


def _usable(piece: Piece) -> Array:
    xp, mask = array_module(piece.values), usable_mask(piece)
    usable = xp.ones(piece.values.shape[:2], bool) if mask is None else mask.copy()
    for channel in range(piece.values.shape[2] if piece.values.dtype.kind == "f" else 0):
        usable &= xp.isfinite(piece.values[..., channel])
    return usable


def _search(block: Block, strides: np.ndarray, places: dict[int, int]) -> Picked:
    """The same picks, found from the few usable voxels."""

    def search(piece: Piece, box: Box) -> Picked:
        xp, picked, usable = block.backend.xp, [], _usable(piece)
        box = (*box, *[slice(None)] * len(block.shape))
        spans = [range(size)[part] for size, part in zip(block.shape, box, strict=False)]
        axes = list(zip(block.order, block.start, spans, strict=True))[block.rows.ndim :]
        for row, fit in enumerate(piece.rows.tolist()):
            if stride := int(strides[fit]):
                found = to_host(xp.flatnonzero(usable[row]))
                index = np.unravel_index(found, [len(span) for _, _, span in axes])
                steps = zip(axes, index, strict=True)
                numbers = np.sum([places[a] * (s + span[0] + i) for (a, s, span), i in steps], 0)
                kept = _picked_in(numbers // stride, stride) == numbers
                values = to_host(piece.values[row][xp.asarray(found[kept])])
                picked.append((fit, numbers[kept], values))
        return picked

    return _joined(list(block.map(search)))
