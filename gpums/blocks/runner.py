"""Run a function over an image, with halos, on threads, GPU streams or Dask.

A lazy image is cut into blocks, one Dask task each; an image in memory is a single block. A block
is cut into tiles that suit the device, and the function sees one tile at a time.
"""

import itertools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from gpums.backend import Backend, backend_of, is_device_array, repays_gpu, select_backend, take
from gpums.backend.types import voxel_dtype
from gpums.backend.usage import note_devices
from gpums.base.arrays import Array, Box, MemoryArray, Shape
from gpums.base.errors import GpumsError
from gpums.blocks import boxes
from gpums.blocks.boxes import Input, Part, Reach
from gpums.blocks.progress import Watcher, unwatched, watcher

Outcome = TypeVar("Outcome")
Summary = TypeVar("Summary")

_SUMMARIES_A_SUM = 16
_LINE_BYTES = 64
_STRIP_VOXELS = 1 << 18  # of each fit in a tile; fewer do not repay its table


def is_lazy(array: Array) -> bool:
    """Whether the array is read block by block: a Dask array, or a memory map of a file."""
    if isinstance(array, np.memmap):
        return array.filename is not None
    return not isinstance(array, np.ndarray) and not is_device_array(array)


def is_dask(array: object) -> bool:
    return hasattr(array, "__dask_graph__")


def computed(array: Array) -> MemoryArray:
    """The array in memory."""
    if is_dask(array):
        from gpums.blocks.schedule import compute

        (array,) = compute(array)
    return cast(MemoryArray, array)


def concatenated(lists: Iterable[list[Outcome]]) -> list[Outcome]:
    """An `add` for summaries that are lists."""
    return list(itertools.chain.from_iterable(lists))


@dataclass(frozen=True)
class Blocks:
    """One pass over `inputs`. It is lazy if the first of them is.

    Each method calls `function(backend, box, *parts)` for every tile, with a `Part` of each input
    that covers `box` and the halo. It runs on the backend's device, and it must pickle.
    """

    inputs: Sequence[Input]
    device: str = "auto"
    shape: Shape = ()  # of the output, which `box` indexes; by default the first input's
    whole_axes: Shape = ()  # never cut
    block_shape: Shape | None = None  # makes exactly these the tiles, wherever the image lives
    extras: Callable[[Box], object] | None = None  # with a block_shape: a tile's last argument
    # On one core; "auto" weighs it against the copy to a GPU. With 0 the pass only moves data,
    # and its device does not count as used.
    seconds_per_voxel: float = 1e-9
    scratch_bytes: int = 32  # of temporaries a voxel; with 0, tiles are long runs of memory
    cpu_tile: int = 1 << 17  # elements of the first input, where there are temporaries
    outer_axes: Shape = ()  # with no temporaries: walked outermost, whatever the memory order
    table_bytes: int = 0  # that an outcome takes for each index along `outer_axes`

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", self.shape or self.inputs[0].shape)

    def map(self, function: Callable[..., MemoryArray], dtype: DTypeLike) -> Array:
        """The array made of the tiles that `function` returns, where the first input lives."""
        return self.fill(partial(_store_result, function), dtype)

    def fill(self, function: Callable[..., None], dtype: DTypeLike) -> Array:
        """Like `map`, but `function(backend, box, *parts, out=out)` writes the tile itself.

        `out` may be on another device: `backend.store` reaches it.
        """
        task = self._task(partial(_Block.filled, function=function, dtype=dtype))
        if not is_lazy(self.inputs[0].array):
            return self._on_whole(task)
        from gpums.blocks import lazy

        return lazy.block_array(task, self._cutting(), np.dtype(dtype))

    def reduce(
        self,
        function: Callable[..., Outcome],
        add: Callable[[list[Summary]], Summary],
        combine: Callable[[Iterator[Outcome]], Summary] | None = None,
    ) -> Summary:
        """The sum of the tiles' summaries, which `add` gets in any order and grouping.

        `combine`, if given, turns a block's outcomes into its summary, in order and on the device.
        """
        combine = combine or partial(_added, add)
        task = self._task(partial(_Block.reduce, function=function, combine=combine))
        if not is_lazy(self.inputs[0].array):
            return self._on_whole(task)
        from gpums.blocks import lazy

        total = _Sum(add)
        lazy.run_blocks(task, self._cutting(), total.include, add)
        return add(total.pending)

    def map_and_reduce(
        self,
        function: Callable[..., tuple[MemoryArray, Summary]],
        dtype: DTypeLike,
        add: Callable[[list[Summary]], Summary],
    ) -> tuple[Array, Summary]:
        """Both, for a function that returns a tile and a summary: in memory, in one pass."""
        if is_lazy(self.inputs[0].array):
            tiles, summaries = (partial(_item, function, index) for index in range(2))
            return self.map(tiles, dtype), self.reduce(summaries, add)
        write, combine = partial(_store_first, function), partial(_added, add)
        return self._on_whole(self._task(lambda block: block.fill(write, dtype, combine)))

    def each(
        self,
        function: Callable[..., Outcome],
        receive: Callable[[Box, Outcome], None],
        skip: Container[Shape] = (),
        heavy: bool = True,
    ) -> None:
        """Call `receive(box, outcome)` on this thread as each tile ends, and keep nothing.

        With a `block_shape`, tiles that start at a place in `skip` are left out. `heavy` says that
        an outcome can be as large as its tile.
        """

        def receive_all(outcomes: Iterable[tuple[Box, Outcome]]) -> None:
            for box, outcome in outcomes:
                receive(box, outcome)

        if not is_lazy(self.inputs[0].array):
            task = self._task(partial(_Block.run, function=function, skip=skip))
            return receive_all(self._on_whole(task))
        from gpums.blocks import lazy

        listed = self._task(partial(_Block.listed, function=function))
        lazy.run_blocks(listed, self._cutting(), receive_all, concatenated, skip, heavy)

    def _cutting(self) -> boxes.Cutting:
        return boxes.Cutting(
            self.inputs, self._reaches(), self.whole_axes, self.block_shape, self.extras
        )

    def _reaches(self) -> list[Reach]:
        no_halo = (0,) * len(self.shape)
        return [Reach(source.shape, self.shape, source.halo or no_halo) for source in self.inputs]

    def _task(self, work: Callable[["_Block"], Outcome]) -> Callable[..., Outcome]:
        """`work` as a function of a region and its inputs. It travels without the image."""
        voxels = math.prod(self.inputs[0].shape)
        cost = voxels * self.seconds_per_voxel, voxels * self.inputs[0].array.dtype.itemsize
        return partial(
            _on_block, work, replace(self, inputs=(), extras=None), self._reaches(), cost
        )

    def _on_whole(self, task: Callable[..., Outcome]) -> Outcome:
        return task(boxes.whole(self.shape), self.inputs, self.extras, watcher.get())


