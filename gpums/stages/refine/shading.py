"""From a sample of voxels to a smooth field of shading: uneven light, beam hardening or drift.

Within one phase, flat voxels differ only by noise and shading. So the field is a polynomial that
mean shift draws to the densest sheet of flat voxels: each step is a fit with Gaussian weights on
the residuals, which narrow as it goes.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpums.base.arrays import MemoryArray
from gpums.blocks.sample import scattered
from gpums.stages.refine.neighbours import Neighbours, quantiles

_DEGREE = 6  # across a slice; along Z it is 2
_POWERS = sorted(((y, x) for y in range(_DEGREE + 1) for x in range(_DEGREE + 1 - y)), key=sum)
_PARABOLA, _QUARTIC = 2 + 6, 2 + 15  # the terms up to second and fourth order: the fit starts stiff
_POINTS = 1 << 11, 1 << 12  # in a small image and in a large one
_FEWEST_POINTS = 100
_FLAT_SHARE = 0.6
_WIDE, _NARROW = 0.15, 0.06  # the first and the last kernel width, in contrasts
_NARROWING = (0, 0, 0, 0, 0, 0.3, 0.6, 1, 1)  # at each step
_PARABOLA_STEPS, _QUARTIC_STEPS = 3, 5
_SECOND_PHASE = 0.15  # the share of flat voxels that is worth a fit of its own
_SLIGHT = 0.05  # in contrasts: a field that spreads less is left
_CLEAR = 1.5  # and so is one that spreads less than this, relative to what it leaves
_GAP = 3.5  # peaks over a valley, among the values on a sheet
_SHARPER = 0.2  # the entropy that a correction must remove
_RIDGE = 1e-5
MAX_GAIN = 4.0  # contrast is stretched by at most this


class Field(NamedTuple):
    """How far a phase is above `level`, by place. Places run from -1 to 1 along each axis."""

    coefficients: np.ndarray  # of z, z², and then `_POWERS`
    low: float
    high: float  # it stays within what the sample showed
    level: float

    def at(self, xp: ModuleType, z: np.ndarray, y: np.ndarray, x: np.ndarray) -> MemoryArray:
        """At places that broadcast. Elementwise operations round alike on any tile and device."""
        by_power = np.zeros((_DEGREE + 1, _DEGREE + 1))
        by_power[tuple(np.transpose(_POWERS))] = self.coefficients[2:]
        rows = xp.asarray(np.polynomial.polynomial.polyval(y, by_power).astype(np.float32))
        plane, columns = rows[-1], xp.asarray(x.astype(np.float32))
        for power in reversed(range(_DEGREE)):
            plane = plane * columns
            plane += rows[power]
        drift = (self.coefficients[0] + self.coefficients[1] * z) * z
        field = plane + xp.asarray(drift.astype(np.float32))
        return xp.clip(field, np.float32(self.low), np.float32(self.high), out=field)

    def moved_to(self, level: float) -> "Field":
        rise, coefficients = self.level - level, self.coefficients.copy()
        coefficients[2] += rise
        return Field(coefficients, self.low + rise, self.high + rise, level)


class Sheet(NamedTuple):
    """A field, and the flat voxels that lie on it."""

    field: Field
    spread: float  # of the field among them
    residual: float  # and what it leaves
    width: float  # of the last kernel
    contrast: float  # about the height of the image's strong edges


@dataclass(frozen=True)
class Shading:
    """Each voxel becomes level + (value - level - field) / (1 + gain × field).

    The field comes from the image at hand: that of the phase that is about at `level`.
    """

    level: float
    gain: float
    reach: float  # how far from `level` the fitted image had that phase

    def field_among(self, sheets: Iterable[Sheet]) -> Field | None:
        """A phase near the level or else, as in a dark corner of the image, one within reach."""
        distances = [(abs(sheet.field.level - self.level), sheet) for sheet in sheets]
        near = [(far, sheet) for far, sheet in distances if far <= _WIDE * sheet.contrast]
        for far, sheet in (*sorted(near, key=lambda each: each[0]), *distances):
            if far <= self.reach + _WIDE * sheet.contrast:
                return sheet.field.moved_to(self.level)
        return None  # the phase is absent, and another must not be moved to its level

    def removed_from(self, sample: Neighbours, field: Field | None) -> Neighbours:
        if field is None:
            return sample
        return sample.with_patches(self.corrected(np, sample.patches, field.at(np, *sample.grid())))

    def corrected(self, xp: ModuleType, values: MemoryArray, field: MemoryArray) -> MemoryArray:
        values = values - field
        if self.gain:
            contrast = field * np.float32(self.gain)
            contrast += np.float32(1)
            values -= np.float32(self.level)
            values /= xp.maximum(contrast, np.float32(1 / MAX_GAIN), out=contrast)
            values += np.float32(self.level)
        return values


def plan_shading(sample: Neighbours, sheets: Iterable[Sheet]) -> Shading | None:
    """The correction that sharpens the sample's histogram most, if any does so clearly."""
    best, chosen = _SHARPER, None
    for sheet in sheets:
        if sheet.spread <= max(_SLIGHT * sheet.contrast, _CLEAR * sheet.residual):
            continue
        points = _points(sample)
        values = sample.light[0][points]
        level, field = sheet.field.level, sheet.field.at(np, *sample.places(points))
        # Light adds, or it multiplies what lies above zero or above the darkest phase.
        floors = [-sample.origin, *quantiles(values, 0.02)]
        gains = [1 / (level - floor) for floor in floors if level - floor > -sheet.field.low]
        reach = float(max(-sheet.field.low, sheet.field.high))
        before = _entropy(values, sheet.width)
        for shading in (Shading(float(level), float(gain), reach) for gain in (0, *gains)):
            gain = before - _entropy(shading.corrected(np, values, field), sheet.width)
            if gain > best:
                best, chosen = gain, shading
    return chosen


