"""Laying a mask over an image: by axis name, and by position where both files give one."""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from gpums.base.arrays import Array
from gpums.base.errors import GpumsError
from gpums.blocks.inputs import nonzero
from gpums.io.image import Image, align_axes
from gpums.io.readers.calibration import METERS
from gpums.io.readers.request import shape_text

# Which of an image's axes an unnamed axis of its mask most likely is.
_LIKELIHOOD = "XYZTCS"


def fit_mask(mask: Image, like: Image) -> Array:
    """Where the mask is nonzero, as an array that broadcasts against the image."""
    inside: Any = nonzero(mask.data)
    axes = mask.axes
    if "S" in axes:
        inside, axes = inside.any(axis=axes.index("S")), axes.replace("S", "")
    kept = [letter in "YX" or n > 1 for letter, n in zip(axes, inside.shape, strict=True)]
    if set(axes) == {"?"} and inside.ndim == len(like.axes):
        axes, kept = like.axes, [True] * inside.ndim
    inside = inside[tuple(slice(None) if keep else 0 for keep in kept)]
    axes = "".join(letter for letter, keep in zip(axes, kept, strict=True) if keep)
    mask = _reorient(replace(mask, data=inside, axes=_name_axes(axes, inside.shape, like)), like)
    if any(
        length != like.sizes.get(axis) and (length > 1 or axis in "YX")
        for axis, length in zip(mask.axes, mask.data.shape, strict=True)
    ):
        raise GpumsError(
            f"the mask {mask.path} ({mask.axes} {shape_text(mask.data.shape)}) does not fit "
            f"{like.path} ({like.axes} {shape_text(like.data.shape)})"
        )
    return align_axes(mask.data, mask.axes, like.axes)


def _name_axes(axes: str, shape: tuple[int, ...], like: Image) -> str:
    """Give each "?" the name of an axis of the image that is as long."""
    unnamed = [length for letter, length in zip(axes, shape, strict=True) if letter == "?"]
    fitting = [
        letters
        for letters in combinations([a for a in like.axes if a not in axes], len(unnamed))
        if [like.sizes[letter] for letter in letters] == unnamed and {"Y", "X"} <= {*letters, *axes}
    ]
    if not fitting:
        return axes
    names = iter(min(fitting, key=lambda letters: sum(map(_LIKELIHOOD.index, letters))))
    return "".join(next(names) if letter == "?" else letter for letter in axes)


def _reorient(mask: Image, like: Image) -> Image:
    """Flip and swap axes to match, as for a NIfTI mask drawn over a DICOM series."""
    placed = [
        np.diag([METERS[image.units["X"]]] * 3 + [1]) @ image.affine
        for image in (like, mask)
        if image.affine is not None and "X" in image.units and set("ZYX") <= set(image.axes)
    ]
    if len(placed) < 2:
        return mask
    to_image = np.linalg.solve(placed[0], placed[1])[:3]
    lengths = np.array([mask.sizes[axis] for axis in "XYZ"])
    turn = np.round(to_image[:, :3])
    corner = (turn < 0) @ (lengths - 1)
    drift = np.abs(to_image[:, :3] - turn) @ (lengths - 1) + np.abs(to_image[:, 3] - corner)
    if not np.array_equal(turn @ turn.T, np.eye(3)) or drift.max() > 0.5:
        raise GpumsError(
            f"the mask {mask.path} lies on another grid than {like.path}, by their affines: "
            "resample it onto the image"
        )
    names = {axis: "XYZ"[np.abs(turn[:, n]).argmax()] for n, axis in enumerate("XYZ")}
    flipped = [axis for n, axis in enumerate("XYZ") if turn[:, n].sum() < 0]
    data = mask.data[tuple(slice(None, None, -1 if a in flipped else 1) for a in mask.axes)]
    return replace(mask, data=data, axes="".join(names.get(axis, axis) for axis in mask.axes))
