"""What the default decides, and what it leaves alone."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import gpums
from tests.stages.refine.phantoms import blobs, decided, fluids, imaged, with_every_fault

SPOTS = blobs((200, 200), 5, 0.2)
Y, X = np.ogrid[-1:1:200j, -1:1:200j]


def right(result, truth):
    return np.mean(result.labels == truth)


def test_a_clean_image_is_left_to_its_thresholds():
    image = imaged(100 + 80 * SPOTS, 4)
    result = gpums.segment(image)
    assert not result.model.uses_neighbours
    np.testing.assert_array_equal(result.labels, 1 + (image > result.model.thresholds[0]))


@pytest.mark.parametrize(("contrast", "least"), [(3, 0.975), (1.2, 0.95)])
def test_noise_is_smoothed(contrast, least):
    result = gpums.segment(imaged(contrast * SPOTS, 1))
    assert "noise" in decided(result.model)
    assert right(result, 1 + SPOTS) > least


def test_dim_objects_beside_a_bright_one_are_smoothed():
    values = 4.0 * blobs((200, 200), 4, 0.06)
    values[:8, :8] = 60
    labels = gpums.segment(imaged(values, 1)).labels
    assert ndimage.label(labels > 1)[1] < 1.3 * ndimage.label(values > 0)[1]


@pytest.mark.parametrize(
    ("values", "truth"),
    [
        (100 + 60 * SPOTS + 60 * X, 1 + SPOTS),
        ((100 + 100 * SPOTS) * (1 - 0.3 * (X**2 + Y**2)), 1 + SPOTS),
        ((200 - 120 * SPOTS) * (1 + 0.4 * X), 2 - SPOTS),
        (100 + 60 * blobs((200, 200), 5, 0.5) + 40 * Y, 1 + blobs((200, 200), 5, 0.5)),
    ],
    ids=["added", "vignetted", "dark objects", "equal phases"],
)
def test_shading_is_removed(values, truth):
    result = gpums.segment(imaged(values, 4))
    assert "shading" in decided(result.model)
    assert right(result, truth) > 0.985


def test_drift_along_z_is_removed():
    pores = blobs((40, 64, 64), 3, 0.2)
    image = imaged(150 - 100 * pores, 5) * np.linspace(0.55, 1.45, 40)[:, None, None]
    assert right(gpums.segment(image), 2 - pores) > 0.985


@pytest.mark.parametrize("noise", [2, 15])
@pytest.mark.parametrize("region", [X + 0 * Y > 0, X**2 + Y**2 < 0.5], ids=["half", "disc"])
def test_a_large_region_is_no_shading(region, noise):
    result = gpums.segment(imaged(50 * region, noise, 2))
    assert "shading" not in decided(result.model)
    assert right(result, 1 + region) > 0.99


def test_an_edge_makes_no_rim():
    truth = fluids()
    image = imaged(truth, 0.08)
    between = ndimage.binary_dilation(truth == 1) & ndimage.binary_dilation(truth == 3)
    between &= ~ndimage.binary_dilation(truth == 2, iterations=2)
    assert np.mean(gpums.segment(image, context=False).labels[between] == 2) > 0.3
    assert np.mean(gpums.segment(image).labels[between] == 2) < 0.03


def test_a_thin_layer_is_no_rim():
    core = blobs((200, 200), 6, 0.3)
    truth = 1 + core + ndimage.binary_dilation(core, iterations=3)
    assert right(gpums.segment(imaged(truth, 0.05, 0.4)), truth) > 0.995


def test_a_phase_with_the_value_of_an_edge_is_found():
    truth = np.where(blobs((200, 200), 9, 0.03, 1), 2, 3 - 2 * blobs((200, 200), 3, 0.3))
    labels = gpums.segment(imaged(truth, 0.12, 1.3)).labels
    assert labels.max() == 3
    assert np.mean(labels[ndimage.binary_erosion(truth == 2, iterations=2)] == 2) > 0.9


def test_a_clipped_fringe_is_no_class():
    fibres = ndimage.gaussian_filter(blobs((200, 200), 7, 0.15) * 1.0, 1.5)
    fringed = 60 + 260 * fibres - 260 * ndimage.gaussian_filter(fibres, 6)
    assert gpums.fit(imaged(fringed, 3).clip(0)).n_classes == 2


def test_close_phases_beside_a_far_one_stay():
    truth = np.where(blobs((200, 200), 6, 0.2, 1), 3, 1 + blobs((200, 200), 6, 0.4))
    assert gpums.fit(imaged(np.take([0, 1000, 1400, 9000], truth), 40, 0.6)).n_classes == 3


@pytest.mark.parametrize("sign", [1, -1])
def test_rare_objects_are_a_class_and_hot_pixels_are_not(sign, device):
    image, beads = np.random.default_rng(0).normal(0, 1, (12, 256, 256)), np.zeros((12, 256, 256))
    beads[4:8, 30:35, 200:205] = 50
    with pytest.warns(gpums.GpumsWarning, match="one class"):
        gpums.fit(
            image + sign * np.random.default_rng(1).permutation(beads.ravel()).reshape(beads.shape)
        )
    labels = gpums.segment(image + sign * beads, device=device).labels
    np.testing.assert_array_equal(labels == (2 if sign > 0 else 1), beads > 0)


@pytest.mark.parametrize("blur", [0.7, 3])
def test_texture_alone_is_one_class(blur):
    texture = ndimage.gaussian_filter(
        np.random.default_rng(0).standard_normal((400, 400)), blur, mode="wrap"
    )
    with pytest.warns(gpums.GpumsWarning, match="one class"):
        assert gpums.fit(texture).decisions == []


def test_coins_need_no_settings():
    coins = ndimage.binary_fill_holes(gpums.segment(data.coins()).labels == 2)
    assert np.sum(np.bincount(ndimage.label(coins)[0].ravel())[1:] > 500) == 24


def test_explicit_options_win():
    image, _ = with_every_fault()
    assert {"padding", "shading", "noise", "rims"} <= set(decided(gpums.fit(image)))
    assert "noise" not in decided(gpums.fit(image, spatial_radius=1))
    assert "shading" not in decided(gpums.fit(image, background_radius=30))
    assert "padding" not in decided(gpums.fit(image, ignore_value=7))
    assert gpums.fit(image, 5).n_classes == 5
    for options in ({"context": False}, {"boundaries": "valleys"}):
        result = gpums.segment(image, **options)
        assert result.model.decisions == []
        np.testing.assert_array_equal(
            result.labels, 1 + result.model.thresholds.searchsorted(image)
        )


def test_thresholds_follow_a_given_filter():
    image = imaged(100 + 60 * SPOTS, 15)
    labels = gpums.segment(image, thresholds=[130], spatial_radius=2).labels
    np.testing.assert_array_equal(labels, 1 + (gpums.mean_shift_filter(image, 2) > 130))


def test_a_close_call_names_a_runner_up_that_can_be_asked_for():
    named = 0
    for noise in np.linspace(0.3, 0.6, 12):
        truth = np.where(blobs((200, 200), 7, 0.05, 1), 2, 3 - 2 * blobs((200, 200), 3, 0.3))
        model = gpums.fit(image := imaged(truth, noise, 1.3))
        for line in (line for line in model.decisions if line.startswith("close call")):
            assert abs((other := int(line.split()[-1])) - model.n_classes) == 1
            assert gpums.fit(image, other).n_classes == other
            named += 1
    assert named


def test_frames_are_never_smoothed_together():
    frames = imaged(2.0 * np.stack([SPOTS[:64, :64]] * 10), 1, (0, 0.8, 0.8))
    model = gpums.fit(frames, axes="TYX")
    assert "noise" in decided(model)
    changed = np.concatenate([frames[:1], 2 - frames[1:]])
    first, second = (model.apply(gpums.Image(each, "TYX"))[0] for each in (frames, changed))
    np.testing.assert_array_equal(first, second)


def test_unrelated_slices_are_not_smoothed_together():
    truth = np.stack([blobs((64, 64), 4, 0.3, seed) for seed in range(12)])
    result = gpums.segment(imaged(3.0 * truth, 1, (0, 0.8, 0.8)))
    assert right(result, 1 + truth) > 0.96
    np.testing.assert_array_equal(result.model.apply(result.scan.data[3]), result.labels[3])


def test_each_channel_is_judged_alone():
    channels = np.stack(
        [imaged(80 * SPOTS, 4), imaged(2 * SPOTS.T, 1), np.full(SPOTS.shape, np.nan)]
    )
    result = gpums.segment(channels, independent_axis=0)
    assert [line[:9] for line in result.model.decisions if "noise:" in line] == ["channel 1"]
    for index in range(2):
        np.testing.assert_array_equal(result.labels[index], gpums.segment(channels[index]).labels)
    assert not result.labels[2].any()


def test_slices_that_drift_are_smoothed():
    truth = np.stack([blobs((96, 96), 4, 0.3, seed) for seed in range(6)])
    image = imaged(3.0 * truth, 1, (0, 0.8, 0.8)) + np.arange(6)[:, None, None] / 2
    result = gpums.segment(image, per_axis=0)
    assert decided(result.model) == ["noise"]
    assert right(result, 1 + truth) > 0.96
    np.testing.assert_array_equal(result.model[4].apply(image[4]), result.labels[4])


def test_several_images_share_their_decisions():
    images = [imaged(100 + 60 * SPOTS + 60 * tilt, 15, seed=1) for tilt in (X, -Y)]
    model = gpums.fit_many(images)
    labels = np.array([model.apply(image) for image in images])
    assert np.mean(labels == 1 + SPOTS) > 0.975
    np.testing.assert_array_equal(model.counts, np.bincount(labels.ravel())[1:])


def test_a_phase_that_varies_stays_beside_air():
    rng = np.random.default_rng(0)
    bone = blobs((200, 200), 4, 0.1) * ndimage.gaussian_filter(rng.exponential(800, SPOTS.shape), 1)
    image = imaged(np.where(X**2 + Y**2 < 0.7, 30 + bone, -1000), 10)
    assert gpums.fit(image).n_classes == 3


@pytest.mark.parametrize("part", [np.s_[:, :40], np.s_[60:110, 150:], np.s_[::-1]])
def test_a_model_follows_the_shading_in_a_part_of_its_image(part):
    image = imaged(100 + 60 * SPOTS + 50 * X, 4)
    assert np.mean(gpums.fit(image).apply(image[part]) == 1 + SPOTS[part]) > 0.98


def test_noise_does_not_swell_a_rare_class():
    pores = blobs((32, 128, 128), 3, 0.006)
    found = gpums.segment(imaged(2.5 * ~pores, 1)).labels == 1
    assert np.mean(pores[found]) > 0.7
    assert np.mean(found[pores]) > 0.6


def test_more_classes_than_phases_are_plain_thresholds():
    image = imaged(100 + 80 * SPOTS, 4)
    result = gpums.segment(image, 12)
    assert not result.model.decisions
    np.testing.assert_array_equal(result.labels, 1 + result.model.thresholds.searchsorted(image))


@pytest.mark.parametrize("sign", [1, -1], ids=["walls", "cracks"])
def test_thin_walls_keep_their_share_in_noise(sign):
    field = np.abs(ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(48, 128, 128)), 6))
    walls = field < np.quantile(field, 0.25)
    labels = gpums.segment(imaged(sign * 100.0 * walls, 28, blur=0.9)).labels
    assert np.mean(labels == (2 if sign > 0 else 1)) == pytest.approx(0.25, abs=0.012)


def test_two_phases_whose_edge_is_hidden_by_noise():
    grains, specks = blobs((400, 400), 6, 0.5), blobs((400, 400), 5, 0.01, 3)
    labels = gpums.segment(imaged(90 + 20 * grains + 80 * specks, 14, blur=2)).labels
    assert np.mean((labels > 1) == (grains + specks > 0)) > 0.85
