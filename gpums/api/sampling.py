"""A few blocks from all over a large scan, for `gpums fit --sample`."""

import math
from dataclasses import replace

import numpy as np

from gpums.base.notes import note
from gpums.io.scan import Scan
from gpums.stages.prepare.patches import scattered

SAMPLE_BLOCKS = 16


def sampled(scans: list[Scan]) -> list[Scan]:
    """Some blocks of each large scan, and the small ones whole."""
    parts = [part for scan in scans for part in _sample_of(scan)]
    if len(parts) > len(scans):
        note("the model and the counts come from a sample of the blocks")
    return parts


def _sample_of(scan: Scan) -> list[Scan]:
    if not hasattr(scan.data, "dask"):
        return [scan]
    whole_axes = "S" + scan.independent + scan.linked
    cut = [position for position, axis in enumerate(scan.axes) if axis not in whole_axes]
    grid = [scan.data.numblocks[position] for position in cut]
    if math.prod(grid) <= SAMPLE_BLOCKS:
        return [scan]
    parts = []
    for number in scattered(math.prod(grid), SAMPLE_BLOCKS):
        box = [slice(None)] * len(scan.axes)
        for position, index in zip(cut, np.unravel_index(number, grid), strict=True):
            sizes = scan.data.chunks[position]
            box[position] = slice(sum(sizes[:index]), sum(sizes[: index + 1]))
        mask = scan.mask
        if mask is not None:
            mask = mask[
                tuple(b if n > 1 else slice(None) for b, n in zip(box, mask.shape, strict=True))
            ]
        parts.append(replace(scan, data=scan.data[tuple(box)], mask=mask))
    return parts
