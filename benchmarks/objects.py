"""Connected objects and their table"""

from collections.abc import Iterator

import cc3d
import numpy as np
from scipy import ndimage
from skimage.feature import peak_local_max
from skimage.measure import regionprops_table
from skimage.segmentation import watershed

import gpums
from benchmarks.harness import Row, seconds


def pores(side: int, blur: float = 2, share: float = 0.15) -> np.ndarray:
    """A cube with pores (class 1) in a solid (class 2)."""
    noise = np.random.default_rng(0).standard_normal((side // 2,) * 3, "f4")
    field = ndimage.gaussian_filter(noise, blur, mode="wrap")
    return np.tile((field > np.quantile(field, share)).astype("u1") + 1, (2, 2, 2))


def grains(side: int) -> np.ndarray:
    """A mask of balls of radius 9, of which many touch."""
    return ndimage.distance_transform_edt(np.random.default_rng(0).random((side,) * 3) > 1.5e-4) < 9


def watershed_recipe(mask: np.ndarray) -> np.ndarray:
    """As in scikit-image's gallery, with peaks at least 5 voxels apart."""
    distance = ndimage.distance_transform_edt(mask)
    peaks = peak_local_max(distance, min_distance=5, labels=mask)
    markers = np.zeros(mask.shape, np.int32)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return watershed(-distance, markers, mask=mask)


def tabulated(labels: np.ndarray, **options: object) -> tuple[object, object]:
    objects = gpums.measure(labels, 1, **options)
    return objects.labels, objects.table()


def rows() -> Iterator[Row]:
    for kind, labels in (("specks", pores(400, 1)), ("pores", pores(400))):
        job = f"Label and tabulate {len(gpums.measure(labels, 1)):,} {kind} in 400³"
        ours = seconds(lambda a=labels: tabulated(a, device="cpu"))
        theirs = seconds(
            lambda a=labels: cc3d.statistics(cc3d.connected_components(a == 1, connectivity=6))
        )
        yield Row(job, ours, "cc3d with its statistics", theirs, 2)
    columns = ("area", "centroid", "bbox")
    theirs = seconds(lambda: regionprops_table(ndimage.label(labels == 1)[0], None, columns))
    yield Row(job, ours, "SciPy with regionprops", theirs)
    mask = grains(200)
    yield Row(
        "Split touching grains in 200³",
        seconds(lambda: gpums.measure(mask, 1, split=True, device="cpu").labels),
        "scikit-image's distance and watershed",
        seconds(lambda: watershed_recipe(mask)),
        5,
    )
