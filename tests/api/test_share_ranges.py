"""Each share comes with what it would be if its boundaries moved within their uncertainty."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import gpums
from tests.stages.prepare.phantoms import blobs


def scan(shares, noise, seed=0):
    truth = blobs((32, 96, 96), 4, shares, seed)
    blurred = ndimage.gaussian_filter(1000.0 * truth, 0.8)
    return np.random.default_rng(seed).normal(5000 + blurred, noise).astype("u2"), truth


def ends(result):
    return np.array([result.table()[name] for name in ("share_low", "share_high")])


def test_the_ends_are_the_shares_at_moved_thresholds():
    image, _ = scan([0.3, 0.6], 100)
    result = gpums.segment(image, 3, context=False)
    cuts, modes = result.model.thresholds, result.model.modes
    middles, slack = (modes[1:] + modes[:-1]) / 2, 0.05 * np.diff(modes)
    lowest = [0, *np.minimum(cuts, middles) - slack, np.inf]
    highest = [0, *np.maximum(cuts, middles) + slack, np.inf]
    expected = [
        [np.mean((image > start[k]) & (image <= stop[k + 1])) for k in range(3)]
        for start, stop in [(highest, lowest), (lowest, highest)]
    ]
    np.testing.assert_allclose(ends(result), expected)


@pytest.mark.parametrize("seed", range(3))
def test_the_range_holds_the_truth_and_widens_with_noise(seed):
    widths = []
    for noise in (60, 450):
        image, truth = scan([0.2], noise, seed)
        low, high = ends(gpums.segment(image))[:, 0]
        assert low <= np.mean(truth == 0) <= high
        widths.append(high - low)
    assert widths[0] < min(0.02, widths[1])


def test_a_mask_has_no_doubt_and_given_thresholds_have_no_range():
    _, truth = scan([0.2], 0)
    result = gpums.segment(truth.astype("u1"))
    np.testing.assert_array_equal(ends(result), [result.table()["share"]] * 2)
    assert np.isnan(ends(gpums.segment(truth, thresholds=[0.5]))).all()


def test_a_saved_model_and_lazy_input_give_the_same_ranges():
    image, _ = scan([0.3, 0.6], 100)
    result = gpums.segment(image, 3)
    model = gpums.Model.from_dict(result.model.to_dict())
    np.testing.assert_allclose(ends(gpums.segment(image, model=model)), ends(result))
    np.testing.assert_allclose(ends(gpums.segment(da.from_array(image, 40), 3)), ends(result))
    plain = gpums.segment(image, 3, context=False)
    merged = gpums.Model.from_dict(plain.model.to_dict()).merge(2, 3)
    np.testing.assert_allclose(ends(gpums.segment(image, model=merged))[:, 0], ends(plain)[:, 0])
