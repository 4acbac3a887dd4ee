"""What holds for any image with structure."""

import warnings

import dask.array as da
import numpy as np
import pytest

import gpums
from tests.stages.refine.phantoms import blobs, imaged

SHAPES = [(40, 50), (8, 90), (9, 30, 30), (2, 8, 24, 24), (60, 60, 3), (1, 64, 64)]
TYPES = {"u1": 25, "i2": 900, "f2": 1, "f4": 1e-20, "f8": 1e25, "i8": 1e9, ">u2": 3, "?": 0.4}


def random_job(seed):
    rng = np.random.default_rng(seed)
    shape = SHAPES[rng.integers(len(SHAPES))]
    phases = sum(rng.uniform(0.3, 3) * blobs(shape, 2, rng.uniform(), seed + k) for k in range(2))
    tilt = rng.choice([0, 2]) * np.linspace(0, 1, shape[-1])
    values = imaged(phases + tilt, rng.choice([0, 0.05, 0.6]), rng.choice([0, 1]), seed).clip(0, 9)
    dtype, scale = list(TYPES.items())[rng.integers(len(TYPES))]
    image = (values * scale).astype(dtype) if dtype != "?" else values > 1
    if rng.random() < 0.3:
        image[..., :4] = rng.choice([0, 1])
    if image.dtype.kind == "f" and rng.random() < 0.5:
        image[rng.random(shape) < 0.02] = rng.choice([np.nan, np.inf, np.finfo(dtype).max])
    options = [{}, {}, {"mask": blobs(shape, 5, rng.uniform(0.1, 1), 9)}, {"per_axis": 0}]
    return image, options[rng.integers(len(options))]


@pytest.mark.parametrize("seed", range(40))
def test_labels_are_counted_repeated_and_free_of_chunks(seed):
    image, options = random_job(seed)
    with warnings.catch_warnings(action="ignore", category=gpums.GpumsWarning):
        result = gpums.segment(image, **options)
        model = gpums.Model.from_dict(result.model.to_dict())
        repeated = model.apply(image, mask=options.get("mask"))
        lazy = gpums.segment(da.from_array(image, 23), **options).labels.compute()
    counts = np.bincount(result.labels.ravel(), minlength=model.n_classes + 1)[1:]
    np.testing.assert_array_equal(model.counts.reshape(-1, model.n_classes).sum(0), counts)
    np.testing.assert_array_equal(repeated, result.labels)
    np.testing.assert_array_equal(lazy, result.labels)
