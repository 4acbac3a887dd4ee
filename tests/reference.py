"""The paper, evaluated literally: every pixel against every pixel, in float64."""

import numpy as np


def bandwidth(pixels, start=5, step=5, threshold=0.97):
    """σ, γ and the correlations on the way, for `pixels` (count, dimensions)."""
    spread = np.mean(np.sum((pixels - pixels.mean(0)) ** 2, axis=1))
    alike = np.exp(-np.sum((pixels[:, None] - pixels) ** 2, axis=2) / spread)
    gamma, correlations = start, []
    while True:
        totals = (alike**gamma).sum(1), (alike ** (gamma + step)).sum(1)
        correlations.append(np.corrcoef(*totals)[0, 1])
        if correlations[-1] >= threshold:
            return np.sqrt(spread / (2 * gamma)), gamma, correlations
        gamma += step


def mean_shift(values, sigma):
    """The modes that 1-D `values` reach, and each value's class from 1."""
    at = values.copy()
    moving = np.ones(len(at), bool)
    while moving.any():
        near = np.exp(-0.5 * ((at[moving, None] - values) / sigma) ** 2)
        means = near @ values / near.sum(1)
        still = np.abs(means - at[moving]) > 1e-8 * sigma
        at[moving] = means
        moving[moving] = still
    ends = np.sort(at)
    modes = ends[np.r_[True, np.diff(ends) > 1e-2 * sigma]]
    return modes, 1 + np.abs(at[:, None] - modes).argmin(1)
