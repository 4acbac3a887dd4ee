"""The default's accuracy on generated scans."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import gpums
from benchmarks.accuracy import adjusted_rand_index
from benchmarks.scans import scans

LEAST = {"clean": 0.9, "noisy": 0.8, "cupped": 0.9}


@pytest.mark.parametrize("seed", range(2))
def test_the_phases_are_found(seed):
    for name, image, truth in scans(seed):
        labels = gpums.segment(image).labels
        assert labels.max() == truth.max(), name
        assert adjusted_rand_index(labels, truth) > LEAST[name.split("/")[0]], name
        np.testing.assert_array_equal(labels == 0, truth == 0)


def test_the_score_is_the_adjusted_rand_index():
    rng = np.random.default_rng(0)
    truth = rng.integers(1, 4, 500)
    labels = np.where(rng.random(500) < 0.3, 0, truth)
    assert adjusted_rand_index(labels, truth) == pytest.approx(adjusted_rand_score(truth, labels))
