"""Steps and their units, from a file or from the user."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpums.base.errors import GpumsError
from gpums.io.image import FLIP_RAS_LPS, Image

MISSING_SLICES = "slices are missing"
_FAULTS_ALONG_Z = (MISSING_SLICES, "the file gives no Z step", "the slice steps are uneven")
METERS = {
    "picometer": 1e-12,
    "angstrom": 1e-10,
    "nanometer": 1e-9,
    "micrometer": 1e-6,
    "millimeter": 1e-3,
    "centimeter": 1e-2,
    "inch": 0.0254,
    "meter": 1.0,
    "kilometer": 1e3,
}
_SPELLINGS = {
    "picometer": "pm",
    "angstrom": "a å ångström \\u00c5 \\u212b",
    "nanometer": "nm",
    "micrometer": "um µm μm \\u00b5m \\u03bcm micron",
    "millimeter": "mm",
    "centimeter": "cm",
    "inch": "in inches",
    "meter": "m",
    "kilometer": "km",
    "microsecond": "us µs μs usec",
    "millisecond": "ms msec",
    "second": "s sec",
    "minute": "min",
    "hour": "h hr",
    "day": "d",
}
_UNITS = {short: name for name, text in _SPELLINGS.items() for short in (name, *text.split())}
_NUMBER = re.compile(r"(?:([zyx])=)?([-+]?[\d.]+(?:e[-+]?\d+)?)(.*)")
_SEPARATOR = re.compile(r",|[x×](?!\s*=)|(?<=[^\s,x×=])\s+(?=[\d.]|[zyx]\s*=)")


def unit_name(text: object) -> str | None:
    """The OME-Zarr name of a unit, however it is spelled; None for pixels and the unknown."""
    spelling = str(text).strip().lower().replace("metre", "meter")
    return _UNITS.get(spelling) or _UNITS.get(spelling.removesuffix("s"))


def place_in_lps(
    image: Image,
    directions: np.ndarray,
    origin: np.ndarray,
    unit: str | None,
    default_unit: str | None = "millimeter",  # as ITK and 3D Slicer assume
) -> Image:
    """Calibrate from a row for the step along X, Y and perhaps Z, and the first voxel's place."""
    affine = np.eye(4)
    affine[: len(origin), : len(directions)], affine[: len(origin), 3] = directions.T, origin
    if len(directions) == 2:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    is_default = unit is None and np.array_equal(affine, np.eye(4))  # nobody calibrated it
    if is_default or not (np.isfinite(affine).all() and np.linalg.det(affine)):
        return image
    steps = np.linalg.norm(directions, axis=1)
    spacing = {axis: float(f"{step:.12g}") for axis, step in zip("XYZ", steps, strict=False)}
    is_upright = np.array_equal(np.sign(affine[:3, :3]), np.eye(3))
    unit = unit or default_unit
    return replace(
        image,
        spacing=spacing,
        units=dict.fromkeys(spacing, unit) if unit else {},
        origin=dict(zip("XYZ", origin, strict=False)) if is_upright else {},
        affine=FLIP_RAS_LPS @ affine,
    )


def tidy_calibration(image: Image) -> Image:
    """Keep the usable steps of the axes that the image has, with lengths in the unit of X."""
    spacing = {
        axis: float(step)
        for axis, step in image.spacing.items()
        if axis in image.axes and axis in "TZYX" and 0 < step < math.inf
    }
    units = {axis: unit for axis, unit in image.units.items() if axis in spacing and unit}
    origin = {
        axis: float(start)
        for axis, start in image.origin.items()
        if axis in spacing and start and math.isfinite(start)
    }
    for axis in "ZY":
        if units.get(axis) in METERS and units.get("X") in METERS:
            factor = METERS[units[axis]] / METERS[units["X"]]
            spacing[axis], units[axis] = spacing[axis] * factor, units["X"]
            if axis in origin:
                origin[axis] *= factor
    return replace(image, spacing=spacing, units=units, origin=origin)


def override_spacing(image: Image, spacing: str | Sequence[float]) -> Image:
    """Take the user's steps, such as "2,0.5,0.5um", "0.7" or "z=8mm", over the file's."""
    steps, unit = _parse_spacing(image, spacing)
    old_unit = image.units.get("X")
    unit = unit or old_unit
    factor = METERS[old_unit] / METERS[unit] if old_unit in METERS and unit in METERS else 1.0
    new = {axis: step * factor for axis, step in image.spacing.items() if axis != "T"} | steps
    affine = None if image.affine is None else image.affine.copy()
    if affine is not None:
        affine[:3] *= factor
        for column, axis in enumerate("XYZ"):
            if axis in steps:
                old = image.spacing.get(axis, 0) * factor or math.hypot(*affine[:3, column])
                affine[:3, column] *= steps[axis] / old
    is_about_z = (image.calibration_fault or "").startswith(_FAULTS_ALONG_Z)
    replaced = set(steps) >= set("Z" if is_about_z else image.measured_axes)
    notes = [note for note in image.notes if not ("Z" in steps and "--spacing" in note)]
    if (pair := re.fullmatch(r"(\d+),(\d+) ?[^\W\d]+", str(spacing))) and pair[1] != pair[2]:
        whole, part = pair.groups()
        notes.append(f"--spacing was read as Y {whole} and X {part}, not as {whole}.{part}")
    return replace(
        image,
        spacing=image.spacing | new,
        units=image.units | (dict.fromkeys(new, unit) if unit else {}),
        origin={a: start * (1 if a == "T" else factor) for a, start in image.origin.items()},
        affine=affine,
        nifti_header=None,  # its qform and sform hold the old steps
        calibration_fault=None if replaced else image.calibration_fault,
        slice_scales={a: scales for a, scales in image.slice_scales.items() if a not in steps},
        notes=tuple(notes),
    )


def _parse_spacing(
    image: Image, spacing: str | Sequence[float]
) -> tuple[dict[str, float], str | None]:
    text = spacing if isinstance(spacing, str) else ",".join(map(str, spacing))
    spatial = [axis for axis in "ZYX" if axis in image.axes]
    fault = GpumsError(
        f"--spacing {text} does not fit {image.path}: give one positive step, or one each for "
        f"{','.join(spatial)}, and an optional unit, as in {'2,' * (len(spatial) - 2)}0.5,0.5um"
    )
    matches = [
        _NUMBER.fullmatch(part.replace(" ", ""))
        for part in _SEPARATOR.split(text.lower().strip("()[], "))
    ]
    parts = [match.groups("") for match in matches if match]
    try:
        values = [float(number) for _, number, _ in parts]
    except ValueError:
        raise fault from None
    units = {unit_name(unit) for _, _, unit in parts if unit}
    letters = [letter.upper() for letter, _, _ in parts if letter]
    if not letters:
        letters = spatial if len(values) in (1, len(spatial)) else [*image.measured_axes]
        values *= len(letters) if len(values) == 1 else 1
    if (
        len(parts) < len(matches)
        or len(set(letters) & set(spatial)) != len(values)
        or len(letters) != len(values)
        or not all(0 < value < math.inf for value in values)
        or len(units) > 1
        or not units <= set(METERS)
    ):
        raise fault
    return dict(zip(letters, values, strict=True)), units.pop() if units else None
