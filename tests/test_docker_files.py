"""The container files, as far as they can be tested without a container engine."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import gpums
from gpums.io.read import read_image

ROOT = Path(__file__).parents[1]
DOCKER = ROOT / "docker"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the scripts are for Linux")


def pins(name):
    lines = (DOCKER / name).read_text().splitlines()
    return dict(line.split("==") for line in lines if not line.startswith("#"))


def requirements(project, extra):
    for requirement in map(Requirement, project["optional-dependencies"][extra]):
        if requirement.name == "gpums":
            for inner in requirement.extras:
                yield from requirements(project, inner)
        else:
            yield requirement


@pytest.mark.parametrize(
    ("name", "extras"),
    [("requirements.txt", "cluster formats"), ("requirements-cuda.txt", "cluster formats cuda13")],
)
def test_pins_satisfy_the_project(name, extras):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = [*map(Requirement, project["dependencies"])]
    needed += [one for extra in extras.split() for one in requirements(project, extra)]
    pinned = pins(name)
    unmet = [
        str(one)
        for one in needed
        if (key := canonicalize_name(one.name)) not in pinned or pinned[key] not in one.specifier
    ]
    assert unmet == [], "run docker/pin.sh"


def test_cpu_and_gpu_workers_have_the_same_versions():
    assert pins("requirements.txt").items() <= pins("requirements-cuda.txt").items()


def test_compose_publishes_nothing_and_confines_every_service():
    services = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
    stages = (DOCKER / "Dockerfile").read_text()
    assert set(services) == {"scheduler", "worker", "gpu-worker", "job"}
    for service in services.values():
        assert not {"ports", "network_mode", "privileged"} & set(service)
        assert service["read_only"] and service["user"]
    built = {one["image"]: one["build"]["target"] for one in services.values() if "build" in one}
    assert {one["image"] for one in services.values()} == set(built)
    assert all(f" AS {target}\n" in stages for target in built.values())


@pytest.fixture
def enter(tmp_path):
    """Run a shell command through the entry point, beside a stand-in for the image's cache."""
    image = tmp_path / "image"
    (image / "cache" / "numba").mkdir(parents=True)
    (image / "cache" / "numba" / "loop").write_text("built")
    (image / "build-id").write_text("0123456789abcdef")
    shutil.copy(DOCKER / "entrypoint.sh", image)

    def run(command, **variables):
        arguments = ["sh", image / "entrypoint.sh", "sh", "-c", command]
        variables["PATH"] = os.environ["PATH"]
        return subprocess.check_output(arguments, env=variables, text=True).strip()

    return run


@linux_only
def test_the_cache_starts_from_the_build_and_keeps_what_is_added(enter, tmp_path):
    command = 'cat "$NUMBA_CACHE_DIR/loop" && echo more > "$NUMBA_CACHE_DIR/loop"'
    assert enter(command, GPUMS_CACHE_DIR=tmp_path / "volume") == "built"
    assert enter(command, GPUMS_CACHE_DIR=tmp_path / "volume") == "more"
    (tmp_path / "image" / "build-id").write_text("another build")
    assert enter(command, GPUMS_CACHE_DIR=tmp_path / "volume") == "built"


@linux_only
def test_the_cache_moves_on_from_places_that_cannot_be_written(enter, tmp_path):
    closed = tmp_path / "image" / "build-id"  # no folder can be made in a file, even by root
    folder = enter('echo "$CUPY_CACHE_DIR"', GPUMS_CACHE_DIR=closed, HOME=closed, TMPDIR=tmp_path)
    cache = tmp_path / f"gpums-{os.getuid()}-0123456789ab"
    assert Path(folder).is_relative_to(cache)
    assert cache.stat().st_mode & 0o777 == 0o700


@linux_only
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_the_slurm_script_runs_a_job_over_tls(tmp_path):
    """With real Dask processes on loopback, and stand-ins for srun and apptainer."""
    stand_ins = {
        "srun": 'shift 2; exec "$@"',
        "apptainer": f"""shift 2
            [ "$1" = dask ] || set -- gpums "$@"
            exec '{sys.executable}' -m "$@"
        """,
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    stack = np.random.default_rng(0).normal([[50], [200]] * 8, 5, (5, 16, 16)).astype(np.uint8)
    np.save(tmp_path / "a scan.npy", stack)
    variables = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "GPUMS_INTERFACE": "lo",
    }
    command = ["bash", DOCKER / "slurm.sh", "gpums.sif", "segment", "a scan.npy", "labels.zarr"]
    job = subprocess.run(
        command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
    )
    assert job.returncode == 0, job.stderr
    assert "Register worker addr: tls://127.0.0.1" in job.stderr
    labels = read_image(tmp_path / "labels.zarr").data
    np.testing.assert_array_equal(labels, gpums.segment(stack).labels)
    assert not list(tmp_path.glob(".gpums-job.*"))
