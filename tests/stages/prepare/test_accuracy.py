"""What the two steps do for a segmentation."""

import numpy as np
import pytest
from scipy import ndimage

import gpums
from gpums import mean_shift_filter
from tests.stages.prepare.phantoms import blobs, noisy

SHAPE = (300, 300)
Y, X = np.indices(SHAPE) / 150 - 1
OUTWARD = X**2 + Y**2
SPOTS = blobs(SHAPE, 3, [0.8])


def vignetted(truth, levels, corner):
    return np.take(levels, truth) * (1 - (1 - corner) / 2 * OUTWARD), truth


def beam_hardened():
    """A porous cylinder in air. The air outside is a dark object far wider than the radius."""
    solid = (SPOTS == 0) & (OUTWARD < 0.8)
    return 20 + solid * (50 + 200 * OUTWARD), solid


def faded(background):
    truth = blobs((48, 80, 80), 1.5, [0.8])
    return np.where(truth, 240, background) * np.exp(-np.arange(48) / 22)[:, None, None], truth


def with_a_large_object():
    truth = SPOTS | ((X - 0.3) ** 2 + Y**2 < 0.12)
    return 100 * truth + 30 * X, truth


SCENES = {
    "vignetting": lambda: vignetted(SPOTS, [80, 200], 0.3),
    "vignetting, dark objects": lambda: vignetted(1 - SPOTS, [60, 200], 0.3),
    "vignetting, black background": lambda: vignetted(SPOTS, [0, 200], 0.15),
    "vignetting, few objects": lambda: vignetted(blobs(SHAPE, 2, [0.99]), [100, 300], 0.3),
    "vignetting, three phases": lambda: vignetted(
        np.maximum(SPOTS, 2 * blobs(SHAPE, 3, [0.9], 5)), [70, 140, 220], 0.4
    ),
    "ramp": lambda: (50 * SPOTS + 90 * X + 50 * Y, SPOTS),
    "ramp, faint objects": lambda: (15 * SPOTS + 40 * X, SPOTS),
    "ramp, objects on one side": lambda: (50 * (SPOTS & (X < -0.3)) + 90 * X, SPOTS & (X < -0.3)),
    "ramp, one axis": lambda: (
        50 * SPOTS.ravel()[:9000] + np.arange(9000) / 30,
        SPOTS.ravel()[:9000],
    ),
    "beam hardening": beam_hardened,
    "fading with depth": lambda: faded(70),
    "fading with depth, black background": lambda: faded(0),
    "sample in air": lambda: vignetted((1 + SPOTS) * (OUTWARD < 0.8), [0, 130, 230], 0.5),
    "large object": with_a_large_object,
}


@pytest.mark.parametrize("name", SCENES)
def test_shading_is_removed(name):
    image, truth = SCENES[name]()
    radius = 8 if image.ndim == 3 else 20
    result = gpums.segment(noisy(image, 2), background_radius=radius)
    assert result.model.n_classes == truth.max() + 1
    assert (result.labels == truth + 1).mean() > 0.998


def test_phases_that_keep_to_their_own_side_are_not_taken_for_fading():
    truth = SPOTS * np.where(X < 0, 1, 2)
    labels = gpums.segment(noisy(np.take([0, 100, 180], truth), 3), background_radius=20).labels
    assert (labels == truth + 1).mean() > 0.998


@pytest.mark.parametrize(("matrix", "spots"), [(130, 230), (200, 0)])
def test_padding_around_a_sample_keeps_its_value(matrix, spots):
    inside = OUTWARD < 0.8
    image = noisy(vignetted(SPOTS, [matrix, spots], 0.5)[0], 4) * inside
    model = gpums.fit(image, background_radius=20, context=False)
    corrected = model.prepared(image, None, None, "cpu").image
    assert not corrected[~inside].any()
    assert corrected[inside & (SPOTS == 0)].std() < 5


@pytest.mark.parametrize("fill", [0, 9000])
@pytest.mark.parametrize("contrast", [1000, -1000])
def test_padding_around_sparse_objects_gets_label_0(contrast, fill):
    spots = (np.indices((400, 400)) % 100 // 8 == 6).all(0)
    image = noisy(3000 + contrast * spots + np.linspace(0, 1500, 400), 60).astype("u2")
    result = gpums.segment(np.pad(image, 30, constant_values=fill), background_radius=12)
    np.testing.assert_array_equal(result.labels, np.pad(1 + (spots == (contrast > 0)), 30))


@pytest.mark.parametrize("noise", [1.2, 3])
@pytest.mark.parametrize("dtype", ["u2", "u4", "i8", "f4"])
def test_even_light_on_whole_numbers_leaves_no_comb(dtype, noise):
    stripes = np.tile(np.arange(300) % 30 < 5, (300, 1))
    image = noisy(60 + 100 * stripes, noise).round().astype(dtype)
    np.testing.assert_array_equal(gpums.segment(image, background_radius=15).labels, stripes + 1)


@pytest.mark.parametrize("seed", range(4))
def test_shading_alone_makes_no_classes(seed):
    with pytest.warns(gpums.GpumsWarning, match="one class"):
        gpums.segment(noisy(100 - 30 * OUTWARD, 1 + seed, seed), background_radius=20)


def test_a_dim_frame_is_not_taken_for_the_surround():
    frames = noisy(60 * SPOTS + np.reshape([100, 20, 100, 105], (4, 1, 1)), 2)
    labels = gpums.segment(frames, background_radius=20, spacing=(None, 1, 1)).labels
    assert (labels == SPOTS + 1).mean() > 0.998


def test_objects_can_be_named_when_they_are_the_majority():
    truth = (np.indices(SHAPE) % 30 >= 6).all(0)  # tiles that differ in brightness
    brightness = np.kron(np.random.default_rng(0).uniform(100, 160, (10, 10)), np.ones((30, 30)))
    image = noisy(truth * brightness + 80 * X, 2)
    result = gpums.segment(image, 2, background_radius=20, objects="bright")
    assert result.model.preparation[0].objects == "bright"
    assert (result.labels == truth + 1).mean() > 0.998


def test_three_phases_two_sigma_apart():
    truth = blobs((64, 64, 64), 8, [1 / 3, 2 / 3])
    result = gpums.segment(noisy(2 * truth, 1), spatial_radius=2)
    assert result.model.n_classes == 3
    assert (result.labels == truth + 1).mean() > 0.98


def test_few_counts_are_not_rounded_away():
    truth = blobs((48, 48, 48), 6, [0.5])
    counts = np.random.default_rng(0).poisson(0.5 + 2 * truth).astype("u1")
    assert (gpums.segment(counts, 2, spatial_radius=3).labels == truth + 1).mean() > 0.93


@pytest.mark.parametrize(
    "thin", [np.s_[4::8, :, :], np.s_[4::8, 4::8, :]], ids=["sheets", "fibres"]
)
def test_thin_structures_survive_better_than_under_a_median(thin):
    truth = np.zeros((40, 40, 40), bool)
    truth[thin] = True
    image = noisy(6 * truth, 1)
    ours, median = mean_shift_filter(image, 2) > 3, ndimage.median_filter(image, 3) > 3
    assert median[truth].mean() < 0.2
    assert ours[truth].mean() > 0.95
    assert ours[~truth].mean() < 0.002
