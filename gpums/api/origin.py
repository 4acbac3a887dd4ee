"""From an array that a viewer shows to an `Image`, and to the file and options that give it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpums.base.arrays import Array
from gpums.base.errors import EXPECTED_ERRORS, GpumsError
from gpums.blocks.runner import computed
from gpums.io.arrays import name_axes
from gpums.io.image import AXES, Image, align_axes
from gpums.io.read import read_image
from gpums.io.readers.calibration import override_spacing, tidy_calibration, unit_name
from gpums.io.scan import Reading

_MOST_CHANNELS = 4  # an unnamed axis this short is unlikely to be depth or time
_COMPARED_SIDE = 1024
_COMPARED_BYTES = 1 << 26


class Origin(NamedTuple):
    """`image` is what the command sees, given `image.path` and `reading`."""

    image: Image
    reading: Reading


def origin_of(
    data: Array,
    path: str | None = None,
    axes: str | None = None,
    colour: bool = False,
    steps: Mapping[int, tuple[float, str]] | None = None,
) -> Origin:
    """Name and calibrate `data`. Its path stays empty unless the file really holds `data`.

    `colour` says that the last axis is red, green and blue. `steps` has a size and a unit for the
    axes that the viewer scales, and overrides the file.
    """
    if axes is not None:
        axes = _checked(axes.upper().removesuffix("S" * colour), data.ndim - colour) + "S" * colour
    found = [
        origin
        for origin in (_readings(path, axes, data.shape, colour) if path else ())
        if _same(origin.image.data, data)
    ]
    if len(found) == 1:
        image, reading = replace(found[0].image, data=data), found[0].reading
    else:
        axes = axes or _guessed(data.shape, colour)
        image, reading = Image(data, axes), Reading(axes=axes)
    if spacing := _spacing_text(image, steps or {}):
        return Origin(override_spacing(image, spacing), replace(reading, spacing=spacing))
    return Origin(image, reading)


def _checked(axes: str, ndim: int) -> str:
    if not len(set(axes)) == len(axes) == ndim or not set("YX") <= set(axes) <= set("TCZYX"):
        raise GpumsError(
            f"the axes {axes} do not fit: give {ndim} different letters, with Y and X among them, "
            "from T (time), C (channel), Z, Y and X"
        )
    return axes


def _guessed(shape: tuple[int, ...], colour: bool) -> str:
    sizes = shape[: len(shape) - colour]
    if len(sizes) > len(AXES) - 1:
        raise GpumsError(f"the image has {len(sizes)} axes, and the limit is 5: slice it first")
    known = {len(sizes): "S"} if colour else {}
    if len(sizes) > 2:
        shortest = min(range(len(sizes)), key=lambda axis: (sizes[axis] == 1, sizes[axis]))
        if 1 < sizes[shortest] <= _MOST_CHANNELS:
            known[shortest] = "C"
        elif len(sizes) == 5:
            known[1] = "C"  # the order of OME-Zarr
    return name_axes(len(shape), known)


def _readings(path: str, axes: str | None, shape: tuple[int, ...], colour: bool) -> list[Origin]:
    """The ways to read the file that give this shape and these axes."""
    for given in (None, axes or _guessed(shape, colour)):
        with suppress(*EXPECTED_ERRORS):
            fitting = [
                origin
                for origin in _views(read_image(path, axes=given, lazy=True), Reading(axes=given))
                if origin.image.data.shape == shape
                and origin.image.axes == (axes or origin.image.axes)
                and origin.image.axes.find("S") == (len(shape) - 1 if colour else -1)
            ]
            if fitting:
                return fitting
    return []


def _views(image: Image, reading: Reading) -> Iterator[Origin]:
    """The whole file and each of its channels, with and without the axes of length 1."""
    channels = range(image.sizes.get("C", 1))
    views = [Origin(image, reading)]
    views += [
        Origin(image.select_channel(number), replace(reading, channel=number))
        for number in (channels if len(channels) > 1 else ())
    ]
    for whole, how in views:
        yield Origin(whole, how)
        long = "".join(a for a, size in whole.sizes.items() if size > 1 or a in "YX")
        for kept in dict.fromkeys([long, whole.axes.replace("C", "")]):
            if set(long) <= set(kept) < set(whole.axes):
                data = align_axes(whole.data, whole.axes, kept)
                yield Origin(replace(whole, data=data, axes=kept), how)


def _same(stored: Array, shown: Array) -> bool:
    """Whether the values are equal: all of them, or in a large image those of three places."""
    boxes: list[tuple[slice, ...]] = [()]
    if shown.nbytes > _COMPARED_BYTES:
        sides = [1] * shown.ndim
        for axis in np.argsort(shown.shape, kind="stable")[-2:]:
            sides[axis] = min(shown.shape[axis], _COMPARED_SIDE)
        free = np.subtract(shown.shape, sides)
        starts = [free * quarter // 4 for quarter in (1, 2, 3)]
        boxes = [tuple(map(slice, start, start + sides)) for start in starts]
    return stored.dtype == shown.dtype.newbyteorder("=") and all(
        np.array_equal(computed(stored[box]), computed(shown[box]), equal_nan=True) for box in boxes
    )


def _spacing_text(image: Image, steps: Mapping[int, tuple[float, str]]) -> str | None:
    """The value of --spacing, unless the steps are all 1 pixel or are the image's own."""
    sizes = {image.axes[a]: step for a, step in steps.items() if image.axes[a] in "ZYX"}
    units = {axis: name for axis, (_, unit) in sizes.items() if (name := unit_name(unit))}
    spacing = {axis: abs(size) for axis, (size, _) in sizes.items()}
    if units:  # an axis in pixels beside calibrated ones has no known step
        spacing = {axis: spacing[axis] for axis in units}
    given = tidy_calibration(Image(image.data, image.axes, spacing=spacing, units=units))
    own = all(
        np.isclose(size, image.spacing.get(axis, np.nan), rtol=1e-6, atol=0)
        and given.units.get(axis) in (None, image.units.get(axis))
        for axis, size in given.spacing.items()
    )
    if own or (not units and set(spacing.values()) == {1}):
        return None
    text = ",".join(f"{axis.lower()}={size:.12g}" for axis, size in given.spacing.items())
    return text + given.units.get("X", "")
