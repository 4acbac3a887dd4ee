"""From voxels, their fits and refinements to labels, and the number of voxels with each."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from gpums.backend import Backend, to_host
from gpums.backend.blas import serial_blas
from gpums.backend.smoothing import Smoothing
from gpums.backend.types import Cuts, Piece, voxel_dtype
from gpums.base.arrays import Array, Box, MemoryArray, Shape
from gpums.blocks.boxes import Part, box_shape, relative
from gpums.blocks.floats import float_dtype
from gpums.blocks.runner import Blocks
from gpums.blocks.voxels import Voxels, usable
from gpums.stages.grey.fit import cuts_of
from gpums.stages.prepare.geometry import free_axes
from gpums.stages.prepare.grid import places
from gpums.stages.refine.neighbours import Neighbours, smoothing_weights
from gpums.stages.refine.refinement import Refinement
from gpums.stages.refine.shading import Field, find_sheets

if TYPE_CHECKING:
    from gpums.stages.refine.fit import RefinedFit

LABEL_DTYPE = np.dtype(np.uint8)
_NO_LIMITS = -math.inf, math.inf
_SECONDS = 2e-9  # a voxel and core
_SCRATCH_BYTES = 24
_CPU_TILE = 1 << 20


class _Rule(NamedTuple):
    """One fit and its refinement, made ready for one image."""

    refinement: Refinement
    axes: list[int]  # the spatial ones
    field: Field | None
    weights: np.ndarray
    cuts: Cuts
    modes: np.ndarray  # by label
    removable: np.ndarray  # by label

    @classmethod
    def of(cls, fit: "RefinedFit", voxels: Voxels, number: int, is_fitted: bool) -> "_Rule":
        refinement, field = fit.refinement, fit.field if is_fitted else None
        axes = sorted(itertools.compress(free_axes(voxels)[::-1], refinement.spatial[::-1]))
        if refinement.shading and len(axes) > 1 and field is None:
            sample = Neighbours(single_fit(voxels, number), axes, refinement.origin)
            with serial_blas():
                field = refinement.shading.field_among(find_sheets(sample))
        removable = np.zeros(len(fit.modes) + 1, bool)
        removable[1 + fit.thresholds.searchsorted(refinement.rim_values)] = True
        origin, dtype = 0.0, voxels.dtype
        if refinement.changes_values:
            origin, dtype = refinement.origin, np.dtype(np.float32)
            fit = replace(fit, thresholds=fit.thresholds - origin)
        weights = smoothing_weights(refinement.sigma) if refinement.sigma else np.ones(1)
        cuts, modes = cuts_of([fit], dtype, LABEL_DTYPE), np.append(0, fit.modes - origin)
        return cls(refinement, axes, field, weights, cuts, modes, removable)

    @property
    def near_axes(self) -> list[int]:
        """Those along which voxels are neighbours."""
        return self.axes[-2:] if self.refinement.planar else self.axes

    @property
    def halo(self) -> int:
        return len(self.weights) - 1 + self.refinement.rim_radius


def single_fit(voxels: Voxels, number: int) -> Voxels:
    """The image's part for one of its fits."""
    if not voxels.fit_axes:
        return voxels
    index = np.unravel_index(number, voxels.fit_shape)
    return voxels.crop({a: slice(i, i + 1) for a, i in zip(voxels.fit_axes, index, strict=True)})


class Labelling:
    """The passes that label `voxels`. Counts are by fit and label, from 0."""

    def __init__(self, fits: Sequence[object], voxels: Voxels, is_fitted: bool = False) -> None:
        """`fits` are `RefinedFit`s. `is_fitted` says that they were made on these very voxels."""
        refined = enumerate(cast("Sequence[RefinedFit]", fits))
        rules = [_Rule.of(fit, voxels, number, is_fitted) for number, fit in refined]
        shape = voxels.image.shape
        halo = [
            max(rule.halo * (axis in rule.near_axes) for rule in rules)
            for axis in range(len(shape))
        ]
        self._tiles = _Tiles(rules, shape, voxels.fit_axes, voxels.ignore)
        self._blocks: Blocks = voxels.blocks(
            tuple(halo),
            seconds_per_voxel=_SECONDS,
            scratch_bytes=_SCRATCH_BYTES,
            cpu_tile=_CPU_TILE,
            outer_axes=voxels.fit_axes,  # each fit in a tile costs calls of its own
        )

    def labels(self) -> Array:
        return self._blocks.map(self._tiles.labels, LABEL_DTYPE)

    def counts(self) -> np.ndarray:
        return self._blocks.reduce(self._tiles.counts, _total)

    def labels_and_counts(self) -> tuple[Array, np.ndarray]:
        return self._blocks.map_and_reduce(self._tiles.labels_and_counts, LABEL_DTYPE, _total)

    def values(self) -> Array:
        """What the thresholds are compared with: NaN where voxels are left out."""
        is_wide = any(rule.refinement.origin for rule in self._tiles.rules)
        dtype = np.dtype(np.float64 if is_wide else np.float32)
        return self._blocks.map(partial(self._tiles.values, dtype), dtype)


def _total(counts: list[np.ndarray]) -> np.ndarray:
    return np.sum(counts, 0)


