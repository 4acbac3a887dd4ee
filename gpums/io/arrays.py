"""Arrays and xarrays as Images, and labels back as xarrays."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from gpums.base.arrays import Array
from gpums.base.errors import GpumsError
from gpums.blocks.inputs import as_array
from gpums.io.image import Image
from gpums.io.readers.axes import axis_letters
from gpums.io.readers.calibration import tidy_calibration, unit_name

if TYPE_CHECKING:
    from xarray import DataArray

_COLOUR_NAMES = ("s", "rgb", "rgba", "samples")
_SPARE_LETTERS = "abcdefghijklmnopqrstuvwxyz"  # for axes that no format has a name for


def is_xarray(array: object) -> TypeGuard["DataArray"]:
    return hasattr(array, "dims") and hasattr(array, "coords")


def name_axes(ndim: int, known: Mapping[int, str]) -> str:
    """A letter for each axis: the `known` ones, then X, Y, Z and T from the last axis back."""
    free = (letter for letter in "XYZT" + _SPARE_LETTERS if letter not in known.values())
    if ndim > len(_SPARE_LETTERS):
        raise GpumsError(f"the image has {ndim} axes, and the limit is {len(_SPARE_LETTERS)}")
    return "".join(known.get(axis) or next(free) for axis in reversed(range(ndim)))[::-1]


def letters_of(dims: Sequence[object]) -> dict[int, str]:
    """The dimensions whose names say what they are, such as "time" or "z"."""
    letters = dict(enumerate(axis_letters(dims)))
    colour = [axis for axis, name in enumerate(dims) if str(name).lower() in _COLOUR_NAMES]
    letters |= dict.fromkeys(colour[:1], "S")
    return {axis: letter for axis, letter in letters.items() if letter != "?"}


def image_of_xarray(array: "DataArray", axes: str) -> Image:
    """With channel names and, from evenly spaced coordinates, the voxel size and origin."""
    image = Image(as_array(array.data, "image"), axes)
    for dim, letter in zip(array.dims, axes, strict=True):
        if dim not in array.coords:
            continue
        places = array.coords[dim].values
        if letter == "C" and places.dtype.kind in "OU":
            image = replace(image, channel_names=tuple(map(str, places)))
        elif places.dtype.kind in "iuf" and len(places) > 1:
            steps = np.diff(places.astype(float))
            if np.allclose(steps, steps.mean(), rtol=1e-3, atol=0):
                image.spacing[letter], image.origin[letter] = abs(steps.mean()), float(places[0])
                if unit := unit_name(array.coords[dim].attrs.get("units")):
                    image.units[letter] = unit
    return tidy_calibration(image)


def mask_by_name(mask: "DataArray", image: "DataArray") -> Array:
    """The mask's values in the order of the image's dimensions and coordinates."""
    if strangers := [dim for dim in mask.dims if dim not in image.dims]:
        raise GpumsError(
            f"the mask's dimension {strangers[0]!r} is not among the image's {image.dims}"
        )
    for dim in mask.dims:
        if mask.sizes[dim] not in (1, image.sizes[dim]):
            raise GpumsError(
                f"the mask has {mask.sizes[dim]} along {dim!r}, and the image {image.sizes[dim]}"
            )
        if dim in mask.indexes and dim in image.indexes and mask.sizes[dim] > 1:
            if mask.indexes[dim].equals(image.indexes[dim]):
                continue
            if not mask.indexes[dim].sort_values().equals(image.indexes[dim].sort_values()):
                raise GpumsError(f"the mask and the image have different coordinates along {dim!r}")
            mask = mask.sel({dim: image.indexes[dim]})
    missing = [dim for dim in image.dims if dim not in mask.dims]
    return mask.drop_vars(list(mask.coords)).expand_dims(missing).transpose(*image.dims).data


def like_xarray(labels: Array, image: "DataArray", dims: Sequence[object]) -> "DataArray":
    """Labels along `dims`, with those of the image's coordinates that still apply."""
    coords = {name: c for name, c in image.coords.items() if set(c.dims) <= set(dims)}
    return type(image)(labels, coords, dims, "labels")
