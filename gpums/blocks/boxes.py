"""Cut an array into boxes, and find what each box needs of the inputs."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gpums.base.arrays import Array, Box, MemoryArray, Shape

_ROW_PREFERENCE = 8  # tiles are this much longer along the last axis, which is the fast one


class Input(NamedTuple):
    """An array that spans the same space as the output, at any resolution."""

    array: Array
    halo: Shape | None = None  # voxels to add on both sides of each axis, within the array
    picks: tuple[np.ndarray, ...] | None = None  # ascending indices on each axis: use only these

    @property
    def shape(self) -> Shape:
        return self.array.shape if self.picks is None else tuple(map(len, self.picks))


class Part(NamedTuple):
    """The `values` of an input within `box`, on the backend. Do not write to them."""

    values: MemoryArray
    box: Box


class Reach(NamedTuple):
    """Which part of an input of shape `source` a part of an output of shape `target` needs."""

    source: Shape
    target: Shape
    halo: Shape

    def span(self, axis: int, part: slice) -> slice:
        source, target, halo = self.source[axis], self.target[axis], self.halo[axis]
        start, stop = part.start * source // target, -(-part.stop * source // target)
        return slice(max(start - halo, 0), min(stop + halo, source))

    def box(self, box: Box) -> Box:
        return tuple(self.span(axis, part) for axis, part in enumerate(box))

    def tile_shape(
        self, shape: Shape, whole_axes: Sequence[int], limit: int, outer_axes: Shape = ()
    ) -> list[int]:
        """Halve `shape` until it covers `limit` elements of the input, keeping halos cheap.

        `outer_axes` are halved first.
        """
        tile = list(shape)
        limit = limit * math.prod(self.target) // math.prod(self.source)
        axes = [axis for axis in range(len(tile)) if axis not in whole_axes]
        costs = {axis: 1 + self.halo[axis] + _ROW_PREFERENCE * (axis == axes[-1]) for axis in axes}
        while math.prod(tile) > limit and (axes := [axis for axis in axes if tile[axis] > 1]):
            axis = max(axes, key=lambda axis: (axis in outer_axes, tile[axis] / costs[axis]))
            tile[axis] = -(-tile[axis] // 2)
        return tile


class Cutting(NamedTuple):
    """What decides the blocks of a lazy pass."""

    inputs: Sequence[Input]
    reaches: Sequence[Reach]
    whole_axes: Shape
    block_shape: Shape | None
    extras: Callable[[Box], object] | None


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, length) for length in shape)


def box_shape(box: Box) -> Shape:
    return tuple(part.stop - part.start for part in box)


def box_start(box: Box) -> Shape:
    return tuple(part.start for part in box)


def relative(box: Box, outer: Box) -> Box:
    """`box`, counted from the corner of `outer`."""
    pairs = zip(box, outer, strict=True)
    return tuple(slice(part.start - at.start, part.stop - at.start) for part, at in pairs)


def runs_between(edges: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise(edges)]


def steps(part: slice, length: int) -> list[slice]:
    """Runs of this length, and the rest."""
    return runs_between([*range(part.start, part.stop, length), part.stop])


def split(part: slice, longest: int) -> list[slice]:
    """Runs of nearly equal length."""
    length = part.stop - part.start
    count = -(-length // longest)
    return runs_between(part.start + length * i // count for i in range(count + 1))


def contiguous_boxes(region: Box, order: Sequence[int], limit: int) -> list[Box]:
    """Cover `region` with boxes of at most `limit` elements, each one run of its memory.

    `order` lists the axes that may be cut, from the slowest to the fastest.
    """
    runs = [[part] for part in region]
    for axis in reversed(order):
        runs[axis] = split(region[axis], max(limit, 1))
        limit //= region[axis].stop - region[axis].start
    places = itertools.product(*(runs[axis] for axis in order))
    chosen = (dict(zip(order, parts, strict=True)) for parts in places)
    return [tuple(cut.get(axis, part) for axis, part in enumerate(region)) for cut in chosen]


def memory_order(array: MemoryArray, first: Shape = (), last: Shape = ()) -> Shape:
    """The axes from the slowest in memory to the fastest, between `first` and `last`."""
    others = set(range(array.ndim)) - {*first, *last}
    return (*first, *sorted(others, key=lambda axis: (-abs(array.strides[axis]), axis)), *last)


def block_shape(shape: Sequence[int], grain: Sequence[int], budget: int) -> Shape:
    """Double a grain, axis by axis, up to `budget` voxels.

    Tiles and chunks grow towards a cube first. Then come the axes that are free to cut, from
    the last, so that a block is one run of the file.
    """
    block = list(grain)
    while True:
        short = [axis for axis, length in enumerate(shape) if block[axis] < length]
        if not short:
            return tuple(block)
        tiled = [axis for axis in reversed(short) if grain[axis] > 1]
        axis = min(tiled, key=block.__getitem__, default=short[-1])
        longer = min(2 * block[axis], shape[axis])
        if math.prod(block) // block[axis] * longer > budget:
            return tuple(block)
        block[axis] = longer
