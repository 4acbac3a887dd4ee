"""`gpums.MeanShift` against scikit-learn's own, and its checks."""

import numpy as np
import pytest
from sklearn import cluster
from sklearn.datasets import make_blobs, make_moons
from sklearn.utils.estimator_checks import check_estimator

import gpums

POINTS = make_blobs(150, 3, centers=5, cluster_std=1.5, random_state=1)[0]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("options", [{}, {"kernel": "flat"}, {"bin_seeding": True}], ids=str)
def test_scikit_learns_checks_pass(options):
    outcomes = check_estimator(gpums.MeanShift(**options))
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 40


@pytest.mark.filterwarnings("ignore::gpums.GpumsWarning", "ignore:Binning data failed")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bandwidth": 1.2},
        {"cluster_all": False},
        {"bin_seeding": True, "min_bin_freq": 3},
        {"bin_seeding": True, "bandwidth": 0.01},
        {"seeds": np.vstack([POINTS[:6], [[99, 99, 99]]])},
        {"max_iter": 0},
        {"max_iter": 2, "n_jobs": 1},
    ],
    ids=lambda options: "-".join(options),
)
def test_the_flat_kernel_finds_scikit_learns_clusters(options):
    options = {"bandwidth": 3, **options}
    ours = gpums.MeanShift(kernel="flat", **options).fit(POINTS)
    theirs = cluster.MeanShift(**options).fit(POINTS)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_array_equal(ours.predict(POINTS + 1), theirs.predict(POINTS + 1))
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize(
    "option",
    [{"bandwidth": -1}, {"kernel": "box"}, {"max_iter": -1}, {"min_bin_freq": 0}, {"exact": "no"}],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        gpums.MeanShift(**option).fit(POINTS)


def test_the_flat_kernel_is_the_same_on_a_gpu(cuda):
    on_gpu = gpums.MeanShift(bandwidth=3, kernel="flat", device="cuda").fit(POINTS)
    on_cpu = gpums.MeanShift(bandwidth=3, kernel="flat", device="cpu").fit(POINTS)
    np.testing.assert_array_equal(on_gpu.labels_, on_cpu.labels_)


def test_predict_follows_the_basins_and_not_the_nearest_centre():
    points = make_moons(300, noise=0.08, random_state=0)[0]
    fitted = gpums.MeanShift(bandwidth=0.25).fit(points)
    by_centre = np.linalg.norm(points[:, None] - fitted.cluster_centers_, axis=2).argmin(1)
    assert (by_centre != fitted.labels_).any()
    np.testing.assert_array_equal(fitted.predict(points), fitted.labels_)


def test_weights_decide_the_bandwidth_and_the_order():
    points, weights = np.array([[0.0], [0.1], [9]]), np.array([0.1, 0.1, 0.8])
    fitted = gpums.MeanShift(bin_seeding=True).fit(points, sample_weight=weights)
    assert fitted.bandwidth_ == gpums.estimate_bandwidth(points, weights)
    assert fitted.labels_.tolist() == [1, 1, 0]
