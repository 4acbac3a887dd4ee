"""Refined labels are the same however they are made, and a model repeats them."""

import dask.array as da
import numpy as np
import pytest

import gpums
from gpums.backend.cpu import refine as cpu_refine
from gpums.stages.refine import labelling, solve
from tests.stages.refine.phantoms import blobs, decided, imaged, with_every_fault

IMAGE, TRUTH = with_every_fault()


@pytest.fixture(scope="module")
def expected():
    return gpums.segment(IMAGE)


def test_the_phases_are_right_and_counted(expected):
    assert np.mean(expected.labels == TRUTH) > 0.94
    np.testing.assert_array_equal(expected.model.counts, np.bincount(expected.labels.ravel())[1:])


@pytest.mark.parametrize("chunks", [(1, 96, 96), (7, 30, 41)])
def test_chunks_change_nothing(expected, chunks):
    result = gpums.segment(da.from_array(IMAGE, chunks))
    np.testing.assert_array_equal(result.labels.compute(), expected.labels)
    assert result.model.to_dict() == expected.model.to_dict()


@pytest.mark.parametrize("numba", [False, True])
def test_tiles_order_and_numba_change_nothing(expected, numba, monkeypatch):
    monkeypatch.setattr(labelling, "_CPU_TILE", 20_000)
    monkeypatch.setattr(cpu_refine, "repays_numba", lambda _: numba)
    np.testing.assert_array_equal(gpums.segment(np.asfortranarray(IMAGE)).labels, expected.labels)


@pytest.mark.parametrize("on_device", [False, True])
def test_a_gpu_changes_nothing(expected, cuda, on_device):
    result = gpums.segment(cuda.asarray(IMAGE) if on_device else IMAGE, device="cuda")
    np.testing.assert_array_equal(cuda.asnumpy(cuda.asarray(result.labels)), expected.labels)
    np.testing.assert_array_equal(result.model.counts, expected.model.counts)


def test_a_saved_model_repeats_it_all(expected, tmp_path):
    expected.model.save(tmp_path / "model.json")
    model = gpums.Model.load(tmp_path / "model.json")
    assert model.decisions == expected.model.decisions
    np.testing.assert_array_equal(model.apply(IMAGE), expected.labels)
    assert np.mean(model.apply(IMAGE[..., ::-1]) == TRUTH[..., ::-1]) > 0.94


@pytest.mark.parametrize("damage", [{"sigma": 1e6}, {"rim_radius": -1}, {"spatial": [True] * 5}])
def test_a_damaged_refinement_is_refused(expected, damage):
    saved = expected.model.to_dict()
    saved["fits"][0]["refinement"] |= damage
    with pytest.raises(gpums.GpumsError, match="damaged"):
        gpums.Model.from_dict(saved)


def test_merged_classes_lose_their_rims_alike(expected):
    merged = expected.model.merge(2, 3).apply(IMAGE)
    assert np.mean(merged == np.minimum(TRUTH, 2)) > 0.95


@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a.astype(">u2"),
        lambda a: a * 1e-9,
        lambda a: a + 1e9,
        lambda a: a - np.int64(10**11),
    ],
)
def test_the_type_and_the_offset_hardly_matter(expected, convert):
    assert np.mean(gpums.segment(convert(IMAGE)).labels == expected.labels) > 0.995


def test_left_out_voxels_do_not_reach_their_neighbours():
    mask = np.ones(IMAGE.shape, bool)
    mask[5:9, 30:50, 40:44] = False
    labels = [gpums.segment(np.where(mask, IMAGE, fill), mask=mask).labels for fill in (1, 60000)]
    np.testing.assert_array_equal(*labels)
    np.testing.assert_array_equal(labels[0], gpums.segment(np.where(mask, IMAGE, np.nan)).labels)
    assert not labels[0][~mask].any()


def test_a_lazy_image_is_refined_once_on_its_way_to_a_file(expected, tmp_path, monkeypatch):
    made, labels = [], labelling._Tiles.labels
    monkeypatch.setattr(
        labelling._Tiles, "labels", lambda *given: made.append(out := labels(*given)) or out
    )
    result = gpums.segment(da.from_array(IMAGE, (10, 96, 96)), axes="ZYX")
    result.save(tmp_path / "labels.tif")
    np.testing.assert_array_equal(result.model.counts, expected.model.counts)
    np.testing.assert_array_equal(
        gpums.Model.load(tmp_path / "labels.tif").counts, expected.model.counts
    )
    assert sum(tile.size for tile in made) == IMAGE.size


def test_a_large_image_is_fitted_on_a_sample_of_its_prepared_values(monkeypatch):
    whole = gpums.segment(IMAGE, spatial_radius=2)
    monkeypatch.setattr("gpums.stages.refine.solve._PREPARED_ONCE", 1000)
    monkeypatch.delattr("gpums.stages.refine.solve.summarise")
    result = gpums.segment(IMAGE, spatial_radius=2, background_radius=30)
    assert result.model.n_classes == whole.model.n_classes
    np.testing.assert_array_equal(result.model.counts, np.bincount(result.labels.ravel())[1:])
    np.testing.assert_array_equal(result.model.apply(IMAGE), result.labels)


def test_smoothed_fits_along_an_axis_take_little_memory_and_any_batch_size(monkeypatch):
    image = np.stack([imaged(100 + 40 * blobs((96, 96), 4, 0.3, n), 14, seed=n) for n in range(40)])
    expected = gpums.segment(image, per_axis=0)
    assert decided(expected.model) == ["noise"]
    monkeypatch.setattr(solve, "_SMOOTHED_VOXELS", 3 * 96 * 96)
    sizes, values = [], solve.Labelling.values
    monkeypatch.setattr(
        solve.Labelling, "values", lambda self: sizes.append(len(out := values(self))) or out
    )
    np.testing.assert_array_equal(gpums.segment(image, per_axis=0).labels, expected.labels)
    assert max(sizes) <= 3
