"""Deflate-compressed OME-TIFF, or BigTIFF past 4 GB. The record is the image's description."""

import json
import struct
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile

from gpums.base.atomic import replacing
from gpums.base.errors import GpumsError
from gpums.io.labels import Labels, Start, padded
from gpums.io.readers.calibration import METERS
from gpums.io.write import Describe
from gpums.io.writers.contiguous import deflate
from gpums.io.writers.units import SYMBOLS

_TILE = 256
_MAX_STRIP_PLANE = 1 << 24  # voxels; ImageJ opens only strips, and viewers of large planes tiles
_MAX_CLASSIC_BYTES = 3 << 30
_BYTES_A_PAGE = 512  # of tags, at most


def check(sizes: dict[str, int], dtype: np.dtype) -> None:
    if dtype.kind in "iu" and dtype.itemsize > 4:
        raise GpumsError(f"OME-TIFF cannot hold {dtype}: write .zarr, .h5 or .npy")


def write(path: Path, labels: Labels, describe: Describe) -> None:
    labels = labels.aligned("".join(axis for axis in labels.axes if axis not in "YX") + "YX")
    *pages, height, width = labels.data.shape
    *depths, rows, columns = labels.block_shape
    in_strips = (rows, columns) == (height, width) and height * width <= _MAX_STRIP_PLANE
    tile = _tile_side(rows), _tile_side(columns)
    piece = (min(height, _TILE), width) if in_strips else tile
    block = (*depths, _in_tiles(rows, tile[0], height), _in_tiles(columns, tile[1], width))
    grid = (*pages, -(-height // piece[0]), -(-width // piece[1]))
    places = np.zeros((*grid, 2), np.int64)  # each piece's offset and length in the spool

    # Blocks end in any order and may span pages, so their pieces wait in a nameless file.
    with tempfile.TemporaryFile(dir=path.parent) as spool:

        def receive(start: Start, pieces: list[tuple[Start, bytes]]) -> None:
            for index, encoded in pieces:
                places[index] = spool.tell(), spool.write(encoded)

        def in_order() -> Iterator[bytes]:
            for offset, length in places.reshape(-1, 2):
                spool.seek(offset)
                yield spool.read(length)

        labels.each_block(block, partial(_compressed, piece, not in_strips), receive)
        size = spool.tell() + places.nbytes + _BYTES_A_PAGE * np.prod(pages)
        resolution = _pixels_per_centimetre(labels)
        with (
            replacing(path) as draft,
            tifffile.TiffWriter(draft, bigtiff=size > _MAX_CLASSIC_BYTES, ome=True) as file,
        ):
            file.write(
                in_order(),
                shape=(*labels.data.shape, *labels.samples),
                dtype=labels.dtype,
                photometric="rgb" if labels.samples == (3,) else "minisblack",
                planarconfig="contig" if labels.samples else None,
                compression="zlib",
                rowsperstrip=piece[0] if in_strips else None,
                tile=None if in_strips else piece,
                software="gpums",
                metadata=_ome_metadata(labels) | {"Description": json.dumps(describe())},
                resolution=resolution,
                resolutionunit="centimeter" if resolution else None,
            )


def _tile_side(length: int) -> int:
    """A multiple of 16, as TIFF asks. One that divides the blocks saves cutting them anew."""
    dividing = [side for side in range(_TILE, _TILE // 4, -16) if length % side == 0]
    return dividing[0] if dividing else min(-(-length // 16) * 16, _TILE)


def _in_tiles(length: int, side: int, whole: int) -> int:
    return whole if length == whole else max(length // side, 1) * side


def _compressed(
    piece: tuple[int, int], tiled: bool, block: np.ndarray, start: Start
) -> list[tuple[Start, bytes]]:
    *first_page, top, left = start
    pieces = []
    for page in np.ndindex(*block.shape[: len(first_page)]):
        plane, at = block[page], tuple(a + b for a, b in zip(first_page, page, strict=True))
        for y in range(0, plane.shape[0], piece[0]):
            for x in range(0, plane.shape[1], piece[1]):
                part = plane[y : y + piece[0], x : x + piece[1]]
                part = padded(part, piece + part.shape[2:] if tiled else part.shape)
                index = (*at, (top + y) // piece[0], (left + x) // piece[1])
                pieces.append((index, deflate(part)))
    return pieces


def _ome_metadata(labels: Labels) -> dict[str, object]:
    image = labels.image
    metadata: dict[str, object] = {
        "axes": labels.axes + "S" * len(labels.samples),
        "Name": "labels",
    }
    names = {"T": "TimeIncrement", **{axis: f"PhysicalSize{axis}" for axis in "ZYX"}}
    for axis, name in names.items():
        # Without a unit, OME would take a step to be in micrometres or seconds.
        unit = SYMBOLS.get(image.units.get(axis)) or (None if axis == "T" else "reference frame")
        if axis in image.spacing and unit:
            metadata |= {name: image.spacing[axis], f"{name}Unit": unit}
    if image.channel_names and "C" in labels.axes:
        printable = ["".join(filter(str.isprintable, name)) for name in image.channel_names]
        metadata["Channel"] = {"Name": printable}
    return metadata


def _pixels_per_centimetre(labels: Labels) -> tuple[float, float] | None:
    """The pixel size for programs that do not read OME-XML."""
    image = labels.image
    steps = [image.spacing.get(a, 0) * 100 * METERS.get(image.units.get(a, ""), 0) for a in "XY"]
    if not all(1e-9 < step < 1e9 for step in steps):  # TIFF's fractions have 32 bits
        return None
    return 1 / steps[0], 1 / steps[1]


def record_text(path: Path) -> str:
    try:
        with tifffile.TiffFile(path) as file:
            description = file.ome_metadata if file.pages else None
        return ElementTree.fromstring(description or "<OME/>").findtext(".//{*}Description", "")
    except (tifffile.TiffFileError, struct.error, ElementTree.ParseError):  # damaged, or no TIFF
        return ""
