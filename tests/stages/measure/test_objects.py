"""Objects and their columns equal scikit-image's, however the labels are cut into blocks."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage import measure as reference

import gpums
from gpums.stages.measure import numbering

shapes = st.one_of(
    st.tuples(st.integers(1, 30), st.integers(1, 30)),
    st.tuples(st.integers(2, 9), st.integers(1, 12), st.integers(1, 12)),
)
seeds = st.integers(0, 1 << 16)


def classes(shape, seed, left_out=False):
    """Blobs or specks of classes 1 to 3."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), rng.choice([0, 0.7, 1.5]))
    labels = np.digitize(field, np.quantile(field, np.sort(rng.uniform(0.1, 0.9, 2)))) + 1
    labels[rng.random(shape) < 0.05 * left_out] = 0
    labels.flat[-1], labels.flat[0] = 1, 3
    return labels.astype(np.uint8)


def blobs(shape, left_out=False):
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.normal(size=shape), 1.2)
    labels = np.digitize(field, np.quantile(field, [0.4, 0.85])) + 1
    return (labels * (rng.random(shape) >= 0.02 * left_out)).astype(np.uint8)


def assert_same(found, expected):
    np.testing.assert_array_equal(np.asarray(found.labels), expected.labels)
    np.testing.assert_equal(found.table("all"), expected.table("all"))
    np.testing.assert_equal(found.summary(), expected.summary())


@settings(max_examples=150)
@given(shapes, seeds, st.integers(1, 3), st.sampled_from([12, 60, 10_000]), st.booleans())
def test_numbers_are_scikit_images(block_voxels, shape, seed, connectivity, limit, tidy):
    block_voxels(limit)
    labels, connectivity = classes(shape, seed), min(connectivity, len(shape))
    mask = ndimage.binary_fill_holes(labels == 3) if tidy else labels == 3
    expected = reference.label(mask, connectivity=connectivity)
    options = {"fill_holes": True, "min_size": 4} if tidy else {}
    if tidy:
        large = np.bincount(expected.ravel())[expected] >= 4
        expected = reference.label(mask & large, connectivity=connectivity)
    objects = gpums.measure(labels, 3, connectivity=connectivity, **options)
    np.testing.assert_array_equal(objects.labels, expected)
    assert len(objects) == expected.max()
    assert objects.summary()["voxels"] == np.count_nonzero(expected)


@pytest.mark.parametrize("shape, spacing", [((40, 50), (0.5, 2.0)), ((12, 20, 22), (3, 1, 0.5))])
def test_columns_are_scikit_images(block_voxels, shape, spacing):
    block_voxels(200)
    labels, grey = blobs(shape), np.random.default_rng(0).normal(1e6, 3, shape)
    objects = gpums.measure(labels, 3, grey, spacing=spacing, min_size=8)
    table = objects.table("all")
    names = ["label", "area", "centroid", "bbox", "equivalent_diameter_area", "axis_major_length"]
    names += [f"intensity_{name}" for name in ("mean", "min", "max", "std")]
    names += ["num_pixels", "inertia_tensor_eigvals"]
    expected = reference.regionprops_table(objects.labels, grey, names, spacing=spacing)
    expected["voxels"], expected["area" if len(shape) == 2 else "volume"] = map(
        expected.pop, ("num_pixels", "area")
    )
    moments = [expected.pop(f"inertia_tensor_eigvals-{k}") for k in range(len(shape))]
    assert len(objects) > 3
    for name, column in expected.items():
        np.testing.assert_allclose(table[name], column, rtol=1e-9, err_msg=name)
    minor = 16 * moments[1] if len(shape) == 2 else 10 * (moments[1] + moments[2] - moments[0])
    np.testing.assert_allclose(table["axis_minor_length"] ** 2, minor, atol=1e-8)


@given(shapes, seeds, st.sampled_from([12, 10_000]))
def test_objects_touch_the_border_or_what_was_left_out(block_voxels, shape, seed, limit):
    block_voxels(limit)
    labels = classes(shape, seed, left_out=True)
    objects = gpums.measure(labels, 3)
    if len(np.unique(labels)) > 2:
        beside = ndimage.binary_dilation(labels == 0, border_value=1)
        expected = np.isin(objects.table()["label"], objects.labels[beside])
        np.testing.assert_array_equal(objects.table()["touches_border"], expected)


