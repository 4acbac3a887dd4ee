"""Tell voxels that were never written from a dark phase: blank chunks, and a tail of zeros."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from gpums.base.arrays import Box, Shape
from gpums.base.errors import GpumsError
from gpums.blocks.boxes import block_shape
from gpums.io.image import Image
from gpums.io.readers.request import Request
from gpums.io.readers.source import whole
from gpums.io.write import read_record

Item = TypeVar("Item")

_SAMPLE_SIZE, _COMPARED_ROWS = 8, 16
_MOST_READ = 1 << 24  # voxels of a plane at a time
_LONGEST_SIDE = 256  # of the part of a chunk that is looked at
_FEWEST_LEVELS = 16  # masks and labels have fewer values than measurements
_MOST_SAMPLES = 4


def spread(items: Sequence[Item], most: int = _SAMPLE_SIZE) -> Sequence[Item]:
    """An even sample, from the last item back."""
    return items[:: min(-len(items) // most, -1)]


def with_unwritten(image: Image, fill: float, written: Sequence[Box], what: str) -> Image:
    """Make `fill` the image's padding, if the `written` chunks show that it is no measurement."""
    parts = [image.data.read(_middle(box, image.data.shape)) for box in spread(written)]
    if math.isnan(fill):
        return replace(image, notes=(*image.notes, f"{what}, and get label 0"))
    if _lies_apart(fill, parts):
        return replace(image, padding=fill, notes=(*image.notes, f"{what}, and get label 0"))
    note = f"{what} and read as {fill:g}; is the copy complete?"
    return replace(image, notes=(*image.notes, note))


