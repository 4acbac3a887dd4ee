"""Block-wise work as Dask graphs, on whichever scheduler is active."""

import mmap
import uuid
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
from dask.core import flatten

from gpums.backend import array_module
from gpums.backend.threads import as_worker
from gpums.backend.types import Array
from gpums.blocks.block import block_shape
from gpums.blocks.schedule import compute, stream

if TYPE_CHECKING:
    from gpums.blocks.voxels import Voxels

BLOCK_BYTES = 1 << 25
_SUMMARIES_A_SUM = 16


class _Mapped:
    """A memory map for Dask, which would otherwise copy it whole and keep its pages resident."""

    def __init__(self, array: np.memmap) -> None:
        self.array = array
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim
        self.file: Any = array._mmap  # type: ignore[attr-defined]

    def __getitem__(self, index: Any) -> np.ndarray:
        block = np.array(self.array[index], order="K")
        if self.array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):  # "c" holds private changes
            self.file.madvise(mmap.MADV_DONTNEED)
        return block

    def __reduce__(self) -> tuple[Any, ...]:
        array = self.array
        if array.filename is None or array.mode == "c":
            return np.asarray, (np.asarray(array),)
        mapped_from = array.offset - array.offset % mmap.ALLOCATIONGRANULARITY
        offset = mapped_from + array.ctypes.data - np.frombuffer(self.file, "u1").ctypes.data
        return _reopen, (array.filename, array.shape, array.dtype, offset, array.strides)


def _reopen(path: str, shape: Any, dtype: np.dtype, offset: int, strides: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)


def as_dask(array: Any, chunks: Any = None) -> da.Array:
    """Any array as a Dask array, by default in blocks made of whole stored chunks."""
    if isinstance(array, da.Array):
        return array if chunks is None else array.rechunk(chunks)
    if chunks is None:
        stored = getattr(array, "shards", None) or getattr(array, "chunks", None)
        order = slice(
            None, None, -1 if isinstance(array, np.ndarray) and np.isfortran(array) else 1
        )
        grain, budget = stored or (1,) * array.ndim, BLOCK_BYTES // array.dtype.itemsize
        chunks = block_shape(array.shape[order], grain[order], budget)[order]
    if getattr(array, "_mmap", None) is not None:
        array = _Mapped(array)
    meta = np.empty((0,) * array.ndim, array.dtype)
    return da.from_array(array, chunks, name=False, meta=meta, asarray=False)


def aligned(voxels: "Voxels") -> tuple[da.Array, da.Array | None]:
    """The image and its mask in the same blocks, each with all its channels."""
    image = as_dask(voxels.image)
    chunks = [tuple(size for size in sizes if size) for sizes in image.chunks]
    if voxels.channel_axis is not None:
        chunks[voxels.channel_axis] = (image.shape[voxels.channel_axis],)
    image = image.rechunk(tuple(chunks))
    if voxels.mask is None:
        return image, None
    sizes = zip(image.chunks, voxels.mask.shape, strict=True)
    return image, as_dask(voxels.mask, tuple(c if size > 1 else (1,) for c, size in sizes))


def _map_blocks(
    function: Callable[..., Any], array: da.Array, *others: da.Array | None, **layout: Any
) -> da.Array:
    """`function(block, *other blocks, start)` on each block, whose first voxel is at `start`."""
    edges = _edges(array)
    task = partial(_at_block, function, edges, layout.get("drop_axis"))
    return da.map_blocks(task, array, *others, name=f"gpums-{uuid.uuid4().hex}", **layout)


def _at_block(
    function: Callable[..., Any],
    edges: list[Sequence[int]],
    dropped: int | None,
    *blocks: Array | None,
    block_id: tuple[int, ...] = (),
) -> Any:
    if dropped is not None:  # Dask numbers the blocks of the result
        block_id = (*block_id[:dropped], 0, *block_id[dropped:])
    with as_worker():
        return function(*blocks, _start(edges, block_id))


def _edges(array: da.Array) -> list[Sequence[int]]:
    """Where the blocks start along each axis. Every task carries this, so keep it short."""
    return [
        range(0, sum(sizes), sizes[0])
        if set(sizes[:-1]) == {sizes[0]} and 0 < sizes[-1] <= sizes[0]
        else list(accumulate(sizes[:-1], initial=0))
        for sizes in array.chunks
    ]


def _start(edges: list[Sequence[int]], block_id: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(along[index] for along, index in zip(edges, block_id, strict=True))


def _tasks(
    function: Callable[..., Any], array: da.Array, *others: da.Array | None
) -> tuple[dict[Any, Any], list[Any]]:
    """A graph that reads and works on a block in one task, and the key of each block's outcome."""
    meta = np.empty((0,) * array.ndim, object)
    outcomes = _map_blocks(function, array, *others, dtype=object, meta=meta)
    keys = list(flatten(outcomes.__dask_keys__()))
    return dict(outcomes.__dask_optimize__(outcomes.dask, keys)), keys


def label_blocks(voxels: "Voxels", label_block: Callable[..., Array], dtype: Any) -> da.Array:
    image = voxels.image
    like = getattr(image, "_meta", image)
    ndim = image.ndim - (voxels.channel_axis is not None)
    meta = array_module(like).empty((0,) * ndim, dtype)
    return _map_blocks(
        label_block, *aligned(voxels), drop_axis=voxels.channel_axis, dtype=dtype, meta=meta
    )


def reduce_blocks(
    voxels: "Voxels", summarise_block: Callable[..., Any], add: Callable[[list[Any]], Any]
) -> Any:
    graph, keys = _tasks(summarise_block, *aligned(voxels))
    pending: list[Any] = []

    def receive(_: Any, summary: Any) -> None:
        pending.append(summary)
        if len(pending) > _SUMMARIES_A_SUM:
            pending[:] = [add(pending)]

    stream(graph, keys, receive, add)
    return add(pending)


def each_block(
    array: da.Array,
    work: Callable[[Array, tuple[int, ...]], Any],
    receive: Callable[[tuple[int, ...], Any], None],
    skip: Container[tuple[int, ...]] = (),
    heavy: bool = True,
) -> None:
    """Run `work(block, start)` on the workers, and `receive(start, outcome)` here as each ends.

    `heavy` says that an outcome can be as large as its block.
    """
    edges = _edges(array)
    graph, keys = _tasks(work, array)

    def receive_some(some: Sequence[Any], outcomes: list[Any]) -> None:
        for key, outcome in zip(some, outcomes, strict=True):
            receive(_start(edges, key[1:]), outcome)

    left = [key for key in keys if _start(edges, key[1:]) not in skip] if skip else keys
    stream(graph, left, receive_some, heavy=heavy)


def central_block(voxels: "Voxels") -> "Voxels":
    """The block in the middle of the image, in memory."""
    box = {}
    for axis, sizes in enumerate(voxels.image.chunks):
        if axis != voxels.channel_axis:
            edges = np.cumsum((0, *sizes))
            index = np.searchsorted(edges, edges[-1] // 2, "right")
            box[axis] = slice(int(edges[index - 1]), int(edges[index]))
    part = voxels.crop(box)
    image, mask = compute(part.image, part.mask)
    return replace(part, image=image, mask=mask)
