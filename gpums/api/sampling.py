"""A few blocks from all over a large scan, for `gpums fit --sample`."""

from dataclasses import replace

from gpums.api.settings import Settings
from gpums.base.notes import note
from gpums.blocks.sample import sample_chunks
from gpums.blocks.voxels import cropped_mask
from gpums.io.scan import Scan

SAMPLE_BLOCKS = 16


def sampled(scans: list[Scan], settings: Settings) -> list[Scan]:
    """Some blocks of each large scan, and the small ones whole."""
    if settings.options.within:  # a block does not show where the sample ends
        return scans
    parts = [part for scan in scans for part in _sample_of(scan)]
    if len(parts) > len(scans):
        note("the model and the counts come from a sample of the blocks")
    return parts


def _sample_of(scan: Scan) -> list[Scan]:
    whole = "S" + scan.independent + scan.linked
    whole_axes = tuple(position for position, axis in enumerate(scan.axes) if axis in whole)
    boxes = sample_chunks(scan.data, SAMPLE_BLOCKS, whole_axes)
    if len(boxes) == 1:
        return [scan]
    return [replace(scan, data=scan.data[box], mask=cropped_mask(scan.mask, box)) for box in boxes]
