"""A sharded Zarr 3 array that is written one whole shard at a time.

Zarr's own writer copies each chunk several times and passes it through an event loop, which
takes longer than compressing it.
"""

import json
import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import google_crc32c
import imagecodecs
import numpy as np

from gpums.base.atomic import replacing
from gpums.io.labels import Start, box_at, padded

_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_ZSTD_LEVEL = 1
_ABSENT = 2**64 - 1


@dataclass(frozen=True)
class ShardedArray:
    path: Path
    shape: tuple[int, ...]
    shard: tuple[int, ...]
    chunk: tuple[int, ...]  # divides the shard

    def create(self, dtype: np.dtype, dimension_names: list[str]) -> None:
        zstd = {"name": "zstd", "configuration": {"level": _ZSTD_LEVEL, "checksum": False}}
        sharding = {
            "chunk_shape": self.chunk,
            "codecs": [_BYTES, zstd],
            "index_codecs": [_BYTES, {"name": "crc32c"}],
            "index_location": "end",
        }
        metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.shard}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": 0,
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "attributes": {},
            "dimension_names": dimension_names,
        }
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / "zarr.json").write_text(json.dumps(metadata, indent=1))

    def _shard_path(self, start: Start) -> Path:
        numbers = (str(at // size) for at, size in zip(start, self.shard, strict=True))
        return self.path.joinpath("c", *numbers)

    def holds(self, start: Start) -> bool:
        """Whether the shard at `start` is there and whole."""
        if not (path := self._shard_path(start)).is_file():
            return False
        content = path.read_bytes()
        index = content[-16 * math.prod(self.shard) // math.prod(self.chunk) - 4 : -4]
        if not index or content[-4:] != struct.pack("<I", google_crc32c.value(index)):
            return False
        try:
            for offset, length in struct.iter_unpack("<QQ", index):
                if offset != _ABSENT:
                    imagecodecs.zstd_decode(content[offset : offset + length])
        except imagecodecs.ZstdError:
            return False
        return True

    def write(self, block: np.ndarray, start: Start) -> None:
        """`block` is the part of the shard at `start` that lies within the array."""
        grid = [whole // part for whole, part in zip(self.shard, self.chunk, strict=True)]
        index = np.full((*grid, 2), _ABSENT, "<u8")  # each chunk's offset and length
        path = self._shard_path(start)
        path.parent.mkdir(parents=True, exist_ok=True)
        little_endian = block.dtype.newbyteorder("<")
        with replacing(path) as draft, draft.open("wb") as file:
            for position in np.ndindex(*grid):
                corner = tuple(n * size for n, size in zip(position, self.chunk, strict=True))
                if (chunk := block[box_at(corner, self.chunk)]).size:
                    voxels = padded(chunk, self.chunk).astype(little_endian, copy=False)
                    encoded = imagecodecs.zstd_encode(cast(bytes, voxels), _ZSTD_LEVEL)
                    index[position] = file.tell(), file.write(encoded)
            file.write(index.tobytes() + struct.pack("<I", google_crc32c.value(index.tobytes())))
