"""Tell voxels that were never written from a dark phase: blank chunks, and a tail of zeros."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpums.base.arrays import Box, Shape
from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.readers.request import Request
from gpums.io.readers.source import whole

_SAMPLED_CHUNKS, _SAMPLED_ROWS = 8, 16
_LONGEST_SIDE = 256  # of the part of a chunk that is looked at
_FEWEST_LEVELS = 16  # masks and labels have fewer values than measurements
_MOST_SAMPLES = 4


def with_unwritten(image: Image, fill: float, written: Sequence[Box], what: str) -> Image:
    """Make `fill` the image's padding, if the `written` chunks show that it is no measurement."""
    spread = written[:: -(-len(written) // _SAMPLED_CHUNKS) or 1]
    parts = [image.data.read(_middle(box, image.data.shape)) for box in spread]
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
    """Refuse a file that turns to zeros midway, and mask whole planes of them at its end."""
    source = image.data
    if not request.doubts(source.blank) or image.padding == source.blank or image.mask is not None:
        return image
    order = slice(None, None, -1 if source.fortran_order else 1)
    shape = source.shape[order]

    def read(box: Box) -> np.ndarray:
        return np.asarray(source.read(box[order]))

    planes = planes_before_blanks(source.path, read, shape, source.blank)
    if planes is None:
        return image
    lead = shape[: -_row_ndim(shape) - 1]
    outer = next(axis for axis, length in enumerate(lead) if length > 1)
    left_out = math.prod(lead) - planes
    # A blank channel or colour is no fault.
    may_be_channels = image.axes[order][outer] not in "ZT?" or lead[outer] <= _MOST_SAMPLES
    if may_be_channels or left_out < math.prod(lead[outer + 1 :]):
        return image
    mask = (np.arange(math.prod(lead)) < planes).reshape(lead + (1,) * (len(shape) - len(lead)))
    note = f"its last {left_out} planes are blank, and get label 0; is the file complete?"
    return replace(image, mask=mask.T if source.fortran_order else mask, notes=(*image.notes, note))


def _row_ndim(shape: Shape) -> int:
    return 2 if len(shape) > 2 and shape[-1] <= _MOST_SAMPLES else 1


def planes_before_blanks(
    path: Path | str, read: Callable[[Box], np.ndarray], shape: Shape, blank: float
) -> int | None:
    """How many planes of measurements come before a blank tail; None if there is no such tail.

    A tail that starts within a row or a plane is what an interrupted copy leaves, and is refused.
    """
    lead = shape[: -_row_ndim(shape)]
    if not lead or not math.prod(shape):
        return None
    count, height = math.prod(lead), lead[-1]

    def row(number: int) -> np.ndarray:
        place = tuple(slice(at, at + 1) for at in map(int, np.unravel_index(number, lead)))
        return read(place + whole(shape[len(lead) :])).ravel()

    def is_blank(number: int) -> bool:
        return bool((row(number) == blank).all())

    def spread(first: int, last: int) -> set[int]:
        return set(np.linspace(first, last, _SAMPLED_ROWS).astype(int).tolist())

    if not is_blank(count - 1):
        return None
    start = bisect_left(range(count), True, key=is_blank)
    last = start - 1
    if last < 1 or np.mean(row(last - 1) == blank) > 0.5:
        return None
    numbers = spread(max(last - height, 0), last - 1) | {max(last - last % height - 1, 0)}
    before = np.array([row(number) for number in numbers])
    if (
        (before == blank).mean(1).max() > 0.5  # as around a masked sample
        or len(np.unique(before)) < _FEWEST_LEVELS
        or not all(map(is_blank, spread(start, count - 1)))
    ):
        return None
    *usual, margin = (np.vstack([before, row(last)])[:, ::-1] != blank).argmax(1)
    if margin > 2 * max(usual) + 1 or (start % height and count - start >= height):
        raise GpumsError(
            f"{path} is incomplete: its last {1 - start / count:.0%} is zeros, as after an "
            f"interrupted copy. Copy it again, or leave them out with --ignore-value {blank:g}"
        )
    return None if start % height else start // height
