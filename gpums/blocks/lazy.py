"""A pass over a lazy image as a Dask graph."""

import bisect
import itertools
import math
import mmap
import uuid
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from typing import cast

import dask
import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.typing import Key

from gpums.backend import backend_of, take, to_host, wait_for
from gpums.backend.threads import as_worker
from gpums.base.arrays import Array, Box, MemoryArray, Shape
from gpums.blocks.boxes import (
    Cutting,
    Input,
    Reach,
    block_shape,
    box_start,
    runs_between,
    split,
    steps,
)
from gpums.blocks.schedule import Combined, Graph, Outcome, active_client, stream

BLOCK_BYTES = 1 << 25
_WAITING_BYTES = 1 << 26  # of chunks that have been read for their halos

Task = Callable[..., object]  # works on a region, given what it needs of each input
Cut = tuple[int, slice | np.ndarray]  # a chunk's number along one axis, and what to take from it


class _Mapped:
    """A memory map for Dask, which would otherwise copy it whole and keep its pages resident."""

    def __init__(self, array: np.memmap) -> None:
        self.array = array
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim
        owner: object = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        self.file = cast(mmap.mmap, owner)

    def __getitem__(self, box: Box) -> np.ndarray:
        block = np.array(self.array[box], order="K")
        if self.array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):  # "c" holds private changes
            self.file.madvise(mmap.MADV_DONTNEED)
        return block

    def __reduce__(self) -> tuple[Callable[..., np.ndarray], tuple[object, ...]]:
        array = self.array
        if array.mode == "c":
            return np.asarray, (np.asarray(array),)
        mapped_from = array.offset - array.offset % mmap.ALLOCATIONGRANULARITY
        offset = mapped_from + array.ctypes.data - np.frombuffer(self.file, "u1").ctypes.data
        return _reopen, (array.filename, array.shape, array.dtype, offset, array.strides)


def _reopen(path: str, shape: Shape, dtype: np.dtype, offset: int, strides: Shape) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)


def as_dask(array: Array, chunks: Shape | tuple[Shape, ...] | None = None) -> da.Array:
    """Any array as a Dask array, by default in blocks made of whole stored chunks."""
    if isinstance(array, da.Array):
        return array if chunks is None else array.rechunk(chunks)
    if chunks is None:
        stored = getattr(array, "shards", None) or getattr(array, "chunks", None)
        order = np.s_[:: -1 if isinstance(array, np.ndarray) and np.isfortran(array) else 1]
        grain, budget = stored or (1,) * array.ndim, BLOCK_BYTES // array.dtype.itemsize
        chunks = block_shape(array.shape[order], grain[order], budget)[order]
    wait_for(array)  # Dask's threads do not share the caller's stream
    source = _Mapped(array) if isinstance(array, np.memmap) and array.filename else array
    meta = np.empty((0,) * array.ndim, array.dtype)
    return da.from_array(source, chunks, name=False, meta=meta, asarray=False)


def unmasked(array: Array) -> tuple[da.Array, da.Array]:
    """The values of a masked Dask array, and where they are not masked."""
    array, plain = as_dask(array), np.empty((0,) * array.ndim, array.dtype)
    hidden = array.map_blocks(np.ma.getmaskarray, meta=plain.astype(bool))
    return array.map_blocks(np.ma.getdata, meta=plain), ~hidden


def cloned(array: Array) -> da.Array:
    """The same array from tasks of its own."""
    array, name = as_dask(array), f"gpums-{uuid.uuid4().hex}"
    tasks = _copied_tasks(array, list(flatten(array.__dask_keys__())), name)
    return da.Array(tasks, name, array.chunks, meta=meta_from_array(array))


