"""OME-Zarr 0.5 label images: sharded, with a pyramid. The record is a group attribute."""

import colorsys
import json
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpums.errors import GpumsError
from gpums.io.labels import Labels, Start, box_at, for_each_block
from gpums.io.write import Describe, Record
from gpums.io.writers.draft import StoreDraft

SIGNATURES = ()
_CHUNK = {"T": 1, "C": 1, "Z": 16, "Y": 256, "X": 256}
_FLAT_CHUNK_SIDE = 1024  # where a chunk is one slice deep
_TOP_SIDE = 512  # the pyramid ends at a level no longer than this
_SHARD_VOXELS = 1 << 24
_AXIS_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}


def check(sizes: dict[str, int], dtype: np.dtype) -> None:
    if "S" in sizes:
        raise GpumsError("gpums writes colours only as .tif, .png or .npy, not as OME-Zarr")


def write(draft: StoreDraft, labels: Labels, describe: Describe) -> None:
    labels = labels.aligned("".join(axis for axis in "TCZYX" if axis in labels.axes + "Y"))
    steps = _pyramid(labels.sizes)
    layout = draft.recall("layout") or _layout(labels.axes, labels.data.shape, labels.block_shape)
    draft.keep("layout", layout)  # a run on other workers may get other blocks from its reader
    shard, chunk = map(tuple, layout)
    create = partial(_level, draft.store, labels)

    # A block is one shard of the first level and, halved, one of the second.
    first = [(create(0, steps[0], shard, chunk), steps[0])]
    if len(steps) > 1:
        halved = [
            tuple(-(-size // step) for size, step in zip(sizes, steps[1], strict=True))
            for sizes in (shard, chunk)
        ]
        first.append((create(1, steps[1], *halved), steps[1]))
    labels.each_block(shard, partial(_store, first), _ignore, draft.finished_blocks(), draft.record)

    below = first[-1][0]
    for level in range(2, len(steps)):
        step = tuple(a // b for a, b in zip(steps[level], steps[level - 1], strict=True))
        shape = tuple(-(-size // by) for size, by in zip(below.shape, step, strict=True))
        shard, chunk = _layout(labels.axes, shape, _small_block(labels.axes, shape))
        array = create(level, steps[level], shard, chunk)
        source = below[...] if isinstance(labels.data, np.ndarray) else _lazily(below, shard, step)
        block = tuple(size * by for size, by in zip(shard, step, strict=True))
        for_each_block(source, block, partial(_store, [(array, step)]), _ignore, {})
        below = array
    attributes = {"ome": _ome_metadata(labels, steps), "gpums": describe()}
    draft.finish({"zarr_format": 3, "node_type": "group", "attributes": attributes})


def _lazily(array: Any, shard: tuple[int, ...], step: tuple[int, ...]) -> Any:
    from gpums.execution.lazy import as_dask

    return as_dask(array, tuple(size * by for size, by in zip(shard, step, strict=True)))


def _pyramid(sizes: dict[str, int]) -> list[tuple[int, ...]]:
    """For each level, how many voxels of the first one a voxel spans along each axis."""
    levels = [dict.fromkeys(sizes, 1)]
    while True:
        last = levels[-1]
        long = {axis for axis in "ZYX" if sizes.get(axis, 1) > _TOP_SIDE * last.get(axis, 1)}
        halved = {"Y", "X"} if long - {"Z"} or len(levels) == 1 else set()
        if len(levels) > 1:  # the second level is cut from blocks that may be one slice deep
            halved |= long & {"Z"}
        if not halved or max(sizes["Y"], sizes["X"]) == 1:
            return [tuple(level.values()) for level in levels]
        levels.append({axis: by * (1 + (axis in halved)) for axis, by in last.items()})


def _layout(
    axes: str, shape: tuple[int, ...], block: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A shard close to `block`, and a chunk that divides it and is even along Y and X."""
    flat = "Z" not in axes or block[axes.index("Z")] < _CHUNK["Z"] // 4
    shard, chunk = [], []
    for axis, whole, length in zip(axes, shape, block, strict=True):
        side = _FLAT_CHUNK_SIDE if flat and axis in "YX" else _CHUNK[axis]
        unit = 2 if axis in "YX" else 1
        if length == whole:
            count = -(-length // side)
            side = -(-length // (count * unit)) * unit
        else:  # inner blocks should keep their borders, so look for a side that divides them
            length = -(-length // unit) * unit
            fitting = [s for s in range(unit, min(side, length) + 1, unit) if length % s == 0]
            side = fitting[-1] if 4 * fitting[-1] >= min(side, length) else min(side, length)
            count = length // side
        shard.append(side * count)
        chunk.append(side)
    return tuple(shard), tuple(chunk)


def _small_block(axes: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """A shard for a higher level. It is made from up to eight times as many voxels."""
    block = [min(size, _FLAT_CHUNK_SIDE) for size in shape[-2:]]
    for size in shape[-3::-1]:
        block.insert(0, min(size, max(_SHARD_VOXELS // 4 // math.prod(block), 1)))
    return tuple(block)


def _level(
    store: Path,
    labels: Labels,
    level: int,
    step: tuple[int, ...],
    shard: tuple[int, ...],
    chunk: tuple[int, ...],
) -> Any:
    import zarr

    path = store / str(level)
    if (path / "zarr.json").exists():
        return zarr.open_array(path, mode="r+")
    return zarr.create_array(
        path,
        shape=tuple(-(-size // by) for size, by in zip(labels.data.shape, step, strict=True)),
        dtype=labels.dtype,
        shards=shard,
        chunks=chunk,
        compressors=zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="bitshuffle"),
        fill_value=0,
        dimension_names=list(labels.axes.lower()),
    )


def _store(levels: list[tuple[Any, tuple[int, ...]]], block: np.ndarray, start: Start) -> None:
    for array, step in levels:
        part = block[tuple(slice(None, None, by) for by in step)]
        corner = tuple(at // by for at, by in zip(start, step, strict=True))
        array.with_config({"write_empty_chunks": True})[box_at(corner, part.shape)] = part


def _ignore(start: Start, outcome: None) -> None:
    pass


def _ome_metadata(labels: Labels, steps: list[tuple[int, ...]]) -> dict[str, Any]:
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
    metadata = {"version": "0.5", "multiscales": [multiscale]}
    if not labels.are_classes:
        return metadata
    count = labels.n_classes if labels.values is None else 1
    colours = [{"label-value": n + 1, "rgba": _colour(n / count)} for n in range(count)]
    return metadata | {"image-label": {"colors": colours}}


def _colour(hue: float) -> list[int]:
    return [
        round(255 * part) for part in (*colorsys.hsv_to_rgb(0.6 - hue + (hue > 0.6), 0.7, 1), 1)
    ]


def read_record(path: Path) -> Record:
    return json.loads((path / "zarr.json").read_bytes())["attributes"]["gpums"]
