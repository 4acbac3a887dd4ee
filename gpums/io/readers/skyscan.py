"""The voxel size in the log that Bruker's SkyScan software leaves beside its slices."""

import re
from dataclasses import replace
from pathlib import Path

from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.readers.text_header import header_lines, numbers

_MICRONS = re.compile(r"\s*\((.m|microns?)\)")


def calibrate(image: Image, first: Path, number_step: int) -> Image:
    """`first` is a slice's file, and `number_step` the step between the numbers in their names."""
    logs = {path: _fields(path) for path in first.parent.glob("*.[lL][oO][gG]") if path.is_file()}
    # An acquisition's log also lies beside projections, which have no voxel size.
    keys = ["pixel size", *["image pixel size"] * ("rec" in first.name.lower())]
    logs = {path: fields for path, fields in logs.items() if fields.keys() & keys}
    named = [path for path in logs if first.name.lower().startswith(path.stem.lower())]
    paths = [max(named, key=lambda path: len(path.stem))] if named else sorted(logs)
    if not paths:
        return image
    try:
        steps = {_steps(path, logs[path], keys, image, number_step) for path in paths}
    except GpumsError as error:
        return replace(image, spacing={}, calibration_fault=str(error))
    if len(steps) > 1:
        fault = f"{' and '.join(path.name for path in paths)} give different voxel sizes"
        return replace(image, spacing={}, calibration_fault=fault)
    spacing, units = dict(zip("ZYX", steps.pop(), strict=True)), dict.fromkeys("ZYX", "micrometer")
    return replace(image, spacing=spacing, units=units, origin={}, calibration_fault=None)


def _fields(path: Path) -> dict[str, str]:
    """By key, without "(um)". Programs that resample a scan append to its log, so the last wins."""
    return {_MICRONS.sub("", key): value for _, key, value, _ in header_lines(path)}


def _steps(
    path: Path, fields: dict[str, str], keys: list[str], image: Image, number_step: int
) -> tuple[float, float, float]:
    def number(key: str, default: int) -> float:
        return numbers(Path(path.name), key, fields.get(key, str(default)), 1)[0]

    for side, axis in (("width", "X"), ("height", "Y")):
        has = image.data.shape[image.axes.index(axis)] if axis in image.axes else 0
        if has and (stated := number(f"result image {side} (pixels)", has)) != has:
            raise GpumsError(f"{path.name} is for slices of {side} {stated:g}, and they have {has}")
    size = number(next(key for key in keys if key in fields), 0)
    return size * max(number("section to section step", 1), number_step), size, size