def _copied_tasks(array: da.Array, keys: list[Key], name: str) -> Graph:
    """These chunks under another name. Dask's `clone` breaks rechunked and sliced arrays."""
    with dask.config.set({"optimization.fuse.active": None}):  # which makes every task a `Task`
        graph = array.__dask_optimize__(array.dask, keys)
    renamed: dict[Key, Key] = {key: (f"clone-{name}", number) for number, key in enumerate(graph)}
    renamed |= {key: (name, *cast(tuple[Key, ...], key)[1:]) for key in keys}
    return {renamed[key]: task.substitute(renamed, renamed[key]) for key, task in graph.items()}


def block_array(task: Task, cutting: Cutting, dtype: np.dtype) -> da.Array:
    """The array of `task`'s result on each block."""
    array = _block_array(task, cutting, dtype)
    array.made_by = task, cutting  # type: ignore[attr-defined]  # for slicing.box_of
    return array


def _block_array(task: Task, cutting: Cutting, dtype: np.dtype) -> da.Array:
    inputs = [source._replace(array=as_dask(source.array)) for source in cutting.inputs]
    cutting, name = cutting._replace(inputs=inputs), f"gpums-{uuid.uuid4().hex}"
    meta = np.empty((0,) * inputs[0].array.ndim, dtype)
    if dtype.kind != "O":
        like = meta_from_array(inputs[0].array)
        meta = backend_of(like).call(partial(np.empty_like, like, dtype))
    aligned = all(source.picks is None for source in inputs) and all(
        not halo and (source in (1, target) or axis in cutting.whole_axes)
        for reach in cutting.reaches
        for axis, (source, target, halo) in enumerate(zip(*reach, strict=True))
    )
    runs = _block_runs(cutting, dtype, aligned)
    chunks = tuple(tuple(run.stop - run.start for run in along) for along in runs)
    if cutting.extras or not aligned:
        return da.Array(_halo_graph(task, cutting, runs, name), name, chunks, meta=meta)
    # Dask fuses reading, this task and the next into one, and builds only the tasks that are used.
    arrays = []
    for source in cutting.inputs:
        sizes = zip(chunks, source.array.shape, strict=True)
        arrays.append(as_dask(source.array, tuple(c if sum(c) == n else (n,) for c, n in sizes)))
    function = partial(_on_aligned, task, [_edges(sizes) for sizes in chunks])
    return da.map_blocks(function, *arrays, name=name, chunks=chunks, dtype=dtype, meta=meta)


def run_blocks(
    task: Task,
    cutting: Cutting,
    receive: Callable[[Combined], None],
    add: Callable[[list[Outcome]], Combined],
    skip: Container[Shape] = (),
    heavy: bool = False,
) -> None:
    """Call `receive(add(some of the blocks' outcomes))` here until all have come."""
    outcomes = block_array(task, cutting, np.dtype(object))
    keys = list(flatten(outcomes.__dask_keys__()))
    if skip:
        starts = itertools.product(*(_edges(sizes)[0] for sizes in outcomes.chunks))
        keys = [key for key, start in zip(keys, starts, strict=True) if start not in skip]
    stream(dict(outcomes.__dask_optimize__(outcomes.dask, keys)), keys, receive, add, heavy)


def _chunk_edges(source: Input, axis: int) -> np.ndarray:
    """Where each chunk starts, and the last one ends, among the indices that are used."""
    edges = np.cumsum((0, *as_dask(source.array).chunks[axis]))
    return edges if source.picks is None else np.searchsorted(source.picks[axis], edges)


