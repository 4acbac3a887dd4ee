"""PNG through libpng, which keeps all 16 bits of a colour image where Pillow keeps 8."""

from __future__ import annotations

import struct
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np

from gpums.base.arrays import Box
from gpums.io.image import Image
from gpums.io.readers import picture
from gpums.io.readers.gzipped import DEFLATE_EXPANSION
from gpums.io.readers.request import Request, require_bytes
from gpums.io.readers.source import Source

_PALETTE, _COLOUR_BIT = 3, 2


def open_image(path: Path, request: Request) -> Image:
    with path.open("rb") as file:
        head = file.read(4096)
    width, height, bits, kind = struct.unpack_from(">IIBB", head, 16)
    require_bytes(path, width * height * bits // 8, expansion=DEFLATE_EXPANSION)
    if kind == _PALETTE or b"acTL" in head.partition(b"IDAT")[0]:  # acTL marks an animation
        return picture.open_image(path, request)
    shape = (height, width, 3) if kind & _COLOUR_BIT else (height, width)
    dtype = np.dtype(np.uint16 if bits == 16 else np.uint8)
    source = Source(str(path), shape, dtype, shape, partial(_read, path))
    return Image(source, "YXS"[: len(shape)])


def _read(path: Path, region: Box) -> np.ndarray:
    pixels = imagecodecs.png_decode(path.read_bytes())
    # Alpha is the last sample, and lies outside the region.
    return (pixels[..., 0] if pixels.ndim > len(region) else pixels)[region]
