"""Peak memory of `gpums measure` with 10 million objects, and at 20 GB.

The inputs repeat one compressed chunk, and the outputs take 2 GB of disk.
"""

import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zarr

from benchmarks.files import peak_mebibytes
from benchmarks.harness import Row
from benchmarks.objects import pores

_ROW_BYTES = 105  # of the table's 14 columns


def write_repeated(path: Path, chunk: np.ndarray, times: tuple[int, ...]) -> Path:
    shape = np.multiply(chunk.shape, times).tolist()
    names = {"name": "default", "separator": "."}
    array = zarr.create_array(
        path, shape=shape, chunks=chunk.shape, dtype=chunk.dtype, chunk_key_encoding=names
    )
    array[tuple(map(slice, chunk.shape))] = chunk
    for z, y, x in list(itertools.product(*map(range, times)))[1:]:
        os.link(path / "c.0.0.0", path / f"c.{z}.{y}.{x}")
    return path


def memory_row(job: str, labels: Path, *options: object) -> Row:
    table = labels.with_suffix(".csv")
    peak = peak_mebibytes("measure", labels, "--select", 1, "--csv", table, *options)
    with table.open() as lines:
        count = sum(1 for _ in lines) - 1
    limit = 1024 + count * _ROW_BYTES / 2**20
    return Row(f"{job}, {count:,} objects", peak, "1 GiB plus the table", limit, 1, "MiB")


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        specks = write_repeated(folder / "specks.zarr", pores(128, 0.3, 0.08), (5, 4, 4))
        yield memory_row("168 Mvoxel of specks", specks, "--out", folder / "objects.zarr")
        large = write_repeated(folder / "pores.zarr", pores(128, 4), (20, 22, 22))
        yield memory_row("20 GB of pores", large)
