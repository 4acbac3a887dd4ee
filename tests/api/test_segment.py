"""`segment` and `fit` on every kind of array."""

import multiprocessing
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gpums
from gpums.backend.cpu import device as cpu_device
from tests.images import DTYPES, three_phases

IMAGE, TRUTH = three_phases()


@pytest.fixture
def small_pieces(monkeypatch):
    for name in ("_COPY_BYTES", "_MIN_VIEW_BYTES", "_MAX_VIEW_BYTES"):
        monkeypatch.setattr(cpu_device, name, 700)


@pytest.mark.parametrize("boundaries", ["auto", "valleys"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype, boundaries, device):
    result = gpums.segment(IMAGE.astype(dtype), boundaries=boundaries, device=device)
    assert type(result.labels) is np.ndarray
    assert result.labels.dtype == np.uint8
    np.testing.assert_array_equal(result.labels, TRUTH)
    np.testing.assert_array_equal(result.model.counts, np.bincount(TRUTH.ravel())[1:])


def test_bool_whose_true_bytes_are_not_one(device):
    flags = ((TRUTH == 2) * IMAGE).view(bool)
    np.testing.assert_array_equal(gpums.segment(flags, device=device).labels, 1 + (TRUTH == 2))
    labels = gpums.segment(IMAGE, 1, mask=flags, device=device).labels
    np.testing.assert_array_equal(labels, TRUTH == 2)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "transposed": lambda a: a.transpose(1, 2, 0),
    "reversed and strided": lambda a: a[::-1, 1::2, ::-3],
    "broadcast": lambda a: np.broadcast_to(a[0], (3, *a.shape[1:])),
    "one axis": np.ravel,
    "six axes": lambda a: a.reshape(2, 3, 1, 4, 10, 50),
    "unaligned": lambda a: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "nested lists": np.ndarray.tolist,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout(layout, device, small_pieces):
    labels = gpums.segment(layout(IMAGE.astype("u2")), device=device).labels
    np.testing.assert_array_equal(labels, layout(TRUTH))


FAR_VALUES = {
    "int64 past float64": IMAGE.astype("i8") - 2**62,
    "top of uint64": IMAGE.astype("u8") + (2**64 - 200),
    "wide int32": (IMAGE.astype("i4") - 64) * 30_000_000,
    "float64 far from zero": IMAGE * 1e-6 + 1e6,
    "tiny float32": (IMAGE * 1e-30).astype("f4"),
    "whole float32 range": ((IMAGE - 60.0) * 6e36).astype("f4"),
    "huge float64": (IMAGE - 60.0) * 1e300,
}


@pytest.mark.parametrize("boundaries", ["auto", "valleys"])
@pytest.mark.parametrize("image", FAR_VALUES.values(), ids=FAR_VALUES)
def test_values_far_from_ordinary(image, boundaries, device):
    result = gpums.segment(image, boundaries=boundaries, device=device)
    np.testing.assert_array_equal(result.labels, TRUTH)


@pytest.mark.parametrize(
    ("image", "padding"),
    [
        (IMAGE.astype("f4") / 100, -9999),
        (IMAGE.astype("f4"), np.finfo("f4").min),
        (IMAGE * 1e-3 + 1e6, 0),
        (IMAGE.astype("i8") + 10**12, 0),
        (IMAGE.astype("i4"), np.iinfo("i4").min),
    ],
)
def test_far_padding_costs_the_rest_no_resolution(image, padding):
    padded = np.pad(image, ((4, 4), (0, 0), (0, 0)), constant_values=padding)
    expected = np.pad(TRUTH, ((4, 4), (0, 0), (0, 0)))
    np.testing.assert_array_equal(gpums.segment(padded).labels, expected)
    np.testing.assert_array_equal(gpums.segment(padded, context=False).labels, expected + 1)


@pytest.mark.parametrize("share", [1e-4, 0.02, 0.3])
@pytest.mark.parametrize("far", [1e30, 1e300])
@pytest.mark.parametrize("image", [IMAGE * 1e-3 + 1e6, IMAGE - 60.0, TRUTH * 1.0])
def test_far_values_on_both_sides_cost_no_resolution(image, far, share):
    strays = np.repeat([-far, far], int(share * image.size))
    labels = gpums.segment(np.append(image, strays)).labels[: image.size]
    np.testing.assert_array_equal(labels - labels.min() + 1, TRUTH.ravel())


@pytest.mark.filterwarnings("ignore::gpums.GpumsWarning")
@pytest.mark.parametrize("boundaries", ["auto", "valleys"])
@given(image=hnp.arrays(st.sampled_from(DTYPES[:11]).map(np.dtype), st.integers(1, 40)))
def test_labels_thresholds_and_counts_agree_on_any_values(image, boundaries):
    image = np.append(image, image.dtype.type(1))
    result = gpums.segment(image, boundaries=boundaries)
    thresholds = result.model.thresholds.tolist()
    expected = [np.isfinite(x) * (1 + sum(t < x for t in thresholds)) for x in image.tolist()]
    assert result.labels.tolist() == expected
    assert result.model.counts.tolist() == np.bincount(expected)[1:].tolist()
    assert result.model.counts.all()


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "f4"])
def test_mask_and_ignore_value_leave_voxels_out(dtype, device, small_pieces):
    mask = np.random.default_rng(0).random((40, 1)) < 0.7
    image = IMAGE.astype(dtype)
    image[:, :, :9] = 127
    image[:, ~mask[:, 0]] = 0
    result = gpums.segment(image, mask=mask * 255, ignore_value=127, device=device)
    expected = TRUTH * mask * (image != 127)
    np.testing.assert_array_equal(result.labels, expected)
    np.testing.assert_array_equal(result.model.counts, np.bincount(expected.ravel())[1:])


