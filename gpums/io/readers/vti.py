"""VTK image data whose arrays are appended uncompressed, as gpums writes labels."""

from __future__ import annotations

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.readers.calibration import place_in_lps, unit_name
from gpums.io.readers.contiguous import contiguous_source
from gpums.io.readers.request import Request

_HEADER_BYTES = 1 << 16
_APPENDED = re.compile(rb'<AppendedData encoding="raw">\s*_')


def read_header(path: Path) -> tuple[ElementTree.Element, int]:
    """The XML, and the offset at which the appended arrays start."""
    with path.open("rb") as file:
        head = file.read(_HEADER_BYTES)
    if found := _APPENDED.search(head):
        try:
            root = ElementTree.fromstring(head[: found.start()] + b"</VTKFile>")
        except ElementTree.ParseError as error:
            raise GpumsError(f"{path} is damaged: {error}") from error
        if root.get("type") == "ImageData" and not root.get("compressor"):
            return root, found.end()
    raise GpumsError(
        f"{path} is not VTK image data that is appended raw and uncompressed: save it as .mha"
    )


def open_image(path: Path, request: Request) -> Image:
    root, start = read_header(path)
    (grid,) = root.findall("ImageData")
    (piece,) = grid.findall("Piece")

    def attribute(name: str, default: str) -> np.ndarray:
        return np.array(grid.get(name, default).split(), float)

    low, high = np.array(piece.attrib["Extent"].split(), int).reshape(3, 2).T
    arrays = [
        (array, is_cell, tuple(np.maximum(high - low + (not is_cell), 1)[::-1].tolist()))
        for name, is_cell in (("CellData", True), ("PointData", False))
        for array in piece.findall(f"{name}/DataArray")
        if array.get("NumberOfComponents", "1") == "1"
    ]
    listing = [(array.get("Name", ""), shape) for array, _, shape in arrays]
    array, is_cell, shape = arrays[request.choose(path, listing)]
    shape = shape[1:] if high[2] == low[2] else shape
    dtype = np.dtype(array.attrib["type"].lower())
    dtype = dtype.newbyteorder(">" if root.get("byte_order") == "BigEndian" else "<")
    start += int(array.attrib["offset"]) + (8 if root.get("header_type") == "UInt64" else 4)
    image = Image(contiguous_source(path, start, shape, dtype), "ZYX"[-len(shape) :])
    directions = attribute("Direction", "1 0 0 0 1 0 0 0 1").reshape(3, 3)
    steps = directions * attribute("Spacing", "1 1 1")
    origin = attribute("Origin", "0 0 0") + steps @ (low + 0.5 * is_cell * (high > low))
    return place_in_lps(image, steps.T, origin, unit_name(grid.get("unit")), default_unit=None)
