"""The classes of one channel: what a model holds for each fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from gpums.backend import Backend
from gpums.backend.types import Cuts, Piece
from gpums.base.arrays import Array, MemoryArray
from gpums.base.errors import GpumsError
from gpums.blocks.voxels import Voxels
from gpums.stages.grey.float16 import bit_patterns, is_float16
from gpums.stages.grey.histogram import EXACT_INTEGERS, Histogram
from gpums.stages.provenance import Provenance
from gpums.stages.saved import NOT_SAVED

Margins = tuple[tuple[float, float], ...]  # for each threshold: below it and above it


@dataclass(frozen=True, eq=False)
class LevelFit(Provenance):
    kind: ClassVar[str] = "levels"

    thresholds: np.ndarray
    modes: NDArray[np.float64]  # NaN where unknown
    counts: NDArray[np.int64]
    histogram: Histogram | None = field(default=None, repr=False, metadata=NOT_SAVED)
    margins: Margins | None = None  # see `completed`

    @classmethod
    def from_thresholds(cls, thresholds: object) -> "LevelFit":
        checked = threshold_array(thresholds)
        classes = len(checked) + 1
        return cls(checked, np.full(classes, np.nan), np.zeros(classes, np.int64))

    @property
    def uncertainty(self) -> float:
        """How far a threshold may be off, as a share of the step between its two modes."""
        return 0.05

    def completed(self) -> Self:
        """With `margins`: the shares of the fitted voxels within each threshold's uncertainty.

        That spans the threshold and the half height between the modes, where a blurred edge lies.
        """
        if self.histogram is None or self.thresholds.dtype != float or np.isnan(self.modes).any():
            return self
        cuts, halves = self.thresholds, self.modes / 2
        middles, slack = halves[:-1] + halves[1:], np.diff(halves) * (2 * self.uncertainty)
        ends = [np.minimum(cuts, middles) - slack, cuts, np.maximum(cuts, middles) + slack]
        below = np.append(0, self.histogram.counts.cumsum())
        shares = np.diff(below[self.histogram.levels().searchsorted(ends, "right")], axis=0)
        return replace(self, margins=tuple(map(tuple, (shares.T / max(below[-1], 1)).tolist())))

    def merge(self, classes: Sequence[int]) -> "LevelFit":
        """Join `classes`, which are ascending labels. Those that this fit lacks are passed over."""
        if classes[-1] - classes[0] >= len(classes):
            raise GpumsError(f"only neighbouring grey classes can merge, not {list(classes)}")
        start, stop = classes[0] - 1, min(classes[-1], len(self.modes))
        if stop - start < 2:
            return self
        gone = np.s_[start + 1 : stop]
        modes, counts = np.delete(self.modes, gone), np.delete(self.counts, gone)
        modes[start] = self.modes[start + self.counts[start:stop].argmax()]
        counts[start] = self.counts[start:stop].sum()
        thresholds = np.delete(self.thresholds, np.s_[start : stop - 1])
        margins = self.margins and self.margins[:start] + self.margins[stop - 1 :]
        return replace(self, thresholds=thresholds, modes=modes, counts=counts, margins=margins)

    def checked(self) -> Self:
        thresholds = threshold_array(self.thresholds.tolist())
        if not self.modes.shape == self.counts.shape == (len(thresholds) + 1,):
            raise GpumsError("a fit needs one more mode and count than it has thresholds")
        if self.margins is not None and len(self.margins) != len(thresholds):
            raise GpumsError("a fit needs a pair of margins for each threshold")
        self.check_provenance(())
        return replace(self, thresholds=thresholds)

    @staticmethod
    def label(fits: Sequence["LevelFit"], voxels: Voxels, dtype: np.dtype) -> Array:
        if is_float16(voxels) and dtype == np.uint8:
            cuts = cuts_of(fits, np.dtype(np.float16), dtype)
            return bit_patterns(voxels).label(partial(_label_piece, cuts, voxels.ignore), dtype)
        cuts = cuts_of(fits, voxels.dtype, dtype)
        return voxels.label(partial(_label_piece, cuts, voxels.ignore), dtype)


def threshold_array(values: object) -> np.ndarray:
    """Checked thresholds: float64, unless they are integers too large for that."""
    thresholds = np.atleast_1d(np.array(values, dtype=object))
    numbers = int | float | np.integer | np.floating
    if thresholds.ndim > 1 or not all(isinstance(value, numbers) for value in thresholds):
        raise GpumsError(f"thresholds must be a list of numbers, not {values!r}")
    floats = thresholds.astype(float)
    if not np.isfinite(floats).all() or (thresholds[1:] < thresholds[:-1]).any():
        raise GpumsError(f"thresholds must be finite and ascending, not {thresholds.tolist()}")
    whole = all(isinstance(value, int | np.integer) for value in thresholds)
    if whole and EXACT_INTEGERS < np.abs(floats).max(initial=0) <= 2.0**64:
        return thresholds  # Python integers
    return floats


def cuts_of(fits: Sequence[LevelFit], dtype: np.dtype, label_dtype: np.dtype) -> Cuts:
    """Each threshold as the largest value of `dtype` that does not exceed it."""
    limits: np.finfo | np.iinfo = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    lowest, highest = (dtype.type(end).item() for end in (limits.min, limits.max))
    values = np.full((len(fits), max(len(fit.thresholds) for fit in fits)), highest, dtype)
    base = np.ones(len(fits), label_dtype)
    for row, fit in enumerate(fits):
        kept = [min(t, highest) for t in fit.thresholds.tolist() if t >= lowest]
        base[row] += len(fit.thresholds) - len(kept)
        if dtype.kind == "f":
            nearest = np.array(kept, dtype)
            np.nextafter(nearest, -np.inf, out=nearest, where=nearest > np.array(kept, float))
            values[row, : len(kept)] = nearest
        else:
            values[row, : len(kept)] = [math.floor(t) for t in kept]
    return Cuts(values, base)


def _label_piece(
    cuts: Cuts, ignore: np.generic | None, backend: Backend, piece: Piece, out: MemoryArray
) -> None:
    piece = piece._replace(values=piece.values.view(cuts.values.dtype), ignore=ignore)
    backend.label(piece, Cuts(cuts.values[piece.rows], cuts.base[piece.rows]), out)
