"""Large files, from disk to disk, timed as whole processes.

Needs 3 GB in the temporary folder.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import psutil
import tifffile
import zarr
from skimage import data

from benchmarks.harness import Row, seconds
from benchmarks.startup import gpums, python

SIDE = 1024
DASK_SCRIPT = """
import sys
import dask.array as da, numpy as np, tifffile, zarr
from skimage.filters import threshold_multiotsu

stack = da.from_zarr(tifffile.imread(sys.argv[1], aszarr=True)).rechunk((16, -1, -1))
counts, edges = da.histogram(stack, 256, (0, 65536))
thresholds = threshold_multiotsu(hist=(counts.compute(), (edges[1:] + edges[:-1]) / 2))
da.digitize(stack, thresholds).astype(np.uint8).to_zarr(sys.argv[2], overwrite=True)
"""
# Reads the input twice and writes one level of ready labels, with Zarr's writer or with ours.
FLOOR_SCRIPT = """
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import numpy as np, tifffile
from gpums.backend.threads import cpu_count
from gpums.io.writers.shards import ShardedArray

labels = np.load(sys.argv[2])
out = ShardedArray(Path(sys.argv[3]), (1024,) * 3, labels.shape, (16, 256, 256))
out.create(labels.dtype, list("zyx"))
write, starts = out.write, range(0, 1024, len(labels))
if sys.argv[4] == "zarr":
    import zarr

    array = zarr.open_array(out.path, mode="r+")
    write = lambda block, start: array.__setitem__(slice(start[0], start[0] + 16), block)
with tifffile.TiffFile(sys.argv[1]) as file:
    offset = file.series[0].dataoffset

def read(z):
    np.fromfile(sys.argv[1], np.uint16, labels.size, offset=offset + z * labels[0].size * 2)

def copy(z):
    read(z)
    write(labels, (z, 0, 0))

with ThreadPoolExecutor(cpu_count()) as pool:
    list(pool.map(read, starts))
    list(pool.map(copy, starts))
"""


def planes(count: int) -> Iterator[np.ndarray]:
    """Noisy 16-bit planes of a real image, which moves from one to the next."""
    image = np.kron(data.camera(), np.full((2, 2), 200, np.uint16))
    noise = np.random.default_rng(0).normal(6000, 1000, (2 * SIDE, SIDE)).astype(np.uint16)
    for z in range(count):
        yield np.roll(image, z, 1) + noise[z * 37 % SIDE :][:SIDE]


def write_stack(path: Path, depth: int) -> Path:
    tifffile.imwrite(path, planes(depth), shape=(depth, SIDE, SIDE), dtype=np.uint16, bigtiff=True)
    return path


def write_slide(path: Path, gigabytes: int) -> Path:
    """One plane in compressed tiles, coarse enough in grey to take little disk."""
    side = round((gigabytes * 2**29) ** 0.5 / 512) * 512
    tile = imagecodecs.zstd_encode(
        np.kron(data.camera()[::4, ::4] // 8, np.full((4, 4), 2000, "u2"))
    )
    tiles = (tile for _ in range((side // 512) ** 2))
    layout = {"tile": (512, 512), "compression": "zstd", "bigtiff": True}
    tifffile.imwrite(path, tiles, shape=(side, side), dtype=np.uint16, **layout)
    return path


def peak_mebibytes(*arguments: object) -> float:
    words = [sys.executable, "-m", "gpums", *map(str, arguments), "--overwrite"]
    process, peak = psutil.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, words)
    return peak / 2**20


def memory_row(job: str, source: Path, target: Path) -> Row:
    peak = peak_mebibytes("segment", source, target)
    return Row(f"{job}, peak memory", peak, "limit", 1024, 1, "MiB")


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        stack, store = write_stack(folder / "stack.tif", 1024), folder / "labels.zarr"
        job, segment = "2 GB uint16 TIFF to OME-Zarr", partial(gpums, "segment", "--overwrite")
        ours = seconds(partial(segment, stack, store), 6)
        script = seconds(partial(python, "-c", DASK_SCRIPT, stack, folder / "peer.zarr"))
        yield Row(job, ours, "Dask histogram + multi-Otsu + to_zarr", script, 3)
        np.save(ready := folder / "ready.npy", zarr.open_array(store / "0")[:16])
        floor = partial(python, "-c", FLOOR_SCRIPT, stack, ready, folder / "floor.zarr")
        peer = "read twice, write ready labels with"
        yield Row(job, ours, f"{peer} zarr", seconds(partial(floor, "zarr"), 4), 1 / 1.5)
        yield Row(job, ours, f"{peer} our writer", seconds(partial(floor, "ours"), 4), 1 / 1.5)
        yield memory_row(job, stack, store)
        for suffix in (".tif", ".nii.gz", ".npy"):
            ours = seconds(partial(segment, stack, target := folder / f"labels{suffix}"), 1)
            target.unlink()
            yield Row(f"2 GB uint16 TIFF to {suffix}", ours, "Dask script, to Zarr", script)
        yield memory_row("2 GB tiled plane", write_slide(folder / "slide.tif", 2), store)
