"""Images whose true classes are known."""

import numpy as np
from scipy import ndimage


def blobs(shape, width, shares, seed=0):
    """Smooth random shapes, labelled from 0, with boundaries at these cumulative `shares`."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), width)
    return np.digitize(field, np.quantile(field, shares))


def noisy(image, sigma, seed=1):
    return image + np.random.default_rng(seed).normal(0, sigma, np.shape(image))


def shaded(shape, dtype=float, seed=0):
    """Bright blobs under light that fades along every axis, within 0 to 255."""
    light = 1 - 0.6 * np.mean([i / n for i, n in zip(np.indices(shape), shape, strict=True)], 0)
    truth = blobs(shape, 1.5, [0.8], seed)
    return noisy(np.where(truth, 220, 100) * light, 3, seed).astype(dtype), truth
