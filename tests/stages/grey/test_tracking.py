"""`per_axis`: label k is the same phase on every slice."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import data

import gpums
from gpums.backend import select_backend
from gpums.base.errors import GpumsError
from gpums.stages.grey import tracking
from tests.stages.grey.phantoms import histograms, mixture, stored

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TWO, THREE = [1000, 3000], [1000, 2000, 3000]
FOREGROUNDS = [[1, 0], [0.95, 0.05], [0.4, 0.6]]


def stack(means, shares, gains=1, offset=0, noise=25, size=4096):
    rng = np.random.default_rng(0)
    shares, gains = np.atleast_2d(shares), np.atleast_1d(gains)
    frames = max(len(shares), len(gains))
    made = [
        mixture(rng, offset + gain * np.array(means), noise, share, size)
        for share, gain in zip(
            np.broadcast_to(shares, (frames, len(means))),
            np.broadcast_to(gains, frames),
            strict=True,
        )
    ]
    images, truths = zip(*made, strict=True)
    return stored(images), np.array(truths)


def assert_tracks(image, truth, **options):
    np.testing.assert_array_equal(gpums.segment(image, per_axis=0, **options).labels, truth)


def test_slices_share_thresholds_by_default():
    image, truth = stack(TWO, FOREGROUNDS)
    np.testing.assert_array_equal(gpums.segment(image).labels, truth)


@pytest.mark.parametrize("n_classes", [None, 2])
@pytest.mark.parametrize("gains", [1, [1, 0.75, 0.55], [0.55, 0.75, 1]])
@pytest.mark.parametrize("noise", [25, 500])
def test_a_blank_slice_is_one_class(noise, gains, n_classes):
    image, truth = stack(TWO, FOREGROUNDS, gains, 3000, noise * np.min(gains), size=20_000)
    result = gpums.segment(image, per_axis=0, n_classes=n_classes)
    assert [len(result.model[index].modes) for index in range(3)] == [1, 2, 2]
    assert (result.labels == truth).mean(1).min() > 0.92


@pytest.mark.parametrize("n_classes", [None, 3])
@pytest.mark.parametrize("offset", [0, 500])
@pytest.mark.parametrize(("frames", "left"), [(3, 0.5), (3, 0.2), (10, 0.3), (80, 0.2)])
def test_bleaching(frames, left, offset, n_classes):
    image, truth = stack(THREE, [0.6, 0.3, 0.1], np.geomspace(1, left, frames), offset, 15)
    assert_tracks(image, truth, n_classes=n_classes)


def test_bleaching_of_floats_over_a_steady_background():
    image, truth = stack([0, 3000], [0.9, 0.1], np.geomspace(1, 0.1, 40), 500, 15)
    assert_tracks(image.astype("f4") / 7, truth)


def test_flicker():
    assert_tracks(*stack(THREE, [0.6, 0.3, 0.1], np.random.default_rng(0).uniform(0.7, 1.1, 30)))


@pytest.mark.parametrize("left", [1, 0.5])
def test_phases_keep_their_labels_when_others_are_absent(left):
    present = ["111", "110", "101", "011", "100", "010", "001", "111", "101", "101", "110"]
    shares = [[int(digit) for digit in word] for word in present]
    assert_tracks(*stack(THREE, shares, np.geomspace(1, left, len(shares))))


@pytest.mark.parametrize("shares", [np.eye(3), [[1, 1, 0], [0, 1, 1]], [[1, 1, 0], [1, 0, 1]]])
def test_the_count_is_the_stack_s_though_no_slice_has_every_phase(shares):
    assert_tracks(*stack(THREE, shares))


def test_a_phase_on_a_few_slices_of_many_is_found():
    shares = np.tile([0.7, 0.3, 0], (300, 1))
    shares[141:147, 2] = 0.1
    assert_tracks(*stack(THREE, shares, np.geomspace(1, 0.5, 300)))


def test_a_blank_stack_that_drifts_is_one_class():
    with pytest.warns(gpums.GpumsWarning, match="one class"):
        assert_tracks(*stack([1000], [1], np.geomspace(1, 0.5, 30)))


def test_saturation_does_not_scatter_into_classes():
    image, truth = stack([40, 230], [0.7, 0.3], np.linspace(1.05, 0.8, 12), noise=8)
    assert_tracks(image.clip(max=245), truth)


def test_flicker_of_overlapping_phases_in_a_long_stack():
    gains = np.random.default_rng(0).uniform(0.85, 1.1, 300)
    image, truth = stack(THREE, [0.6, 0.3, 0.1], gains, noise=150)
    assert (gpums.segment(image, per_axis=0).labels == truth).mean(1).min() > 0.98


def test_a_dropped_frame_does_not_lead_the_phases_astray():
    shares = [[6, 3, 1], [6, 3, 1], [1, 0, 0], [6, 0, 1], [0, 3, 1], [6, 3, 1]]
    image, truth = stack(THREE, shares, [1, 1, 1.45, 0.92, 0.92, 0.92])
    assert_tracks(image, truth)


def test_a_sudden_gain_is_drift_even_where_the_shares_change():
    assert_tracks(*stack(TWO, [[7, 3], [7, 3], [2, 8], [2, 8]], [1, 1, 2.2, 2.2]))


def test_padding_stays_put_under_flicker():
    gains = np.random.default_rng(0).uniform(0.7, 1.3, 300)
    image, truth = stack(THREE, [0.6, 0.3, 0.1], gains, noise=150)
    image[:, :500], truth[:, :500] = 0, 0
    assert (gpums.segment(image, per_axis=0).labels == truth + 1).mean(1).min() > 0.95


def test_heavy_saturation_under_drift_is_no_class():
    image, truth = stack([40, 215], [0.7, 0.3], np.linspace(1.1, 0.9, 6), noise=16, size=20_000)
    assert_tracks(image.clip(max=245), truth)


def test_a_change_of_content_is_not_drift():
    image = np.stack([data.camera()] * 8)
    whole = gpums.segment(image, context=False).labels
    assert (gpums.segment(image, per_axis=-1).labels == whole).mean() > 0.95


def test_masked_slices_are_passed_over():
    image, truth = stack(TWO, [0.7, 0.3], np.geomspace(1, 0.4, 6))
    mask = np.array([0, 1, 1, 0, 1, 0], bool)[:, None]
    assert_tracks(image, truth * mask, mask=mask)


def test_equal_slices_get_the_classes_of_one():
    image = data.camera()
    assert_tracks(np.stack([image] * 3), np.stack([gpums.segment(image, context=False).labels] * 3))


ALIKE = {
    "bleaching": lambda rng: ([0.6, 0.3, 0.1], np.geomspace(1, 0.8, 400)),
    "flicker": lambda rng: ([0.6, 0.3, 0.1], rng.uniform(0.7, 1.1, 400)),
    "other shares": lambda rng: (rng.uniform(0.2, 1, (400, 3)), 1),
}


@pytest.mark.parametrize("name", ALIKE)
def test_slices_that_look_alike_share_a_fit(monkeypatch, name):
    fits = []
    find = tracking.find_classes
    monkeypatch.setattr(tracking, "find_classes", lambda *args: fits.append(1) or find(*args))
    assert_tracks(*stack(THREE, *ALIKE[name](np.random.default_rng(0)), size=1024))
    assert len(fits) < 40


def test_given_classes_may_be_all_the_levels_of_the_stack():
    image = np.array([[1, 2, 3], [4, 5, 6]])
    assert_tracks(image, image, n_classes=6)
    with pytest.raises(GpumsError, match="only 6 distinct"):
        gpums.fit(image, per_axis=0, n_classes=7)


@settings(max_examples=200)
@given(st.lists(histograms(), min_size=2, max_size=4), st.sampled_from([None, 1, 3]))
def test_any_slices_get_finite_ordered_thresholds(tables, n_classes):
    n_classes = n_classes and min(n_classes, len(tables[0][0]))
    found = tracking.track_classes(select_backend("cpu"), tables, gpums.CCA(), n_classes)
    assert len(found) == len(tables)
    for classes in found:
        assert (
            len(classes.modes) == len(classes.thresholds) + 1 == (n_classes or len(found[0].modes))
        )
        assert np.isfinite([*classes.modes, *classes.thresholds]).all()
        assert (classes.thresholds[1:] >= classes.thresholds[:-1]).all()
