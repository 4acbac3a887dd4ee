"""JPEG, BMP, GIF and palette PNG, through Pillow."""

from __future__ import annotations

import importlib
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpums.base.arrays import Box, Shape
from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.readers.incomplete import cut_short, stops_within_a_row
from gpums.io.readers.request import Request, require_bytes
from gpums.io.readers.source import Source
from gpums.io.readers.values import apply_palette

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile
    from PIL.ImagePalette import ImagePalette

_PLUGINS = {b"\xff": "Jpeg", b"B": "Bmp", b"G": "Gif", b"\x89": "Png"}
# A blank picture stays below these.
_JPEG_PIXELS_A_BYTE, _MOST_PIXELS_A_BYTE = 1024, 10_000
_ORIENTATION_TAG = 0x0112
_SIDEWAYS = (5, 6, 7, 8)


def open_image(path: Path, request: Request) -> Image:
    with _open(path) as picture:
        is_jpeg = picture.format == "JPEG"
        expansion = _JPEG_PIXELS_A_BYTE if is_jpeg else _MOST_PIXELS_A_BYTE
        require_bytes(path, picture.width * picture.height, expansion=expansion)
        if is_jpeg and _lacks_its_end(path.read_bytes()):
            raise GpumsError(f"{path} is incomplete: it ends in zeros; copy it again")
        if getattr(picture, "is_animated", False):
            raise GpumsError(f"{path} is an animation: save its frames as a TIFF stack")
        orientation = picture.getexif().get(_ORIENTATION_TAG) if is_jpeg else None
        shape: Shape = picture.size if orientation in _SIDEWAYS else picture.size[::-1]
        mode = {"1": "L", "L": "L", "LA": "L", "P": "P"}.get(picture.mode, "RGB")
        palette = _palette(picture.palette) if mode == "P" and picture.palette else None
    turned = orientation in range(2, 9)
    shape += (3,) if mode == "RGB" else ()
    read = partial(_read, path, mode, turned, request.doubts(0))
    source = Source(str(path), shape, np.dtype(np.uint8), shape, read)
    axes = "YXS"[: len(shape)]
    if palette is not None:
        source, axes = apply_palette(source, axes, palette, request)
    if is_jpeg and request.as_mask:
        source = source.map(partial(np.less, 127))  # JPEG rings around every edge
    notes = ("the picture was turned upright, as its EXIF orientation asks",) if turned else ()
    return Image(source, axes, notes=notes)


def _lacks_its_end(jpeg: bytes) -> bool:
    """Pillow decodes zeros as grey. A whole JPEG has an end mark after its last scan."""
    return jpeg.endswith(bytes(16)) and jpeg.rfind(b"\xff\xd9") < jpeg.rfind(b"\xff\xda")


def _open(path: Path) -> ImageFile:
    # PIL.Image.open refuses large scans for fear of bombs; the header is checked above instead.
    with path.open("rb") as file:
        name = _PLUGINS[file.read(1)]
    return getattr(importlib.import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")(path)


def _palette(stored: ImagePalette) -> np.ndarray:
    from PIL import Image as Pillow

    # Asking the picture itself would decode all of it.
    mode, entries = stored.getdata()
    swatch = Pillow.new("P", (1, 1))
    swatch.putpalette(entries, mode)
    return np.array(swatch.getpalette("RGB"), np.uint8).reshape(-1, 3)


def _read(path: Path, mode: str, turned: bool, doubts_zeros: bool, region: Box) -> np.ndarray:
    from PIL import ImageOps

    with _open(path) as picture:
        upright = ImageOps.exif_transpose(picture) if turned else picture
        pixels = np.asarray(upright if upright.mode == mode else upright.convert(mode))
    # A BMP starts with its lowest row.
    if picture.format == "BMP" and doubts_zeros and stops_within_a_row(pixels[::-1], 0):
        raise cut_short(path)
    return pixels[region]
