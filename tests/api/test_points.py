"""`estimate_bandwidth` and `mean_shift` against literal references."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from skimage import data
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import gpums
from gpums import CCA, GpumsError, GpumsWarning, estimate_bandwidth, mean_shift
from gpums.method.points import nearest as nearest_module
from gpums.method.points.cells import pooled, thinned
from gpums.method.points.nearest import nearest


def blobs(count, dimensions=2, centres=4):
    return make_blobs(count, dimensions, centers=centres, cluster_std=0.6, random_state=3)


def literal_bandwidth(points, cca):
    squares = ((points[:, None] - points) ** 2).sum(2)
    beta, gamma = points.var(0).sum(), cca.start
    while True:
        this, following = ((np.exp(-squares / beta) ** g).sum(1) for g in (gamma, gamma + cca.step))
        if np.corrcoef(this, following)[0, 1] >= cca.threshold:
            return np.sqrt(beta / (2 * gamma))
        gamma += cca.step


def literal_ends(points, sigma):
    at = points
    for _ in range(300):
        near = np.exp(-((at[:, None] - points) ** 2).sum(2) / (2 * sigma**2))
        at = near @ points / near.sum(1, keepdims=True)
    return at


@pytest.mark.parametrize("dimensions", [1, 2, 5, 12])
@pytest.mark.parametrize("exact", [False, True])
def test_both_steps_equal_the_papers_definitions(device, dimensions, exact):
    points, cca = blobs(60, dimensions)[0], CCA(threshold=0.995)
    sigma = estimate_bandwidth(points, cca=cca, exact=exact, device=device)
    assert sigma == pytest.approx(literal_bandwidth(points, cca), rel=1e-12)
    centres, labels = mean_shift(points, cca, exact=exact, device=device)
    np.testing.assert_allclose(centres[labels], literal_ends(points, sigma), atol=5e-3 * sigma)


def test_pixels_and_their_histogram_give_the_reference_values():
    pixels = data.camera().ravel()
    counts = np.bincount(pixels)
    assert estimate_bandwidth(pixels) == pytest.approx(16.4675, abs=1e-4)
    assert estimate_bandwidth(np.arange(256), counts) == pytest.approx(16.4675, abs=1e-4)
    centres, labels = mean_shift(pixels)
    np.testing.assert_allclose(np.sort(centres.ravel()), [25.2, 154.9, 202.0], atol=0.1)
    assert adjusted_rand_score(labels, np.digitize(pixels, [83.8, 177.6])) == 1


@pytest.mark.parametrize("kernel", ["gaussian", "flat"])
def test_a_weight_is_a_repeat(kernel):
    points, weights = blobs(80)[0], np.arange(80) % 4
    centres, labels = mean_shift(points, weights=weights, kernel=kernel)
    repeated = mean_shift(points.repeat(weights, 0), kernel=kernel, exact=True)
    np.testing.assert_allclose(centres, repeated[0], atol=2e-3)
    np.testing.assert_array_equal(labels.repeat(weights), repeated[1])
    assert len(labels) == len(points)


@pytest.mark.parametrize("kernel", ["gaussian", "flat"])
@pytest.mark.parametrize("dimensions", [1, 2, 3, 8])
def test_cells_and_samples_agree_with_the_exact_form(kernel, dimensions):
    points = blobs(20_000, dimensions, 3)[0]
    sigma = estimate_bandwidth(points)
    assert sigma == pytest.approx(estimate_bandwidth(points[:4000], exact=True), rel=0.02)
    bandwidth = sigma * (1 if kernel == "gaussian" else 2)
    centres, labels = mean_shift(points, bandwidth, kernel=kernel)
    exact = mean_shift(points, bandwidth, kernel=kernel, seeds=points[:50], exact=True)
    assert len(centres) == len(exact[0])
    assert np.linalg.norm(centres[nearest(exact[0], centres)] - exact[0], axis=1).max() < sigma / 8
    assert adjusted_rand_score(labels, exact[1]) > 0.98


def test_the_exact_form_holds_no_square_matrix():
    points = blobs(4000, 3)[0]
    mean_shift(points[:1000], exact=True)
    tracemalloc.start()
    mean_shift(points, exact=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(points) ** 2  # a byte a pair


@pytest.mark.parametrize("count", [1, 7, 6000])
@pytest.mark.parametrize("kernel", ["gaussian", "flat"])
def test_identical_points_are_one_cluster(count, kernel):
    points = np.full((count, 3), 0.1)
    assert 0 < estimate_bandwidth(points) < np.inf
    centres, labels = mean_shift(points, kernel=kernel)
    assert centres.tolist() == [[0.1] * 3]
    assert not labels.any()


@pytest.mark.parametrize(("scale", "offset"), [(1e-300, 0), (1e300, 0), (-3, 1e9)])
def test_clusters_follow_the_units(scale, offset):
    points = blobs(100)[0]
    centres, labels = mean_shift(points)
    moved = mean_shift(points * scale + offset)
    np.testing.assert_allclose((moved[0] - offset) / scale, centres, atol=1e-2)
    np.testing.assert_array_equal(moved[1], labels)


@given(
    arrays(float, st.tuples(st.integers(1, 25), st.integers(1, 3)), elements=st.integers(-9, 9)),
    st.sampled_from(["gaussian", "flat"]),
)
def test_any_points_get_centres_among_them(points, kernel):
    centres, labels = mean_shift(points, kernel=kernel)
    assert ((centres >= points.min(0) - 1e-9) & (centres <= points.max(0) + 1e-9)).all()
    assert set(labels) <= set(range(len(centres)))
    backwards = mean_shift(points[::-1], kernel=kernel)
    np.testing.assert_array_equal(backwards[1][::-1], labels)


@pytest.mark.parametrize("dimensions", [5, 30, 200])
@pytest.mark.parametrize(("clusters", "noise"), [(2, 0.3), (2, 0.6), (4, 0.3)])
def test_the_flat_kernels_radius_suits_many_dimensions(clusters, noise, dimensions):
    rng = np.random.default_rng(0)
    centres = np.linalg.qr(rng.normal(size=(dimensions, clusters)))[0].T * np.sqrt(2 * dimensions)
    truth = np.arange(200) % clusters
    _, labels = mean_shift(rng.normal(centres[truth], noise), kernel="flat")
    assert len(set(labels)) == len(set(zip(labels, truth, strict=True))) == clusters


def test_seeds_choose_the_modes_and_those_out_of_reach_are_dropped():
    points = np.array([0, 0.1, 5, 5.1, 10, 10.1])
    centres, labels = mean_shift(points, 1, seeds=[0.5, 9.5, 50], kernel="flat")
    np.testing.assert_allclose(centres[labels].ravel(), [0.05] * 3 + [10.05] * 3)


def test_the_iteration_cap_warns():
    with pytest.warns(GpumsWarning, match="max_iter"):
        mean_shift(blobs(50)[0], max_iter=1)


def test_device_arrays_come_back_on_the_device(cuda):
    points, truth = blobs(40)
    centres, labels = mean_shift(cuda.asarray(points), 1, weights=cuda.ones(40))
    assert isinstance(centres, cuda.ndarray)
    assert adjusted_rand_score(labels.get(), truth) == 1


@pytest.mark.parametrize(
    ("points", "options", "cause"),
    [
        ([], {}, "empty"),
        (np.zeros((2, 2, 2)), {}, "shape"),
        ([1, np.nan], {}, "NaN"),
        ([1, -np.inf], {}, "infinity"),
        ([1j], {}, "complex"),
        (["a"], {}, "real numbers"),
        (np.ma.masked_equal([1, 2], 2), {}, "masked"),
        ([1, 2], {"weights": [1]}, "as many weights"),
        ([1, 2], {"weights": [1, -1]}, "negative"),
        ([1, 2], {"weights": [0, 0]}, "zero"),
        ([1, 2], {"bandwidth": 0}, "bandwidth"),
        ([1, 2], {"kernel": "box"}, "kernel"),
        ([1, 2], {"max_iter": 0}, "max_iter"),
        ([1, 2], {"seeds": [[1, 2]]}, "dimensions"),
        ([1, 2], {"seeds": [1e6]}, "no seed"),
        ([1, 2], {"device": "tpu"}, "device"),
        (np.zeros(5_000_000, "u1"), {"exact": True}, "limit"),
    ],
)
def test_bad_input_names_its_cause(points, options, cause):
    with pytest.raises(GpumsError, match=cause):
        gpums.mean_shift(points, **options)


@pytest.mark.parametrize("far", [0, 1e30])
@pytest.mark.parametrize("dimensions", [1, 3, 40])
def test_cells_are_the_grids(dimensions, far):
    points = np.random.default_rng(0).normal(size=(300, dimensions)).repeat(2, 0)
    points[0] += far
    cells = pooled(points, np.ones(600), 0.5)
    expected = np.unique((points - points.min(0)) // 0.5, axis=0, return_inverse=True)[1].ravel()
    np.testing.assert_array_equal(cells.of_point, expected)
    np.testing.assert_allclose(cells.points[-1], points[expected == expected.max()].mean(0))


def test_thinning_is_fair_to_periodic_input():
    kept, weights = thinned(np.arange(4000) % 4, np.ones(4000), 1000)
    np.testing.assert_allclose(np.bincount(kept, weights), 1000, rtol=0.02)


@pytest.mark.parametrize("tree_pairs", [0, np.inf])
def test_nearest_tells_close_targets_apart_far_from_the_others(monkeypatch, tree_pairs):
    monkeypatch.setattr(nearest_module, "_TREE_PAIRS", tree_pairs)
    rng = np.random.default_rng(0)
    targets, points = (
        rng.normal(size=(n, 2)) + 1e9 * rng.integers(0, 2, (n, 1)) for n in (300, 500)
    )
    expected = ((points[:, None] - targets) ** 2).sum(2).argmin(1)
    np.testing.assert_array_equal(nearest(points, targets), expected)
