"""Add the classes that are too rare for the histogram alone, and for any sample."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gpums.backend import Backend, to_host
from gpums.base.arrays import Box
from gpums.blocks.boxes import Part, relative
from gpums.blocks.voxels import Voxels, usable
from gpums.stages.grey.classes import Classes
from gpums.stages.grey.histogram import Histogram
from gpums.stages.grey.inliers import FEWEST_VOXELS, inlier_range, smallest_class

_CLUMPED = 0.4  # the share with two like neighbours: 0.6 for a ball of radius 3, 0 for hot pixels


def with_rare_classes(
    classes: Classes,
    histogram: Histogram,
    sources: Sequence[Voxels],
    planes: Sequence[Sequence[int]],
) -> Classes:
    """Outliers are a class if they lie far out and form objects. Only then is the image read."""
    levels, counts = histogram.levels(), histogram.counts
    if len(levels) < 2:
        return classes
    start, stop = inlier_range(levels, counts, smallest_class(counts.sum()))
    modes, cuts = classes.modes, classes.thresholds
    for sign, far, end in (-1, slice(start), start), (1, slice(stop, None), stop - 1):
        if (total := counts[far].sum()) < 3 * FEWEST_VOXELS:
            continue
        value = levels[far][counts[far].cumsum().searchsorted(total / 2)]
        cut = value / 2 + modes[0 if sign < 0 else -1] / 2
        if sign * cut <= sign * levels[end]:
            continue
        found, clumped = sum(map(partial(_count_beyond, cut, sign), sources, planes), np.zeros(2))
        if clumped > _CLUMPED * found:
            modes, cuts = np.sort([*modes, value]), np.sort([*cuts, cut])
    return classes._replace(modes=modes, thresholds=cuts)


def _count_beyond(cut: float, sign: int, voxels: Voxels, plane: Sequence[int]) -> np.ndarray:
    halo = tuple(int(axis in plane) for axis in range(voxels.image.ndim))
    blocks = voxels.blocks(halo, scratch_bytes=4, cpu_tile=1 << 20)
    return blocks.reduce(
        partial(_count_tile, cut, sign, voxels.ignore, plane), partial(np.sum, axis=0)
    )


def _count_tile(
    cut: float,
    sign: int,
    ignore: np.generic | None,
    plane: Sequence[int],
    backend: Backend,
    box: Box,
    image: Part,
    mask: Part | None = None,
) -> np.ndarray:
    """How many voxels lie beyond the cut, and how many with the next along both axes."""
    xp, values, core = backend.xp, image.values, relative(box, image.box)
    beyond = values > np.float64(cut) if sign > 0 else values <= np.float64(cut)
    beyond &= usable(xp, values, mask and mask.values, ignore, ())
    clumped = beyond.copy()
    for axis in plane:
        along = clumped.swapaxes(0, axis)
        along[:-1] &= beyond.swapaxes(0, axis)[1:]
    return np.array([to_host(xp.count_nonzero(each[core])) for each in (beyond, clumped)])
