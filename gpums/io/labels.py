"""Labels on their way to a file, in memory or lazy, handed to a writer block by block."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from gpums.backend import Backend
from gpums.base.arrays import Array, Box
from gpums.blocks.boxes import Input, Part, block_shape, box_start
from gpums.blocks.runner import Blocks
from gpums.io.image import Image, align_axes

Start = tuple[int, ...]  # the index of a block's first voxel
Outcome = TypeVar("Outcome")
Work = Callable[[np.ndarray, Start], Outcome]
Counts = list[tuple[list[int], list[int]]]  # a block's, for each index along `count_axes`
_Thinned = tuple[Start, np.ndarray] | None

_MEMORY_BLOCK_VOXELS = 1 << 23
_TILE_VOXELS = 1 << 18  # stays in cache
_MAX_COMPARISONS = 16  # for more classes, np.bincount is faster


class Overview:
    """Every few voxels of labels that have only the axes of `steps`, kept as the blocks pass."""

    def __init__(self, sizes: Mapping[str, int], steps: Mapping[str, int]) -> None:
        self.steps = steps
        self.labels = np.zeros([-(-sizes[axis] // step) for axis, step in steps.items()], np.uint16)
        self.missing = self.labels.size  # stays above 0 in a run that finishes an earlier one

    def add(self, start: Start, part: np.ndarray) -> None:
        self.labels[box_at(start, part.shape)] = part
        self.missing -= part.size


@dataclass(frozen=True)
class Labels:
    """`data` overlays `image`, and has the axes `axes`.

    `values`, if given, is written in place of each label. It is indexed by `value_axes`, the
    label and, for colours, the sample. `counts`, if given, is indexed by `count_axes` and the
    label, and is filled while the blocks pass, which saves reading the input again.
    """

    data: Any
    axes: str
    image: Image
    n_classes: int
    values: np.ndarray | None = None
    value_axes: str = ""
    counts: np.ndarray | None = field(default=None, repr=False)
    count_axes: str = ""
    overview: Overview | None = None
    are_classes: bool = True  # not grey values

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.data.shape, strict=True))

    @property
    def dtype(self) -> np.dtype:
        """Of what is written."""
        return self.data.dtype if self.values is None else self.values.dtype

    @property
    def samples(self) -> tuple[int, ...]:
        """The length of the colour axis that `values` add at the end, if they do."""
        return () if self.values is None else self.values.shape[len(self.value_axes) + 1 :]

    def aligned(self, axes: str) -> "Labels":
        return replace(self, data=align_axes(self.data, self.axes, axes), axes=axes)

    @property
    def block_shape(self) -> tuple[int, ...]:
        """The blocks in which the labels come at least cost."""
        if not isinstance(self.data, np.ndarray):
            return self.data.chunksize
        return block_shape(self.data.shape, (1,) * self.data.ndim, _MEMORY_BLOCK_VOXELS)

    def each_block(
        self,
        shape: tuple[int, ...],
        work: Work[Outcome],
        receive: Callable[[Start, Outcome], None] | None,
        done: Mapping[Start, Counts] | None = None,
        record: Callable[[Start, Counts], None] = lambda start, counts: None,
    ) -> None:
        """Run `work` on each block of `shape`, in parallel, and `receive` its outcome here.

        `record` gets each finished block's start and counts. Pass those as `done` to go on later.
        """
        done = done or {}
        for counts in done.values():
            self._add(counts)

        def finish(start: Start, found: tuple[Outcome, Counts, _Thinned]) -> None:
            outcome, counts, thinned = found
            if self.overview and thinned:
                self.overview.add(*thinned)
            if receive:
                receive(start, outcome)
            self._add(counts)
            record(start, counts)

        counted = None if self.counts is None else self.count_axes
        steps = self.overview.steps if self.overview else None
        recipe = _Recipe(self.axes, self.n_classes, self.values, self.value_axes, counted, steps)
        for_each_block(self.data, shape, partial(recipe.run, work), finish, done, bool(receive))

    def _add(self, counts: Counts) -> None:
        for index, row in counts:
            self.counts[tuple(index)] += row  # type: ignore[index]


def for_each_block(
    array: Array,
    shape: tuple[int, ...],
    work: Work[Outcome],
    receive: Callable[[Start, Outcome], None] = lambda start, outcome: None,
    skip: Container[Start] = (),
    heavy: bool = False,
) -> None:
    """`work(block, start)` on each block of `shape`, on the host; `receive` its outcome here."""
    blocks = Blocks([Input(array)], "cpu", block_shape=shape, seconds_per_voxel=0)
    blocks.each(
        partial(_work_on, work), lambda box, found: receive(box_start(box), found), skip, heavy
    )


def _work_on(work: Work[Outcome], backend: Backend, box: Box, block: Part) -> Outcome:
    return work(block.values, box_start(box))


def box_at(start: Start, shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(at, at + length) for at, length in zip(start, shape, strict=False))


def padded(part: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A contiguous array of `shape` with `part` in its corner."""
    if part.shape == shape:
        return np.ascontiguousarray(part)
    whole = np.zeros(shape, part.dtype)
    whole[tuple(map(slice, part.shape))] = part
    return whole


@dataclass(frozen=True)
class _Recipe:
    """What a worker does with a block of labels."""

    axes: str
    n_classes: int
    values: np.ndarray | None
    value_axes: str
    count_axes: str | None
    steps: Mapping[str, int] | None

    def run(
        self, work: Work[Outcome], block: np.ndarray, start: Start
    ) -> tuple[Outcome, Counts, _Thinned]:
        counts, thinned = [], self._thinned(self.steps, block, start) if self.steps else None
        if self.count_axes is not None:
            parts = self._parts(self.count_axes, block.shape, start)
            counts = [(index, self._count(block[part])) for index, part in parts]
        if self.values is not None:
            samples = self.values.shape[len(self.value_axes) + 1 :]
            labels, block = block, np.empty(block.shape + samples, self.values.dtype)
            for index, part in self._parts(self.value_axes, labels.shape, start):
                block[part] = self.values[tuple(index)][labels[part]]
        return work(block, start), counts, thinned

    def _thinned(
        self, steps: Mapping[str, int], block: np.ndarray, start: Start
    ) -> tuple[Start, np.ndarray]:
        at = dict(zip(self.axes, start, strict=True))
        index = tuple(slice(-at[axis] % step, None, step) for axis, step in steps.items())
        part = align_axes(block, self.axes, "".join(steps))[index].copy()
        return tuple(-(-at[axis] // step) for axis, step in steps.items()), part

    def _parts(
        self, along: str, shape: tuple[int, ...], start: Start
    ) -> Iterator[tuple[list[int], tuple[int | slice, ...]]]:
        """Each index along the axes `along` that a block holds, and where it is in the block."""
        positions = [self.axes.index(axis) for axis in along]
        for offsets in np.ndindex(*(shape[position] for position in positions)):
            at = dict(zip(positions, offsets, strict=True))
            part = tuple(at.get(position, slice(None)) for position in range(len(shape)))
            yield [start[position] + offset for position, offset in at.items()], part

    def _count(self, labels: np.ndarray) -> list[int]:
        flat, counts = labels.ravel("K"), np.zeros(self.n_classes + 1, np.int64)
        for tile in np.array_split(flat, len(flat) // _TILE_VOXELS + 1):
            if self.n_classes > _MAX_COMPARISONS:
                counts += np.bincount(tile, minlength=len(counts))
            else:
                counts += [np.count_nonzero(tile == label) for label in range(len(counts))]
        return counts.tolist()
