"""The two pair primitives, on both devices, against their literal definitions."""

import numpy as np
import pytest

from gpums.backend import select_backend
from gpums.backend.cpu import pairs as cpu_pairs
from gpums.backend.cuda import pairs as cuda_pairs
from gpums.backend.cuda import precision
from tests.emulation import H100


@pytest.fixture(params=["numpy", "numba", "cuda"])
def backend(request, monkeypatch):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
        return select_backend("cuda")
    monkeypatch.setattr(cpu_pairs, "_repays_loops", lambda _: request.param == "numba")
    return select_backend("cpu")


@pytest.fixture
def single(monkeypatch):
    """Small jobs go the way of large ones."""
    monkeypatch.setattr(precision, "MIN_SINGLE_POINTS", 1)
    monkeypatch.setattr(precision, "MIN_SINGLE_PAIRS", 1)


def cloud(sets, count, dimensions):
    rng = np.random.default_rng(count)
    points = rng.normal(size=(sets, count, dimensions)) / dimensions**0.5
    points += 4 * rng.integers(0, 2, (sets, count, 1))
    weights = rng.integers(0, 9, (sets, count)).astype(float)
    weights[:, 0] = 1
    return points, weights


def literal_similarity(points, weights, scales):
    squares = ((points[:, :, None] - points[:, None]) ** 2).sum(-1)
    return np.einsum("bgkj,bj->bgk", np.exp(-scales[..., None, None] * squares[:, None]), weights)


def literal_shift(points, weights, sigmas, seeds, kernel="gaussian", max_iter=1, tolerance=1e-3):
    found = []
    for x, w, sigma, starts in zip(points, weights, sigmas, seeds, strict=True):
        for at in starts:
            steps, converged = 0, False
            while steps < max_iter and not converged:
                squares = ((x - at) ** 2).sum(1)
                g = w * (
                    squares <= sigma**2 if kernel == "flat" else np.exp(-squares / 2 / sigma**2)
                )
                mean = g @ x / g.sum() if g.sum() else at
                converged = np.linalg.norm(mean - at) <= tolerance * sigma
                at, steps = mean, steps + 1
            found.append((at, g.sum(), steps, converged))
    return [
        np.array(c).reshape(*seeds.shape[:2], *np.shape(c[0])) for c in zip(*found, strict=True)
    ]


def assert_same_climb(got, expected):
    np.testing.assert_allclose(got.positions, expected[0], rtol=0, atol=1e-12)
    np.testing.assert_allclose(got.density, expected[1], rtol=1e-12)
    np.testing.assert_array_equal(got.steps, expected[2])
    np.testing.assert_array_equal(got.converged, expected[3])


