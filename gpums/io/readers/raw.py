"""Raw voxels, with the shape and type from the user or from a header file beside them."""

from __future__ import annotations

import math
import re
from pathlib import Path

import numpy as np

from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.readers.contiguous import contiguous_source
from gpums.io.readers.formats import open_file
from gpums.io.readers.request import Request, shape_text

_HEADER_SUFFIXES = (".mhd", ".nhdr", ".vgi", ".MHD", ".NHDR", ".VGI")


def open_image(path: Path, request: Request) -> Image:
    if request.shape is None and request.dtype is None:
        for header in filter(Path.is_file, map(path.with_suffix, _HEADER_SUFFIXES)):
            if str(path) in (image := open_file(header, request)).files:
                return image
    if request.shape is None or request.dtype is None:
        raise GpumsError(
            f"to read {path} as headerless data, give both --shape and --dtype, "
            "as in --shape 100,512,512 --dtype uint16"
        )
    text = request.shape if isinstance(request.shape, str) else shape_text(request.shape)
    lengths = re.split(r"\s*[,x×]\s*|\s+", text.strip("()[], ").lower())
    if not all(length.isdecimal() for length in lengths):
        raise GpumsError(f"--shape {text} must be whole numbers, as in 100,512,512 for Z,Y,X")
    shape = tuple(map(int, lengths))
    try:
        dtype = np.dtype(request.dtype)
    except (TypeError, ValueError, SyntaxError):
        raise GpumsError(
            f"--dtype {request.dtype} is not a NumPy type such as uint16, float32 or '>u2'"
        ) from None
    needed, size = math.prod(shape) * dtype.itemsize, path.stat().st_size
    if needed != size:
        raise GpumsError(
            f"{path} has {size:,} bytes, and {shape_text(shape)} voxels of {dtype} need {needed:,}"
        )
    return Image(contiguous_source(path, 0, shape, dtype), "?" * len(shape))