def _points(sample: Neighbours) -> np.ndarray:
    return scattered(len(sample), min(len(sample), max(len(sample) // 8, _POINTS[0]), _POINTS[1]))


def _entropy(values: np.ndarray, width: float) -> float:
    """Of the histogram under a triangular kernel of about this width."""
    counts = np.bincount(((values - values.min()) / (width / 2)).astype(np.intp))
    shares = np.convolve(counts, [1, 2, 3, 2, 1]) / (9 * len(values))
    return float(-shares @ np.log(np.maximum(shares, 1e-12)))


def _terms(places: np.ndarray, count: int | None) -> np.ndarray:
    z, powers = places[0], [np.ones((2, places.shape[1]))]
    for _ in range(_DEGREE):
        powers.append(powers[-1] * places[1:])
    return np.array(
        [z, z * z, *(powers[i][0] * powers[j][1] for i, j in _POWERS[: count and count - 2])]
    )


def find_sheets(sample: Neighbours) -> Iterator[Sheet]:
    """The fields of the one or two commonest phases, in that order."""
    if not sample.has_structure:
        return
    points = _points(sample)
    raw, values, slopes = (each[points] for each in (sample.points, *sample.light))
    shows = (slopes > 0) & (raw > raw.min()) & (raw < raw.max())  # clipped voxels show no shading
    if np.count_nonzero(shows) < _FEWEST_POINTS:
        return
    typical, limit = quantiles(slopes[shows], _FLAT_SHARE / 2, _FLAT_SHARE)
    contrast, noise = 3 * quantiles(slopes, 0.98)[0], 2.2 * typical / math.sqrt(sample.ndim)
    wide, narrow = (max(share * contrast, 2 * noise) for share in (_WIDE, _NARROW))
    flat = shows & (slopes <= limit)
    places = sample.places(points[flat])
    trend, tilt = _trend(sample, points[flat], places, wide)
    values, left = values[flat] - tilt, np.ones(len(tilt), bool)
    for _ in range(2):
        if left.mean() < _SECOND_PHASE:
            return
        offsets = values - (start := _densest(values[left], wide))
        left &= np.abs(offsets) > wide
        is_even = offsets[np.abs(offsets) < 2 * wide].std() < _SLIGHT * contrast and not trend.any()
        least = 0 if trend.any() else _SLIGHT * contrast / 3
        if is_even or not (found := _drawn_to(offsets, places, wide, narrow, least)):
            yield Sheet(Field(np.zeros(2 + len(_POWERS)), 0, 0, start), 0, 0, narrow, contrast)
            continue
        coefficients, field = found
        on = np.abs(offsets - field) < 2 * narrow
        left &= ~on
        if on.sum() >= _FEWEST_POINTS and not _has_gap((offsets + tilt)[on]):
            residual, field = (offsets - field)[on].std(), (field + tilt)[on]
            coefficients[:_PARABOLA] += trend
            moved = Field(coefficients, field.min(), field.max(), start).moved_to(
                start + field.mean()
            )
            yield Sheet(moved, field.std(), residual, narrow, contrast)


def _densest(values: np.ndarray, reach: float) -> float:
    ordered = np.sort(values[::4])
    first, stop = (
        ordered.searchsorted(ordered - reach),
        ordered.searchsorted(ordered + reach, "right"),
    )
    densest = (stop - first).argmax()
    return float(ordered[(first[densest] + stop[densest]) // 2])


def _trend(
    sample: Neighbours, points: np.ndarray, places: np.ndarray, least: float
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients and values of the tilted plane that fits the slopes at flat points.

    It is where the fit starts, as strong shading mixes the phases' values. 0 unless it is clear.
    """
    coefficients = np.zeros(_PARABOLA)
    for axis, term in zip(sample.axes[::-1], (3, 4, 0), strict=False):
        rises = sample.rises(points, axis) * sample.shape[axis] / 2
        if abs(rise := rises.mean()) > max(least, 5 * rises.std() / len(rises) ** 0.5):
            coefficients[term] = rise
    return coefficients, coefficients[[0, 4, 3]] @ places


def _has_gap(values: np.ndarray) -> bool:
    """Whether a field has jumped from one phase to another. Shading passes through every value."""
    low, high = quantiles(values, 0.02, 0.98)
    counts = np.bincount(((values - low) / (high - low or 1) * 7).clip(0, 7).round().astype(int))
    peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    return bool((peaks > _GAP * counts).any())


def _drawn_to(
    values: np.ndarray, places: np.ndarray, wide: float, narrow: float, least: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """The coefficients of the polynomial that mean shift reaches from 0, and its values.

    None if a parabola spreads by less than `least`.
    """
    field, terms = np.zeros(len(values)), _terms(places, _PARABOLA)
    for step, progress in enumerate(_NARROWING):
        if step == _PARABOLA_STEPS:
            if field[np.abs(values - field) < 2 * wide].std() < least:
                return None
            every = _terms(places, None)
        if step >= _PARABOLA_STEPS:
            terms = every[: _QUARTIC if step < _QUARTIC_STEPS else None]
        width = wide * (narrow / wide) ** progress
        weights = np.exp(-0.5 * np.minimum(np.abs(values - field) / width, 10) ** 2)
        weighted = terms * weights
        normal = weighted @ terms.T + _RIDGE * weights.sum() * np.eye(len(terms))
        coefficients = np.linalg.solve(normal, weighted @ values)
        field = coefficients @ terms
    return coefficients, field
