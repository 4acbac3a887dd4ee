"""The stacks that the benchmarks segment."""

import numpy as np
import skimage.data
from scipy.ndimage import gaussian_filter


def stack(dtype: str, shape: tuple[int, int, int] = (128, 1024, 1024)) -> np.ndarray:
    """scikit-image's camera, tiled, with fresh sensor noise in each of eight slices.

    Types wider than a byte span 14 bits, with every level in between occupied.
    """
    depth, height, width = shape
    plane = np.tile(skimage.data.camera(), (-(-height // 512), -(-width // 512)))[:height, :width]
    noisy = np.random.default_rng(0).normal(plane, 1.5, (8, height, width)).clip(-8, 263)
    scaled = noisy.clip(0, 255) if np.dtype(dtype).itemsize == 1 else (noisy + 8) * 60
    return np.resize(scaled.astype(dtype), shape) if depth > 8 else scaled[:depth].astype(dtype)


def porous_stack(dtype: str, depth: int) -> np.ndarray:
    """Three blurred, noisy phases whose shares change from one 512² slice to the next.

    Types wider than a byte span most of 16 bits.
    """
    rng = np.random.default_rng(0)
    field = gaussian_filter(rng.normal(size=(100, 128, 128)), 6, mode="wrap")
    phases = np.digitize(field, np.quantile(field, [0.3, 0.8]))
    blurred = gaussian_filter(60 + 60.0 * phases, 1, mode="wrap")
    noisy = rng.normal(np.tile(blurred, (1, 4, 4)), 9).clip(0, 255)
    scaled = noisy if np.dtype(dtype).itemsize == 1 else noisy * 200
    return np.resize(scaled.astype(dtype), (depth, 512, 512))
