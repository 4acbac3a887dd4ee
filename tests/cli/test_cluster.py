"""A real scheduler and two worker processes, on loopback."""

import json
import os
import socket
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster, WorkerPlugin
from numpy.testing import assert_array_equal

import gpums as library
from gpums.blocks.runner import computed
from gpums.io.read import read_image
from gpums.io.readers import source
from gpums.io.writers.partial_store import StoreDraft
from tests.cli.conftest import gpums  # noqa: F401
from tests.cli.support import phantom, save

# ruff: noqa: F811


def local_cluster(workers, **options):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=100,
        **options,
    )


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def observer(cluster):
    """A client that is not the active one."""
    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


@pytest.fixture
def series(gpums, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 2 * 32 * 32 * 4)
    save("in.tif", phantom((4, 20, 32, 32), dtype=np.float32)[0], "TZYX")
    return gpums.json("segment in.tif local.npy")


def assert_as_local(found, series):
    assert_array_equal(read_image(found["output"]).data, np.load("local.npy"))
    assert (found["classes"], found["model"]) == (series["classes"], series["model"])


@pytest.mark.parametrize("suffix", ["zarr", "tif"])
def test_equal_to_a_local_run(gpums, cluster, series, suffix, monkeypatch):
    with monkeypatch.context() as patch:  # the workers, in other processes, still can
        patch.setattr(source, "read_region", None)
        patch.setattr("gpums.io.writers.shards.ShardedArray.write", None)
        found = gpums.json(f"segment in.tif out.{suffix} --scheduler {cluster.scheduler_address}")
    assert_as_local(found, series)


@pytest.mark.parametrize(
    "flags",
    ["--background-radius 8 --spatial-radius 1 --classes 3", "--axes CZYX --joint", "--per-slice"],
)
def test_other_fits_equal_local_ones(gpums, cluster, series, flags):
    gpums(f"segment in.tif here.npy {flags}")
    gpums(f"segment in.tif there.npy {flags} --scheduler {cluster.scheduler_address}")
    assert_array_equal(np.load("there.npy"), np.load("here.npy"))


def test_fit_by_scheduler_file(gpums, cluster, series):
    Path("scheduler.json").write_text(json.dumps({"address": cluster.scheduler_address}))
    found = gpums.json("fit in.tif m.json --scheduler-file scheduler.json")
    assert found["model"] == series["model"]


class DieOnce(WorkerPlugin):
    """The first worker to make its fifth call of `method` is killed in the act."""

    def __init__(self, method, marker):
        self.method, self.marker = method, str(marker.resolve())

    def setup(self, worker):
        from gpums.backend import Cpu

        self.original, calls = getattr(Cpu, self.method), []

        def fatal(*arguments):
            calls.append(None)
            if len(calls) == 5:
                try:
                    os.close(os.open(self.marker, os.O_CREAT | os.O_EXCL))
                    os._exit(1)
                except FileExistsError:
                    pass
            return self.original(*arguments)

        setattr(Cpu, self.method, fatal)

    def teardown(self, worker):
        from gpums.backend import Cpu

        setattr(Cpu, self.method, self.original)


@pytest.mark.parametrize(
    ("method", "suffix"), [("histogram", "zarr"), ("label", "zarr"), ("label", "tif")]
)
def test_a_worker_is_killed(gpums, cluster, observer, series, method, suffix):
    observer.register_plugin(DieOnce(method, Path("died")), name="die")
    found = gpums.json(f"segment in.tif out.{suffix} --scheduler {cluster.scheduler_address}")
    observer.unregister_worker_plugin("die")
    assert Path("died").exists()
    assert_as_local(found, series)


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize("kind", ["dask", "persisted", "zarr", "memmap"])
def test_python_uses_the_active_client(cluster, tmp_path, kind, monkeypatch):
    monkeypatch.setattr("gpums.blocks.lazy.BLOCK_BYTES", 2 * 32 * 32)
    image, truth = phantom((80, 32, 32))
    np.save(tmp_path / "in.npy", image)
    lazy = {
        "dask": lambda: da.from_array(image, (5, 20, 20)),
        "persisted": lambda: da.from_array(image, (2, 32, 32)).persist(),
        "zarr": lambda: zarr.create_array(tmp_path / "in.zarr", data=image, chunks=(2, 32, 32)),
        "memmap": lambda: np.load(tmp_path / "in.npy", mmap_mode="r"),
    }[kind]
    with Client(cluster) as client:
        client.wait_for_workers(2)  # one may be restarting, and fewer workers get fewer tasks
        before = tasks_run(client)
        result = library.segment(lazy())
        assert tasks_run(client) - before >= 16
        assert_array_equal(result.labels.compute(), truth)


