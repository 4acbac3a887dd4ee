"""Leica's LIF, through liffile. Each series, and each tile of a mosaic, is an image of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpums.base.arrays import Box
from gpums.base.errors import GpumsError, import_extra
from gpums.io.image import Image
from gpums.io.readers.calibration import METERS, unit_name
from gpums.io.readers.frames import Place, framed_image, own_sizes, separate_images
from gpums.io.readers.request import Request, require_bytes

if TYPE_CHECKING:
    from liffile import LifFile

_WORDS = {"M": "tile", "λ": "emission", "Λ": "excitation", "A": "angle", "L": "loop"}
_DIMENSION_IDS = {"1": "X", "2": "Y", "3": "Z"}


def _open(path: Path) -> LifFile:
    file: LifFile = import_extra("liffile", "lif", f"reading {path}").LifFile(path)
    return file


def open_image(path: Path, request: Request) -> Image:
    with _open(path) as file:
        found = [
            (f"{series.path} {name}".strip(), number, series, place)
            for number, series in enumerate(file.images)
            if not series.is_flim and set("YX") <= set(series.sizes)
            for name, place in separate_images(series.sizes, _WORDS).items()
        ]
        listing = [(name, tuple(own_sizes(series.sizes).values())) for name, _, series, _ in found]
        name, number, series, place = found[request.choose(path, listing)]
        try:
            block = series.memory_block
        except KeyError:
            raise GpumsError(f"{path} is truncated: it ends before the voxels of {name}") from None
        require_bytes(path, block.offset + max(block.size, series.nbytes))
        microns = {}
        for dimension in series.xml_element.iterfind("./Data/Image//DimensionDescription"):
            axis, fields = _DIMENSION_IDS.get(dimension.attrib["DimID"]), dimension.attrib
            metres, steps = (
                METERS.get(unit_name(fields["Unit"]) or ""),
                series.sizes.get(axis or ""),
            )
            if axis and metres and steps:  # the length runs from the first centre to the last
                microns[axis] = abs(float(fields["Length"])) * metres * 1e6 / (steps - 1)
        read = partial(_read_frames, path, number, place)
        sizes, frame = own_sizes(series.sizes), series.frames.frame_shape
        image = framed_image(path, sizes, frame, series.dtype, read, microns, ())
    return replace(image, data=replace(image.data, blank=0))


def _read_frames(
    path: Path, number: int, chosen: Place, places: Sequence[Place], box: Box
) -> Iterator[np.ndarray]:
    with _open(path) as file:
        series = file.images[number]
        # Rows of RGB are padded, which liffile allows for only when it reads a whole series.
        whole = series.asarray() if series.memory_block.size > series.nbytes else None
        for place in (chosen | place for place in places):
            if whole is None:
                yield series.frame(**place)[box]  # type: ignore[attr-defined]
            else:
                yield whole[tuple(place.get(name, slice(None)) for name in series.sizes)][box]
