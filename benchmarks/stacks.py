"""Stacks with a real image's histogram and neighbourhoods."""

import numpy as np
import skimage.data


def stack(dtype: str, shape: tuple[int, int, int] = (128, 1024, 1024)) -> np.ndarray:
    """scikit-image's camera, tiled, with fresh sensor noise in each of eight slices.

    Types wider than a byte span 14 bits, with every level in between occupied.
    """
    depth, height, width = shape
    plane = np.tile(skimage.data.camera(), (-(-height // 512), -(-width // 512)))[:height, :width]
    noisy = np.random.default_rng(0).normal(plane, 1.5, (8, height, width)).clip(-8, 263)
    scaled = noisy.clip(0, 255) if np.dtype(dtype).itemsize == 1 else (noisy + 8) * 60
    return np.resize(scaled.astype(dtype), shape) if depth > 8 else scaled[:depth].astype(dtype)