def test_paths_that_workers_cannot_see(gpums, cluster, observer, series):
    def hide(folder):
        """Stands in for a worker on another machine."""
        usual = os.access
        os.access = lambda path, mode: not str(path).startswith(folder) and usual(path, mode)
        os.restore_access = lambda: setattr(os, "access", usual)

    line = f"segment in.tif results/out.zarr --scheduler {cluster.scheduler_address}"
    for hidden, cause in (("in.tif", "cannot read"), ("results", "cannot write to")):
        observer.run(hide, str(Path(hidden).resolve()))
        try:
            gpums.refuses(line, cause)
        finally:
            observer.run(lambda: os.restore_access())


def test_a_fault_on_a_worker_is_one_line(gpums, cluster):
    for z in range(3):
        save(f"slices/{z}.tif", phantom((32, 32 + z // 2))[0])
    gpums.refuses(f"segment slices out.zarr --scheduler {cluster.scheduler_address}", "2.tif")


def test_unreachable_scheduler(gpums, series):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
    line = "segment in.tif out.zarr --connect-timeout 0.2"
    gpums.refuses(f"{line} --scheduler {address}", f"cannot reach a Dask scheduler at {address}")
    gpums.refuses(f"{line} --scheduler-file absent.json", "absent.json")


def test_a_scheduler_without_workers(gpums, series):
    with local_cluster(0) as empty:
        line = f"segment in.tif out.zarr --scheduler {empty.scheduler_address}"
        gpums.refuses(f"{line} --connect-timeout 0.3", "has no workers")


def test_a_cluster_that_loses_every_worker(gpums, series, monkeypatch):
    with local_cluster(1, processes=False, protocol="tcp") as doomed:
        record = StoreDraft.record

        def then_close(draft, *block):
            record(draft, *block)
            doomed.sync(doomed.workers[0].close)

        with monkeypatch.context() as patch:
            patch.setattr(StoreDraft, "record", then_close)
            line = f"segment in.tif out.zarr --scheduler {doomed.scheduler_address}"
            gpums(f"{line} --connect-timeout 0.5", code=1)
        assert gpums.err.splitlines()[-1].startswith("error: the cluster has lost every worker")
    assert_as_local(gpums.json("segment in.tif out.zarr"), series)


@pytest.mark.parametrize("job", [library.fit, computed])
def test_python_waits_for_workers_as_long_as_it_is_told(job):
    impatient = dask.config.set({"gpums.worker-timeout": 0.2})
    fails = pytest.raises(library.GpumsError, match="lost every worker")
    with impatient, local_cluster(0) as empty, Client(empty), fails:
        job(da.arange(100, chunks=50))


def test_the_result_names_the_workers_gpu(emulator):
    image, truth = phantom((4, 16, 16))
    with local_cluster(1, processes=False, protocol="tcp") as cluster, Client(cluster):
        result = library.segment(da.from_array(image, 8), device="cuda")
        assert_array_equal(result.labels.compute(), truth)
    assert result.device == "cuda:0"


def test_a_scheduler_that_goes_away(gpums, series, monkeypatch):
    impatient = dask.config.set({"distributed.comm.timeouts.connect": "1s"})
    with impatient, local_cluster(1, processes=False, protocol="tcp") as doomed:
        record = StoreDraft.record

        def then_close(draft, *block):
            record(draft, *block)
            doomed.sync(doomed.scheduler.close)

        with monkeypatch.context() as patch:
            patch.setattr(StoreDraft, "record", then_close)
            line = f"segment in.tif out.zarr --scheduler {doomed.scheduler_address}"
            gpums(f"{line} --connect-timeout 2", code=1)
        assert gpums.err.splitlines()[-1].startswith("error: the Dask scheduler went away")
    assert_as_local(gpums.json("segment in.tif out.zarr"), series)


def test_measuring_equals_a_local_run(gpums, cluster, series, monkeypatch):
    line = (
        "measure local.npy --axes TZYX --select 2,3 --image in.tif --split --min-size 2 --extra all"
    )
    local = gpums(f"{line} --csv local.csv --out local.zarr")
    monkeypatch.setattr("gpums.stages.measure.phase.BLOCK_VOXELS", 10 * 32 * 32)
    monkeypatch.setattr(source, "read_region", None)  # the workers, in other processes, still can
    line += f" --csv t.csv --out out.zarr --scheduler {cluster.scheduler_address}"
    assert gpums(line) == local
    assert Path("t.csv").read_text("utf-8") == Path("local.csv").read_text("utf-8")
    assert_array_equal(zarr.open_array("out.zarr/0"), zarr.open_array("local.zarr/0"))
