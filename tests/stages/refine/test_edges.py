"""Blurred edges of shapes on the voxel grid, whose layers make peaks of their own."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from gpums import fit, segment

FIELD = gaussian_filter(np.random.default_rng(1).standard_normal((200, 200)), 7)
SHAPES = {
    "disc": np.linalg.norm(np.indices((180, 180)) - 90, axis=0) < 55,
    "ball": np.linalg.norm(np.indices((48, 48, 48)) - 24, axis=0) < 17,
    "box": np.pad(np.ones((80, 110), bool), 45),
    "pores": np.quantile(FIELD, 0.25) < FIELD,
}


@pytest.mark.parametrize("noise", [0.001, 0.01, 0.03])
@pytest.mark.parametrize("blur", [0.6, 2])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_layers_are_no_classes_and_bias_no_volume(shape, blur, noise):
    image = np.random.default_rng(0).normal(gaussian_filter(shape * 1.0, blur), noise)
    model = fit(np.rint(2000 + 3000 * image).astype("u2"))
    assert model.counts == pytest.approx([(~shape).sum(), shape.sum()], rel=0.03)


@pytest.mark.parametrize("noise", [0, 0.01, 0.1])
@pytest.mark.parametrize("shares", [[45, 5, 5, 45], [49, 2, 49], [45, 3, 4, 3, 45]])
def test_small_phases_that_mirror_each_other_stay(shares, noise):
    rng = np.random.default_rng(0)
    truth = rng.choice(len(shares), 50_000, p=np.divide(shares, 100))
    np.testing.assert_array_equal(segment(rng.normal(truth, noise)).labels, truth + 1)


def test_a_small_phase_that_nothing_mirrors_stays_on_an_edge():
    sharp = SHAPES["pores"] * 1.0
    sharp[20:55, 20:55] = 0.35
    labels = segment(np.random.default_rng(0).normal(gaussian_filter(sharp, 1), 0.02)).labels
    assert np.median(labels[25:50, 25:50]) not in (1, labels.max())


def test_a_small_phase_among_the_layers_stays():
    sharp = SHAPES["disc"] * 1.0
    sharp[5:30, 5:45] = 0.3
    image = np.random.default_rng(0).normal(gaussian_filter(sharp, 1), 0.03)
    labels = segment(image).labels
    assert labels[0, -1] < np.median(labels[10:25, 10:40]) < labels[90, 90]
