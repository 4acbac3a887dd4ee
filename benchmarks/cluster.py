"""A cluster on loopback: a second worker's gain, and the scheduler's load at 10 TB."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from unittest import mock

import dask
import numpy as np
from distributed import Client, LocalCluster

from benchmarks.files import write_stack
from benchmarks.harness import Row, seconds
from gpums.blocks.schedule import bundle_size
from gpums.cli import main
from gpums.io.labels import for_each_block
from gpums.io.readers.source import Source

HUGE_SHAPE = (17_100,) * 3  # 10 TB of uint16
PASSES = 2


def _cluster(workers: int) -> LocalCluster:
    with dask.config.set({"distributed.worker.profile.enabled": False}):  # it samples all the time
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )


def _segment(stack: Path, cluster: LocalCluster) -> None:
    """In this process, since starting Python takes the same time for any number of workers."""
    store = Path(tempfile.mkdtemp(dir=stack.parent), "labels.zarr")
    with redirect_stdout(StringIO()):
        assert not main(
            ["segment", str(stack), str(store), "--scheduler", cluster.scheduler_address]
        )


def _seconds_a_block(cluster: LocalCluster, blocks: int = 20_000) -> float:
    """The processor time of client and scheduler, both in this process, for blocks of no work."""
    rows = Source("", (blocks, 1), np.dtype("u2"), (1, 1), lambda region: np.zeros((1, 1)))
    with Client(cluster), mock.patch("gpums.io.readers.source.BLOCK_BYTES", 2):
        start = time.process_time()
        for_each_block(rows.load(lazy=True), (1, 1), lambda *_: None)
        return (time.process_time() - start) / blocks


def rows() -> Iterator[Row]:
    folder = Path(tempfile.mkdtemp())
    try:
        stack, times = write_stack(folder / "stack.tif", 1024), {}
        for workers in (1, 2):
            with _cluster(workers) as cluster:
                times[workers] = seconds(partial(_segment, stack, cluster), 6)
                overhead = _seconds_a_block(cluster) if workers == 2 else 0
        yield Row(
            "2 GB TIFF to OME-Zarr, 2 single-thread workers", times[2], "1 worker", times[1], 1.7
        )
        huge = Source("", HUGE_SHAPE, np.dtype("u2"), (1, 1, 1), np.zeros).load(lazy=True)
        blocks = PASSES * huge.npartitions
        tasks = blocks // bundle_size(huge.npartitions, 1000)
        work = times[1] * huge.nbytes / stack.stat().st_size
        job = f"10 TB, extrapolated: scheduling {blocks:,} blocks in {tasks:,} tasks"
        yield Row(job, blocks * overhead, "the work, on one core", work)
    finally:
        shutil.rmtree(folder)
