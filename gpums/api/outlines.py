"""From polygons in an image's plane to a mask."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from PIL import Image, ImageDraw

from gpums.base.arrays import Array

_TILE = 4096


def polygon_mask(polygons: Sequence[np.ndarray], shape: tuple[int, int]) -> Array:
    """True within any of `polygons`, whose rows are (y, x). Lazy if the plane is large.

    Examples
    --------
    >>> polygon_mask([np.array([[0, 1], [0, 2], [1, 2], [1, 1]])], (3, 4)).astype(int)
    array([[0, 1, 1, 0],
           [0, 1, 1, 0],
           [0, 0, 0, 0]])
    """
    corners = [np.rint(polygon).astype(int) for polygon in polygons]
    if max(shape) <= _TILE:
        return _drawn(corners, (0, 0), shape)
    chunks = da.core.normalize_chunks(_TILE, shape)
    return da.map_blocks(partial(_tile, corners), chunks=chunks, meta=np.empty((0, 0), bool))


def _tile(polygons: list[np.ndarray], block_info: Any = None) -> np.ndarray:
    (top, _), (left, _) = block_info[None]["array-location"]
    return _drawn(polygons, (top, left), block_info[None]["chunk-shape"])


def _drawn(
    polygons: list[np.ndarray], start: tuple[int, int], shape: tuple[int, int]
) -> np.ndarray:
    picture = Image.new("L", shape[::-1])
    for polygon in polygons:
        ImageDraw.Draw(picture).polygon((polygon - start)[:, ::-1].ravel().tolist(), fill=1)
    return np.asarray(picture) != 0
