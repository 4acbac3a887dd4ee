"""A `Tiling` as a Dask graph.

Dask's own overlap serves one resolution only, and a halo would keep whole neighbours in memory.
"""

import itertools
import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from gpums.backend import array_module
from gpums.backend.threads import as_worker
from gpums.backend.types import Array
from gpums.blocks.block import Box
from gpums.blocks.lazy import BLOCK_BYTES, as_dask
from gpums.blocks.tiles import Input, Reach, Tiling, split, take

Cut = tuple[int, slice | np.ndarray]  # a chunk's number along one axis, and what to take from it


def run_lazily(tiling: Tiling, inputs: Sequence[Input]) -> da.Array:
    inputs = [source._replace(array=as_dask(source.array)) for source in inputs]
    reaches = [source.reach(tiling.shape) for source in inputs]
    runs = _output_runs(tiling, inputs[0], reaches[0])
    cuts = [
        [
            [_cuts(source, axis, reach.span(axis, run)) for run in along]
            for axis, along in enumerate(runs)
        ]
        for source, reach in zip(inputs, reaches, strict=True)
    ]
    token = uuid.uuid4().hex
    name, graph = f"gpums-tile-{token}", dict[Any, Any]()
    for block in np.ndindex(*map(len, runs)):
        keys: list[list[Any]] = []
        layouts = []
        for number, source in enumerate(inputs):
            needed = [cuts[number][axis][i] for axis, i in enumerate(block)]
            layouts.append(tuple(map(len, needed)))
            keys.append([])
            for piece in itertools.product(*needed):
                chunk, index = zip(*piece, strict=True)
                keys[-1].append(key := (f"gpums-piece-{token}", len(graph)))
                graph[key] = (partial(_piece, index), (source.array.name, *chunk))
        region = tuple(along[i] for along, i in zip(runs, block, strict=True))
        graph[(name, *block)] = (partial(_fill, tiling, region, reaches, layouts), keys)
    layers = HighLevelGraph.from_collections(name, graph, [source.array for source in inputs])
    chunks = [tuple(run.stop - run.start for run in along) for along in runs]
    meta = array_module(inputs[0].array._meta).empty((0,) * len(runs), tiling.dtype)
    return da.Array(layers, name, chunks, meta=meta)


def _chunk_edges(source: Input, axis: int) -> np.ndarray:
    """Where each chunk starts, and the last one ends, among the indices that are used."""
    edges = np.cumsum((0, *source.array.chunks[axis]))
    return edges if source.picks is None else np.searchsorted(source.picks[axis], edges)


def _output_runs(tiling: Tiling, source: Input, reach: Reach) -> list[list[slice]]:
    """The input's chunks, joined where they are thin against the halo and split where large."""
    runs = []
    for axis, size in enumerate(tiling.shape):
        thinnest = size if axis == tiling.channel_axis else max(2 * reach.halo[axis], 1)
        edges = [0]
        for edge in (_chunk_edges(source, axis) * size // reach.source[axis]).tolist():
            if edges[-1] + thinnest <= edge <= size - thinnest:
                edges.append(edge)
        runs.append([slice(*ends) for ends in itertools.pairwise([*edges, size])])
    largest = [max(run.stop - run.start for run in along) for along in runs]
    itemsize = max(source.array.dtype.itemsize, np.dtype(tiling.dtype).itemsize)
    longest = tiling.tile_shape(largest, reach, BLOCK_BYTES // itemsize)
    pairs = zip(runs, longest, strict=True)
    return [[part for run in along for part in split(run, size)] for along, size in pairs]


def _cuts(source: Input, axis: int, span: slice) -> list[Cut]:
    edges, starts = _chunk_edges(source, axis), np.cumsum((0, *source.array.chunks[axis]))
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


def _piece(index: Sequence[slice | np.ndarray], chunk: Array) -> Array:
    piece = take(chunk, index)
    return piece.copy() if piece.size < chunk.size else piece  # a view would hold the whole chunk


def _joined(pieces: list[Array], layout: tuple[int, ...]) -> Array:
    for axis, count in reversed(list(enumerate(layout))):
        if count > 1:
            starts = range(0, len(pieces), count)
            pieces = [np.concatenate(pieces[i : i + count], axis) for i in starts]
    return pieces[0]


def _fill(
    tiling: Tiling,
    region: Box,
    reaches: list[Reach],
    layouts: list[tuple[int, ...]],
    pieces: list[list[Array]],
) -> Array:
    with as_worker():
        return tiling.fill(region, reaches, [Input(a) for a in map(_joined, pieces, layouts)])
