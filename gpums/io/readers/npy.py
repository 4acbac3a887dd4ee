"""NumPy's .npy files. Nothing in them is ever unpickled."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from gpums.base.arrays import Box
from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.readers.contiguous import contiguous_source
from gpums.io.readers.request import Request
from gpums.io.readers.source import Source


def open_image(path: Path, request: Request) -> Image:
    with path.open("rb") as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
        offset = file.tell()
    if dtype.hasobject:
        raise GpumsError(f"{path} holds pickled Python objects, not an array of numbers")
    source = contiguous_source(path, offset, shape[::-1] if fortran_order else shape, dtype)
    if fortran_order:
        read = partial(_read_transposed, source)
        source = replace(source, shape=shape, read=read, fortran_order=True)
    return Image(source, "?" * len(shape))


def _read_transposed(source: Source, region: Box) -> np.ndarray:
    return source.read(region[::-1]).T
