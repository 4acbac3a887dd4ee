"""What a sample of neighbourhoods says about an image's shading.

`patches` is (patches, voxels), with NaN for missing voxels. A voxel's place is its patch's corner
plus its offset, and runs from -1 to 1 along each axis. Except in `skew`, objects are bright:
callers negate an image with dark ones.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpums.base.arrays import MemoryArray

MAX_GAIN = 4.0  # contrast is stretched or shrunk by at most this
_FLOOR, _TOP = 0.1, 0.98  # the quantiles of a patch that stand for its background and objects
_APART = 4  # quartile ranges from a patch's median; shading that is clipped comes closer
_GROUPS = 5
_PATCHES_A_TERM = 6  # of a trend


class Trend(NamedTuple):
    """A parabola along each axis, summed and kept between `low` and `high`."""

    parabolas: np.ndarray  # (axes, 3), for np.polyval
    low: float
    high: float

    def at(self, xp: ModuleType, places: Sequence[np.ndarray], dtype: np.dtype) -> MemoryArray:
        """On the grid of these places along each axis."""
        terms = np.ix_(*map(np.polyval, self.parabolas, places))
        return xp.clip(sum(xp.asarray(term.astype(dtype)) for term in terms), self.low, self.high)

    def exp_at(self, xp: ModuleType, places: Sequence[np.ndarray], dtype: np.dtype) -> MemoryArray:
        """exp of `at`, as a product: that is quicker, and rounds alike on every device."""
        terms = np.ix_(*map(np.polyval, self.parabolas, places))
        product = math.prod(xp.asarray(np.exp(term).astype(dtype)) for term in terms)
        return xp.clip(product, math.exp(self.low), math.exp(self.high))


class Survey(NamedTuple):
    """From the patches that hold an object's edge, which alone are sure to show the background."""

    levels: np.ndarray  # of the background under each such object
    contrasts: np.ndarray
    places: np.ndarray
    rough: Trend  # the background's course
    bounds: tuple[float, float]  # below lies the sample's surround, above a large object
    plateau: float | None  # the one value of such an object, if it has no noise


def padding_in(patches: np.ndarray) -> float | None:
    """The darkest or brightest value, if it surrounds a sample and lies apart from its values.

    Here each patch keeps its axes. Unlike an object, padding runs right through a patch; unlike a
    black background, it leaves many patches untouched.
    """
    flat = patches.reshape(len(patches), -1)
    lows, highs = np.fmin.reduce(flat, 1), np.fmax.reduce(flat, 1)
    varied, axes = lows < highs, [axis for axis, size in enumerate(patches.shape) if size > 1]
    for ends, value in ((lows, np.fmin.reduce(lows)), (highs, np.fmax.reduce(highs))):
        touched, untouched = patches[ends == value] == value, varied & (ends != value)
        is_wide = any(touched.all(axis).any() for axis in axes if axis)
        if is_wide and 4 * untouched.sum() > varied.sum():
            low, middle, high = (_quantile(flat[untouched], q)[0] for q in (0.25, 0.5, 0.75))
            if np.abs(middle - value).min() > _APART * np.median(high - low):
                return float(value)
    return None


def skew(patches: np.ndarray) -> float:
    """Positive for bright objects: they are the minority in their neighbourhood."""
    away = patches / 2 - _quantile(patches, 0.5)[0][:, None] / 2
    size = np.nanquantile(np.abs(away), 0.998)  # keeps hot pixels from outvoting the objects
    away = np.clip(away, -size, size) / (size or 1)
    away -= np.nanmean(away, 1, keepdims=True)
    return float(np.nansum(away * away * away))


def survey(patches: np.ndarray, corners: np.ndarray, offsets: np.ndarray) -> Survey:
    bottom = _surround(patches)
    floors, lowest = _quantile(patches, _FLOOR)
    spans = _quantile(patches, _TOP)[0] - floors
    inside = np.flatnonzero(floors > bottom)
    telling = inside[_telling(spans[inside])]
    corners = corners[telling]
    parabolas, _ = _parabolas(corners + offsets[lowest[telling]], floors[telling])
    rough = Trend(parabolas, float(floors[telling].min()), float(floors[telling].max()))
    # The slope across a patch must not count as contrast.
    squares, lines, _ = parabolas.T
    slope = (2 * squares * corners + lines) @ offsets.T + offsets**2 @ squares
    flat = patches[telling] - slope
    (floor, _), (top, highest) = _quantile(flat, _FLOOR), _quantile(flat, _TOP)
    levels, contrasts = floor + slope[np.arange(len(slope)), highest], top - floor

    ceiling = _ceiling(floors, spans, floors[telling], contrasts)
    plateaus = floors[(spans == 0) & (floors > ceiling)]
    places, bounds = corners + offsets[highest], (bottom, ceiling)
    return Survey(levels, contrasts, places, rough, bounds, max(plateaus.tolist(), default=None))


