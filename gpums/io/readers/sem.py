"""The pixel size and the data bar of an electron microscope's TIFF, from its maker's tag."""

import re
from dataclasses import replace

import numpy as np
from tifffile import TiffFile

from gpums.io.image import Image, align_axes
from gpums.io.readers.calibration import METERS, unit_name
from gpums.io.readers.source import whole

_TESCAN_TAG = 50431
_ZEISS_SCREEN_WIDTH = 1024  # the width for which it states "Pixel Size"


def describe(image: Image, file: TiffFile) -> Image | None:
    """With the pixel size, and a mask over the data bar; None if no maker's tag is there."""
    page = file.pages.first
    height, width, rows = page.imagelength, page.imagewidth, page.imagelength
    if fei := file.fei_metadata:
        scan, size = fei.get("Scan") or fei.get("EScan", {}), fei.get("Image", {})
        if size.get("ResolutionX", width) != width:
            return replace(image, calibration_fault="it was cropped or resized after scanning")
        steps = [scan.get("PixelHeight", scan.get("PixelWidth", 0)), scan.get("PixelWidth", 0)]
        rows = size.get("ResolutionY") or height - fei.get("PrivateFei", {}).get("DatabarHeight", 0)
    elif zeiss := file.sem_metadata:
        own = zeiss.get("ap_image_pixel_size")
        _, step, *unit = own or zeiss.get("ap_pixel_size", ("", 0))
        metres = METERS.get(unit_name("".join(unit)) or "", 0)
        steps = [metres and step * metres * (1 if own else _ZEISS_SCREEN_WIDTH / width)] * 2
        rows = _rows_above_drawn_bar(image)
    elif isinstance(tescan := page.tags.valueof(_TESCAN_TAG), bytes):
        found = dict(re.findall(rb"(PixelSize[XY]|ImageStripSize)=([-+.\deE]+)", tescan))
        steps = [float(found.get(key, 0)) for key in (b"PixelSizeY", b"PixelSizeX")]
        rows = height - int(float(found.get(b"ImageStripSize", 0)))
    else:
        return None
    if 0 < rows < height:
        note = f"its last {height - rows} rows are the microscope's data bar, and get label 0"
        mask = align_axes(np.arange(height) < rows, "Y", image.axes)
        image = replace(image, mask=mask, notes=(*image.notes, note))
    if not all(isinstance(step, float) and step > 0 for step in steps):
        return image
    spacing = {axis: float(f"{step * 1e6:.12g}") for axis, step in zip("YX", steps, strict=True)}
    units = dict.fromkeys("YX", "micrometer")
    return replace(image, spacing=spacing, units=units, origin={}, calibration_fault=None)


def _rows_above_drawn_bar(image: Image) -> int:
    """Zeiss does not say where its bar is. Unlike a noisy scan, it has rows of one value."""
    axis, height = image.axes.index("Y"), image.data.shape[image.axes.index("Y")]
    box = [slice(0, 1)] * len(image.axes)
    top = height - height // 3
    box[axis : axis + 2] = slice(top, height), whole(image.data.shape)[axis + 1]
    rows = image.data.read(tuple(box)).reshape(height - top, -1)
    flatness = (rows[:, 1:] == rows[:, :-1]).mean(1)
    for row in np.flatnonzero(flatness > 0.9):
        if row and np.median(flatness[row:]) > 0.5 > np.median(flatness[:row]):
            return top + int(row)
    return height