@pytest.mark.parametrize("value", [-1, 276, 20.5, np.nan, np.inf, 10**30])
def test_an_ignore_value_that_the_dtype_cannot_hold_matches_nothing(value):
    np.testing.assert_array_equal(gpums.segment(IMAGE, ignore_value=value).labels, TRUTH)


def test_ignore_value_is_rounded_as_the_image_was():
    image = np.where(TRUTH == 3, 0.1, IMAGE).astype("f2")
    np.testing.assert_array_equal(gpums.segment(image, ignore_value=0.1).labels, TRUTH % 3)


def test_non_finite_voxels_get_no_label(device):
    image, expected = IMAGE.astype("f4"), TRUTH.copy()
    image[0, 0, :3], expected[0, 0, :3] = [np.nan, np.inf, -np.inf], 0
    np.testing.assert_array_equal(gpums.segment(image, device=device).labels, expected)


def test_a_masked_array_keeps_its_mask():
    labels = gpums.segment(np.ma.masked_where(TRUTH == 3, IMAGE)).labels
    np.testing.assert_array_equal(labels, TRUTH % 3)


@pytest.mark.filterwarnings("ignore:only one class")
@pytest.mark.parametrize("dtype", ["u2", "i4", "f4"])
@pytest.mark.parametrize("axis", [0, -1])
def test_per_axis_valleys_equals_a_loop(axis, dtype, device):
    stack = np.stack([IMAGE[i].astype(dtype) * 6**i for i in range(4)], axis)
    result = gpums.segment(stack, per_axis=axis, boundaries="valleys", device=device)
    for i in range(4):
        alone = gpums.segment(stack.take(i, axis), boundaries="valleys")
        np.testing.assert_array_equal(result.labels.take(i, axis), alone.labels)
        np.testing.assert_allclose(result.model[i].thresholds, alone.model.thresholds)


def test_per_axis_with_a_slice_that_is_masked_out(small_pieces):
    mask = (np.arange(6) != 2)[:, None, None]
    result = gpums.segment(IMAGE, per_axis=0, mask=mask)
    np.testing.assert_array_equal(result.labels, TRUTH * mask)
    assert result.model.counts[2].tolist() == [0, 0, 0]


def test_an_independent_axis_has_classes_of_its_own():
    other = np.where(TRUTH == 1, 5000, 900) + IMAGE % 5
    result = gpums.segment(np.stack([IMAGE, other], 1), per_axis=0, independent_axis=1)
    np.testing.assert_array_equal(result.labels, np.stack([TRUTH, 1 + (TRUTH == 1)], 1))
    np.testing.assert_array_equal(result.model[1, 4].apply(other[4]), result.labels[4, 1])