@dataclass(frozen=True)
class _Tiles:
    rules: list[_Rule]
    shape: Shape
    fit_axes: Shape
    ignore: np.generic | None

    def labels(self, backend: Backend, box: Box, *parts: Part) -> MemoryArray:
        return self._joined(backend, box, parts, LABEL_DTYPE)

    def values(self, dtype: np.dtype, backend: Backend, box: Box, *parts: Part) -> MemoryArray:
        return self._joined(backend, box, parts, dtype)

    def counts(self, backend: Backend, box: Box, *parts: Part) -> np.ndarray:
        return self.labels_and_counts(backend, box, *parts)[1]

    def labels_and_counts(
        self, backend: Backend, box: Box, *parts: Part
    ) -> tuple[MemoryArray, np.ndarray]:
        labels = self.labels(backend, box, *parts)
        counts = np.zeros((len(self.rules), max(len(rule.modes) for rule in self.rules)), np.int64)
        # With few classes, this is quicker than a histogram.
        rows, boxes = zip(*self._fits_in(box), strict=True)
        found = [
            backend.xp.count_nonzero(labels[relative(own, box)] == label)
            for own in boxes
            for label in range(1, counts.shape[1])
        ]
        counts[rows, 1:] = to_host(backend.xp.stack(found)).reshape(len(rows), -1)
        return labels, counts

    def _fits_in(self, box: Box) -> Iterator[tuple[int, Box]]:
        lengths = [self.shape[axis] for axis in self.fit_axes]
        ranges = (range(box[axis].start, box[axis].stop) for axis in self.fit_axes)
        for index in itertools.product(*ranges):
            at = {axis: slice(i, i + 1) for axis, i in zip(self.fit_axes, index, strict=True)}
            row = int(np.ravel_multi_index(index, lengths)) if index else 0
            yield row, tuple(at.get(axis, part) for axis, part in enumerate(box))

    def _joined(
        self, backend: Backend, box: Box, parts: Sequence[Part], dtype: np.dtype
    ) -> MemoryArray:
        if not self.fit_axes:
            return self._of_fit(backend, self.rules[0], box, dtype, *parts)
        out = backend.xp.empty(box_shape(box), dtype)
        for row, own in self._fits_in(box):
            out[relative(own, box)] = self._of_fit(backend, self.rules[row], own, dtype, *parts)
        return out

    def _grown(self, box: Box, axes: Sequence[int], reach: int) -> Box:
        return tuple(
            slice(max(part.start - reach, 0), min(part.stop + reach, self.shape[axis]))
            if axis in axes
            else part
            for axis, part in enumerate(box)
        )

    def _of_fit(
        self,
        backend: Backend,
        rule: _Rule,
        box: Box,
        dtype: np.dtype,
        image: Part,
        mask: Part | None = None,
    ) -> MemoryArray:
        """The labels in `box`, or with a float `dtype` the values that they come from."""
        refinement, axes, xp = rule.refinement, rule.near_axes, backend.xp
        order = [axis for axis in range(len(box)) if axis not in axes] + axes

        def zyx(index: Box) -> Box:
            return (*[slice(0, 1)] * (3 - len(axes)), *(index[axis] for axis in axes))

        def as_frames(array: MemoryArray, dtype: np.dtype) -> MemoryArray:
            frames = backend.asarray(array.transpose(*order), dtype)
            return frames.reshape(-1, *box_shape(zyx(outer)))

        outer = self._grown(box, axes, rule.halo)
        inner = self._grown(box, axes, refinement.rim_radius)
        values, ignore, inside = image.values[relative(outer, image.box)], self.ignore, None
        if mask is not None:
            inside = xp.broadcast_to(mask.values, image.values.shape)[relative(outer, image.box)]
        if refinement.changes_values or dtype.kind == "f":
            if inside is not None or refinement.origin:
                values, ignore = _less_origin(xp, values, inside, ignore, refinement.origin), None
            values = as_frames(values, voxel_dtype(values.dtype))
            if refinement.sigma:
                smoothing = Smoothing(rule.weights, refinement.limits or _NO_LIMITS, ignore)
                values = backend.smooth(values, smoothing, zyx(relative(inner, outer)))
            else:
                values = Smoothing(rule.weights, _NO_LIMITS, ignore).as_floats(xp, values)
            ignore, inside = None, None
            if refinement.shading and rule.field:
                along = places(inner, self.shape)
                grid = np.ix_(*[np.zeros(1), *(along[axis] for axis in rule.axes)][-3:])
                field = rule.field.at(xp, *grid)
                flat = refinement.shading.corrected(xp, values.reshape(-1, *field.shape), field)
                values = flat.reshape(values.shape)
        else:
            values = as_frames(values, voxel_dtype(values.dtype))
            if inside is not None:
                inside = as_frames(inside, np.dtype(bool)).reshape(1, -1)
        if dtype.kind == "f":
            out = values.astype(dtype) + dtype.type(refinement.origin)
        else:
            out, count = xp.empty(values.shape, dtype), math.prod(values.shape)
            piece = Piece(values.reshape(1, count), inside, ignore, np.zeros(1, int))
            backend.label(piece, rule.cuts, out.reshape(1, count))
            if radius := refinement.rim_radius:
                out = backend.remove_rims(out, values, rule.modes, rule.removable, radius)
        out = out.reshape([box_shape(inner)[axis] for axis in order])
        return out.transpose(*np.argsort(order).tolist())[relative(box, inner)]


def _less_origin(
    xp: ModuleType,
    values: MemoryArray,
    mask: MemoryArray | None,
    ignore: np.generic | None,
    origin: float,
) -> MemoryArray:
    """New floats, with NaN for those left out."""
    floats = values.astype(np.float64 if origin else float_dtype(values.dtype))
    if origin:
        floats -= origin
    xp.copyto(floats, np.nan, where=~usable(xp, values, mask, ignore, ()))
    return floats
