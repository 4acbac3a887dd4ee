"""OME-Zarr 0.5 label images: sharded, with a pyramid. The record is a group attribute."""

import colorsys
import json
import math
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from gpums.base.arrays import Array
from gpums.blocks.boxes import block_shape
from gpums.io.labels import Labels, Start, for_each_block
from gpums.io.write import Describe
from gpums.io.writers.geometry import refuse_axes
from gpums.io.writers.partial_store import StoreDraft
from gpums.io.writers.shards import ShardedArray

Shape = tuple[int, ...]

_CHUNK = {"T": 1, "C": 1, "Z": 16, "Y": 256, "X": 256}
_FLAT_CHUNK = {"T": 1, "C": 1, "Z": 4, "Y": 1024, "X": 1024}  # for shards of few slices
_TOP_SIDE = 1024  # the pyramid ends at a level no longer than this
_LEVELS_A_PASS = 3  # each block gives a shard to this many levels; higher ones would be crumbs
_UPPER_BLOCK_VOXELS = 1 << 24
_MOST_COLOURS = 1024  # viewers colour more numbers than this by themselves
_AXIS_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}


def check(sizes: dict[str, int], dtype: np.dtype) -> None:
    refuse_axes(sizes, "", "OME-Zarr")


def write(draft: StoreDraft, labels: Labels, describe: Describe) -> None:
    labels = labels.aligned("".join(axis for axis in "TCZYX" if axis in labels.axes))
    axes, shape, steps = labels.axes, labels.data.shape, _pyramid(labels.sizes)
    # The reader's blocks may differ in the run that resumes this one.
    kept = draft.recall("block")
    block = tuple(kept or _first_block(shape, labels.block_shape))
    draft.keep("block", block)

    def levels_from(first: int, base: Shape, block: Shape) -> list[tuple[ShardedArray, Shape]]:
        """The levels that blocks of the level `base` can fill, each with its step from there."""
        levels = []
        for number, step in list(enumerate(steps))[first : first + _LEVELS_A_PASS]:
            by = _divided(step, base)
            sides = zip(block, by, _divided(shape, base), strict=True)
            if any(side % n and side < whole for side, n, whole in sides):
                break
            lengths = _divided(shape, step)
            layout = _layout(axes, lengths, _divided(block, by))
            levels.append((ShardedArray(draft.store / str(number), lengths, *layout), by))
            levels[-1][0].create(labels.dtype, list(axes.lower()))
        return levels

    levels = levels_from(0, steps[0], block)
    done = {
        start: counts
        for start, counts in draft.finished_blocks().items()
        if kept and all(array.holds(_divided(start, step)) for array, step in levels)
    }
    labels.each_block(block, partial(_store, levels), None, done, draft.record)
    written = len(levels)
    while written < len(steps):
        below = levels[-1][0]
        block = _upper_block(axes, below.shape)
        levels = levels_from(written, steps[written - 1], block)
        source = _read_back(below, block, isinstance(labels.data, np.ndarray))
        for_each_block(source, block, partial(_store, levels))
        written += len(levels)
    attributes = {"ome": _ome_metadata(labels, steps), "gpums": describe()}
    draft.finish({"zarr_format": 3, "node_type": "group", "attributes": attributes})