@settings(max_examples=12)
@given(shapes, seeds, st.booleans(), st.booleans())
def test_chunks_change_nothing(block_voxels, shape, seed, split, tidy):
    rng = np.random.default_rng(seed)
    labels, grey = classes(shape, seed, left_out=True), rng.normal(size=shape).astype("f4")
    options = {"split": split, "fill_holes": tidy, "min_size": 3 * tidy}
    options["connectivity"] = int(rng.integers(1, len(shape) + 1))
    block_voxels(1 << 20)
    whole = gpums.measure(labels, 3, grey, **options)
    whole.table("all"), whole.summary()
    block_voxels(150)
    chunks = tuple(rng.integers(3, 12, len(shape)).tolist())
    lazy = gpums.measure(da.from_array(labels, chunks), 3, da.from_array(grey, 7), **options)
    assert isinstance(lazy.labels, da.Array)
    assert_same(lazy, whole)


@pytest.mark.parametrize("split", [False, True])
def test_runs_that_are_not_kept_are_found_again(block_voxels, monkeypatch, split):
    labels = blobs((9, 20, 20))
    whole = gpums.measure(labels, 3, split=split)
    block_voxels(900)
    monkeypatch.setattr(numbering, "KEPT_RUNS", 100)
    assert_same(gpums.measure(labels, 3, split=split), whole)


def test_labels_that_change_are_refused(monkeypatch):
    monkeypatch.setattr(numbering, "KEPT_RUNS", 0)
    labels = blobs((20, 20))
    objects = gpums.measure(labels, 3)
    labels[:] = 3
    with pytest.raises(gpums.GpumsError, match="have changed"):
        objects.table()


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", ">u2", "u4", "i8", "f2", "f4", "f8"])
def test_grey_values_of_any_type(dtype):
    grey = np.array([[0, 1, 1, 0, 0, 1], [1, 1, 0, 0, 0, 1]]).astype(dtype)
    table = gpums.measure(np.array([[2, 2, 2, 1, 1, 2], [2, 1, 1, 1, 1, 2]]), 2, grey).table()
    assert table["intensity_mean"].tolist() == [0.75, 1]
    assert table["intensity_std"].tolist() == [pytest.approx(3**0.5 / 4), 0]


def test_grey_values_skip_what_is_not_finite():
    grey = np.array([[np.nan, 2e-300, 4e-300, 0, np.inf, 0, -1e307, 3e307]])
    table = gpums.measure(np.array([[2, 2, 2, 1, 2, 1, 2, 2]]), 2, grey).table()
    np.testing.assert_allclose(table["intensity_mean"], [3e-300, np.nan, 1e307])
    np.testing.assert_allclose(table["intensity_std"], [1e-300, np.nan, 2e307])
    np.testing.assert_equal(table["intensity_max"], [4e-300, np.nan, 3e307])


@pytest.mark.parametrize("shape", [(21, 37), (7, 11, 38)])
@pytest.mark.parametrize("split", [False, True])
def test_a_gpu_gives_what_the_cpu_gives(cuda, monkeypatch, shape, split):
    from gpums.backend import Cuda, devices_used

    labels, grey = blobs(shape, left_out=True), np.random.default_rng(0).normal(size=shape)
    options = {"split": split, "fill_holes": True, "min_size": 2, "connectivity": 1 + (not split)}
    expected = gpums.measure(labels, 3, grey, **options)
    monkeypatch.setattr(Cuda, "tile_voxels", lambda *_: labels.size // 3)
    with devices_used() as devices:
        found = gpums.measure(cuda.asarray(labels), 3, cuda.asarray(grey), **options)
        table, summary, numbers = found.table("all"), found.summary(), found.labels
    assert set(devices) == {"cuda:0"} and isinstance(numbers, cuda.ndarray)
    np.testing.assert_array_equal(numbers.get(), expected.labels)
    np.testing.assert_equal(table, expected.table("all"))
    np.testing.assert_equal(summary, expected.summary())


@pytest.mark.parametrize("split", [False, True])
def test_an_empty_phase_on_each_device(device, split):
    ones = np.ones((3, 8, 8), "u1")
    objects = gpums.measure(ones, "foreground", ones, split=split, fill_holes=True, device=device)
    assert not objects.labels.any() and objects.summary()["share"] == 0
    assert {len(column) for column in objects.table("all").values()} == {0}
