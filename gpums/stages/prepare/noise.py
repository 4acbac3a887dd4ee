"""The noise level of an image, from differences between nearby voxels."""

import numpy as np

_KEPT_SHARE = 0.75  # of the differences; the largest ones are edges
_KEPT_MEAN = 0.7283  # the mean of those, for unit Gaussian noise
_LAG = 2  # reconstruction and demosaicing make direct neighbours share their noise


def noise_level(patches: np.ndarray) -> float:
    """σ from (patches, ...) with NaN for missing voxels. It is 0 for an image with no noise."""
    flat = patches.reshape(len(patches), -1)
    varied = patches[np.fmin.reduce(flat, 1) < np.fmax.reduce(flat, 1)]  # not padding or clipping
    differences = [np.empty(0)]
    for axis in range(1, patches.ndim):
        along = np.moveaxis(varied, axis, 0) / 2  # halves cannot overflow
        lag = min(_LAG, max(len(along) - 1, 1))
        differences.append(np.abs(along[lag:] - along[:-lag]).ravel())
    found = np.concatenate(differences)
    found = np.sort(found[~np.isnan(found)])
    kept = found[: int(_KEPT_SHARE * len(found))]
    return float((kept / max(len(kept), 1)).sum()) * 2 / _KEPT_MEAN