def _divided(lengths: Shape, steps: Shape) -> Shape:
    return tuple(-(-length // step) for length, step in zip(lengths, steps, strict=True))


def _pyramid(sizes: dict[str, int]) -> list[Shape]:
    """For each level, how many voxels of the first one a voxel spans along each axis."""
    levels = [dict.fromkeys(sizes, 1)]
    halved = {"Y", "X"}  # at first not Z, since blocks may be one slice deep
    while halved:
        last = {axis: step * (1 + (axis in halved)) for axis, step in levels[-1].items()}
        levels.append(last)
        halved = {axis for axis in "ZYX" if sizes.get(axis, 1) > _TOP_SIDE * last.get(axis, 1)}
        halved |= {"Y", "X"} if halved - {"Z"} else set()
    return [tuple(level.values()) for level in levels]


def _first_block(shape: Shape, block: Shape) -> Shape:
    """The reader's block where it can be halved and cut into chunks, else one close to it."""
    sides = []
    for whole, length in zip(shape[-2:], block[-2:], strict=True):
        unit = 1 << _LEVELS_A_PASS - 1
        part = -(-length // unit)
        if part > _CHUNK["X"] and all(part % side for side in range(32, _CHUNK["X"] + 1)):
            unit = _CHUNK["X"]
        sides.append(whole if length == whole else -(-length // unit) * unit)
    return (*block[:-2], *sides)


def _upper_block(axes: str, shape: Shape) -> Shape:
    """Whole axes or powers of two, at least 8 along those that the pyramid halves."""
    plane, outer = [min(length, 1024 if "Z" in axes else 4096) for length in shape[-2:]], shape[:-2]
    return (*block_shape(outer, (1,) * len(outer), _UPPER_BLOCK_VOXELS // math.prod(plane)), *plane)


def _layout(axes: str, shape: Shape, block: Shape) -> tuple[Shape, Shape]:
    """The shard that holds a block, and a chunk that divides it."""
    depth = block[axes.index("Z")] if "Z" in axes else 1
    largest = _CHUNK if depth > _FLAT_CHUNK["Z"] else _FLAT_CHUNK
    shard, chunk = [], []
    for axis, whole, length in zip(axes, shape, block, strict=True):
        if length >= whole:  # the shard may reach past the end
            count = -(-whole // largest[axis])
            side = -(-whole // count)
            length = side * count
        else:
            side = max(side for side in range(1, largest[axis] + 1) if length % side == 0)
        shard.append(length)
        chunk.append(side)
    return tuple(shard), tuple(chunk)


def _read_back(level: ShardedArray, block: Shape, whole: bool) -> Array:
    import zarr

    array = zarr.open_array(level.path, mode="r")
    if whole:
        return np.asarray(array[...])
    from gpums.blocks.lazy import as_dask

    return as_dask(cast(Array, array), block)


def _store(levels: list[tuple[ShardedArray, Shape]], block: np.ndarray, start: Start) -> None:
    for array, step in levels:
        array.write(block[tuple(slice(None, None, by) for by in step)], _divided(start, step))


def _ome_metadata(labels: Labels, steps: list[Shape]) -> dict[str, object]:
    image = labels.image
    axes = [
        {"name": axis.lower(), "type": _AXIS_TYPES[axis]}
        | ({"unit": image.units[axis]} if axis in image.units else {})
        for axis in labels.axes
    ]
    spacing = np.array([image.spacing.get(axis, 1.0) for axis in labels.axes], float)
    # Every level samples the first voxel, so they share their origin.
    origin = [float(image.origin.get(axis, 0)) for axis in labels.axes]
    shift = [{"type": "translation", "translation": origin}] if any(origin) else []
    datasets = [
        {
            "path": str(level),
            "coordinateTransformations": [
                {"type": "scale", "scale": (spacing * step).tolist()},
                *shift,
            ],
        }
        for level, step in enumerate(steps)
    ]
    multiscale = {"name": "labels", "type": "nearest", "axes": axes, "datasets": datasets}
    metadata: dict[str, object] = {"version": "0.5", "multiscales": [multiscale]}
    if not labels.are_classes:
        return metadata
    count = labels.n_classes if labels.values is None else 1
    if count > _MOST_COLOURS:
        return metadata | {"image-label": {}}
    colours = [{"label-value": n + 1, "rgba": _colour(n / count)} for n in range(count)]
    return metadata | {"image-label": {"colors": colours}}


def _colour(hue: float) -> list[int]:
    return [
        round(255 * part) for part in (*colorsys.hsv_to_rgb(0.6 - hue + (hue > 0.6), 0.7, 1), 1)
    ]


def record_text(path: Path) -> str:
    if not (metadata := path / "zarr.json").is_file():
        return ""
    try:
        return json.dumps(json.loads(metadata.read_bytes())["attributes"]["gpums"])
    except (ValueError, KeyError):  # damaged, or another program's store
        return ""
