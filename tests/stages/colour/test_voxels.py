"""`segment(channel_axis=...)`: layouts, masks, devices, saved models, and grey stored as RGB."""

import json

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from skimage import data

import gpums
from gpums import GpumsError, Model
from gpums.backend.cpu import channels as cpu_channels
from gpums.backend.cuda import channels as cuda_channels
from gpums.blocks.inputs import voxels_of
from gpums.stages.colour import sample as sampling

pytestmark = pytest.mark.filterwarnings("ignore:only one class")

PHOTO = data.astronaut()[::5, ::4]
GREY = data.camera()[::4, ::3]
COLOURS = np.array([[20, 30, 25], [200, 40, 60], [70, 210, 190]])


def three_phases(shape, channels=3):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 3, shape)
    image = np.tile(COLOURS, 4)[truth, :channels] + rng.normal(0, 3, (*shape, channels))
    return image, truth + 1


def literal_labels(fit, image):
    low, high, origin = fit.frame[:, :3].T
    places = (image.clip(low, high) - origin) @ fit.frame[:, 3:]
    return fit.owners[((places[..., None, :] - fit.prototypes) ** 2).sum(-1).argmin(-1)]


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(sampling, "FEWEST_SAMPLED", 600)
    monkeypatch.setattr(sampling, "MOST_SAMPLED", 600)


@pytest.mark.parametrize("max_picks", [1, 1 << 22])
@pytest.mark.parametrize("share", [1, 0.2, 0.01])
def test_the_sample_ignores_layout_and_fills_up_under_a_mask(
    small_samples, monkeypatch, share, max_picks
):
    image = np.moveaxis(np.indices((20, 3, 30, 25)), 0, 2)
    mask = np.random.default_rng(0).random((20, 3, 30, 25)) < share
    options = {"mask": mask, "channel_axis": 2, "fit_axes": [1]}
    expected = sampling.sample([voxels_of(image, **options)])
    for row, voxels in enumerate(expected):
        assert min(200, mask[:, row].sum()) <= len(voxels) <= 750
        assert mask[tuple(voxels.T)].all()
        assert (voxels[:, 1] == row).all()
    monkeypatch.setattr("gpums.blocks.sample._MAX_GATHERED", max_picks)
    for same in (np.asfortranarray(image), da.from_array(image, (7, 2, 1, 16, 9))):
        for got, voxels in zip(
            sampling.sample([voxels_of(same, **options)]), expected, strict=True
        ):
            np.testing.assert_array_equal(got, voxels)


def test_labels_never_depend_on_layout_or_chunks(small_samples, tmp_path):
    expected = gpums.segment(PHOTO, channel_axis=2)
    np.save(tmp_path / "photo.npy", PHOTO)
    for image, axis in [
        (np.asfortranarray(PHOTO), -1),
        (np.moveaxis(PHOTO, 2, 0).copy(), 0),
        (np.moveaxis(PHOTO, 2, 1), 1),
        (da.from_array(PHOTO, (40, 33, 2)), 2),
        (np.load(tmp_path / "photo.npy", mmap_mode="r"), 2),
    ]:
        result = gpums.segment(image, channel_axis=axis)
        np.testing.assert_array_equal(result.labels, expected.labels)
        np.testing.assert_array_equal(result.model.counts, expected.model.counts)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "u4", "f4", "f8"])
def test_numpy_numba_and_cuda_give_the_nearest_prototype(cuda, monkeypatch, dtype):
    monkeypatch.setattr(cuda_channels, "_CONVERTED_VALUES", 3000)
    monkeypatch.setattr(cpu_channels, "_TABLE_VOXELS", 1)
    model = gpums.fit(PHOTO, channel_axis=-1)
    image, mask = PHOTO[::3, ::3].astype(dtype), np.arange(43) % 5 > 0
    usable = mask & image.any(2)
    expected = literal_labels(model.fits[0], image) * usable
    if image.dtype.kind == "f":
        image[1, 1, 0], image[2, 2, 2], expected[1, 1], expected[2, 2] = np.nan, np.inf, 0, 0
    for loops, device in [(False, "cpu"), (True, "cpu"), (False, "cuda")]:
        monkeypatch.setattr(cpu_channels, "repays_numba", lambda _, loops=loops: loops)
        labels = model.apply(image, mask=mask, ignore_value=0, device=device)
        np.testing.assert_array_equal(labels, expected)


@pytest.mark.parametrize(("channels", "options"), [(3, {}), (10, {"per_axis": 0})], ids=str)
def test_a_device_array_is_fitted_and_labelled_there(cuda, channels, options):
    image, truth = three_phases((2, 15, 14), channels)
    mask = np.arange(14) > 0
    result = gpums.segment(cuda.asarray(image), channel_axis=-1, mask=cuda.asarray(mask), **options)
    np.testing.assert_array_equal(result.labels.get(), truth * mask)
    assert result.model.counts.sum() == 2 * 15 * 13


def test_more_than_255_classes_on_a_gpu(cuda):
    image = PHOTO[:30, :30]
    result = gpums.segment(image, 260, channel_axis=-1)
    np.testing.assert_array_equal(result.model.apply(image, device="cuda"), result.labels)


