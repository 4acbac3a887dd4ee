"""Zeiss's CZI, through pylibCZIrw, which stitches the tiles. Each scene is an image of its own."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from xml.etree import ElementTree

import numpy as np

from gpums.base.arrays import Box
from gpums.base.errors import GpumsError, import_extra
from gpums.io.image import Image
from gpums.io.readers.frames import Place, framed_image, own_sizes
from gpums.io.readers.incomplete import with_unwritten
from gpums.io.readers.request import Request
from gpums.io.readers.source import whole

if TYPE_CHECKING:
    from _pylibCZIrw import SubBlockInfo
    from pylibCZIrw.czi import CziReader

_WORDS = {"S": "scene", "H": "phase", "R": "rotation", "I": "illumination", "V": "view"}
_TYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4"}
_TYPES |= {"Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}


class _Tile(NamedTuple):
    plane: tuple[int, ...]  # along T, C and Z
    corners: tuple[int, int, int, int]  # top, left, bottom, right
    pixel_type: str


def _open(path: Path) -> AbstractContextManager[CziReader]:
    return import_extra("pylibCZIrw.czi", "czi", f"reading {path}").open_czi(str(path))


def open_image(path: Path, request: Request) -> Image:
    with _open(path) as file:
        images, metadata = (
            _tiles_by_image(file),
            ElementTree.fromstring(file.raw_metadata or "<a/>"),
        )
    listing = [
        (" ".join(f"{_WORDS.get(d, d)} {n}" for d, n in place), [*_sizes(tiles).values()])
        for place, tiles in images.items()
    ]
    place, tiles = [*images.items()][request.choose(path, listing)]
    indices, planes = _indices(tiles), {tile.plane for tile in tiles}
    for plane in set(itertools.product(*indices.values())) - planes:
        raise GpumsError(
            f"{path} is incomplete: it lacks the plane at (T, C, Z) = {plane}; "
            "make a subset of the planes that were taken in ZEN"
        )
    if len(kinds := {tile.pixel_type for tile in tiles}) > 1 or not kinds <= _TYPES.keys():
        raise GpumsError(f"{path} has {' and '.join(sorted(kinds))} pixels: export one channel")
    sizes, corners = _sizes(tiles), np.array([t.corners for t in tiles if t.plane == min(planes)])
    origin = np.min([tile.corners[:2] for tile in tiles], 0)
    grain = [*(corners[:, 2:] - corners[:, :2]).max(0).tolist(), *[3] * ("S" in sizes)]
    microns = {
        distance.attrib["Id"]: 1e6 * float(distance.findtext("Value") or 0)
        for distance in metadata.iterfind(".//Scaling/Items/Distance[@Id]")
    }
    names = [c.get("Name") for c in metadata.iterfind(".//Image/Dimensions/Channels/Channel")]
    read = partial(_read_frames, path, dict(place), indices, tuple(origin.tolist()))
    image = framed_image(path, sizes, grain, np.dtype(_TYPES[kinds.pop()]), read, microns, names)
    corners -= np.tile(origin, 2)
    if _cover_their_frame(corners):
        return image
    lead, colour = (slice(0, 1),) * (len(sizes) - len(grain)), whole(grain[2:])
    boxes = [(*lead, slice(t, b), slice(s, r), *colour) for t, s, b, r in corners.tolist()]
    return with_unwritten(image, 0, boxes, "the gaps between its tiles are not stored")


def _tiles_by_image(file: CziReader) -> dict[tuple[tuple[str, int], ...], list[_Tile]]:
    """The tiles at full resolution, by their index along all dimensions but T, C and Z."""
    images = defaultdict(list)

    def add(_: int, block: SubBlockInfo) -> bool:
        place, box = block.coordinate.to_dict(), block.logicalRect
        if (box.w, box.h) == (block.physicalSize.w, block.physicalSize.h):
            plane = tuple(place.pop(axis, 0) for axis in "TCZ")
            corners = (box.y, box.x, box.y + box.h, box.x + box.w)
            images[tuple(sorted(place.items()))].append(_Tile(plane, corners, block.pixelType.name))
        return True

    file.enumerate_subblocks(add)
    return dict(sorted(images.items()))


def _indices(tiles: list[_Tile]) -> dict[str, list[int]]:
    return {axis: sorted({tile.plane[n] for tile in tiles}) for n, axis in enumerate("TCZ")}


def _sizes(tiles: list[_Tile]) -> dict[str, int]:
    corners = np.array([tile.corners for tile in tiles])
    height, width = (corners[:, 2:].max(0) - corners[:, :2].min(0)).tolist()
    sizes = {axis: len(indices) for axis, indices in _indices(tiles).items()}
    return own_sizes(sizes | {"Y": height, "X": width, "S": 3 * ("Bgr" in tiles[0].pixel_type)})


def _cover_their_frame(corners: np.ndarray) -> bool:
    rows, columns = (np.unique(corners[:, axis::2], return_inverse=True)[1] for axis in (0, 1))
    covered = np.zeros((rows.max(), columns.max()), bool)
    for down, across in zip(rows.reshape(-1, 2), columns.reshape(-1, 2), strict=True):
        covered[slice(*down), slice(*across)] = True
    return bool(covered.all())


def _read_frames(
    path: Path,
    chosen: Place,
    indices: dict[str, list[int]],
    origin: tuple[int, ...],
    places: Sequence[Place],
    box: Box,
) -> Iterator[np.ndarray]:
    down, across, *colour = box
    corner = (origin[1] + across.start, origin[0] + down.start)
    roi = (*corner, across.stop - across.start, down.stop - down.start)
    with _open(path) as file:
        for place in places:
            plane = chosen | {axis: indices[axis][place.get(axis, 0)] for axis in indices}
            pixels = file.read(roi, plane, chosen.get("S"))
            yield pixels[..., ::-1][..., colour[0]] if colour else pixels[..., 0]
