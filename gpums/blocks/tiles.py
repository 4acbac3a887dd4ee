"""Make a new array tile by tile, where each tile sees its inputs with a halo around it."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpums.backend import array_module, select_backend
from gpums.backend.types import Array
from gpums.blocks.block import Box

_GPU_TILE = 1 << 24
_ROW_PREFERENCE = 8  # tiles are this much longer along the last axis, which is the fast one


class Input(NamedTuple):
    """An array that spans the same space as the output, at any resolution."""

    array: Array
    halo: tuple[int, ...] | None = None
    picks: tuple[np.ndarray, ...] | None = None  # ascending indices on each axis: use only these

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape if self.picks is None else tuple(map(len, self.picks))

    def reach(self, shape: tuple[int, ...]) -> "Reach":
        return Reach(self.shape, shape, self.halo or (0,) * len(shape))


class Reach(NamedTuple):
    """Which part of an input a part of the output needs."""

    source: tuple[int, ...]
    target: tuple[int, ...]
    halo: tuple[int, ...]

    def span(self, axis: int, part: slice) -> slice:
        source, target, halo = self.source[axis], self.target[axis], self.halo[axis]
        start, stop = part.start * source // target, -(-part.stop * source // target)
        return slice(max(start - halo, 0), min(stop + halo, source))

    def box(self, box: Box) -> Box:
        return tuple(self.span(axis, part) for axis, part in enumerate(box))


class Part(NamedTuple):
    """The `values` of an input within `box`, on the backend."""

    values: Array
    box: Box


@dataclass(frozen=True)
class Tiling:
    """`function(backend, box, *parts)` gives the output within `box`. It must pickle."""

    function: Callable[..., Array]
    shape: tuple[int, ...]
    dtype: Any
    device: str
    channel_axis: int | None = None  # never split
    cpu_tile: int = 1 << 17  # elements of the first input
    heavy: bool = False  # worth a GPU even for host data

    def run(self, *inputs: Input, lazy: bool = False) -> Array:
        """The whole output, where the first input lives."""
        if lazy:
            from gpums.blocks.lazy_tiles import run_lazily

            return run_lazily(self, inputs)
        reaches = [source.reach(self.shape) for source in inputs]
        return self.fill(tuple(slice(0, size) for size in self.shape), reaches, inputs)

    def fill(self, region: Box, reaches: Sequence[Reach], inputs: Sequence[Input]) -> Array:
        """The output within `region`, from `inputs` that hold just what it needs."""
        home = inputs[0].array
        backend = select_backend(self.device, home, heavy=self.heavy)
        with select_backend("auto", home).active():
            out = array_module(home).empty(box_shape(region), self.dtype)

        def fill_tile(box: Box) -> None:
            parts = []
            for source, reach in zip(inputs, reaches, strict=True):
                needed = reach.box(box)
                index: Sequence[Any] = relative(needed, reach.box(region))
                if source.picks is not None:
                    index = tuple(p[part] for p, part in zip(source.picks, index, strict=True))
                values = take(source.array, index)
                if not backend.holds(values):
                    values = backend.asarray(values, values.dtype.newbyteorder("="))
                parts.append(Part(values, needed))
            tile, target = self.function(backend, box, *parts), out[relative(box, region)]
            if backend.holds(out) or isinstance(out, np.ndarray):
                backend.store(tile, target)
            else:  # a GPU takes only contiguous uploads
                with out.device:
                    target[...] = array_module(out).asarray(tile)

        limit = self.cpu_tile if backend.name == "cpu" else _GPU_TILE
        longest = self.tile_shape(box_shape(region), reaches[0], limit)
        runs = [split(part, size) for part, size in zip(region, longest, strict=True)]
        with backend.active():
            for _ in backend.map(fill_tile, list(itertools.product(*runs)), home):
                pass
        return out

    def tile_shape(self, shape: Sequence[int], reach: Reach, limit: int) -> list[int]:
        """Halve `shape` until it covers `limit` elements of the input, keeping halos cheap."""
        tile = list(shape)
        limit = limit * math.prod(reach.target) // math.prod(reach.source)
        axes = [axis for axis in range(len(tile)) if axis != self.channel_axis]
        costs = {axis: 1 + reach.halo[axis] for axis in axes}
        if axes:
            costs[axes[-1]] += _ROW_PREFERENCE
        while math.prod(tile) > limit and (axes := [axis for axis in axes if tile[axis] > 1]):
            axis = max(axes, key=lambda axis: tile[axis] / costs[axis])
            tile[axis] = -(-tile[axis] // 2)
        return tile


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def relative(box: Box, outer: Box) -> Box:
    """`box`, counted from the corner of `outer`."""
    pairs = zip(box, outer, strict=True)
    return tuple(slice(part.start - at.start, part.stop - at.start) for part, at in pairs)


def split(part: slice, longest: int) -> list[slice]:
    """Runs of nearly equal length."""
    length = part.stop - part.start
    count = -(-length // longest)
    edges = [part.start + length * i // count for i in range(count + 1)]
    return [slice(*ends) for ends in itertools.pairwise(edges)]


def take(array: Array, index: Sequence[slice | np.ndarray]) -> Array:
    """Index each axis on its own, with slices or with ascending indices."""
    if all(isinstance(part, slice) for part in index):
        return array[tuple(index)]
    with select_backend("auto", array).active():
        return array[np.ix_(*index)]