SHAPES = [(1, 1, 1), (3, 70, 1), (2, 33, 2), (1, 530, 3), (2, 40, 5), (1, 40, 8), (2, 140, 19)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_similarity_is_its_definition(backend, shape):
    points, weights = cloud(*shape)
    scales = np.random.default_rng(0).uniform(0.1, 5, (shape[0], 1 if shape[1] > 500 else 5))
    got = backend.similarity(points, weights, scales)
    np.testing.assert_allclose(got, literal_similarity(points, weights, scales), rtol=1e-13)


@pytest.mark.parametrize("kernel", ["gaussian", "flat"])
@pytest.mark.parametrize("shape", [*SHAPES, (1, 2100, 1)], ids=str)
def test_shift_is_its_definition(backend, shape, kernel):
    points, weights = cloud(*shape)
    seeds = np.concatenate([points[:, :10] + 0.01, points[:, :1] + 1e3], axis=1)
    sigmas = np.linspace(0.9, 1.3, shape[0])
    got = backend.shift(points, weights, sigmas, seeds, kernel=kernel, max_iter=6)
    assert_same_climb(got, literal_shift(points, weights, sigmas, seeds, kernel, 6))


def test_the_points_are_the_default_seeds_also_on_a_lattice(backend):
    points, weights = np.arange(50.0).reshape(1, -1, 1), cloud(1, 50, 1)[1]
    got = backend.shift(points, weights, np.array([2.0]), max_iter=3)
    assert_same_climb(got, literal_shift(points, weights, [2.0], points, max_iter=3))


def test_a_point_on_the_flat_kernels_rim_counts(backend):
    points = np.array([[[0.0, 0], [3, 4], [6, 8]]]) + 1e6
    got = backend.shift(points, np.ones((1, 3)), np.array([5.0]), kernel="flat")
    assert got.density.tolist() == [[2, 3, 2]]


@pytest.mark.parametrize("dimensions", [1, 3, 8, 11])
def test_float32_sums_keep_their_tolerance(backend, single, dimensions):
    points, weights = cloud(2, 90, dimensions)
    points, weights = points * 1e-9 + 1e-3, weights * 1e200
    points[:, ::3, 0] += 200e-9
    sigmas = np.array([1e-9, 2e-9])
    scales = np.outer(0.5 / sigmas**2, [0.1, 0.5, 1])
    expected = literal_similarity(points, weights, scales)
    np.testing.assert_allclose(backend.similarity(points, weights, scales), expected, rtol=1e-4)
    got = backend.shift(points, weights, sigmas)
    positions, density, _, _ = literal_shift(points, weights, sigmas, points)
    np.testing.assert_allclose(got.positions, positions, rtol=0, atol=1e-4 * sigmas[0])
    np.testing.assert_allclose(got.density, density, rtol=1e-4)


def test_float32_is_not_used_where_it_would_lose_the_answer(backend, single):
    points, weights = cloud(1, 60, 2)
    far_seeds = points[:, :3] + 15
    got = backend.shift(points, weights, np.ones(1), far_seeds)
    assert_same_climb(got, literal_shift(points, weights, [1.0], far_seeds))
    points[:, ::2] += 1e5
    got = backend.similarity(points, weights, np.ones((1, 1)))
    np.testing.assert_allclose(got, literal_similarity(points, weights, np.ones((1, 1))), 1e-13)


def test_a_small_climb_is_one_launch_and_one_copy(emulator):
    points, weights = cloud(4, 60, 1)
    backend = select_backend("cuda")
    emulator.downloads.clear()
    assert backend.shift(points, weights, np.ones(4), max_iter=100).converged.all()
    assert len(emulator.launches) == len(emulator.downloads) == 1


@pytest.mark.parametrize("dimensions", [2, 9])
def test_long_jobs_are_split_into_launches_with_the_same_result(emulator, monkeypatch, dimensions):
    monkeypatch.setitem(cuda_pairs._PAIRS_A_LAUNCH, np.dtype("f8"), 50)
    points, weights = cloud(45, 9, dimensions)
    backend, sigmas = select_backend("cuda"), np.ones(45)
    got = backend.shift(points, weights, sigmas, max_iter=7)
    assert_same_climb(got, literal_shift(points, weights, sigmas, points, max_iter=7))
    totals = backend.similarity(points, weights, sigmas[:, None])
    np.testing.assert_allclose(totals, literal_similarity(points, weights, sigmas[:, None]))
    assert len(emulator.launched("similarity")) > 1
    assert len(emulator.launched("weighted_mean")) > 7


def test_few_seeds_still_fill_a_large_device(emulator):
    emulator.profile = H100
    points, weights = cloud(1, 2048, 1)
    backend = select_backend("cuda")
    backend.shift(points, weights, np.ones(1), points[:, :140])
    assert emulator.launches[0].grid[0] >= backend.multiprocessors


def test_more_sets_than_a_grids_second_axis_holds(cuda):
    points = np.arange(66_000.0).reshape(-1, 1, 1)
    got = select_backend("cuda").shift(points, np.ones((66_000, 1)), np.ones(66_000), points + 0.5)
    np.testing.assert_allclose(got.positions, points)
