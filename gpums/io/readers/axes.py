"""Naming the axes that a file leaves unnamed, and renaming those that it has wrong."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from gpums.base.errors import GpumsError
from gpums.io.image import AXES, Image
from gpums.io.readers.request import shape_text

# An unnamed axis up to this long may hold channels, which must not share a model with slices.
MOST_CHANNELS = 8
_WORDS = {"time": "T", "channel": "C", "channels": "C"} | {axis.lower(): axis for axis in "TCZYX"}


def axis_letters(names: Iterable[object]) -> str:
    """Letters for dimension names such as "z" or "channel"; "?" for the others."""
    letters = [_WORDS.get(str(name).lower(), "?") for name in names]
    return "".join(letter if letters.count(letter) == 1 else "?" for letter in letters)


def guess_axes(image: Image) -> Image:
    """Name each "?" where the shape leaves little doubt, and otherwise ask for --axes."""
    if image.axes == "CYX" and image.sizes["C"] > MOST_CHANNELS and not image.channel_names:
        # tifffile calls the first axis C in ImageJ and OME files, unless it is told otherwise.
        note = f"the file calls its {image.sizes['C']} planes channels; for slices, give --axes ZYX"
        return replace(image, notes=(*image.notes, note))
    if "?" not in image.axes:
        return image
    source, shape, letters, notes = image.data, image.data.shape, list(image.axes), image.notes
    doubt = GpumsError(
        f"{image.path} does not say what its axes ({shape_text(shape)}) are: name them with "
        "--axes, from T (time), C (channel), Z, Y, X and S (colour)"
    )
    if len(shape) >= 3 and letters[-3:] == ["?"] * 3 and shape[-1] <= 4 < min(shape[-3:-1]):
        if shape[-1] == 1:
            letters[-1] = "C"
        elif shape[-1] == 3 or (shape[-1] == 4 and source.dtype == "uint8"):
            source, letters[-1] = source.first(3, len(shape) - 1), "S"
            notes += (f"the last axis, of length {shape[-1]}, was read as colour; see --axes",)
        else:
            raise doubt
    unnamed = [axis for axis, letter in enumerate(letters) if letter == "?"]
    for letter in "XY":
        if letter not in letters:
            if not unnamed:
                raise doubt
            letters[unnamed.pop()] = letter
    long = [axis for axis in unnamed if shape[axis] > 1]
    free = [letter for letter in "ZTC" if letter not in letters]
    if len(unnamed) > len(free) or len(long) > len(set(free) - {"C"}):
        raise doubt
    guesses = len(long) + ("Z" in letters)
    if guesses > 1 and "C" in free and any(shape[axis] <= MOST_CHANNELS for axis in long):
        raise doubt
    if len(unnamed) == 3 and len(long) <= 1:
        names = dict(zip(unnamed, "TCZ", strict=True))  # the order of OME-Zarr
    else:
        short = [axis for axis in unnamed if axis not in long]
        names = dict(zip(long[::-1] + short[::-1], free, strict=False))
    axes = "".join(names.get(axis, letter) for axis, letter in enumerate(letters))
    return replace(image, data=source, axes=axes, notes=notes)


def override_axes(image: Image, axes: str) -> Image:
    """Take the user's letters over the file's."""
    axes, shape = axes.upper().replace(",", "").replace(" ", ""), image.data.shape
    if len(set(axes)) < len(axes) or not set("YX") <= set(axes) <= set(AXES):
        raise GpumsError(f"--axes {axes} must have Y and X, may have T, C, Z and S, and each once")
    if len(axes) != len(shape):
        raise GpumsError(
            f"--axes {axes} names {len(axes)} axes, and {image.path} has {len(shape)} "
            f"({shape_text(shape)})"
        )
    if "C" not in axes or axes.find("C") != image.axes.find("C"):
        image = replace(image, channel_names=())
    pairs = list(zip(image.axes, axes, strict=True))
    if any(old in "ZYX" and old != new for old, new in pairs):
        # A step belongs to its place in the file, whatever that place is called.
        source = {new: old for old, new in pairs if old in "ZYX" and new in "ZYX"}
        old_names = {axis: source.get(axis, axis) for axis in axes}
        image = replace(
            image,
            spacing={a: image.spacing[o] for a, o in old_names.items() if o in image.spacing},
            units={a: image.units[o] for a, o in old_names.items() if o in image.units},
            origin={a: image.origin[o] for a, o in old_names.items() if o in image.origin},
            affine=None,
            nifti_header=None,
            slice_scales={},
            calibration_fault=image.unsound if image.slice_scales else image.calibration_fault,
        )
    return replace(image, axes=axes)
