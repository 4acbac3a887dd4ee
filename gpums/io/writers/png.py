"""PNG, for one plane. The record is a text chunk."""

import json
import math
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np

from gpums.base.atomic import replacing
from gpums.base.errors import GpumsError
from gpums.io.labels import Labels, Start, box_at
from gpums.io.write import Describe
from gpums.io.writers.contiguous import contiguous

_MAX_BYTES = 1 << 28  # the encoder needs the whole plane in memory
_HEADER_BYTES = 33  # the signature and IHDR
_TEXT = b"tEXtgpums\0"


def check(sizes: dict[str, int], dtype: np.dtype) -> None:
    if stacked := [f"{size} along {a}" for a, size in sizes.items() if size > 1 and a in "TCZ"]:
        raise GpumsError(f"a PNG holds one plane, not {' and '.join(stacked)}: write .tif or .zarr")
    if dtype not in (np.uint8, np.uint16) or sizes.get("S", 3) != 3:
        raise GpumsError(f"a PNG holds grey or RGB of 8 or 16 bits, not {dtype}: write .tif")
    if math.prod(sizes.values()) * dtype.itemsize > _MAX_BYTES:
        raise GpumsError(f"the limit for a PNG is {_MAX_BYTES >> 20} MiB: write .tif or .zarr")


def write(path: Path, labels: Labels, describe: Describe) -> None:
    labels = labels.aligned("YX")
    plane = np.empty((*labels.data.shape, *labels.samples), labels.dtype)

    def receive(start: Start, block: np.ndarray) -> None:
        plane[box_at(start, block.shape)] = block

    labels.each_block(labels.block_shape, contiguous, receive)
    kinds = imagecodecs.PNG
    encoded = imagecodecs.png_encode(plane, 1, strategy=kinds.STRATEGY.RLE, filter=kinds.FILTER.UP)
    text = _TEXT + json.dumps(describe()).encode()
    chunk = struct.pack(">I", len(text) - 4) + text + struct.pack(">I", zlib.crc32(text))
    with replacing(path) as draft:
        draft.write_bytes(encoded[:_HEADER_BYTES] + chunk + encoded[_HEADER_BYTES:])


def record_text(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(_HEADER_BYTES)
        length = int.from_bytes(file.read(4)) + 4 - len(_TEXT)
        return file.read(length) if file.read(len(_TEXT)) == _TEXT else b""
