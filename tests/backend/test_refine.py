"""Smoothing and the removal of rims, against literal loops."""

import numpy as np
import pytest

from gpums.backend import select_backend, to_host
from gpums.backend.cpu import refine as cpu_refine
from gpums.backend.smoothing import Smoothing
from gpums.stages.refine.neighbours import smoothing_weights

SHAPES = [(2, 9, 10, 11), (3, 1, 12, 40), (1, 2, 3, 2), (1, 1, 1, 9), (1, 5, 7, 1)]


@pytest.fixture(params=["numpy", "numba", "cuda"])
def backend(request, monkeypatch):
    monkeypatch.setattr(cpu_refine, "repays_numba", lambda _: request.param == "numba")
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return select_backend("cuda" if request.param == "cuda" else "cpu")


def beside(array, index, axis, distance):
    """A neighbour's value, or None outside the array."""
    moved = (*index[:axis], index[axis] + distance, *index[axis + 1 :])
    return array[moved] if 0 <= moved[axis] < array.shape[axis] else None


def literally_smoothed(values, weights):
    for axis in (1, 2, 3)[values.shape[1] == 1 :]:
        out = values * weights[0]
        for index in np.ndindex(values.shape):
            for distance, weight in enumerate(weights[1:], 1):
                pair = (beside(values, index, axis, way * distance) for way in (1, -1))
                after, before = (values[index] if v is None or v != v else v for v in pair)
                out[index] += (after + before) * weight
        values = out
    return values


@pytest.mark.parametrize("dtype", ["u2", "f4"])
@pytest.mark.parametrize("sigma", [0.8, 2.2])
@pytest.mark.parametrize("shape", SHAPES)
def test_smoothing_is_exact(backend, shape, sigma, dtype):
    values = np.random.default_rng(0).integers(0, 40, shape).astype(dtype)
    floats = np.where(values == 7, np.nan, values.clip(3, 35)).astype("f4")
    if dtype == "f4":
        values.flat[1], floats.flat[1] = np.inf, np.nan
    smoothing = Smoothing(smoothing_weights(sigma), (3, 35), values.dtype.type(7))
    core = tuple(slice(length // 3, length - length // 5) for length in shape[1:])
    found = to_host(backend.smooth(backend.asarray(values), smoothing, core))
    expected = literally_smoothed(floats, smoothing.weights)[(slice(None), *core)]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("radius", [1, 3])
@pytest.mark.parametrize("shape", SHAPES)
def test_rims_join_the_nearer_side(backend, shape, radius):
    rng = np.random.default_rng(0)
    labels, values = rng.integers(0, 6, shape, "u1"), rng.integers(0, 60, shape, "u2")
    modes, removable = np.arange(6) * 10.0, np.array([0, 0, 1, 0, 1, 0], bool)
    expected = labels.copy()
    for index in zip(*np.nonzero(removable[labels]), strict=True):
        near = [beside(labels, index, a, way * radius) for a in (1, 2, 3) for way in (1, -1)]
        low, *_, high = sorted([labels[index], labels[index], *filter(None, near)])
        if low < labels[index] < high:
            expected[index] = high if values[index] > (modes[low] + modes[high]) / 2 else low
    found = backend.remove_rims(*map(backend.asarray, (labels, values)), modes, removable, radius)
    np.testing.assert_array_equal(to_host(found), expected)
