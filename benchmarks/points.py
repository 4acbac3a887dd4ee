"""Colour and points on the CPU.

The peers take seconds, so each runs once. scikit-learn gets every core.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import mlpack
import numpy as np
from skimage import data
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import gpums
from benchmarks.harness import Row, seconds
from gpums.backend import select_backend
from gpums.backend.threads import cpu_count
from gpums.method.points.modes import find_modes
from gpums.stages.colour import sample

CHECKED_PIXELS = 1000


def once(job: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    outcome = job()
    return time.perf_counter() - start, outcome


def by_mlpack(points: np.ndarray, radius: float) -> tuple[float, np.ndarray]:
    copy = points.astype(float)
    taken, found = once(lambda: mlpack.mean_shift(input_=copy, radius=radius, labels_only=True))
    return taken, found["output"].ravel()


def by_scikit_learn(points: np.ndarray, radius: float, **options: Any) -> tuple[float, np.ndarray]:
    estimator = cluster.MeanShift(bandwidth=radius, n_jobs=cpu_count(), **options)
    return once(lambda: estimator.fit_predict(points))


def agreement_with_exact(image: np.ndarray, result: gpums.Result) -> float:
    """The ARI with some pixels' own climbs over every colour, at the result's bandwidth."""
    pixels = image.reshape(-1, 3).astype(float)
    colours, counts = np.unique(pixels, axis=0, return_counts=True)
    some = np.random.default_rng(0).choice(len(pixels), CHECKED_PIXELS, replace=False)
    exact = find_modes(select_backend("cpu"), colours, counts, result.model.bandwidth, pixels[some])
    return adjusted_rand_score(exact.of_seed, result.labels.ravel()[some])


def astronaut() -> Iterator[Row]:
    image = data.astronaut()
    theirs, _ = by_mlpack(image.reshape(-1, 3), 30.0)

    def segment(boundaries: str) -> gpums.Result:
        return gpums.segment(image, channel_axis=-1, boundaries=boundaries, device="cpu")

    with patch.multiple(sample, FEWEST_SAMPLED=image.size, MOST_SAMPLED=image.size):
        unsampled = segment("auto").labels
    score = adjusted_rand_score(unsampled.ravel(), segment("auto").labels.ravel())
    plain = agreement_with_exact(image, segment("auto"))  # which lacks the default's finer classes
    scores = f"{score:.2f} with a fit on every pixel, {plain:.2f} with exact mean shift"
    job = f"astronaut, default (ARI {scores})"
    yield Row(job, seconds(lambda: segment("auto")), "mlpack, radius 30", theirs, 50)
    score = agreement_with_exact(image, segment("valleys"))
    job = f"astronaut, valleys (ARI {score:.2f} with exact mean shift)"
    yield Row(job, seconds(lambda: segment("valleys")), "mlpack, radius 30", theirs, 50)


def photographs() -> Iterator[Row]:
    for name, image in ("coffee", data.coffee()), ("motorcycle", data.stereo_motorcycle()[0]):
        theirs, _ = by_mlpack(image.reshape(-1, 3), 30.0)
        ours = seconds(partial(gpums.segment, image, channel_axis=-1, device="cpu"))
        yield Row(f"{name}, default", ours, "mlpack, radius 30", theirs, 60)


def every_point_a_seed() -> Row:
    points = make_blobs(5000, 8, centers=6, random_state=1)[0]
    estimator = gpums.MeanShift(bandwidth=5.0, kernel="flat", device="cpu")
    theirs, labels = by_scikit_learn(points, 5.0)
    same = np.mean(estimator.fit_predict(points) == labels)
    job = f"5,000 × 8, flat kernel, every point a seed ({same:.1%} the same labels)"
    return Row(job, seconds(lambda: estimator.fit(points)), "scikit-learn", theirs, 10)


def a_million_points() -> Iterator[Row]:
    points = make_blobs(10**6, 3, centers=6, random_state=1)[0]
    peers = {
        "mlpack": by_mlpack(points, 2.0),
        "scikit-learn, bin seeding": by_scikit_learn(points, 2.0, bin_seeding=True),
    }
    peer, (theirs, labels) = min(peers.items(), key=lambda item: item[1][0])
    for name, options in {
        "flat kernel, radius 2": {"bandwidth": 2.0, "kernel": "flat"},
        "Gaussian kernel, CCA": {},
    }.items():

        def job(options: Any = options) -> np.ndarray:
            return gpums.mean_shift(points, device="cpu", **options)[1]

        score = adjusted_rand_score(labels, job())
        yield Row(
            f"10⁶ × 3, {name} (ARI {score:.2f} with the peer)", seconds(job), peer, theirs, 20
        )


def rows() -> Iterator[Row]:
    yield from astronaut()
    yield from photographs()
    yield every_point_a_seed()
    yield from a_million_points()
