"""Images with known phases, each with one fault."""

import numpy as np
from scipy.ndimage import gaussian_filter


def blobs(shape, size, share, seed=0):
    field = gaussian_filter(np.random.default_rng(seed).standard_normal(shape), size, mode="wrap")
    return field < np.quantile(field, share)


def imaged(values, noise, blur=0.8, seed=0):
    blurred = gaussian_filter(np.asarray(values, float), blur)
    return np.random.default_rng(seed).normal(blurred, noise)


def fluids(shape=(20, 64, 64)):
    """Labels in which 1 touches 3, so that their edge has the value of 2."""
    return np.where(blobs(shape, 4, 0.4), 1 + 2 * blobs(shape, 5, 0.5, 1), 2)


def with_every_fault():
    """Noise, shading, false rims and padding."""
    truth = fluids((20, 96, 96))
    y, x = np.ogrid[-1:1:96j, -1:1:96j]
    seen = np.hypot(y, x) < 1
    return (imaged(3000 * truth, 600) + 2000 + 1500 * x).astype("u2") * seen, truth * seen


def decided(model):
    return [line.partition(":")[0] for line in model.decisions]
