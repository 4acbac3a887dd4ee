"""Grey levels in memory, on the CPU.

Each gpums figure is a whole `segment` call with default settings, unless the job names others.
"""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from itertools import product

import cv2
import mlpack
import numpy as np
import skimage.data
from skimage.filters import threshold_multiotsu
from sklearn.cluster import MeanShift

import gpums
from benchmarks.harness import Row, seconds
from benchmarks.stacks import porous_stack, stack

segment = partial(gpums.segment, device="cpu")


def multi_otsu(image: np.ndarray, classes: int = 3) -> np.ndarray:
    """On 256 bins. Left to itself, scikit-image takes a bin for each integer and is far slower."""
    if image.dtype.kind == "f" or image.itemsize == 1:
        return np.digitize(image, threshold_multiotsu(image, classes))
    counts = np.bincount(image.ravel())
    width = -(-len(counts) // 256)
    starts = np.arange(0, len(counts), width)
    shares = np.add.reduceat(counts, starts) / image.size
    return np.digitize(image, threshold_multiotsu(hist=(shares, starts), classes=classes))


def opencv_otsu(image: np.ndarray) -> np.ndarray:
    return cv2.threshold(image.reshape(-1, image.shape[-1]), 0, 255, cv2.THRESH_OTSU)[1]


def extra_mebibytes(image: np.ndarray) -> float:
    tracemalloc.start()
    labels = segment(image).labels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - labels.nbytes) / 2**20


def stacks() -> Iterator[Row]:
    for dtype in ("uint8", "uint16", "float32"):
        image, job = stack(dtype), f"128×1024×1024 {dtype}"
        ours = seconds(partial(segment, image))
        if dtype != "float32":
            alone = seconds(partial(segment, image, context=False))
            theirs = seconds(partial(opencv_otsu, image))
            yield Row(job, ours, "OpenCV Otsu", theirs, 1)
            yield Row(f"{job}, `context=False`", alone, "OpenCV Otsu", theirs, 2)
        theirs = seconds(partial(multi_otsu, image))
        yield Row(job, ours, "scikit-image multi-Otsu", theirs, 10 if dtype == "float32" else 20)
        yield Row(f"{job}, memory beside the labels", extra_mebibytes(image), "limit", 64, 1, "MiB")


def small_image() -> Iterator[Row]:
    image, job = skimage.data.camera()[::2, ::2].copy(), "256×256 uint8"
    ours = seconds(partial(segment, image))
    points, radius = image.reshape(-1, 1).astype(float), 20.0
    theirs = seconds(lambda: mlpack.mean_shift(input_=points.copy(), radius=radius))
    yield Row(job, ours, "mlpack mean shift", theirs, 5)
    theirs = seconds(lambda: MeanShift(bandwidth=radius, bin_seeding=True).fit(points))
    yield Row(job, ours, "scikit-learn mean shift", theirs, 40)
    alone = seconds(partial(segment, image, context=False))
    theirs = seconds(partial(multi_otsu, image))
    yield Row(job, ours, "scikit-image multi-Otsu", theirs)
    yield Row(f"{job}, `context=False`", alone, "scikit-image multi-Otsu", theirs, 1)
    three, ten = (seconds(partial(segment, image, k), 0.5) for k in (3, 10))
    yield Row(f"{job}, 10 classes", ten, "gpums, 3 classes", three)


def slices() -> Iterator[Row]:
    kinds = {
        "alike": partial(stack, shape=(1000, 512, 512)),
        "that differ": partial(porous_stack, depth=1000),
    }
    for kind, dtype in product(kinds, ("uint8", "uint16")):
        image = kinds[kind](dtype)
        theirs = seconds(lambda image=image: [multi_otsu(plane).shape for plane in image])
        job = f"1000×512×512 {dtype}, `per_axis`, slices {kind}"
        for name, context in ((job, "auto"), (f"{job}, `context=False`", False)):
            ours = seconds(partial(segment, image, per_axis=0, context=context), 1)
            yield Row(name, ours, "loop over multi-Otsu", theirs, None if context else 5)


def rows() -> Iterator[Row]:
    yield from stacks()
    yield from small_image()
    yield from slices()
