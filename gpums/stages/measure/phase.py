"""Labels and chosen classes in; out, each block's mask of the phase to measure.

Arrays here have the axes T, C, Z, Y and X. A frame is one time point of one channel, and a block
lies within one frame.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from gpums.backend import Backend, select_backend
from gpums.backend.threads import thread_count
from gpums.base.arrays import Array, Box, MemoryArray, Shape
from gpums.base.errors import GpumsError
from gpums.blocks.boxes import Input, Part, Reach, block_shape
from gpums.blocks.runner import Blocks, is_lazy

AXES = "TCZYX"
BLOCK_VOXELS = 1 << 22
_LEAST_BLOCK_VOXELS = 1 << 19  # less does not repay a thread
_SCRATCH_BYTES = 24  # a voxel, where runs are as short as they get
_MAX_BLOCK_VOXELS = 1 << 27  # with its halo, a block's flat indices fit an int32


class Selector(NamedTuple):
    """Which labels make up the phase."""

    ranges: tuple[tuple[tuple[int, int], ...], ...]  # for each channel, first and last labels
    is_mask: bool = False  # then labels are 0 and not 0; otherwise 0 marks what was left out

    def mask(self, backend: Backend, part: Part) -> MemoryArray:
        """The phase within a block, as a contiguous 3-D array."""
        labels, mask = part.values[0, 0], None
        if self.is_mask:
            labels = labels.astype(bool, copy=False)
        for first, last in self.ranges[part.box[1].start]:
            if self.is_mask:
                inside = labels if first else ~labels
            else:
                inside = labels == first if first == last else (labels >= first) & (labels <= last)
            mask = inside if mask is None else mask | inside
        return backend.xp.zeros(labels.shape, bool) if mask is None else backend.asarray(mask)

    def left_out(self, part: Part) -> MemoryArray | None:
        """Where a block's voxels were left out, if any were."""
        labels = part.values[0, 0]
        return None if self.is_mask or labels.min() else labels == 0


@dataclass(frozen=True)
class Phase:
    labels: Array
    selector: Selector
    device: str = "auto"

    @property
    def shape(self) -> Shape:
        return self.labels.shape

    @property
    def ndim(self) -> int:
        """A single slice has areas and perimeters, not volumes and surfaces."""
        return 3 if self.shape[2] > 1 else 2

    def blocks(self, halo: Shape = (0, 0, 0)) -> Blocks:
        return blocks_of(self.labels, self.device, halo)


def blocks_of(array: Array, device: str, halo: Shape = (0, 0, 0)) -> Blocks:
    """A pass over a regular grid of blocks, with a halo along Z, Y and X."""
    frame, limit = array.shape[2:], BLOCK_VOXELS
    if not is_lazy(array):
        share = max(array.size // thread_count() + math.prod(frame[1:]), _LEAST_BLOCK_VOXELS)
        backend = select_backend(device, array)
        limit = backend.tile_voxels(cast(MemoryArray, array), _SCRATCH_BYTES, min(share, limit))
    shape = tuple(Reach(frame, frame, halo).tile_shape(frame, (), min(limit, _MAX_BLOCK_VOXELS)))
    if is_lazy(array):
        # Whole chunks or equal parts of one, unless they are thin against the halo.
        chunk = getattr(array, "chunksize", (1,) * 5)[2:]
        part = Reach(chunk, chunk, halo).tile_shape(block_shape(frame, chunk, limit), (), limit)
        if math.prod(np.minimum(np.add(part, 2 * np.array(halo)), frame).tolist()) <= 4 * limit:
            shape = tuple(part)
    return Blocks(
        [Input(array, (0, 0, *halo))], device, block_shape=(1, 1, *shape), seconds_per_voxel=5e-9
    )


class Extent(NamedTuple):
    """What labels hold."""

    tops: list[int]  # each channel's greatest label
    is_mask: bool  # whether they are 0 and at most one other value
    least: int = 0


def extent_of(labels: Array, device: str) -> Extent:
    """Refuses labels that are not whole numbers from 0."""
    tops, held = [0] * labels.shape[1], set[int]()
    if labels.dtype == bool:
        return Extent([1] * len(tops), True)

    def receive(box: Box, some: set[int]) -> None:
        tops[box[1].start] = max(tops[box[1].start], *some)
        held.update(some)

    blocks_of(labels, device).each(_some_labels, receive, heavy=False)
    return Extent(tops, 0 in held and len(held) <= 2, min(held))


def _some_labels(backend: Backend, box: Box, part: Part) -> set[int]:
    """The least and the greatest label, and -1 if others lie between 0 and the greatest."""
    labels, xp = part.values, backend.xp
    if (
        labels.dtype.kind == "f"
        and (odd := ~xp.isfinite(labels) | (labels != labels.round())).any()
    ):
        raise GpumsError(
            f"labels must be whole numbers, and these hold {float(labels[odd][0]):g}: segment "
            "the image first, and measure the result"
        )
    least, greatest = int(labels.min()), int(labels.max())
    if least < 0:
        raise GpumsError(f"labels start at 0, and these hold {least}: segment the image first")
    between = not least and bool(((labels > 0) & (labels < greatest)).any())
    return {least, greatest, -1} if between else {least, greatest}
