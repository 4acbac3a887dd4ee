"""Context, shading removal, the filter, colour and objects on the GPU, against all CPU cores."""

from collections.abc import Callable, Iterator
from functools import partial

import cupy
import numpy as np

import gpums
from benchmarks.harness import Row, seconds
from benchmarks.neighbourhood import noisy_volume
from gpums.backend import to_host

SIDE = 256


def on_both(
    job: str, function: Callable[..., np.ndarray], data: np.ndarray, target: float | None = None
) -> Row:
    on_gpu, on_cpu = partial(function, cupy.asarray(data)), partial(function, data, device="cpu")
    assert np.isclose(to_host(on_gpu()), on_cpu(), 1e-3).mean() > 0.999, job
    ours = seconds(on_gpu, wait=cupy.cuda.Device().synchronize)
    return Row(f"{job}, {SIDE}³", ours, "gpums on the CPU", seconds(on_cpu), target)


def labels(image: np.ndarray, **options: object) -> np.ndarray:
    return gpums.segment(image, 3, **options).labels


def objects(classes: np.ndarray, **options: object) -> np.ndarray:
    found = gpums.measure(classes, 1, **options)
    found.table()
    return found.labels


def rows() -> Iterator[Row]:
    volume = noisy_volume(SIDE)
    yield on_both("segment, noisy", labels, volume)
    yield on_both("segment, background_radius=30", partial(labels, background_radius=30), volume)
    for radius in (2, 4):
        smooth = partial(gpums.mean_shift_filter, spatial_radius=radius, bandwidth=1250)
        yield on_both(f"mean_shift_filter, radius {radius}", smooth, volume, 50)
    classes = labels(volume, device="cpu")
    noise = np.random.default_rng(0).integers(0, 30, (*classes.shape, 3), np.uint8)
    colours = np.uint8([[0, 0, 0], [200, 30, 30], [30, 200, 30], [30, 30, 200]])[classes] + noise
    yield on_both("segment, colour", partial(labels, channel_axis=-1), colours)
    yield on_both("measure", objects, classes)
    yield on_both("measure, split", partial(objects, split=True), classes)
