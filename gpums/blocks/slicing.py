"""A lazy array of which one slice costs only that slice and its halo, not whole blocks."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral

import dask.array as da
import numpy as np
from dask.array.slicing import normalize_index
from dask.array.utils import meta_from_array
from dask.highlevelgraph import HighLevelGraph

from gpums.base.arrays import Array, Box
from gpums.blocks.boxes import Input, box_shape
from gpums.blocks.lazy import Task, as_dask
from gpums.blocks.schedule import Graph

_MAX_VOXELS = 1 << 26  # of a box that is made in one task
_SMALL_CHUNK_BYTES = 1 << 22


class Sliceable(da.Array):
    """`array`, except that a box of it comes from `cut(box)`."""

    cut: Callable[[Box], da.Array]

    @classmethod
    def of(cls, array: da.Array, cut: Callable[[Box], da.Array]) -> "Sliceable":
        sliceable = cls(array.dask, array.name, array.chunks, meta=meta_from_array(array))
        sliceable.cut = cut
        return sliceable

    def __getitem__(self, index: object) -> da.Array:
        parts = index if isinstance(index, tuple) else (index,)
        if not all(isinstance(part, Integral | slice) for part in parts):
            return super().__getitem__(index)
        parts = normalize_index(parts, self.shape)
        runs = [
            range(n)[part] if isinstance(part, slice) else range(part, part + 1)
            for part, n in zip(parts, self.shape, strict=True)
        ]
        if any(run.step != 1 for run in runs) or not 0 < math.prod(map(len, runs)) <= _MAX_VOXELS:
            return super().__getitem__(index)
        box = self.cut(tuple(slice(run.start, run.stop) for run in runs))
        return box[tuple(slice(None) if isinstance(part, slice) else 0 for part in parts)]


def box_of(array: Array, box: Box) -> da.Array:
    """`array[box]`, where the passes that lead to `array` run on that box alone."""
    array = as_dask(array)
    if not hasattr(array, "made_by"):
        return array[box]
    task, cutting = array.made_by
    if cutting.extras or any(source.picks is not None for source in cutting.inputs):
        return array[box]
    pairs = zip(cutting.inputs, cutting.reaches, strict=True)
    inputs = [box_of(source.array, reach.box(box)).rechunk(-1) for source, reach in pairs]
    # The same box has the same key, so that a viewer's cache serves it again.
    name, first = f"{array.name}-{box}", (0,) * array.ndim
    graph: Graph = {
        (name, *first): (partial(_on_box, task, box), *((a.name, *first) for a in inputs))
    }
    layers = HighLevelGraph.from_collections(name, graph, inputs)
    return da.Array(
        layers, name, [(length,) for length in box_shape(box)], meta=meta_from_array(array)
    )


def _on_box(task: Task, box: Box, *inputs: Array) -> object:
    return task(box, list(map(Input, inputs)))


class _Uncopied:
    """Dask would copy an array in memory whole."""

    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.dtype, self.ndim = array, array.shape, array.dtype, array.ndim

    def __getitem__(self, box: Box) -> Array:
        return self.array[box]


def in_blocks(array: Array) -> da.Array:
    """Any array as a Dask array whose graph is quick to build."""
    if type(array) is np.ndarray:
        return as_dask(_Uncopied(array))  # type: ignore[arg-type]
    blocks = as_dask(array)
    if math.prod(blocks.chunksize) * blocks.dtype.itemsize >= _SMALL_CHUNK_BYTES:
        return blocks
    return blocks.rechunk("auto", block_size_limit=4 * _SMALL_CHUNK_BYTES)
