"""The default's decisions, shading removal and the mean-shift filter on the CPU"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import ndimage
from skimage import data, restoration

import gpums
from benchmarks.harness import Row, seconds
from benchmarks.scans import scans
from gpums import mean_shift_filter


def noisy_volume(side: int) -> np.ndarray:
    """Three phases in smooth shapes, two noise σ apart."""
    rng = np.random.default_rng(0)
    waves = sum(np.ix_(*[np.sin(np.arange(side) / period) for period in (7, 9, 11)]))
    phases = np.digitize(waves, [-0.6, 0.6])
    return rng.normal(10_000 + 1000 * phases, 500).astype(np.uint16)


def defaults() -> Iterator[Row]:
    """A generated scan, mirrored to fill 512³."""
    from benchmarks.levels import multi_otsu, opencv_otsu

    small = {name: image for name, image, _ in scans(0)}
    for name in ("clean/pores", "clean/fluids", "noisy/pores"):
        image = np.pad(small[name], [(0, 512 - n) for n in small[name].shape], "symmetric")
        ours = seconds(partial(gpums.segment, image, device="cpu"))
        job = f"segment, {name.replace('/', ' ')}, 512³ uint16"
        if name.startswith("clean"):
            yield Row(job, ours, "OpenCV Otsu", seconds(partial(opencv_otsu, image)), 1)
        else:
            theirs = seconds(lambda a=image: multi_otsu(ndimage.gaussian_filter(a, 1), 2))
            yield Row(job, ours, "SciPy Gaussian + multi-Otsu", theirs, 20)


def rows() -> Iterator[Row]:
    import cv2  # here, so that the GPU benchmark can share the volume without it

    yield from defaults()
    camera = data.camera()
    yield Row(
        "segment, background_radius=50, 512² uint8",
        seconds(lambda: gpums.segment(camera, 2, background_radius=50), 0.5),
        "scikit-image rolling_ball alone",
        seconds(lambda: restoration.rolling_ball(camera, radius=50), 0.5),
        10,
    )
    volume = noisy_volume(192)
    for radius in (8, 50):
        yield Row(
            f"segment, background_radius={radius}, 192³ uint16",
            seconds(lambda r=radius: gpums.segment(volume, 3, background_radius=r), 0.5),
            "SciPy white_tophat alone",
            seconds(lambda r=radius: ndimage.white_tophat(volume, 2 * r + 1), 0.5),
        )
    astronaut = data.astronaut()
    stop = (cv2.TERM_CRITERIA_MAX_ITER + cv2.TERM_CRITERIA_EPS, 5, 1)
    yield Row(
        "mean_shift_filter, 512² RGB, radius 8, bandwidth 20, 5 steps",
        seconds(lambda: mean_shift_filter(astronaut, 8, 20, channel_axis=-1, max_iter=5), 1),
        "OpenCV pyrMeanShiftFiltering",
        seconds(lambda: cv2.pyrMeanShiftFiltering(astronaut, 8, 20, maxLevel=0, termcrit=stop), 1),
        5,
    )
    yield Row(
        "mean_shift_filter, 192³ uint16, radius 2",
        seconds(lambda: mean_shift_filter(volume, 2, device="cpu"), 0.5),
        "SciPy median_filter, 3³",
        seconds(lambda: ndimage.median_filter(volume, 3), 0.5),
    )