def _block_runs(cutting: Cutting, dtype: np.dtype, aligned: bool) -> list[list[slice]]:
    """The first input's chunks, joined where they are thin against the halo, split where large."""
    source, reach = cutting.inputs[0], cutting.reaches[0]
    if cutting.block_shape:
        shape = np.array(cutting.block_shape)
        if any(reach.halo):  # or the rest of a chunk would wait in memory for its halo
            shape *= np.maximum(as_dask(source.array).chunksize // shape, 1)
        pairs = zip(reach.target, shape.tolist(), strict=True)
        return [steps(slice(0, size), length) for size, length in pairs]
    runs = []
    for axis, size in enumerate(reach.target):
        thinnest = size if axis in cutting.whole_axes else max(2 * reach.halo[axis], 1)
        edges = [0]
        for edge in (_chunk_edges(source, axis) * size // reach.source[axis]).tolist():
            if edges[-1] + thinnest <= edge <= size - thinnest:
                edges.append(edge)
        runs.append(runs_between([*edges, size]))
    if aligned or dtype.kind == "O":
        return runs
    largest = tuple(max(run.stop - run.start for run in along) for along in runs)
    limit = BLOCK_BYTES // max(source.array.dtype.itemsize, dtype.itemsize)
    longest = reach.tile_shape(largest, cutting.whole_axes, limit)
    return [
        [part for run in along for part in split(run, length)]
        for along, length in zip(runs, longest, strict=True)
    ]


def _edges(sizes: Shape) -> tuple[Sequence[int], int]:
    """Where the blocks start along an axis, and its end. Every task carries this: keep it short."""
    if set(sizes[:-1]) == {sizes[0]} and sizes[-1] <= sizes[0]:
        return range(0, sum(sizes), sizes[0]), sum(sizes)
    return list(itertools.accumulate(sizes[:-1], initial=0)), sum(sizes)


def _on_aligned(
    task: Task, edges: list[tuple[Sequence[int], int]], *chunks: Array, block_id: Shape = ()
) -> object:
    pairs = zip(edges, block_id, strict=True)
    region = tuple(slice(*[*starts[i : i + 2], end][:2]) for (starts, end), i in pairs)
    with as_worker():
        return task(region, list(map(Input, chunks)))


class _Halos:
    """Which task gives a block each chunk that it needs.

    A chunk that was read for a neighbour's halo would wait in memory for its own turn, and a whole
    layer of chunks with it. So each column of chunks reads its halos anew, and only they wait.
    """

    def __init__(self, array: da.Array, reach: Reach) -> None:
        self.array, self.core = array, reach._replace(halo=(0,) * array.ndim)
        self.edges = [[0, *itertools.accumulate(sizes)] for sizes in array.chunks]
        self.copies: dict[str, set[Key]] = {}
        self.name = f"halo-{uuid.uuid4().hex}"
        axes = [
            axis for axis, count in enumerate(array.numblocks) if count > 1 and reach.halo[axis]
        ]
        self.across = sorted(axes, key=array.numblocks.__getitem__)[:-1]
        chunk_bytes = math.prod(array.chunksize) * array.dtype.itemsize
        layer_bytes = chunk_bytes * math.prod(array.numblocks[axis] for axis in self.across)
        self.width = 0  # of a column, in chunks. A cluster gets few blocks at a time in any case
        if self.across and layer_bytes > _WAITING_BYTES and not active_client():
            share = math.prod(1 + 2 * reach.halo[axis] / array.chunksize[axis] for axis in axes) - 1
            chunks = _WAITING_BYTES / (share * chunk_bytes)
            self.width = max(int(chunks ** (1 / len(self.across))), 1)

    def key(self, chunk: Shape, region: Box) -> Key:
        key = (self.array.name, *chunk)
        if not self.width:
            return key
        sides = list(zip(self.edges, self.core.box(region), chunk, strict=True))
        if all(edges[i] < span.stop and span.start < edges[i + 1] for edges, span, i in sides):
            return key
        own = [bisect.bisect(edges, span.start) - 1 for edges, span, _ in sides]
        name = f"{self.name}-{[own[axis] // self.width for axis in self.across]}"
        self.copies.setdefault(name, set()).add(key)
        return (name, *chunk)

    def copied_tasks(self) -> Graph:
        graphs = (_copied_tasks(self.array, list(keys), name) for name, keys in self.copies.items())
        return {key: task for graph in graphs for key, task in graph.items()}


def _halo_graph(task: Task, cutting: Cutting, runs: list[list[slice]], name: str) -> HighLevelGraph:
    """Each block from pieces of the chunks around it.

    Dask's own overlap serves one resolution only, and keeps whole neighbours in memory.
    """
    arrays = [as_dask(source.array) for source in cutting.inputs]
    cuts = [
        [
            [_cuts(source, axis, reach.span(axis, run)) for run in along]
            for axis, along in enumerate(runs)
        ]
        for source, reach in zip(cutting.inputs, cutting.reaches, strict=True)
    ]
    halos = [_Halos(*each) for each in zip(arrays, cutting.reaches, strict=True)]
    graph: Graph = {}
    for block in np.ndindex(*map(len, runs)):
        keys: list[list[Key]] = []
        layouts = []
        region = tuple(along[i] for along, i in zip(runs, block, strict=True))
        for halo, by_axis in zip(halos, cuts, strict=True):
            needed = [along[i] for along, i in zip(by_axis, block, strict=True)]
            layouts.append(tuple(map(len, needed)))
            keys.append([])
            for piece in itertools.product(*needed):
                chunk, index = zip(*piece, strict=True)
                keys[-1].append(key := (f"piece-{name}", len(graph)))
                graph[key] = (partial(_piece, index), halo.key(chunk, region))
        own = task
        if cutting.extras and cutting.block_shape:
            tiles = itertools.product(*map(steps, region, cutting.block_shape))
            extras = {box_start(tile): cutting.extras(tile) for tile in tiles}
            own = partial(task, extras=partial(_extra_of, extras))
        graph[(name, *block)] = (partial(_on_pieces, own, region, layouts), keys)
    for halo in halos:
        graph |= halo.copied_tasks()
    return HighLevelGraph.from_collections(name, graph, arrays)


def _extra_of(extras: dict[Shape, object], tile: Box) -> object:
    return extras[box_start(tile)]


def _cuts(source: Input, axis: int, span: slice) -> list[Cut]:
    edges, starts = _chunk_edges(source, axis), _chunk_edges(Input(source.array), axis)
    cuts: list[Cut] = []
    for chunk in range(edges.searchsorted(span.start, "right") - 1, edges.searchsorted(span.stop)):
        first, last = max(span.start, edges[chunk]), min(span.stop, edges[chunk + 1])
        if first == last:
            continue
        if source.picks is None:
            cuts.append((chunk, slice(first - starts[chunk], last - starts[chunk])))
        else:
            cuts.append((chunk, source.picks[axis][first:last] - starts[chunk]))
    return cuts


def _piece(index: Box | tuple[np.ndarray, ...], chunk: MemoryArray) -> MemoryArray:
    if not isinstance(index[0], slice):
        return take(chunk, np.ix_(*cast(tuple[np.ndarray, ...], index)))
    piece = chunk[index]  # a view would keep the whole chunk in memory
    return backend_of(chunk).call(piece.copy) if piece.size < chunk.size else piece


def _joined(pieces: list[MemoryArray], layout: Shape) -> Input:
    if len(pieces) == 1:
        return Input(pieces[0])
    home, shapes = backend_of(pieces[0]), np.reshape([p.shape for p in pieces], (*layout, -1))
    lengths = [np.moveaxis(shapes[..., a], a, 0).reshape(n, -1)[:, 0] for a, n in enumerate(layout)]
    runs = [runs_between(itertools.accumulate(each.tolist(), initial=0)) for each in lengths]

    def join() -> MemoryArray:
        joined = home.xp.empty([along[-1].stop for along in runs], pieces[0].dtype)
        for box, piece in zip(itertools.product(*runs), pieces, strict=True):
            joined[box] = piece
        return joined

    return Input(home.call(join))


def _on_pieces(
    task: Task, region: Box, layouts: list[Shape], pieces: list[list[MemoryArray]]
) -> object:
    with as_worker():
        return task(region, list(map(_joined, pieces, layouts)))


def gather(array: Array, index: Sequence[np.ndarray]) -> np.ndarray:
    """`array[index]` on the host. Reads only the chunks that hold some of it."""
    blocks = as_dask(array)
    # Both are numbered in C order. Narrow types save memory, and sort by radix.
    chunk, within = (
        np.zeros((), np.min_scalar_type(math.prod(sizes)))
        for sizes in (blocks.numblocks, blocks.chunksize)
    )
    for along, sizes in zip(index, blocks.chunks, strict=True):
        edges = np.cumsum((0, *sizes))
        number = edges.searchsorted(along, "right") - 1
        chunk = chunk * len(sizes) + number.astype(chunk.dtype)
        lengths, offsets = np.take(sizes, number), along - edges[number]
        within = within * lengths.astype(within.dtype) + offsets.astype(within.dtype)
    counts = np.bincount(chunk.ravel())
    numbers, name = np.flatnonzero(counts), f"gpums-{uuid.uuid4().hex}"
    places = np.split(chunk.argsort(None, "stable"), counts[numbers].cumsum()[:-1])
    keys = [
        (blocks.name, *at)
        for at in np.transpose(np.unravel_index(numbers, blocks.numblocks)).tolist()
    ]
    tasks: Graph = {
        (name, part): (partial(_gather_chunk, part, within.ravel()[places[part]]), key)
        for part, key in enumerate(keys)
    }
    values = np.empty(chunk.size, blocks.dtype)

    def receive(found: list[tuple[int, np.ndarray]]) -> None:
        for part, taken in found:
            values[places[part]] = taken

    _stream_from(blocks, name, tasks, receive)
    return values.reshape(chunk.shape)


def _stream_from(blocks: da.Array, name: str, tasks: Graph, receive: Callable[..., None]) -> None:
    graph = HighLevelGraph.from_collections(name, tasks, [blocks])  # keeps persisted chunks
    stream(dict(blocks.__dask_optimize__(graph, list(tasks))), list(tasks), receive, list)


def _gather_chunk(part: int, numbers: np.ndarray, chunk: MemoryArray) -> tuple[int, np.ndarray]:
    return part, to_host(take(chunk, np.unravel_index(numbers.astype(np.intp), chunk.shape)))


def gather_boxes(array: Array, corners: np.ndarray, sides: Shape) -> np.ndarray:
    """The boxes of `sides` at `corners`, stacked on the host. Reads only their chunks."""
    blocks, name = as_dask(array), f"gpums-{uuid.uuid4().hex}"
    edges = [np.cumsum((0, *sizes)).tolist() for sizes in blocks.chunks]
    pieces: dict[Shape, list[tuple[tuple[int | slice, ...], Box]]] = {}
    for number, corner in enumerate(corners.tolist()):
        for overlap in itertools.product(*map(_overlaps, edges, corner, sides)):
            chunk, target, source = zip(*overlap, strict=True)
            pieces.setdefault(chunk, []).append(((number, *target), source))
    tasks: Graph = {
        (name, part): (partial(_cut_chunk, own), (blocks.name, *chunk))
        for part, (chunk, own) in enumerate(pieces.items())
    }
    values = np.empty((len(corners), *sides), blocks.dtype)

    def receive(found: list[list[tuple[tuple[int | slice, ...], np.ndarray]]]) -> None:
        for target, piece in itertools.chain(*found):
            values[target] = piece

    _stream_from(blocks, name, tasks, receive)
    return values


def _overlaps(edges: list[int], start: int, length: int) -> Iterator[tuple[int, slice, slice]]:
    """The chunks that a run meets, and what they share as a part of the run and of the chunk."""
    for chunk in range(bisect.bisect(edges, start) - 1, bisect.bisect_left(edges, start + length)):
        first, stop = max(start, edges[chunk]), min(start + length, edges[chunk + 1])
        own = edges[chunk]
        yield chunk, slice(first - start, stop - start), slice(first - own, stop - own)


def _cut_chunk(pieces: Sequence[tuple[object, Box]], chunk: MemoryArray) -> list[object]:
    return [(target, np.array(to_host(chunk[source]))) for target, source in pieces]