def _on_block(
    work: Callable[["_Block"], Outcome],
    job: Blocks,
    reaches: list[Reach],
    cost: tuple[float, int],
    region: Box,
    inputs: Sequence[Input],
    extras: Callable[[Box], object] | None = None,
    report: Watcher = unwatched,
) -> Outcome:
    if any(np.ma.is_masked(source.array) for source in inputs):
        raise GpumsError(
            "the Dask array has masked blocks, but its meta is a plain array: "
            "pass dask.array.ma.masked_array(array)"
        )
    backend = select_backend(job.device, inputs[0].array, heavy=repays_gpu(*cost))
    if job.seconds_per_voxel:
        note_devices([backend.name])
    job = replace(job, extras=extras) if extras else job
    with backend.lane(inputs[0].array):
        return work(_Block(job, backend, region, inputs, reaches, report))


class _Block:
    """The part of a pass within `region`, whose `inputs` are in memory and hold just that."""

    def __init__(
        self,
        job: Blocks,
        backend: Backend,
        region: Box,
        inputs: Sequence[Input],
        reaches: list[Reach],
        report: Watcher,
    ) -> None:
        self.job, self.backend, self.region = job, backend, region
        self.inputs, self.reaches, self.report = inputs, reaches, report
        self.arrays = [cast(MemoryArray, source.array) for source in inputs]
        self.order = tuple(range(len(region)))
        if not job.scratch_bytes:  # Fortran order and transposed views then cost nothing
            self.order = boxes.memory_order(self.arrays[0], job.outer_axes, job.whole_axes)

    def run(
        self, function: Callable[..., Outcome], skip: Container[Shape] = ()
    ) -> Iterator[tuple[Box, Outcome]]:
        tiles = [box for box in self._tiles() if boxes.box_start(box) not in skip]
        self.report(0, len(tiles))
        outcomes = self.backend.map(partial(self._on_tile, function), tiles, self.arrays)
        for done, pair in enumerate(zip(tiles, outcomes, strict=True), 1):
            yield pair
            self.report(done, len(tiles))

    def listed(self, function: Callable[..., Outcome]) -> list[tuple[Box, Outcome]]:
        return list(self.run(function))

    def reduce(
        self, function: Callable[..., Outcome], combine: Callable[[Iterator[Outcome]], Summary]
    ) -> Summary:
        return combine(outcome for _, outcome in self.run(function))

    def filled(self, function: Callable[..., None], dtype: DTypeLike) -> MemoryArray:
        return self.fill(function, dtype, list)[0]

    def fill(
        self,
        function: Callable[..., Outcome],
        dtype: DTypeLike,
        combine: Callable[[Iterator[Outcome]], Summary],
    ) -> tuple[MemoryArray, Summary]:
        home, shape = backend_of(self.arrays[0]), boxes.box_shape(self.region)
        out = home.call(lambda: home.xp.empty([shape[axis] for axis in self.order], dtype))
        out = out.transpose(*np.argsort(self.order).tolist())

        def write(backend: Backend, box: Box, *parts: Part) -> Outcome:
            return function(backend, box, *parts, out=out[boxes.relative(box, self.region)])

        return out, self.reduce(write, combine)

    def _on_tile(self, function: Callable[..., Outcome], box: Box) -> Outcome:
        parts = []
        for array, source, reach in zip(self.arrays, self.inputs, self.reaches, strict=True):
            needed = reach.box(box)
            index = boxes.relative(needed, reach.box(self.region))
            if source.picks is None:
                values = array[index]
            else:
                picked = (along[part] for along, part in zip(source.picks, index, strict=True))
                values = take(array, np.ix_(*picked))
            parts.append(Part(self._on_backend(values), needed))
        extra = [self.job.extras(box)] if self.job.extras else []
        return function(self.backend, box, *parts, *extra)

    def _on_backend(self, values: MemoryArray) -> MemoryArray:
        if self.backend.holds(values):
            return values
        order = boxes.memory_order(values)  # a GPU transposes faster than the host
        dtype = values.dtype.newbyteorder("=") if values.itemsize <= 8 else np.dtype("f8")
        moved = self.backend.asarray(values.transpose(*order), dtype)
        return moved.transpose(*np.argsort(order).tolist())

    def _tiles(self) -> list[Box]:
        job, backend, region, image = self.job, self.backend, self.region, self.arrays[0]
        shape = boxes.box_shape(region)
        if job.block_shape:
            return list(itertools.product(*map(boxes.steps, region, job.block_shape)))
        if job.scratch_bytes:
            limit = backend.tile_voxels(image, job.scratch_bytes, job.cpu_tile)
            longest = self.reaches[0].tile_shape(shape, job.whole_axes, limit, job.outer_axes)
            return list(itertools.product(*map(boxes.split, region, longest)))
        order = [axis for axis in self.order if axis not in job.whole_axes]
        voxels = math.prod(shape[axis] for axis in order)
        limit = backend.piece_bytes(image, self._needs_copies(voxels)) * voxels // image.nbytes
        inner, fits = voxels // math.prod(shape[axis] for axis in job.outer_axes), voxels
        room = backend.tile_bytes(image) // 2
        if job.table_bytes:
            fits = max(min(backend.table_bytes, room) // job.table_bytes, 1)
        limit = min(limit, fits * inner)
        axis = next((a for a in job.outer_axes[-1:] if image.strides[a] == image.itemsize), None)
        if axis is None or inner == 1:
            return boxes.contiguous_boxes(region, order, limit)
        # Neighbours in memory belong to different fits, so a tile takes whole cache lines of them.
        width = min(max(_LINE_BYTES // image.itemsize, limit // inner), shape[axis], fits)
        length = max(limit // width, min(inner, _STRIP_VOXELS, room // 4 // _LINE_BYTES))
        order.remove(axis)
        return [
            (*box[:axis], strip, *box[axis + 1 :])
            for strip in boxes.steps(region[axis], width)
            for box in boxes.contiguous_boxes(region, order, min(length, fits // width * inner))
        ]

    def _needs_copies(self, voxels: int) -> bool:
        """Whether the primitives cannot read the image and its mask as they are."""
        dtypes = [voxel_dtype(self.arrays[0].dtype), *[np.dtype(bool)] * len(self.arrays)]
        return not all(
            self.backend.holds(array)
            and array.size >= voxels
            and array.dtype == dtype
            and array.transpose(*self.order).flags.c_contiguous
            for array, dtype in zip(self.arrays, dtypes, strict=False)
        )


def _store_result(
    function: Callable[..., MemoryArray], backend: Backend, box: Box, *parts: Part, out: MemoryArray
) -> None:
    backend.store(function(backend, box, *parts), out)


def _store_first(
    function: Callable[..., tuple[MemoryArray, Summary]],
    backend: Backend,
    box: Box,
    *parts: Part,
    out: MemoryArray,
) -> Summary:
    tile, summary = function(backend, box, *parts)
    backend.store(tile, out)
    return summary


def _item(function: Callable[..., tuple[object, ...]], index: int, *arguments: object) -> Any:
    return function(*arguments)[index]


class _Sum(Generic[Summary]):
    """A running sum that keeps few summaries in memory."""

    def __init__(self, add: Callable[[list[Summary]], Summary]) -> None:
        self.add = add
        self.pending: list[Summary] = []

    def include(self, summary: Summary) -> None:
        self.pending.append(summary)
        if len(self.pending) > _SUMMARIES_A_SUM:
            self.pending = [self.add(self.pending)]


def _added(add: Callable[[list[Summary]], Summary], summaries: Iterable[Any]) -> Summary:
    total = _Sum(add)
    for summary in summaries:
        total.include(summary)
    return add(total.pending)
