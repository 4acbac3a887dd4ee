"""Touching objects come apart, single ones stay whole, and blocks do not matter."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import label

import gpums


def distances(shape, centres, spacing=None):
    places = np.ix_(*[np.arange(n) * s for n, s in zip(shape, spacing or [1] * 3, strict=False)])
    return np.sqrt([sum((p - c) ** 2 for p, c in zip(places, at, strict=True)) for at in centres])


@pytest.mark.parametrize(
    "shape, spacing", [((80, 80), None), ((60, 60, 60), None), ((24, 60, 60), (2.5, 1, 1))]
)
def test_packed_balls_come_apart_at_their_necks(shape, spacing):
    centres = np.array(list(itertools.product((12, 29, 46), repeat=len(shape))), float)
    centres += np.random.default_rng(0).uniform(-0.7, 0.7, centres.shape)
    far = distances(shape, centres, spacing)
    mask = far.min(0) < 10
    assert len(gpums.measure(mask, 1)) == 1
    objects = gpums.measure(mask, 1, split=True, spacing=spacing)
    assert len(objects) == len(centres)
    numbers = objects.labels.ravel()[far.reshape(len(far), -1).argmin(1)]
    assert np.mean(objects.labels[mask] == numbers[far.argmin(0)][mask]) > 0.97


@pytest.mark.parametrize("spacing", [(1, 1), (1, 1, 1), (3, 1, 1)])
@pytest.mark.parametrize("seed", range(4))
def test_rods_and_ellipsoids_stay_whole(spacing, seed):
    rng, ndim = np.random.default_rng(seed), len(spacing)
    turn = np.linalg.qr(rng.normal(size=(ndim, ndim)))[0]
    places = np.stack(np.meshgrid(*[np.arange(-36, 36, s) for s in spacing], indexing="ij"), -1)
    turned = places @ turn
    rod = (turned[..., 1:] ** 2).sum(-1) < (2.5 * spacing[0] + seed) ** 2
    ellipsoid = ((turned / (32, 15, 8)[:ndim]) ** 2).sum(-1) < 1
    assert len(gpums.measure(rod, 1, split=True, spacing=spacing)) == 1
    assert len(gpums.measure(ellipsoid, 1, split=True, spacing=spacing)) == 1


@settings(max_examples=25)
@given(st.integers(0, 1 << 16), st.sampled_from([(70, 90), (20, 24, 40)]), st.integers(1, 2))
def test_parts_are_connected_and_blocks_change_nothing(block_voxels, seed, shape, connectivity):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), rng.choice([0.6, 1.5, 4]))
    mask = field > np.quantile(field, rng.uniform(0.2, 0.7))
    options = {"connectivity": connectivity, "spacing": rng.choice([1, 1, 1.7], len(shape))}
    options["min_size"] = 1
    block_voxels(1 << 20)
    whole = gpums.measure(mask, 1, split=True, **options).labels
    np.testing.assert_array_equal(whole > 0, mask)
    np.testing.assert_array_equal(label(whole, connectivity=connectivity), whole)
    block_voxels(mask.size // 7)
    np.testing.assert_array_equal(gpums.measure(mask, 1, split=True, **options).labels, whole)


@pytest.mark.parametrize("radius", [60, 150])
def test_objects_thicker_than_the_first_halo(block_voxels, radius):
    centres = [(radius, radius), (radius, 2.8 * radius)]
    mask = distances((2 * radius, 4 * radius), centres).min(0) < radius
    whole = gpums.measure(mask, 1, split=True)
    block_voxels(mask.size // 8)
    np.testing.assert_array_equal(gpums.measure(mask, 1, split=True).labels, whole.labels)
    assert whole.table()["voxels"] == pytest.approx([mask.sum() / 2] * 2, rel=0.02)


def test_crumbs_go_only_beside_far_larger_objects_of_their_own_frame():
    frames = np.zeros((2, 60, 60), bool)
    frames[:, 2:4, 2:4] = frames[:, 50:56, 2:8] = frames[0, 10:50, 15:55] = True
    objects = gpums.measure(frames, 1, split=True, axes="TYX")
    assert objects.table()["voxels"].tolist() == [1600, 36, 4, 36]
    assert objects.summary()["crumbs"].tolist() == [1, 0]
    assert objects.summary()["voxels"].tolist() == [1640, 40]
    assert len(gpums.measure(frames, 1, split=True, axes="TYX", min_size=1)) == 5
