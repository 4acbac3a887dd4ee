"""Images whose true classes are known. Each maker returns (image, labels from 1)."""

from functools import partial

import numpy as np
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import gpums

VOXELS = 100_000

fit, segment = partial(gpums.fit, context=False), partial(gpums.segment, context=False)


def stored(image, dtype="u2"):
    limits = np.iinfo(dtype)
    return np.rint(image).clip(limits.min, limits.max).astype(dtype)


def mixture(rng, means, deviations, shares=None, size=VOXELS):
    """Gaussian phases with exactly the given shares of the voxels, in random places."""
    shares = np.ones(len(means)) if shares is None else np.array(shares, float)
    phase = (shares.cumsum() / shares.sum()).searchsorted((rng.permutation(size) + 0.5) / size)
    spread = np.broadcast_to(deviations, len(means))[phase]
    return rng.normal(np.array(means, float)[phase], spread), phase + 1


def porous(rng, porosity, grain, blur, noise):
    """Pores of value 2000 in a solid of 5000, seen through a blur."""
    field = gaussian_filter(rng.standard_normal((64, 64, 64)), grain, mode="wrap")
    solid = field > np.quantile(field, porosity)
    return stored(rng.normal(gaussian_filter(2000.0 + 3000 * solid, blur), noise)), solid + 1


def fluorescence(rng, share, brightness):
    """Shot noise on a background of 100, under objects whose signal `brightness` draws."""
    lit = rng.random(VOXELS) < share
    return stored(rng.poisson(100 + lit * brightness(VOXELS))), lit + 1


def histogram(image):
    levels, counts = np.unique(image, return_counts=True)
    return levels.astype(float), counts


@st.composite
def histograms(draw):
    """Runs of even levels and lone levels of any size, with counts from 1 to billions."""
    levels = draw(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=4))
    runs = st.tuples(st.integers(-300, 300), st.sampled_from([1e-3, 1, 257]), st.integers(1, 40))
    for start, step, length in draw(st.lists(runs, min_size=0 if levels else 1, max_size=3)):
        levels += [start + step * index for index in range(length)]
    levels = np.unique(np.array(levels, float))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    return levels, np.ceil(10 ** rng.uniform(0, draw(st.integers(0, 10)), len(levels))).astype(int)


def lowest_recall(labels, truth):
    return min(np.mean(labels[truth == k] == k) for k in np.unique(truth))
