"""Read the few planes that the pictures show, at a cost that does not grow with the stack."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpums.backend import to_host
from gpums.base.arrays import Array
from gpums.blocks.inputs import as_array
from gpums.model.model import Fit, Model

READ_BYTES = 1 << 30  # of a lazy image's blocks, for each picture
_PLANE_SIDE = 800
_PROFILE_POINTS = 128
_PROFILE_SIDE = 160

Box = dict[str, range]  # by axis; the other axes are at the scene's position


class Cut(NamedTuple):
    """The voxels in a box, with its axes in the box's order and any channels last."""

    box: Box
    at: dict[str, int]
    image: np.ndarray
    labels: np.ndarray
    values: np.ndarray  # as the model sees them, where that is needed for the histogram
    cropped: bool


@dataclass(frozen=True)
class Scene:
    """An image with its labels, seen from one position along each axis."""

    model: Model
    image: Array
    labels: Array
    values: Array
    axes: tuple[str, ...]  # "S" is the joint channels, which the labels lack
    position: dict[str, int]
    spacing: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        image: Array,
        model: Model,
        *,
        labels: Array | None = None,
        mask: Array | None = None,
        axes: str | None = None,
        spacing: Mapping[str, float] | None = None,
        device: str = "auto",
    ) -> "Scene":
        values = image = as_array(image, "image")
        has_histogram = getattr(model.fits[0], "histogram", None) is not None
        if labels is None or (model.changes_values and not has_histogram):
            voxels = model.prepared(image, mask, None, device)
            labels = model.label(voxels) if labels is None else labels
            values = image if has_histogram else model.values(voxels)
        names = _axis_names(image.ndim, model.channel_axis, axes)
        middle = {name: size // 2 for name, size in zip(names, image.shape, strict=True)}
        middle.pop("S", None)
        return cls(model, image, as_array(labels, "labels"), values, names, middle, spacing or {})

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.position, self.labels.shape, strict=True))

    def fit_at(self, position: Mapping[str, int]) -> Fit:
        where = [(self.position | dict(position))[self.axes[a]] for a in self.model.fit_axes]
        return self.model.fits[np.ravel_multi_index(where, self.model.fit_shape) if where else 0]

    @property
    def fit_axes(self) -> list[str]:
        return [self.axes[axis] for axis in self.model.fit_axes]

    def read(self) -> tuple[list[Cut], list[Cut]]:
        """The planes to show, and a thinned stack along each of Z and T."""
        face = [axis for axis in "YX" if axis in self.sizes]
        depths = [axis for axis in "ZT" if self.sizes.get(axis, 1) > 1]
        plane = dict.fromkeys(face, _PLANE_SIDE if len(face) == 2 else 8 * _PLANE_SIDE)
        boxes = [self._box(plane)]
        if "Z" in depths:
            boxes += [self._box({"Z": _PLANE_SIDE, axis: _PLANE_SIDE}) for axis in face[::-1]]
        thinned = dict.fromkeys(face, _PROFILE_SIDE)
        stacks = [self._box({axis: _PROFILE_POINTS, **thinned}, whole=axis) for axis in depths]
        arrays = [self.image, self.labels, *([] if self.values is self.image else [self.values])]
        parts = [[self._part(array, box) for array in arrays] for box in boxes + stacks]
        if any(hasattr(array, "dask") for array in arrays):
            from gpums.blocks.schedule import compute

            (parts,) = compute(parts)  # at once, so that a block is read once
        cuts = [self._cut(box, part) for box, part in zip(boxes + stacks, parts, strict=True)]
        return cuts[: len(boxes)], cuts[len(boxes) :]

    def _box(self, limits: dict[str, int], whole: str | None = None) -> Box:
        """At most `limits` indices an axis; past the budget, thin `whole` and crop the rest."""
        sizes = self.sizes
        box = {axis: _thinned(range(sizes[axis]), limit) for axis, limit in limits.items()}
        if not (chunksize := getattr(self.labels, "chunksize", None)):
            return box
        block = dict(zip(sizes, chunksize, strict=True))
        block_bytes = math.prod(block.values()) * self.image.nbytes / self.labels.size
        margins = 8 if self.model.uses_neighbours else 1  # it reads each block's neighbours too
        affordable = max(READ_BYTES / margins / block_bytes, 1)

        def touched(axis: str) -> int:
            return len({index // block[axis] for index in box[axis]})

        def crop(axis: str, length: int) -> None:
            lengths[axis], start = length, (sizes[axis] - length) // 2
            box[axis] = _thinned(range(start, start + length), limits[axis])

        lengths = dict(sizes)
        while math.prod(map(touched, box)) > affordable:
            # A profile needs its length more than its width.
            axis = max(box, key=lambda a: touched(a) / (8 if a == whole else 1) * (touched(a) > 1))
            if axis == whole:
                box[axis] = _thinned(range(sizes[axis]), touched(axis) * 7 // 8)
            else:
                crop(axis, max(lengths[axis] * 7 // 8, 1))
        cropped = [lengths[axis] for axis in box if lengths[axis] < sizes[axis]]
        if cropped and whole is None:  # a strip as wide as the stack would show nothing
            for axis in box:
                crop(axis, min(lengths[axis], max(4 * min(cropped), _PROFILE_SIDE)))
        return box

    def _part(self, array: Array, box: Box) -> Array:
        axes = self.axes if array.ndim == len(self.axes) else tuple(self.position)
        slices = {axis: slice(r.start, r.stop, r.step) for axis, r in box.items()}
        index = {"S": slice(None), **self.position, **slices}
        kept = [axis for axis in axes if isinstance(index[axis], slice)]
        order = [kept.index(axis) for axis in (*box, "S") if axis in kept]
        return array[tuple(index[axis] for axis in axes)].transpose(order)

    def _cut(self, box: Box, parts: list[Array]) -> Cut:
        image, labels, *values = map(to_host, parts)
        sizes = self.sizes
        at = {a: i for a, i in self.position.items() if a not in box and sizes[a] > 1}
        cropped = any(indices.stop < sizes[axis] or indices.start >= indices.step
                      for axis, indices in box.items())  # fmt: skip
        return Cut(box, at, image, labels, values[0] if values else image, cropped)


def _thinned(indices: range, limit: int) -> range:
    step = math.ceil(len(indices) / max(limit, 1))
    return indices[(len(indices) - 1) % step // 2 :: step]


def _axis_names(ndim: int, channel_axis: int | None, letters: str | None) -> tuple[str, ...]:
    """The file's letters or, for a bare array, X, Y, Z and T from its last axis back."""
    joint = None if channel_axis is None else channel_axis % ndim
    if letters is not None:
        return tuple(
            "S" if axis == joint else "colour" if letter == "S" else letter
            for axis, letter in enumerate(letters)
        )
    names = [f"axis {axis}" for axis in range(ndim)]
    for axis, letter in zip([a for a in range(ndim) if a != joint][::-1], "XYZT", strict=False):
        names[axis] = letter
    return tuple("S" if axis == joint else name for axis, name in enumerate(names))
