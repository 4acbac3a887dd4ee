"""What the default rule keeps true on any histogram, and on either device."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import data

import gpums
from gpums.backend import select_backend
from gpums.base.errors import GpumsError
from gpums.stages.grey.auto import find_classes
from gpums.stages.grey.density import LATTICE, smooth
from gpums.stages.grey.inliers import Inliers
from tests.stages.grey.phantoms import histogram, histograms, mixture, porous, stored

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CPU = select_backend("cpu")
IMAGES = {
    "camera": data.camera(),
    "coins": data.coins(),
    "text": data.text(),
    "cell": data.cell(),
    "porous": porous(np.random.default_rng(0), 0.1, 4, 1, 150)[0],
    "close and far": stored(mixture(np.random.default_rng(0), [1000, 1400, 9000], 60)[0]),
}


@pytest.fixture(params=IMAGES)
def table(request):
    return histogram(IMAGES[request.param])


def thresholds(levels, counts, n_classes=None, backend=CPU):
    return find_classes(backend, levels, counts, gpums.CCA(), n_classes).thresholds


@pytest.mark.parametrize(
    ("gain", "offset"), [(257, 0), (1e-9, -3e-8), (0.37, 1e6), (1 / 16, 2.0**44), (1e300, 0)]
)
@pytest.mark.parametrize("n_classes", [None, 2, 6])
def test_boundaries_follow_shift_and_scale(table, gain, offset, n_classes):
    levels, counts = table
    moved = thresholds(levels * gain + offset, counts, n_classes)
    expected = thresholds(levels, counts, n_classes)
    np.testing.assert_allclose((moved - offset) / gain, expected, atol=0.1)


@pytest.mark.parametrize("n_classes", [None, 2, 6])
def test_boundaries_mirror_within_a_level(table, n_classes):
    levels, counts = table
    mirrored = thresholds(-levels[::-1], counts[::-1], n_classes)
    np.testing.assert_allclose(-mirrored[::-1], thresholds(levels, counts, n_classes), atol=1)


@pytest.mark.parametrize("far", [3e4, 1e30, 1e308])
@pytest.mark.parametrize("n_classes", [None, 3])
def test_outliers_move_nothing(table, far, n_classes):
    levels, counts = table
    spoiled = thresholds(np.r_[-far, levels, far], np.r_[3, counts, 6], n_classes)
    np.testing.assert_allclose(spoiled, thresholds(levels, counts, n_classes))


@pytest.mark.parametrize("ratio", [0.05, 2, 5000])
@pytest.mark.parametrize("gap", [4, 1e4, 3e38])
def test_padding_adds_one_class_and_moves_nothing(table, gap, ratio):
    levels, counts = table
    step = levels[2] - levels[1]
    padding = levels[0] - gap * step
    found = thresholds(np.r_[padding, levels], np.r_[int(ratio * counts.sum()), counts])
    assert padding <= found[0] < levels[0]
    np.testing.assert_allclose(found[1:], thresholds(levels, counts))


def test_a_billion_voxels_move_nothing(table):
    levels, counts = table
    np.testing.assert_allclose(
        thresholds(levels, counts * 20_000), thresholds(levels, counts), rtol=0.01
    )


def test_a_billion_voxels_do_not_make_classes_of_ripples():
    levels = np.arange(1000.0)
    density = np.exp(-0.5 * ((levels - 500) / 100) ** 2) * (1 + 0.03 * np.sin(levels / 7))
    assert len(thresholds(levels, np.ceil(4e6 * density).astype(int))) == 0


@settings(max_examples=300)
@given(histograms(), st.one_of(st.just(gpums.CCA()), st.floats(1e-9, 1e9)), st.data())
def test_any_histogram_gives_the_classes_asked_for_and_none_empty(table, bandwidth, draw):
    levels, counts = table
    n_classes = draw.draw(st.none() | st.integers(1, len(levels)))
    found = find_classes(CPU, levels, counts, bandwidth, n_classes)
    classes = np.arange(n_classes or len(found.modes))
    np.testing.assert_array_equal(np.unique(found.thresholds.searchsorted(levels)), classes)
    np.testing.assert_array_equal(found.thresholds.searchsorted(found.modes), classes)
    assert np.isfinite([*found.modes, *found.thresholds]).all()
    assert found.bandwidth > 0


@pytest.mark.parametrize("n_classes", [1, 2, 3, 10, 255, 256])
def test_given_classes_are_exact(n_classes):
    counts = gpums.fit(IMAGES["camera"], n_classes=n_classes).counts
    assert np.count_nonzero(counts) == len(counts) == n_classes


def test_given_classes_divide_a_ramp_evenly():
    found = thresholds(np.arange(3000.0), np.full(3000, 50), 5)
    np.testing.assert_allclose(found, [600, 1200, 1800, 2400], atol=15)


def test_too_many_classes_is_an_error_that_says_why():
    with pytest.raises(GpumsError, match=r"4 classes.*only 3 distinct"):
        gpums.fit(np.array([1, 2, 2, 5]), n_classes=4)


def test_the_slope_is_the_literal_derivative_of_the_mean_shift_map():
    (density,) = smooth(CPU, [Inliers(*histogram(IMAGES["coins"]), 1, 1)], gpums.CCA())
    sigma, pixels = density.bandwidth.sigma * density.cell, IMAGES["coins"].ravel()
    literal = []
    for x in density.value(LATTICE[8::16]):
        weights = np.exp(-0.5 * ((pixels - x) / sigma) ** 2)
        literal.append(np.cov(pixels, aweights=weights, ddof=0) / sigma**2)  # m′(x)
    np.testing.assert_allclose(1 + density.slope(0)[8::16], literal, atol=0.01)


def test_devices_agree(table, cuda):
    gpu = select_backend("cuda")
    np.testing.assert_allclose(thresholds(*table, backend=gpu), thresholds(*table), rtol=1e-9)


def test_devices_agree_on_ties(cuda):
    """Flat, equal phases with empty gaps between them."""
    levels, counts = np.r_[0:40, 100:140, 200:240].astype(float), np.full(120, 1000)
    for backend in (CPU, select_backend("cuda")):
        np.testing.assert_allclose(thresholds(levels, counts, backend=backend), [69.5, 169.5], 0.01)


def test_the_rule_runs_on_the_kernels(emulator):
    thresholds(*histogram(IMAGES["coins"]), backend=select_backend("cuda"))
    assert emulator.launched("similarity")
    assert emulator.launched("weighted_mean")
