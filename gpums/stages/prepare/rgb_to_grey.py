"""A grey image stored as RGB is segmented as the grey image that it is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np

from gpums.backend import Backend, to_host
from gpums.backend.types import Piece
from gpums.base.arrays import Array, Box, MemoryArray
from gpums.base.errors import GpumsError
from gpums.blocks.boxes import Part
from gpums.blocks.sample import glimpse
from gpums.blocks.voxels import Voxels
from gpums.stages.stage import Step

_RGBA = 4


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
            seen = np.concatenate([glimpse(source, 1 << 8) for source in sources])
            if (seen[:, 0] != seen[:, 1]).any():
                return None
            found = _together([source.summarise(_greyness, _together) for source in sources])
            if not found.others_match:
                return None
            if not found.last_matches:
                if count != _RGBA or len(found.last_values) > 1:
                    return None
                count -= 1
        return cls(count), [_without_channels(s, s.image) for s in sources]

    def apply(self, voxels: Voxels) -> Voxels:
        if voxels.channels is None or voxels.channels < self.channels:
            raise GpumsError(
                f"the model has {self.channels} channels, but the image has {voxels.channels}"
            )
        blocks = replace(voxels, mask=None).blocks(
            shape=voxels.voxel_shape, device="auto", seconds_per_voxel=0
        )
        mean = partial(_mean, voxels.channel_axis or 0, self.channels)
        return _without_channels(voxels, blocks.map(mean, voxels.image.dtype))

    def checked(self) -> Self:
        if self.channels < 1:
            raise GpumsError(f"there are {self.channels} channels")
        return self


def _without_channels(voxels: Voxels, image: Array) -> Voxels:
    gone = voxels.channel_axis or 0
    return replace(
        voxels,
        image=voxels.without_channels(image),
        mask=None if voxels.mask is None else voxels.without_channels(voxels.mask),
        fit_axes=tuple(axis - (axis > gone) for axis in voxels.fit_axes),
        channel_axis=None,
    )


def _mean(axis: int, count: int, backend: Backend, box: Box, image: Part) -> MemoryArray:
    channels = backend.xp.moveaxis(image.values, axis, 0)[:count]
    grey = channels[0].copy()
    if (coloured := (channels != grey).any(0)).any():
        mean = (channels[:, coloured].astype(float) / count).sum(0)
        grey[coloured] = (mean if grey.dtype.kind == "f" else mean.round()).astype(grey.dtype)
    return backend.xp.expand_dims(grey, axis)


class _Greyness(NamedTuple):
    """Whether the usable voxels repeat their first channel."""

    others_match: bool  # all but the last, which may be alpha
    last_matches: bool
    last_values: frozenset[float]  # its extremes, if it may be alpha


def _together(parts: Sequence[_Greyness]) -> _Greyness:
    others, last, values = zip(*parts, strict=True)
    return _Greyness(all(others), all(last), frozenset().union(*values))


def _greyness(backend: Backend, piece: Piece) -> _Greyness:
    count = piece.values.shape[-1]
    first, *rest = (piece.values[..., index] for index in range(count))
    usable = first == first  # a NaN here leaves the voxel out either way
    if piece.mask is not None:
        usable &= piece.mask
    *others, last = (not to_host(((values != first) & usable).any()) for values in rest)
    alphas = rest[-1][usable] if count == _RGBA else np.empty(0)
    ends = [alphas.min().item(), alphas.max().item()] if len(alphas) else []
    return _Greyness(all(others), last, frozenset(ends))
