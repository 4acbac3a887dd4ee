"""A grey image stored as RGB is segmented as the grey image that it is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np

from gpums.backend import array_module, select_backend, to_host
from gpums.backend.types import Array, Piece
from gpums.base.errors import GpumsError
from gpums.blocks.block import Block, Box, boxes
from gpums.blocks.voxels import Voxels
from gpums.stages.stage import Step

_RGBA = 4
_TILE_VOXELS = 1 << 22


@dataclass(frozen=True)
class Grey(Step):
    """Drops the channel axis. A colour that the fit never saw becomes the mean of its channels."""

    kind: ClassVar[str] = "grey"

    channels: int  # those that hold the grey value; a constant alpha channel may follow

    @classmethod
    def plan(cls, sources: Sequence[Voxels]) -> "tuple[Grey, list[Voxels]] | None":
        """The step and the sources after it, if every usable voxel is grey."""
        if (count := sources[0].channels) is None:
            return None
        if count > 1:
            seen = np.concatenate([source.glimpse(1 << 8) for source in sources])
            if (seen[:, 0] != seen[:, 1]).any():
                return None
            found = _together([source.summarise(_greyness, _together) for source in sources])
            if not found.others_match:
                return None
            if not found.last_matches:
                if count != _RGBA or len(found.last_values) > 1:
                    return None
                count -= 1
        return cls(count), [_without_channels(s, _channel(s.image, s, 0)) for s in sources]

    def apply(self, voxels: Voxels) -> Voxels:
        if voxels.channels is None or voxels.channels < self.channels:
            raise GpumsError(
                f"the model has {self.channels} channels, but the image has {voxels.channels}"
            )
        grey = partial(_mean, axis=voxels.channel_axis or 0, count=self.channels)
        if not voxels.is_lazy:
            return _without_channels(voxels, grey(voxels.image))
        from gpums.blocks.lazy import aligned

        image = aligned(voxels)[0]
        meta = _channel(image, voxels, 0)._meta
        return _without_channels(
            voxels, image.map_blocks(grey, drop_axis=voxels.channel_axis, meta=meta)
        )

    def checked(self) -> Self:
        if self.channels < 1:
            raise GpumsError(f"there are {self.channels} channels")
        return self


def _channel(array: Array, voxels: Voxels, index: int) -> Array:
    return array[(slice(None),) * (voxels.channel_axis or 0) + (index, ...)]


def _without_channels(voxels: Voxels, image: Array) -> Voxels:
    gone = voxels.channel_axis or 0
    return replace(
        voxels,
        image=image,
        mask=None if voxels.mask is None else _channel(voxels.mask, voxels, 0),
        fit_axes=tuple(axis - (axis > gone) for axis in voxels.fit_axes),
        channel_axis=None,
    )


def _mean(image: Array, axis: int, count: int) -> Array:
    xp = array_module(image)
    channels = xp.moveaxis(image, axis, 0)[:count]
    with select_backend("auto", image).active():
        grey = channels[0].copy()
        for box in boxes(grey.shape, _TILE_VOXELS):
            values = channels[(slice(None), *box)]
            if (coloured := (values != values[0]).any(0)).any():
                mean = (values[:, coloured].astype(float) / count).sum(0)
                mean = mean if grey.dtype.kind == "f" else mean.round()
                grey[box][coloured] = mean.astype(grey.dtype)
    return grey


class _Greyness(NamedTuple):
    """Whether the usable voxels repeat their first channel."""

    others_match: bool  # all but the last, which may be alpha
    last_matches: bool
    last_values: frozenset[float]  # its extremes, if it may be alpha


def _together(parts: Sequence[_Greyness]) -> _Greyness:
    others, last, values = zip(*parts, strict=True)
    return _Greyness(all(others), all(last), frozenset().union(*values))


def _greyness(block: Block) -> _Greyness:
    def of_piece(piece: Piece, box: Box) -> _Greyness:
        count = piece.values.shape[-1]
        first, *rest = (piece.values[..., index] for index in range(count))
        usable = first == first  # a NaN here leaves the voxel out either way
        if piece.mask is not None:
            usable &= piece.mask
        *others, last = (not to_host(((values != first) & usable).any()) for values in rest)
        alphas: Array = rest[-1][usable] if count == _RGBA else ()
        ends = [alphas.min().item(), alphas.max().item()] if len(alphas) else []
        return _Greyness(all(others), last, frozenset(ends))

    return _together(list(block.map(of_piece)))