def test_what_is_left_out_moves_nothing():
    image, truth = three_phases((60, 60))
    image[:10], image[10:20, :, 1], image[20:30] = 0, np.nan, 255
    image[40, 40, 0] = 0  # one channel alone is not padding
    truth[:30], truth[40, 40] = 0, 1
    image[40, 40, 1:] = COLOURS[0, 1:]
    mask = (np.arange(60) // 10 != 2)[:, None]
    result = gpums.segment(image, channel_axis=-1, mask=mask, ignore_value=0)
    np.testing.assert_array_equal(result.labels, truth)
    with pytest.raises(GpumsError, match="nothing to segment"):
        gpums.segment(image[:20], channel_axis=-1, ignore_value=0)


def test_several_images_share_one_model():
    image, truth = three_phases((60, 60))
    parts = [image[truth < 3], image[truth > 1].astype("f4")[None]]
    model = gpums.fit_many(parts, channel_axis=-1)
    np.testing.assert_array_equal(model.apply(image), truth)
    np.testing.assert_array_equal(model.counts, np.bincount(truth.ravel())[1:] * [1, 2, 1])


def test_a_saved_model_is_the_same_model(tmp_path):
    stack = np.stack([PHOTO, 0 * PHOTO])
    result = gpums.segment(stack, channel_axis=-1, per_axis=0, ignore_value=0)
    result.model.save(tmp_path / "model.json")
    loaded = Model.load(tmp_path / "model.json")
    assert loaded.to_dict() == result.model.to_dict()
    np.testing.assert_array_equal(loaded.apply(stack), result.labels)
    with pytest.raises(GpumsError, match="3 channels"):
        loaded.apply(stack[..., :2])


@pytest.mark.parametrize(
    "damage",
    [{"owners": [1, 2, 9]}, {"prototypes": []}, {"frame": [[0] * 6]}, {"modes": 1}],
    ids=str,
)
def test_a_damaged_model_is_refused(damage):
    saved = json.loads(json.dumps(gpums.fit(three_phases((30, 30))[0], channel_axis=-1).to_dict()))
    saved["fits"][0].update(damage)
    with pytest.raises(GpumsError, match="damaged"):
        Model.from_dict(saved)


def test_any_classes_can_merge():
    image, truth = three_phases((40, 40))
    merged = gpums.fit(image, channel_axis=-1).merge(1, 3)
    np.testing.assert_array_equal(merged.apply(image), np.array([0, 1, 2, 1])[truth])
    assert merged.counts.tolist() == [(truth != 2).sum(), (truth == 2).sum()]


@pytest.mark.parametrize("channels", ["g", "ggg", "gggg", "ggga"])
@pytest.mark.parametrize(
    "options", [{}, {"n_classes": 4, "ignore_value": 27}, {"per_axis": 1}], ids=str
)
def test_grey_stored_as_colour_gives_the_grey_result(channels, options):
    grey = GREY[:, :4] if "per_axis" in options else GREY
    image = np.dstack([grey if kind == "g" else 0 * grey + 255 for kind in channels])
    expected = gpums.segment(grey, **options)
    for same in (image, da.from_array(image, 70)):
        result = gpums.segment(same, channel_axis=-1, **options)
        np.testing.assert_array_equal(result.labels, expected.labels)
        np.testing.assert_array_equal(result.model.thresholds, expected.model.thresholds)
        loaded = Model.from_dict(result.model.to_dict())
        np.testing.assert_array_equal(loaded.apply(same), expected.labels)


def test_alpha_is_recognised_where_most_of_the_picture_equals_it(device):
    image = np.full((150, 150, 4), 255, "u1")
    image[:3, :, :3] = GREY[:3, :150, None] // 2
    expected = gpums.fit(image[..., 0]).thresholds
    for same in (image, da.from_array(image, 50)):
        model = gpums.fit(same, channel_axis=-1, device=device)
        np.testing.assert_array_equal(model.thresholds, expected)
    image[-1, -1, 3] = 0
    assert gpums.fit(image, channel_axis=-1).thresholds is None


def test_one_coloured_pixel_makes_a_colour_image_unless_it_is_masked(device):
    image, mask = np.dstack([GREY[:24, 40:70]] * 3), np.ones((24, 30), bool)
    image[7, 8, 2], mask[7, 8] = 0, False
    assert gpums.fit(image, channel_axis=-1, device=device).thresholds is None
    assert gpums.fit(image, channel_axis=-1, mask=mask, device=device).thresholds is not None


def test_a_grey_model_takes_the_mean_of_a_colour(cuda):
    model = gpums.fit(np.dstack([GREY] * 3), channel_axis=-1, context=False)
    expected = np.searchsorted(model.thresholds, PHOTO.mean(2).round()) + 1
    np.testing.assert_array_equal(model.apply(PHOTO), expected)
    np.testing.assert_array_equal(model.apply(cuda.asarray(PHOTO)).get(), expected)


@given(
    arrays(
        st.sampled_from(["u1", "i2", "u8", "f4", "f8"]),
        array_shapes(min_dims=2, max_dims=3, max_side=9),
    ).filter(lambda image: np.isfinite(image).all(-1).any()),
    st.sampled_from(["auto", "valleys"]),
)
@pytest.mark.filterwarnings("ignore::gpums.GpumsWarning")
def test_any_image_gets_labels_that_match_its_model(image, boundaries):
    result = gpums.segment(image, channel_axis=-1, boundaries=boundaries)
    np.testing.assert_array_equal(result.labels > 0, np.isfinite(image).all(-1))
    counts = np.bincount(result.labels.ravel(), minlength=result.model.n_classes + 1)
    np.testing.assert_array_equal(result.model.counts, counts[1:])
    loaded = Model.from_dict(json.loads(json.dumps(result.model.to_dict(), allow_nan=False)))
    np.testing.assert_array_equal(loaded.apply(image), result.labels)
