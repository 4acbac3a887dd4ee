"""Peak memory at 20 GB.

The inputs repeat their parts, so they need only 2 GB of disk.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tifffile

from benchmarks.files import memory_row, planes, write_slide
from benchmarks.harness import Row


def _write_linked_slices(folder: Path, depth: int) -> Path:
    folder.mkdir()
    for z, plane in enumerate(planes(64)):
        tifffile.imwrite(folder / f"{z}.tif", plane)
    for z in range(64, depth):
        os.link(folder / f"{z % 64}.tif", folder / f"{z}.tif")
    return folder


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        slices, store = _write_linked_slices(folder / "slices", 10240), folder / "labels.zarr"
        yield memory_row("20 GB of slices", slices, store)
        yield memory_row("20 GB tiled plane", write_slide(folder / "slide.tif", 20), store)
