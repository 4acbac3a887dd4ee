"""Exact sums over all pairs of 10⁵ × 3 points on the GPU.

Our times include the copies to and from the host. The floor is the time that the same number of
float32 exponentials takes in a kernel that does nothing else. The peer needs cuBLAS, which
CuPy's extra `ctk` brings.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import cupy
import numpy as np
from sklearn.datasets import make_blobs

from benchmarks.harness import Row, seconds
from gpums.backend import select_backend

POINTS = 100_000
SCALES = np.arange(5, 45, 5) / 100  # eight γ, as in one call of the sweep
SIGMA = 1.5
STEPS = 6
TILE_PAIRS = 1 << 27
timed = partial(seconds, budget=0.5, wait=lambda: cupy.cuda.Device().synchronize())

_CHAIN = 4096
_exponentials = cupy.ElementwiseKernel(
    "float32 x",
    "float32 y",
    f"""
    float a = x, b = x + 1;
    #pragma unroll 32
    for (int k = 0; k < {_CHAIN // 2}; k++) {{ a = exp2f(-a); b = exp2f(-b); }}
    y = a + b;
    """,
)


def seconds_an_exponential() -> float:
    starts = cupy.linspace(0, 1, 1 << 22, dtype="f4")
    return timed(lambda: _exponentials(starts)) / (starts.size * _CHAIN)


def tiles_of_squares(seeds: Any, points: Any) -> Iterator[Any]:
    """Squared distances by a matrix product, as `torch.cdist` takes them."""
    lengths, size = (points**2).sum(1), max(TILE_PAIRS // len(points), 1)
    for start in range(0, len(seeds), size):
        tile = seeds[start : start + size]
        squares = (-2 * tile) @ points.T
        squares += lengths
        squares += (tile**2).sum(1, keepdims=True)
        yield squares


def similarity_by_arrays(points: Any, weights: Any) -> Any:
    totals = [
        cupy.stack([cupy.exp(squares * -scale) @ weights for scale in SCALES.tolist()])
        for squares in tiles_of_squares(points, points)
    ]
    return cupy.concatenate(totals, axis=1)


def shift_by_arrays(points: Any, weights: Any) -> Any:
    at, moments = points, cupy.column_stack([points * weights[:, None], weights])
    for _ in range(STEPS):
        sums = cupy.concatenate(
            [
                cupy.exp(squares * (-0.5 / SIGMA**2)) @ moments
                for squares in tiles_of_squares(at, points)
            ]
        )
        at = sums[:, :-1] / sums[:, -1:]
    return at


def rows() -> Iterator[Row]:
    backend, each = select_backend("cuda"), seconds_an_exponential()
    points, weights = make_blobs(POINTS, 3, centers=6, random_state=1)[0], np.ones(POINTS)
    on_device = cupy.asarray(points, "f4"), cupy.asarray(weights, "f4")
    batch = points[None], weights[None]

    similarity = partial(backend.similarity, *batch, SCALES[None])
    np.testing.assert_allclose(similarity()[0], similarity_by_arrays(*on_device).get(), rtol=1e-2)
    job, ours = f"similarity, {len(SCALES)} γ", timed(similarity)
    yield Row(job, ours, "CuPy arrays", timed(lambda: similarity_by_arrays(*on_device)), 10)
    yield Row(job, ours, "exponentials alone", each * POINTS**2 * len(SCALES), 0.5)

    shift = partial(backend.shift, *batch, np.array([SIGMA]), max_iter=STEPS, tolerance=1e-4)
    shifted = shift()
    np.testing.assert_allclose(shifted.positions[0], shift_by_arrays(*on_device).get(), atol=1e-2)
    job, ours = f"weighted means, {STEPS} steps", timed(shift)
    worked = shifted.steps.mean() / STEPS  # ours stop where they arrive, so charge the peer less
    yield Row(job, ours, "CuPy arrays", worked * timed(lambda: shift_by_arrays(*on_device)), 10)
    yield Row(job, ours, "exponentials alone", each * POINTS * int(shifted.steps.sum()), 0.5)
