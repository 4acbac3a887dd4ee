"""Where data lives and travels, and what happens with no working GPU."""

import subprocess
import sys

import numpy as np
import pytest

import gpums
from gpums.backend.cuda import device as cuda_device
from gpums.backend.cuda.device import Device
from tests.images import three_phases

IMAGE, TRUTH = three_phases()


@pytest.mark.parametrize("device_name", ["auto", "cuda", "cpu"])
@pytest.mark.parametrize("dtype", ["u2", "f2", "f4"])
def test_cupy_in_cupy_out(cuda, device_name, dtype):
    image = cuda.asarray(IMAGE.astype(dtype)).transpose(2, 0, 1)[:, ::2]
    labels = gpums.segment(image, mask=np.arange(40) > 3, device=device_name).labels
    assert isinstance(labels, cuda.ndarray)
    expected = TRUTH.transpose(2, 0, 1)[:, ::2] * (np.arange(40) > 3)
    np.testing.assert_array_equal(labels.get(), expected)


def test_the_image_stays_on_the_device_and_every_kernel_takes_part(emulator, cuda):
    downloads = []
    for copies in (1, 20):
        emulator.downloads.clear()
        gpums.segment(cuda.asarray(np.tile(IMAGE.astype("u2"), (copies, 1, 1))), context=False)
        downloads.append(sum(emulator.downloads))
    assert downloads[0] == downloads[1]
    for kernel in ("histogram", "similarity", "weighted_mean", "label"):
        assert emulator.launched(kernel)


def waits(emulator, image, **options):
    before = emulator.synchronisations
    labels = gpums.segment(image, context=False, **options).labels
    return emulator.synchronisations - before, labels.get()


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "f4"])
def test_the_host_waits_at_most_eight_times(emulator, cuda, dtype):
    count, labels = waits(emulator, cuda.asarray(IMAGE.astype(dtype)))
    assert 0 < count <= 8
    np.testing.assert_array_equal(labels, TRUTH)


def test_many_slices_wait_no_more_often_than_few(emulator, cuda):
    counts = []
    for slices in (10, 1000):
        image, truth = three_phases((slices, 20, 20))
        count, labels = waits(emulator, cuda.asarray(image.astype("u1")), per_axis=0)
        np.testing.assert_array_equal(labels, truth)
        counts.append(count)
    assert counts[1] <= counts[0] <= 8


def test_a_host_image_streams_in_pieces(cuda, monkeypatch):
    monkeypatch.setattr(cuda_device, "_STAGING_BYTES", 5000)
    result = gpums.segment(IMAGE.astype(">f4"), mask=TRUTH > 1, device="cuda")
    np.testing.assert_array_equal(result.labels, TRUTH - 1)


def test_a_memory_map_streams_through_the_gpu(cuda, tmp_path):
    np.save(tmp_path / "a.npy", IMAGE)
    labels = gpums.segment(np.load(tmp_path / "a.npy", mmap_mode="r"), device="cuda").labels
    np.testing.assert_array_equal(labels, TRUTH)


def test_a_second_gpu(emulator, cuda):
    emulator.n_devices = 2
    labels = gpums.segment(cuda.asarray(IMAGE), device="cuda:1").labels
    assert {launch.device for launch in emulator.launches} == {1}
    assert labels.device.id == 0
    np.testing.assert_array_equal(labels.get(), TRUTH)
    with pytest.raises(gpums.GpumsError, match="no device 'cuda:2'"):
        gpums.segment(IMAGE, device="cuda:2")


def test_auto_takes_the_gpu_for_large_host_data_only(emulator, monkeypatch):
    gpums.segment(IMAGE)
    assert not emulator.launches
    monkeypatch.setattr("gpums.blocks.voxels._STREAMING_SECONDS", 1)
    np.testing.assert_array_equal(gpums.segment(IMAGE).labels, TRUTH)
    assert emulator.launched("label")


def test_a_kernel_fault_is_not_hidden(cuda, monkeypatch):
    def launch(*_, **__):
        raise RuntimeError("illegal address")

    monkeypatch.setattr(Device, "launch", launch)
    monkeypatch.setattr("gpums.blocks.voxels._STREAMING_SECONDS", 1)
    with pytest.raises(RuntimeError, match="illegal address"):
        gpums.segment(IMAGE)


NO_DRIVER = """
class cuda:
    class runtime:
        def getDeviceCount():
            raise RuntimeError("cudaErrorInsufficientDriver")
"""
WITHOUT_A_GPU = """
import gpums, gpums.blocks.voxels as voxels
voxels._STREAMING_SECONDS = 1000
print(gpums.segment([1, 2, 90, 91], 2).labels)
try:
    gpums.segment([1, 2, 90, 91], device="cuda")
except gpums.GpumsError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("cupy_source", "cause"),
    [
        ("raise ModuleNotFoundError('cupy')", "not installed"),
        ("raise ImportError('\\n====\\nlibcuda is missing')", "libcuda is missing"),
        ("raise OSError('Read-only file system')", "CUPY_CACHE_DIR"),
        (NO_DRIVER, "InsufficientDriver"),
    ],
)
def test_without_a_gpu_auto_runs_and_cuda_says_why(cupy_source, cause, tmp_path):
    (tmp_path / "cupy.py").write_text(cupy_source)
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n{WITHOUT_A_GPU}"
    output = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert output[0] == "[1 1 2 2]"
    assert cause in output[1]
