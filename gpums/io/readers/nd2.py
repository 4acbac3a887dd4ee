"""Nikon's ND2, through the nd2 library. Each stage position is an image of its own."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpums.base.arrays import Box, Shape
from gpums.base.errors import GpumsError, import_extra
from gpums.io.image import Image
from gpums.io.readers.frames import Place, framed_image, own_sizes, separate_images
from gpums.io.readers.request import Request

if TYPE_CHECKING:
    from nd2 import ND2File


def _open(path: Path) -> ND2File:
    file: ND2File = import_extra("nd2", "nd2", f"reading {path}").ND2File(path)
    return file


def open_image(path: Path, request: Request) -> Image:
    with _open(path) as file:
        every, dtype = dict(file.sizes), file.dtype
        loops = {name: length for name, length in every.items() if name not in "CYXS"}
        if (count := file.attributes.sequenceCount) < math.prod(loops.values()):
            raise GpumsError(  # the library would read the others as zeros
                f"{path} is incomplete: it has {count:,} of {math.prod(loops.values()):,} frames; "
                "export those that were taken from NIS-Elements"
            )
        channels = [] if file.is_legacy else file.metadata.channels or []
    sizes, images = own_sizes(every), separate_images(every, {"P": "position"})
    choice = request.choose(path, [(name, tuple(sizes.values())) for name in images])
    frame = tuple(length for name, length in sizes.items() if name not in loops)
    microns = {}
    for volume in (channel.volume for channel in channels[:1]):
        microns = {
            axis: volume.axesCalibration[n]
            for n, axis in enumerate("XYZ")
            if volume.axesCalibrated[n] and volume.axesInterpretation[n] == "distance"
        }
    read = partial(_read_frames, path, loops, [*images.values()][choice], frame)
    names = [channel.channel.name for channel in channels]
    return framed_image(path, sizes, frame, dtype, read, microns, names)


def _read_frames(
    path: Path,
    loops: dict[str, int],
    chosen: Place,
    shape: Shape,
    places: Sequence[Place],
    box: Box,
) -> Iterator[np.ndarray]:
    with _open(path) as file:
        for place in places:
            index = np.ravel_multi_index([(chosen | place)[d] for d in loops], [*loops.values()])
            yield file.read_frame(index).reshape(shape)[box].copy()  # out of the file's memory map
