"""Tell an incomplete Zarr store from one that leaves out its blank chunks.

Zarr reads a missing or empty chunk as the fill value, so half a download looks like half an image.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import cast

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, RangeByteRequest, Store
from zarr.codecs import ShardingCodec
from zarr.storage import WrapperStore

from gpums.base.arrays import Shape
from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.labels import box_at
from gpums.io.readers.incomplete import spread, with_unwritten

_LOCAL_SAMPLE, _REMOTE_SAMPLE = 4096, 32
_FEW = 32
# How far, in voxels of the coarser level, smoothing can carry a neighbouring chunk's values.
_BLEED = 4
_ABSENT = 2**64 - 1  # in a shard's index


class WholeChunks(WrapperStore[Store]):
    """A store that refuses a chunk or shard that is empty or ends early."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        found = await super().get(key, prototype, byte_range)
        asked = byte_range.end - byte_range.start if isinstance(byte_range, RangeByteRequest) else 1
        if found is not None and len(found) < max(asked, 1):
            raise OSError(f"it is incomplete: {key} is empty or cut short; copy it again")
        return found


def check_chunks(
    image: Image, path: Path | str, array: zarr.Array, coarser: zarr.Array | None
) -> Image:
    """Refuse an array with no chunks, or with holes where its pyramid shows data; note others."""
    if not math.prod(array.shape):
        return image
    stored = array.shards or array.chunks
    grid = [-(-length // step) for length, step in zip(array.shape, stored, strict=True)]
    total = math.prod(grid)
    count = min(total, _LOCAL_SAMPLE if isinstance(path, Path) else _REMOTE_SAMPLE)
    sample = [_unravel(i * (total - 1) // max(count - 1, 1), grid) for i in range(count)]
    exists, key = _existence_test(path, array), array.metadata.encode_chunk_key
    found = {index: exists(key(index)) for index in sample}
    missing = [index for index in sample if not found[index]]
    if len(missing) == count and (count == total or _is_bare(path, array)):
        raise GpumsError(f"{path} is incomplete: its array has metadata and no chunks")
    for index in spread(missing, _FEW):
        if coarser is not None and _shows_data(array, coarser, index, stored):
            raise GpumsError(
                f"{path} is incomplete: chunk {array.path}/{key(index)} is missing, "
                "where the next level of its pyramid has data"
            )
    if array.shards and isinstance(path, Path) and not missing:
        stored, found = array.chunks, {}
        for index in spread(sample, _FEW):
            found |= _chunks_in_shard(path / array.path / key(index), array, index)
    if all(found.values()):
        return image
    written = [box_at(tuple(np.multiply(i, stored).tolist()), stored) for i in found if found[i]]
    kind = "chunks" if count == total and len(found) >= total else "sampled chunks"
    what = f"{len(found) - len(written)} of {len(found)} {kind} are not stored"
    return with_unwritten(image, np.asarray(array.fill_value or 0).item(), written, what)


def _unravel(flat: int, grid: list[int]) -> Shape:
    index = []
    for length in reversed(grid):
        flat, position = divmod(flat, length)
        index.append(position)
    return tuple(reversed(index))


def _chunks_in_shard(file: Path, array: zarr.Array, shard: Shape) -> dict[Shape, bool]:
    """Whether each of a shard's chunks is stored, by the chunk's index in the array."""
    codec = cast(ShardingCodec, array.metadata.codecs[0])  # type: ignore[union-attr]
    grid = np.array(array.shards) // array.chunks
    length = 16 * grid.prod()  # an offset and a size for each chunk; a checksum may follow
    at_end = file.stat().st_size - length - 4 * (len(codec.index_codecs) - 1)
    if at_end < 0:
        raise GpumsError(f"{file} is empty or cut short, so its store is incomplete: copy it again")
    start = 0 if codec.index_location.value == "start" else at_end
    offsets = np.fromfile(file, "<u8", length // 8, offset=start)[::2]
    places = np.indices(tuple(grid)).reshape(len(grid), -1).T + grid * shard
    inside = (places * array.chunks < array.shape).all(1)
    return dict(zip(map(tuple, places[inside].tolist()), offsets[inside] != _ABSENT, strict=True))


def _existence_test(path: Path | str, array: zarr.Array) -> Callable[[str], bool]:
    if isinstance(path, Path):
        return lambda key: (path / array.path / key).exists()
    import fsspec

    filesystem, root = fsspec.url_to_fs(path)
    folder = f"{root.rstrip('/')}/{array.path}".rstrip("/")
    return lambda key: bool(filesystem.exists(f"{folder}/{key}"))


def _is_bare(path: Path | str, array: zarr.Array) -> bool:
    """Whether a local array's folder holds no chunk at all."""
    return isinstance(path, Path) and not any(
        file.is_file() and file.name[0] in "c0123456789" for file in (path / array.path).rglob("*")
    )


def _shows_data(array: zarr.Array, coarser: zarr.Array, index: Shape, stored: Shape) -> bool:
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
    values = np.nan_to_num(np.asarray(coarser[tuple(inside)]))
    return bool((values != np.nan_to_num(array.fill_value or 0)).any())
