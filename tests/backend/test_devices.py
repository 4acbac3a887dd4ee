"""Data on one GPU and work on another, on streams, under Dask and with little memory.

The emulation refuses work on a device that was not entered, and streams that race.
"""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpums
from gpums.backend import to_host
from tests.emulation import T4
from tests.images import three_phases

GREY, TRUTH = three_phases((4, 24, 24))
RGB = np.stack([GREY[0], 255 - GREY[0], GREY[0] // 2], -1).astype("u1")
MASK = np.random.default_rng(0).random(GREY.shape) > 0.2
DISC = np.hypot(*np.mgrid[-24:24, -24:24]) < 18
NOISY = np.random.default_rng(0).normal(100 + 40 * DISC, 16).astype("u2")
POROUS = np.where(DISC & (np.indices(DISC.shape) % 8 > 2).any(0), 200, 20) + NOISY // 16
JOBS = {
    "context": (NOISY, None, {}),
    "sample": (POROUS, None, {"within": "sample"}),
    "grey": (GREY, None, {}),
    "named axes": (GREY, np.where(MASK, 1, np.nan), {"axes": "ZYX"}),
    "colour": (RGB, MASK[0, ..., None].repeat(3, 2), {"channel_axis": -1}),
    "filter": (GREY[0], MASK[0], {"spatial_radius": 2, "n_classes": 3}),
    "shading": (GREY[0], None, {"background_radius": 8, "n_classes": 3}),
}


@pytest.fixture
def put(emulator, cuda):
    """Copies an array to one of two GPUs."""
    emulator.n_devices = 2

    def put(array, index):
        if array is None or index is None:
            return array
        with cuda.cuda.Device(index) as device:
            moved = cuda.asarray(array)
            device.synchronize()
        return moved

    return put


@pytest.fixture(params=JOBS)
def job(request):
    image, mask, options = JOBS[request.param]
    return image, mask, options, gpums.segment(image, mask=mask, device="cpu", **options).labels


@pytest.mark.parametrize(
    ("home", "device", "runs"),
    [
        (1, "auto", "cuda:1"),
        (0, "cuda:1", "cuda:1"),
        (1, "cuda:0", "cuda:0"),
        (None, "cuda:1", "cuda:1"),
        (1, "cpu", "cpu"),
    ],
)
def test_data_anywhere_and_work_anywhere(job, put, home, device, runs):
    image, mask, options, expected = job
    result = gpums.segment(put(image, home), mask=put(mask, home), device=device, **options)
    assert_array_equal(to_host(result.labels), expected)
    assert home is None or result.labels.device.id == home
    assert result.device == runs


def test_a_mask_on_another_device(job, put):
    image, mask, options, expected = job
    labels = gpums.segment(put(image, 0), mask=put(mask, 1), **options).labels
    assert_array_equal(labels.get(), expected)


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_the_callers_stream_is_followed(job, cuda, device):
    image, mask, options, expected = job
    with cuda.cuda.Stream(non_blocking=True):
        inside = None if mask is None else cuda.asarray(mask)
        result = gpums.segment(cuda.asarray(image) + 0, mask=inside, device=device, **options)
        assert_array_equal(result.labels.get(), expected)


def test_dask_blocks_pass_through_a_second_gpu(job, put):
    image, mask, options, expected = job
    result = gpums.segment(da.from_array(image, 12), mask=put(mask, 0), device="cuda:1", **options)
    assert_array_equal(result.labels, expected)
    assert result.device == "cuda:1"


@pytest.mark.parametrize(("home", "device"), [(1, "auto"), (0, "cuda:1"), (None, "cuda:1")])
@pytest.mark.parametrize("options", [{}, {"split": True, "fill_holes": True, "min_size": 3}])
def test_objects_anywhere(put, home, device, options):
    expected = gpums.measure(TRUTH, 1, GREY, device="cpu", **options)
    found = gpums.measure(put(TRUTH, home), 1, put(GREY, home), device=device, **options)
    assert_array_equal(to_host(found.labels), expected.labels)
    np.testing.assert_equal(found.table(), expected.table())


def test_a_result_on_a_second_gpu_is_counted_saved_and_reported(job, put, tmp_path):
    image, mask, options, expected = job
    result = gpums.segment(put(image, 1), mask=put(mask, 1), **options)
    assert result.table()["voxels"].tolist() == np.bincount(expected.ravel())[1:].tolist()
    result.save(tmp_path / "labels.npy")
    assert_array_equal(np.load(tmp_path / "labels.npy"), expected)
    result.report(tmp_path / "report.html")
    assert "cuda:1" in (tmp_path / "report.html").read_text("utf-8")
    applied = result.model.apply(put(image, 1), mask=put(mask, 1))
    assert_array_equal(applied.get(), expected)


def test_images_of_different_types_on_a_second_gpu(put):
    images = [GREY.astype("u1"), GREY.astype("u2")]
    model = gpums.fit_many([put(image, 1) for image in images])
    assert model.to_dict() == gpums.fit_many(images).to_dict()


def test_the_estimator_takes_and_returns_device_arrays(put, emulator):
    points = np.array([[0, 0], [0, 1], [1, 0], [9, 9], [9, 10.0]])
    estimator = gpums.MeanShift(seeds=put(points, 1), cluster_all=False, bandwidth=2)
    estimator.fit(put(points, 1), sample_weight=put(np.ones(5), 1))
    assert {launch.device for launch in emulator.launches} == {1}
    assert estimator.cluster_centers_.device.id == 1
    assert estimator.labels_.get().tolist() == [0, 0, 0, 1, 1]
    assert estimator.predict(put(points[::-1], 1)).get().tolist() == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("cores", [1, 16])
@pytest.mark.parametrize("options", [{}, {"background_radius": 20}, {"per_axis": 0}])
def test_a_nearly_full_card_gets_smaller_blocks(emulator, monkeypatch, cores, options):
    monkeypatch.setattr("gpums.backend.threads.cpu_count", lambda: cores)
    image = np.tile(GREY.astype("f4"), (4, 16, 12))
    emulator.profile = replace(T4, memory=12 << 20)
    labels = gpums.segment(image, 3, device="cuda", **options).labels
    assert_array_equal(labels, gpums.segment(image, 3, device="cpu", **options).labels)


def test_a_full_card_is_an_error_that_says_what_to_do(emulator, cuda):
    image = cuda.asarray(np.tile(GREY.astype("u2"), (100, 1, 1)))
    emulator.profile = replace(T4, memory=image.nbytes + 10_000)
    with pytest.raises(gpums.GpumsError, match=r"cuda:0 is out of memory.*device='cpu'"):
        gpums.segment(image)


def test_auto_leaves_a_full_card_alone(emulator, monkeypatch):
    monkeypatch.setattr("gpums.blocks.voxels._STREAMING_SECONDS", 1)
    emulator.profile = replace(T4, memory=1 << 20)
    assert gpums.segment(GREY).device == "cpu"