def test_fit_many_equals_a_fit_on_all_voxels():
    parts = [IMAGE[:2], IMAGE[2].astype(">i2"), IMAGE[3:].ravel().astype("f4")]
    together = gpums.fit(IMAGE.astype("f4"))
    np.testing.assert_array_equal(gpums.fit_many(parts).thresholds, together.thresholds)


def test_one_class_says_so():
    noise = np.random.default_rng(0).normal(size=5000)
    with pytest.warns(gpums.GpumsWarning, match="one class.*n_classes"):
        assert gpums.segment(noise).labels.max() == 1


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.zeros((3, 0)), {}, "empty"),
        (np.float64(3), {}, "single number"),
        (np.full(5, np.nan), {}, "NaN"),
        (np.ones(5, complex), {}, "complex"),
        (np.array(["a"]), {}, "real numbers"),
        ([[1], [2, 3]], {}, "rectangular"),
        ("stack.tif", {}, "stack.tif does not exist"),
        (np.ones(5), {"ignore_value": 1}, "ignore_value"),
        (IMAGE, {"ignore_value": "0"}, "ignore_value"),
        (IMAGE, {"mask": np.zeros(50)}, "outside the mask"),
        (IMAGE, {"mask": np.ones(40)}, "mask's shape"),
        (IMAGE, {"mask": np.ones((2, *IMAGE.shape))}, "mask's shape"),
        (IMAGE, {"bandwidth": 0}, "bandwidth"),
        (IMAGE, {"bandwidth": np.nan}, "bandwidth"),
        (IMAGE, {"boundaries": "otsu"}, "boundaries"),
        (IMAGE, {"n_classes": 0}, "n_classes"),
        (IMAGE, {"n_classes": 2.5}, "n_classes"),
        (IMAGE, {"n_classes": 200}, "200"),
        (IMAGE, {"n_classes": 2, "boundaries": "valleys"}, "n_classes"),
        (IMAGE, {"per_axis": 3}, "3 axes"),
        (IMAGE, {"per_axis": "z"}, "per_axis"),
        (IMAGE, {"per_axis": 0, "channel_axis": -3}, "different axes"),
        (np.zeros((1_000_001, 1), "u1"), {"per_axis": 0}, "limit"),
        (np.ones(3), {"channel_axis": 0}, "single voxel"),
        (IMAGE, {"device": "gpu"}, "device"),
        (IMAGE, {"spatial_radius": -1}, "spatial_radius"),
    ],
)
def test_bad_input_gets_one_line_with_the_cause(image, options, cause):
    with pytest.raises(gpums.GpumsError, match=cause) as caught:
        gpums.segment(image, **options)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("options", [{"step": 0}, {"start": -1}, {"threshold": 1.5}])
def test_bad_cca_settings(options):
    with pytest.raises(gpums.GpumsError, match=next(iter(options))):
        gpums.CCA(**options)


@pytest.mark.parametrize("dtype", ["u2", ">f4"])
def test_memory_is_the_labels_and_little_more(dtype):
    image = np.tile(IMAGE.astype(dtype), (1500, 1, 1)).astype(dtype)[:, ::-1]
    gpums.segment(image)
    tracemalloc.start()
    gpums.segment(image, mask=np.ones(50))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.size + (64 << 20)


def class_counts(repeats):
    return np.bincount(gpums.segment(np.tile(IMAGE, (repeats, 1, 1))).labels.ravel()).tolist()


def test_from_several_threads_at_once():
    repeats = [1, 400, 3, 500] * 2
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(class_counts, repeats))
    assert found == [(np.bincount(TRUTH.ravel()) * n).tolist() for n in repeats]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["spawn", "fork"] if sys.platform == "linux" else ["spawn"])
def test_in_child_processes_after_the_parent_used_threads(method):
    image = np.tile(IMAGE, (500, 1, 1))
    expected = gpums.segment(image).labels
    with multiprocessing.get_context(method).Pool(1) as pool:
        result = pool.apply_async(gpums.segment, (image,)).get(timeout=120)
    np.testing.assert_array_equal(result.labels, expected)


def test_a_small_image_loads_no_heavy_library():
    script = "import sys, gpums; gpums.segment([1, 2, 90, 91], 2); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    heavy = {"numba", "dask", "cupy", "matplotlib", "scipy", "zarr", "sklearn", "gpums"}
    assert heavy & set(loaded.split()) == {"gpums"}
