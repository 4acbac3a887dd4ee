"""Generated scans with known phases, and the faults of real ones."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import gaussian_filter

SHAPE = (28, 112, 112)
CONDITIONS = {  # the least step between phases over the noise, and the cupping of a cylinder
    "clean": (12, None),
    "noisy": (3, None),
    "cupped": (8, 0.35),
}


def _blobs(rng: np.random.Generator, size: float, share: float) -> np.ndarray:
    field = gaussian_filter(rng.standard_normal(SHAPE, np.float32), size, mode="wrap")
    return field < np.quantile(field, share)


def _samples(rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray, list[float]]]:
    yield "pores", 2 - _blobs(rng, 4, 0.2), [0, 1]
    # Clay has the grey value of the edge between pore and grain.
    yield "clay", np.where(_blobs(rng, 6, 0.1), 2, 3 - 2 * _blobs(rng, 5, 0.2)), [0, 0.5, 1]
    # The edge between oil and brine has the grey value of the grain.
    fluids = 1 + 2 * _blobs(rng, 6, 0.5)
    yield "fluids", np.where(_blobs(rng, 5, 0.35), fluids, 2), [0, 1, 2]


def scans(seed: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """CONDITION/SAMPLE, a uint16 image, and its phases from 1, with 0 in any padding."""
    rng = np.random.default_rng(seed)
    radius = np.hypot(*np.ogrid[-1 : 1 : SHAPE[1] * 1j, -1 : 1 : SHAPE[2] * 1j])
    for sample, phases, greys in _samples(rng):
        for condition, (contrast, cupping) in CONDITIONS.items():
            truth = np.where(radius < 0.85, phases, 1) if cupping else phases
            image = gaussian_filter(np.take(greys, truth - 1).astype(np.float32), 0.8)
            image *= 1 + (cupping or 0) * radius**2
            noise = gaussian_filter(rng.standard_normal(SHAPE, np.float32), 0.5)
            image += noise / noise.std() * np.diff(greys).min() / contrast
            seen = radius < 1 if cupping else True
            yield f"{condition}/{sample}", (20000 + 8000 * image).astype("u2") * seen, truth * seen
