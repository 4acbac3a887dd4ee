"""An image with everything that says which voxels count, and the two passes over it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeVar

import numpy as np

from gpums.backend import Backend, is_device_array, select_backend, to_host
from gpums.backend.threads import cpu_count
from gpums.backend.types import Array
from gpums.backend.usage import note_devices
from gpums.blocks.block import Block, LabelPiece, boxes, voxel_dtype

Summary = TypeVar("Summary")

# Host data must be staged and cross the bus, and CUDA takes a while to start. Less than this
# for each core, the CPU has finished by then.
_GPU_BYTES_PER_CORE = 1 << 32


@dataclass(frozen=True)
class Voxels:
    """Build it with `gpums.blocks.inputs.voxels_of`, which checks what users pass."""

    image: Array  # NumPy, CuPy or Dask
    mask: Array | None = None  # as many axes as the image, broadcasts against it; 0 leaves out
    ignore: np.generic | None = None  # of `self.dtype`
    fit_axes: tuple[int, ...] = ()  # a separate fit for each index along these
    channel_axis: int | None = None
    device: str = "auto"

    @property
    def dtype(self) -> np.dtype:
        return voxel_dtype(self.image.dtype)

    @property
    def fit_shape(self) -> tuple[int, ...]:
        return tuple(self.image.shape[axis] for axis in self.fit_axes)

    @property
    def channels(self) -> int | None:
        return None if self.channel_axis is None else self.image.shape[self.channel_axis]

    @property
    def is_lazy(self) -> bool:
        if isinstance(self.image, np.memmap):  # a memory map can do without Dask, if it must
            return self.image._mmap is not None and find_spec("dask") is not None  # type: ignore[attr-defined]
        return not isinstance(self.image, np.ndarray) and not is_device_array(self.image)

    @property
    def backend(self) -> Backend:
        """Where to solve on this image's summary. Workers choose their own for the blocks."""
        return select_backend("cpu" if self.is_lazy else self.device, self.image)

    def summarise(
        self,
        summarise_block: Callable[[Block], Summary],
        add: Callable[[list[Summary]], Summary],
    ) -> Summary:
        """The sum of every block's summary. Both functions must pickle."""
        if not self.is_lazy:
            return self._on_whole(summarise_block)
        from gpums.blocks import lazy

        return lazy.reduce_blocks(self, self._on_block(summarise_block), add)

    def label(self, label_piece: LabelPiece, dtype: Any) -> Array:
        """Labels where the image lives, lazy if it is. `label_piece` must pickle."""
        label_block = partial(Block.label, label_piece=label_piece, dtype=dtype)
        if not self.is_lazy:
            return self._on_whole(label_block)
        from gpums.blocks import lazy

        return lazy.label_blocks(self, self._on_block(label_block), dtype)

    def _on_whole(self, function: Callable[[Block], Summary]) -> Summary:
        return self._on_block(function)(self.image, self.mask, (0,) * self.image.ndim)

    def _on_block(self, function: Callable[[Block], Summary]) -> Callable[..., Summary]:
        """`function` on plain arrays. It leaves the image behind, so it travels light."""
        bare = replace(self, image=None, mask=None)
        return partial(_run_on_block, function, bare, self.fit_shape, self.image.nbytes)

    def crop(self, box: dict[int, slice]) -> "Voxels":
        """The part within a slice on some of the axes."""
        index = [box.get(axis, slice(None)) for axis in range(self.image.ndim)]
        mask = self.mask
        if mask is not None:
            sizes = zip(index, mask.shape, strict=True)
            mask = mask[tuple(part if size > 1 else slice(None) for part, size in sizes)]
        return replace(self, image=self.image[tuple(index)], mask=mask)

    def batches(self, max_fits: int) -> Iterator["Voxels"]:
        """Parts with at most `max_fits` whole fits each, in the order of the fits."""
        for box in boxes(self.fit_shape, max_fits):
            yield self.crop(dict(zip(self.fit_axes, box, strict=False))) if box else self

    def glimpse(self, count: int = 1 << 14) -> np.ndarray:
        """About `count` usable voxels at little cost: of a lazy image, from its central block."""
        part = self
        if hasattr(self.image, "dask"):
            from gpums.blocks import lazy

            part = lazy.central_block(self)
        image = part.image
        axes = [axis for axis in range(image.ndim) if axis != self.channel_axis]
        steps = {}
        for done, axis in enumerate(sorted(axes, key=lambda axis: image.shape[axis])):
            step = math.ceil(image.shape[axis] / max(count ** (1 / (len(axes) - done)), 1))
            steps[axis] = slice(step // 2, None, step)
            count //= len(range(image.shape[axis])[steps[axis]])
        part = part.crop(steps)
        values = to_host(part.image).astype(self.dtype)
        channel_axes = () if self.channel_axis is None else (self.channel_axis,)
        usable = np.isfinite(values).all(channel_axes, keepdims=True)
        if self.ignore is not None:
            usable &= (values != self.ignore).any(channel_axes, keepdims=True)
        if part.mask is not None:
            usable &= to_host(part.mask).astype(bool)
        return values.transpose(*axes, *channel_axes)[usable.squeeze(channel_axes)]


def _run_on_block(
    function: Callable[[Block], Summary],
    bare: Voxels,
    fit_shape: tuple[int, ...],
    whole_bytes: int,
    image: Array,
    mask: Array | None,
    start: tuple[int, ...],
) -> Summary:
    heavy = whole_bytes >= _GPU_BYTES_PER_CORE * cpu_count()
    backend = select_backend(bare.device, image, heavy=heavy)
    note_devices([backend.name])
    box = tuple(slice(start[axis], start[axis] + image.shape[axis]) for axis in bare.fit_axes)
    rows = np.asarray(np.arange(math.prod(fit_shape)).reshape(fit_shape)[box])
    with backend.active():
        return function(
            Block(backend, image, mask, bare.ignore, bare.fit_axes, bare.channel_axis, rows, start)
        )
