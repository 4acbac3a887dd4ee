"""Telling an incomplete Zarr store from one that leaves out its blank chunks.

Zarr reads a missing chunk as the fill value, so half a download looks like half an image.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gpums.base.errors import GpumsError

_LOCAL_SAMPLE, _REMOTE_SAMPLE = 4096, 32
_PYRAMID_SAMPLE = 32
# How far, in voxels of the coarser level, smoothing can carry a neighbouring chunk's values.
_BLEED = 4


def check_chunks(path: Path | str, array: Any, coarser: Any) -> tuple[str, ...]:
    """Refuse an array with no chunks, or with holes where its pyramid shows data; note others."""
    if not math.prod(array.shape):
        return ()
    stored = array.shards or array.chunks
    grid = [-(-length // step) for length, step in zip(array.shape, stored, strict=True)]
    total = math.prod(grid)
    count = min(total, _LOCAL_SAMPLE if isinstance(path, Path) else _REMOTE_SAMPLE)
    sample = [_unravel(i * (total - 1) // max(count - 1, 1), grid) for i in range(count)]
    exists = _existence_test(path, array)
    missing = [index for index in sample if not exists(array.metadata.encode_chunk_key(index))]
    if not missing:
        return ()
    if len(missing) == count and (count == total or _is_bare(path, array)):
        raise GpumsError(f"{path} is incomplete: its array has metadata and no chunks")
    if coarser is not None:
        for index in missing[:: -(-len(missing) // _PYRAMID_SAMPLE)]:
            if _shows_data(array, coarser, index, stored):
                key = array.metadata.encode_chunk_key(index)
                raise GpumsError(
                    f"{path} is incomplete: chunk {array.path}/{key} is missing, "
                    "where the next level of its pyramid has data"
                )
    share = f"{len(missing)} of {count}{'' if count == total else ' sampled'} chunks"
    return (f"{share} are not stored and read as {array.fill_value or 0}; is the copy complete?",)


def _unravel(flat: int, grid: list[int]) -> tuple[int, ...]:
    index = []
    for length in reversed(grid):
        flat, position = divmod(flat, length)
        index.append(position)
    return tuple(reversed(index))


def _existence_test(path: Path | str, array: Any) -> Callable[[str], bool]:
    if isinstance(path, Path):
        return lambda key: (path / array.path / key).exists()
    import fsspec

    filesystem, root = fsspec.url_to_fs(path)
    folder = f"{root.rstrip('/')}/{array.path}".rstrip("/")
    return lambda key: bool(filesystem.exists(f"{folder}/{key}"))


def _is_bare(path: Path | str, array: Any) -> bool:
    """Whether a local array's folder holds no chunk at all."""
    return isinstance(path, Path) and not any(
        file.is_file() and file.name[0] in "c0123456789" for file in (path / array.path).rglob("*")
    )


def _shows_data(array: Any, coarser: Any, index: tuple[int, ...], stored: tuple[int, ...]) -> bool:
    """Whether the coarser level is not blank well inside the place of a chunk."""
    inside = []
    for position, step, fine, coarse in zip(index, stored, array.shape, coarser.shape, strict=True):
        margin = 0 if coarse == fine else _BLEED
        start, stop = position * step, min((position + 1) * step, fine)
        low = start * coarse // fine + (margin if start else 0)
        high = stop * coarse // fine - (margin if stop < fine else 0)
        if low >= high:
            return False
        middle = (low + high) // 2
        inside.append(slice(max(low, middle - 16), min(high, middle + 16)))
    values = np.nan_to_num(coarser[tuple(inside)])
    return bool((values != np.nan_to_num(array.fill_value or 0)).any())
