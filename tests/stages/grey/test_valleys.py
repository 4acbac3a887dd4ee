"""boundaries="valleys" and CCA against the paper."""

import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st

import gpums
from gpums.stages.grey import valleys
from tests import reference

pytestmark = pytest.mark.filterwarnings("ignore:only one class")


def mixture(seed, size=300):
    rng = np.random.default_rng(seed)
    phases = rng.integers(1, 6)
    index = rng.choice(phases, size, p=rng.dirichlet(np.ones(phases)))
    return rng.normal(rng.uniform(0, 250, phases)[index], rng.uniform(2, 25, phases)[index])


def test_reference_values_on_camera(device):
    model = gpums.fit(skimage.data.camera(), boundaries="valleys", device=device)
    assert model.gamma == 10
    assert model.bandwidth == pytest.approx(16.4675, abs=1e-4)
    assert model.sweep.correlations == pytest.approx((0.941249, 0.985118), abs=1e-6)
    assert model.modes == pytest.approx([25.2, 154.9, 202.0], abs=0.1)
    assert model.thresholds == pytest.approx([83.8, 177.6], abs=0.1)


@given(seed=st.integers(0, 10_000), sigma=st.sampled_from([None, None, 0.3, 2.3, 11.0]))
def test_equals_the_per_pixel_evaluation(seed, sigma):
    image = np.rint(mixture(seed))
    result = gpums.segment(image.astype("i2"), boundaries="valleys", bandwidth=sigma or gpums.CCA())
    sigma = sigma or reference.bandwidth(image[:, None])[0]
    modes, labels = reference.mean_shift(image, sigma)
    assert result.model.bandwidth == pytest.approx(sigma, rel=1e-12)
    np.testing.assert_allclose(result.model.modes, modes, atol=1e-3 * sigma)
    np.testing.assert_array_equal(result.labels, labels)


@pytest.mark.parametrize("seed", range(4))
def test_whole_correlation_curve(device, seed):
    image = np.rint(mixture(seed))
    cca = gpums.CCA(start=2, step=3, threshold=0.999)
    model = gpums.fit(image.astype("i2"), boundaries="valleys", bandwidth=cca, device=device)
    _, gamma, correlations = reference.bandwidth(image[:, None], 2, 3, 0.999)
    assert model.gamma == gamma > 5
    np.testing.assert_allclose(model.sweep.correlations, correlations, atol=1e-10)


@pytest.mark.parametrize("seed", range(6))
def test_floats_agree_within_the_stated_tolerance(seed):
    image = mixture(seed)
    model = gpums.fit(image, boundaries="valleys")
    sigma = reference.bandwidth(image[:, None])[0]
    assert model.bandwidth == pytest.approx(sigma, rel=1e-3)
    np.testing.assert_allclose(model.modes, reference.mean_shift(image, sigma)[0], atol=sigma / 100)


@pytest.mark.parametrize("seed", range(3))
def test_pooled_levels_agree_within_the_stated_tolerance(seed, monkeypatch):
    image = np.rint(mixture(seed, 8000) * 200).astype("i4")
    pooled = gpums.fit(image, boundaries="valleys")
    assert len(np.unique(image)) > valleys.EXACT_LEVELS
    monkeypatch.setattr(valleys, "EXACT_LEVELS", 8000)
    exact = gpums.fit(image, boundaries="valleys")
    assert pooled.gamma == exact.gamma
    np.testing.assert_allclose(pooled.modes, exact.modes, atol=exact.bandwidth / 100)
    np.testing.assert_allclose(pooled.thresholds, exact.thresholds, atol=exact.bandwidth / 100)


def test_two_equal_spikes_are_stable_at_once():
    model = gpums.fit(np.array([3, 3, 9, 9]), boundaries="valleys")
    assert (model.gamma, model.counts.tolist()) == (5, [2, 2])
    assert model.thresholds == pytest.approx([6], abs=1e-4)


def test_no_spread_is_one_class():
    model = gpums.fit(np.full(9, 4.5), boundaries="valleys")
    assert (model.modes.tolist(), model.thresholds.size) == ([4.5], 0)


def test_the_sweep_says_when_it_reaches_its_cap():
    with pytest.warns(gpums.GpumsWarning, match="cap"):
        model = gpums.fit(
            skimage.data.camera(), boundaries="valleys", bandwidth=gpums.CCA(threshold=1)
        )
    assert model.sweep.capped
    assert model.gamma == 1000


def test_a_tiny_bandwidth_gives_a_class_for_each_level_and_wider_labels():
    image = np.arange(700, dtype="u2") * 3
    labels = gpums.segment(image, boundaries="valleys", bandwidth=0.2).labels
    assert labels.dtype == np.uint16
    np.testing.assert_array_equal(labels, np.arange(1, 701))