def _ceiling(
    floors: np.ndarray, spans: np.ndarray, backgrounds: np.ndarray, contrasts: np.ndarray
) -> float:
    """The level above which flat patches lie inside a large object.

    Shading passes through every level on its way up, but such an object leaves a gap.
    """
    high = float(np.quantile(backgrounds, 0.9))
    step = float(np.quantile(contrasts[backgrounds >= np.quantile(backgrounds, 0.8)], 0.75))
    if not step > 0:
        return math.inf
    heights = (floors - high) / step
    in_gap, past_it = np.histogram(heights, [0.25, 0.6, 1.6])[0]
    flat = spans[heights > 0.6] < step / 2
    is_object = 4 * in_gap <= past_it and 2 * flat.sum() > len(flat)
    return high + 0.4 * step if is_object else math.inf


def _telling(spans: np.ndarray) -> np.ndarray:
    return spans >= np.quantile(spans, 0.95) / MAX_GAIN


def _surround(patches: np.ndarray) -> float:
    """The level below which lies air or padding, if the objects sit in a sample within it."""
    floors, middles, tops = (_quantile(patches, share)[0] for share in (_FLOOR, 0.5, _TOP))
    telling = _telling(tops - floors)
    floors, middles, spans = floors[telling], middles[telling], (tops - floors)[telling]
    if len(floors) < 2 * _GROUPS:
        return -math.inf
    ordered, strays = np.sort(floors)[: 2 * len(floors) // 3], len(floors) // 30 + 1
    gaps = ordered[strays:] - ordered[:-strays]
    bottom = float(ordered[gaps.argmax()] + gaps.max() / 2)
    outer = floors <= bottom
    if outer.all() or gaps.max() <= 0.4 * np.quantile(spans[~outer], 0.5):
        return -math.inf
    # A rim is a step, with few values on the way; and its patches are often mostly sample,
    # unlike those of a dimmer frame.
    edges = bottom + gaps.max() * np.array([-0.75, -0.25, 0.25])
    below, on_the_way = np.histogram(patches[~np.isnan(patches)], edges)[0]
    is_step = 4 * on_the_way < below
    return bottom if is_step and np.mean(middles[outer] > bottom) > 0.25 else -math.inf


def level_and_gain(surveys: Sequence[Survey]) -> tuple[float, float]:
    """The typical level, and g such that contrast goes with 1 + g × (background - level).

    g is 0 unless the two clearly lie on a line.
    """
    levels = np.concatenate([found.levels for found in surveys])
    contrasts = np.concatenate([found.contrasts for found in surveys])
    order = np.argsort(levels, kind="stable")
    level = float(levels[order[len(order) // 2]])
    if len(order) < 2 * _GROUPS:
        return level, 0.0
    # A strong object for each group of like levels, since some patches only graze theirs.
    groups = np.array_split(order, _GROUPS)
    chosen = [g[np.argsort(contrasts[g], kind="stable")[3 * len(g) // 4]] for g in groups]
    gain = _relative_slope(levels[chosen] - level, contrasts[chosen], 0.9)
    return level, gain or _relative_slope(levels - level, contrasts, 0.8)


def _relative_slope(x: np.ndarray, y: np.ndarray, least_correlation: float) -> float:
    """Of a line through the points, against its height at 0. It is 0 if they stray from it."""
    if not np.ptp(y) or (span := float(np.ptp(x))) <= 0.03 * y.max():
        return 0.0
    x, y = x / span, y / y.max()
    slope, middle = np.polyfit(x, y, 1)
    clear = abs(np.corrcoef(x, y)[0, 1]) >= least_correlation and middle > 0
    return float(slope / middle) / span if clear else 0.0


def fading(found: Survey) -> Trend | None:
    """The logarithm of the relative contrast, which shows fading where a black background cannot.

    None unless the trend explains nearly all, for objects may differ in their own right.
    """
    if not found.contrasts.min() > 0:
        return None
    logs = np.log(found.contrasts / np.quantile(found.contrasts, 0.5))
    parabolas, errors = _parabolas(found.places, logs)
    kept = errors <= np.quantile(errors, 0.9)
    if logs[kept].std() <= max(4 * np.sqrt(np.mean(errors[kept] ** 2)), 0.05):
        return None
    return Trend(parabolas, -math.log(MAX_GAIN), math.log(MAX_GAIN))


def _parabolas(places: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A fit that leaves out its worst tenth, and its errors. It is flat if the values are few."""
    axes = [axis for axis in range(places.shape[1]) if np.ptp(places[:, axis]) > 0.5]
    axes = axes if len(values) >= _PATCHES_A_TERM * (2 * len(axes) + 1) else []
    terms = np.column_stack([places[:, axes] ** 2, places[:, axes], np.ones(len(places))])
    kept = np.ones(len(values), bool)
    for _ in range(3):
        weights = np.linalg.pinv(terms[kept]) @ values[kept]
        errors = np.abs(values - terms @ weights)
        kept = errors <= np.quantile(errors, 0.9)
    parabolas = np.zeros((places.shape[1], 3))
    parabolas[axes, :2] = weights[:-1].reshape(2, -1).T
    parabolas[0, 2] = weights[-1]
    return parabolas, errors


def _quantile(patches: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Each patch's value at this quantile, and which of its voxels has it."""
    usable = np.count_nonzero(~np.isnan(patches), 1)
    values = np.sort(patches, 1)[np.arange(len(patches)), (usable * share).astype(int)]
    return values, (patches == values[:, None]).argmax(1)
