"""The classes of several channels: what a model holds for each fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from gpums.backend import Backend
from gpums.backend.palettes import MAX_AXES, Palettes
from gpums.backend.types import Piece
from gpums.base.arrays import Array, MemoryArray
from gpums.base.errors import GpumsError
from gpums.blocks.voxels import Voxels
from gpums.stages.provenance import Provenance

_SINGLE_RANGE = 2.0**40  # float32 is safe from overflow and subnormals within it and its inverse
_SINGLE_DETAIL = 1e-3  # of the prototypes' extent: classes closer than this need float64


@dataclass(frozen=True, eq=False)
class ChannelFit(Provenance):
    """A voxel x has the class of the prototype nearest to (clip(x, low, high) - origin) @ basis."""

    kind: ClassVar[str] = "channels"
    thresholds: ClassVar[None] = None

    frame: NDArray[np.float64]  # (channels, 3 + axes): low, high, origin, and the basis
    prototypes: NDArray[np.float64]  # (prototypes, axes)
    owners: NDArray[np.int64]  # each prototype's label
    modes: NDArray[np.float64]  # (classes, channels), NaN where unknown
    counts: NDArray[np.int64]

    @classmethod
    def of_nothing(cls, channels: int) -> "ChannelFit":
        """One class, for a fit without a usable voxel."""
        modes, one = np.full((1, channels), np.nan), np.ones(1, np.int64)
        return cls(np.zeros((channels, 4)), np.zeros((1, 1)), one, modes, 0 * one)

    def merge(self, classes: Sequence[int]) -> "ChannelFit":
        """Join `classes`, which are ascending labels. Those that this fit lacks are passed over."""
        labels = np.arange(1, len(self.counts) + 1)
        becomes = labels - np.searchsorted(classes[1:], labels)
        becomes[np.isin(labels, classes)] = classes[0]
        counts = np.zeros(becomes.max(), np.int64)
        np.add.at(counts, becomes - 1, self.counts)
        modes, rising = np.empty((len(counts), self.modes.shape[1])), self.counts.argsort()
        modes[becomes[rising] - 1] = self.modes[rising]  # the largest class is written last
        return replace(self, owners=becomes[self.owners - 1], modes=modes, counts=counts)

    def checked(self) -> Self:
        frame, prototypes, owners = self.frame, self.prototypes, self.owners
        modes, counts = self.modes, self.counts
        axes = prototypes.shape[-1] if prototypes.ndim else 0
        shapes = frame.shape, prototypes.shape, modes.shape
        if not (
            1 <= axes <= MAX_AXES
            and owners.ndim == counts.ndim == 1
            and shapes == ((len(frame), 3 + axes), (len(owners), axes), (len(counts), len(frame)))
            and 1 <= owners.min(initial=1) <= owners.max(initial=0) <= len(counts) < 1 << 16
            and np.isfinite(frame).all()
            and np.isfinite(prototypes).all()
        ):
            raise GpumsError("a fit's frame, prototypes, owners, modes and counts do not match")
        self.check_provenance((len(frame),))
        return self

    @staticmethod
    def label(fits: Sequence["ChannelFit"], voxels: Voxels, dtype: np.dtype) -> Array:
        return voxels.label(partial(label_piece, palettes_of(fits, voxels)), dtype)

    @property
    def _suits_float32(self) -> bool:
        sizes = np.abs(self.frame[self.frame != 0])
        if len(sizes) and not 1 / _SINGLE_RANGE < np.median(sizes) <= sizes.max() < _SINGLE_RANGE:
            return False
        if (
            (self.frame[:, 1] - self.frame[:, 0]) @ np.abs(self.frame[:, 3:])
        ).max() > _SINGLE_RANGE:
            return False
        detail = _SINGLE_DETAIL * np.abs(self.prototypes).max()
        along = self.prototypes.sum(1)
        for place, owner, ahead in zip(self.prototypes, self.owners, along, strict=True):
            close = np.flatnonzero((np.abs(along - ahead) < 3 * detail) & (self.owners != owner))
            if (((self.prototypes[close] - place) ** 2).sum(1) < detail**2).any():
                return False
        return True


def palettes_of(fits: Sequence[ChannelFit], voxels: Voxels) -> Palettes:
    for fit in fits:
        if len(fit.frame) != voxels.channels:
            raise GpumsError(
                f"the model has {len(fit.frame)} channels, but the image has {voxels.channels}"
            )
    single = np.can_cast(voxels.dtype, "f4") and all(fit._suits_float32 for fit in fits)
    dtype = "f4" if single else "f8"
    count, axes = np.max([fit.prototypes.shape for fit in fits], 0)
    palettes = Palettes(
        np.zeros((len(fits), len(fits[0].frame), 3 + axes), dtype),
        np.zeros((len(fits), count, axes), dtype),
        np.zeros((len(fits), count), np.uint16),
    )
    for fit, frame, prototypes, labels in zip(fits, *palettes, strict=True):
        repeated = np.arange(count) % len(fit.owners)
        frame[:, : fit.frame.shape[1]] = fit.frame
        prototypes[:, : fit.prototypes.shape[1]] = fit.prototypes[repeated]
        labels[:] = fit.owners[repeated]
    return palettes


def label_piece(palettes: Palettes, backend: Backend, piece: Piece, out: MemoryArray) -> None:
    backend.label_channels(piece, palettes.of_rows(piece.rows), out)