def _middle(box: Box, shape: Shape) -> Box:
    ends = [(part.start, min(part.stop, length)) for part, length in zip(box, shape, strict=True)]
    starts = [max(low, (low + high - _LONGEST_SIDE) // 2) for low, high in ends]
    return tuple(
        slice(start, min(start + _LONGEST_SIDE, high))
        for start, (_, high) in zip(starts, ends, strict=True)
    )


def _lies_apart(fill: float, parts: list[np.ndarray]) -> bool:
    """Whether `fill` is far from the other values, and among them only as a straight margin."""
    parts = [part for part in parts if (part != fill).any()]
    if not parts or np.mean([_has_holes(part != fill) for part in parts]) > 0.25:
        return False
    levels = np.unique(np.concatenate([np.unique(part) for part in parts])).astype(float)
    offsets = levels[np.isfinite(levels) & (levels != fill)] - fill
    if len(offsets) < 2:  # a binary image
        return False
    nearest = np.sort(offsets[np.argsort(abs(offsets))[:64]])
    step = np.median(np.diff(nearest)) if len(offsets) >= _FEWEST_LEVELS else 1
    is_beyond = offsets[0] > 0 or offsets[-1] < 0
    return bool(abs(nearest).min() > (2 if is_beyond else 16) * step)


def _has_holes(filled: np.ndarray) -> bool:
    """Whether the true voxels are other than a box."""
    axes = set(range(filled.ndim))
    sides = [np.count_nonzero(filled.any(tuple(axes - {axis}))) for axis in axes]
    return bool(np.count_nonzero(filled) < math.prod(sides))


def without_blank_tail(image: Image, request: Request) -> Image:
    """Refuse a file that turns to zeros midway, and leave out whole planes of them at its end."""
    source, blank = image.data, image.data.blank
    is_image = len(source.shape) > 1 and math.prod(source.shape)
    if not (is_image and request.doubts(blank)) or image.padding == blank:
        return image
    order = slice(None, None, -1 if source.fortran_order else 1)
    shape, grain = source.shape[order], source.grain[order]
    lead = len(shape) - _plane_ndim(shape)

    def read(box: Box) -> np.ndarray:
        return np.asarray(source.read(box[order]))

    is_tiled = grain[lead + 1] not in (1, shape[lead + 1]) or math.prod(grain[:lead]) > 1
    end = [slice(n - 1, n) for n in shape]
    if not is_tiled:  # a row near the end, but within a round field of view
        row = shape[lead] - 1 - shape[lead] // 100
        end[lead:] = slice(row, row + 1), *whole(shape[lead + 1 :])
    if (read(tuple(end)) != blank).any() or read_record(source.path):  # labels have their zeros
        return image
    unit = (
        grain if is_tiled else block_shape(shape, grain, min(math.prod(shape[lead:]), _MOST_READ))
    )
    grid = [-(-length // side) for length, side in zip(shape, unit, strict=True)]

    def box_of(number: int) -> Box:
        starts = (np.array(np.unravel_index(number, grid)) * unit).tolist()
        return tuple(map(slice, starts, np.minimum(np.add(starts, unit), shape).tolist()))

    def is_blank(number: int) -> bool:
        return not (read(box_of(number)) != blank).any()

    total = math.prod(grid)
    count = bisect_left(range(total), True, key=is_blank) if is_blank(total - 1) else total
    if not count or not all(map(is_blank, spread(range(count, total)))):
        return image
    # The last unit with data, and two before it to compare with.
    units = [read(box_of(number)) for number in range(max(count - 3, 0), count)]
    planes = units[-1].reshape(-1, *units[-1].shape[lead:])
    planes = planes[: np.flatnonzero((planes != blank).reshape(len(planes), -1).any(1))[-1] + 1]
    last = planes[-1]
    are_planes = unit[lead:] == shape[lead:] and not is_tiled
    compared = units if are_planes else [*planes[-3:]]
    if stops_within_a_row(last, blank, count < total) or _stops_within_a_plane(compared, blank):
        raise cut_short(source.path, blank)
    if count == total:
        return image
    if not are_planes:
        written = [box_of(number)[order] for number in spread(range(count - 1))]
        noted = with_unwritten(image, blank, written, "its last chunks are blank")
        return noted if noted.padding == blank or count < 0.75 * total else image
    outer = next(axis for axis, length in enumerate(shape) if length > 1)
    # A blank channel is no fault.
    may_be_channels = image.axes[order][outer] not in "ZT?" or shape[outer] <= _MOST_SAMPLES
    if may_be_channels or total - count < total // shape[outer] or not _is_measured(last, blank):
        return image
    mask = (np.arange(total) < count).reshape(grid)
    mask = mask.T if source.fortran_order else mask
    note = f"its last {total - count} planes are blank, and get label 0; is the file complete?"
    mask = mask if image.mask is None else mask & image.mask
    return replace(image, mask=mask, notes=(*image.notes, note))


def cut_short(path: Path | str, blank: float = 0) -> GpumsError:
    return GpumsError(
        f"{path} is incomplete: it turns to zeros midway, as after an interrupted copy. "
        f"Copy it again, or leave them out with --ignore-value {blank:g}"
    )


def _plane_ndim(shape: Shape) -> int:
    return 3 if len(shape) > 2 and shape[-1] <= _MOST_SAMPLES else 2


def _is_measured(plane: np.ndarray, blank: float) -> bool:
    """Whether a plane is mostly filled, and no mask, in which blanks are a value like any."""
    share = np.mean(plane != blank)
    return bool(share == 1 or (share > 0.5 and len(np.unique(plane)) >= _FEWEST_LEVELS))


def stops_within_a_row(plane: np.ndarray, blank: float, blanks_follow: bool = False) -> bool:
    """Whether blank rows follow one that ends well before those above it.

    Only a field of view that is full or round is judged. The edge of a slice that was shifted and
    turned, or of a drawn region, can look the same.
    """
    middle = plane[:, plane.shape[1] // 2].reshape(len(plane), -1)[:, 0] != blank
    if not blanks_follow and middle[::-1].argmax() <= middle.argmax() + 1:  # as above, so below
        return False
    filled = plane != blank
    filled = filled.any(-1) if filled.ndim > 2 else filled
    end = np.flatnonzero(filled.any(1)).max(initial=0) + 1
    rows = filled[max(end - _COMPARED_ROWS, 0) : end]
    if len(rows) < 3 or not rows.any(1).all():
        return False
    left, right = rows[:-1].argmax(1), rows[:, ::-1].argmax(1)
    holes = 1 - rows[:-1].sum() / (rows.shape[1] - left - right[:-1]).sum()  # as in clipped noise
    if holes and (holes > 0.5 or len(np.unique(plane[end - len(rows) : end])) < _FEWEST_LEVELS):
        return False
    slack = 1 + 32 * holes
    is_centred = abs(left - right[:-1]).max() <= slack
    is_full_or_round = is_centred and (left.max() < slack or np.ptp(left) > 0)
    steps = np.diff(right[-4:])
    return bool(is_full_or_round and steps[-1] >= slack + 4 * abs(steps[:-1]).max())


def _stops_within_a_plane(planes: list[np.ndarray], blank: float) -> bool:
    """Whether the last plane ends well before those before it, which end alike."""
    *usual, margin = ((plane != blank).ravel()[::-1].argmax() / plane.size for plane in planes)
    is_early = usual and margin > 0.05 + max(usual) + 4 * np.ptp(usual)
    return bool(is_early and _is_measured(planes[-2], blank))
