"""The coordinates in which colours are compared."""

from typing import NamedTuple

import numpy as np

from gpums.backend.palettes import MAX_AXES
from gpums.method.points.cells import distinct
from gpums.stages.colour.separation import covariance
from gpums.stages.grey.inliers import level_spacing

_REACH = 1e4  # quartile ranges of a channel's distinct values; what lies beyond is clipped to it
_SMALLEST, _LARGEST = 1e-290, np.finfo(float).max / 4
_MOST_STRETCH = 1e30
_DOMINANCE = 2  # a channel may spread this many times more than another before it is tamed
_FEW_COLOURS = 16  # so few are labels, and their spacing is not a rounding step
_PALETTE = 256  # up to this many, each _REPEATS times over, are a picture saved with a palette
_REPEATS = 8
_MIN_STEPS = 3  # no channel is stretched as if it spread less than this many rounding steps


class Space(NamedTuple):
    """A colour x lies at (clip(x, low, high) - origin) @ basis."""

    low: np.ndarray
    high: np.ndarray
    origin: np.ndarray
    basis: np.ndarray
    unit: float  # in the values of the widest channel
    step: float  # to which the values are rounded, or 0
    fence: np.ndarray  # (2, channels): the few colours beyond it are outliers

    @classmethod
    def of(cls, colours: np.ndarray, least: int, *, balanced: bool) -> "Space":
        """If `balanced`, narrow channels are stretched so that a wide one does not drown them."""
        ordered = np.sort(colours.T.astype(np.result_type(colours, "f4"), order="C"), axis=1)
        ordered = ordered.astype(float).clip(-_LARGEST, _LARGEST)
        starts = [np.flatnonzero(np.r_[True, row[1:] != row[:-1]]) for row in ordered]
        levels = [row[own] for row, own in zip(ordered, starts, strict=True)]
        counts = [np.diff(own, append=len(colours)) for own in starts]
        lower, origin, upper = np.array(
            [row[[len(row) // 4, len(row) // 2, 3 * len(row) // 4]] for row in levels]
        ).T
        widths = np.where(upper > lower, upper - lower, (upper - lower).max() or 1)
        reach = _REACH * np.minimum(widths, _LARGEST / _REACH)
        low, high = origin - reach, origin + reach
        bottom, top = ordered[:, [least // 2, -1 - least // 2]].T.clip(low, high)
        fence = np.array([bottom - (top - bottom) / 4, top + (top - bottom) / 4])
        origin = origin.clip(bottom, top)
        inside = ordered.clip(bottom[:, None], top[:, None]) - origin[:, None]
        sizes = (top - bottom).clip(min=_SMALLEST)
        spreads = (inside / sizes[:, None]).std(1) * sizes
        step = _step(colours, min(map(_gap, levels, counts)), (top - bottom).max(), least)
        unit = max(float(spreads.max() or widths.max()), _SMALLEST)
        scales = np.full(len(levels), unit)
        if balanced:
            floored = np.where(top > bottom, np.maximum(spreads, _MIN_STEPS * step), unit)
            scales = np.minimum(floored, unit / _DOMINANCE) * _DOMINANCE
        scales = scales.clip(min=max(_SMALLEST, unit / _MOST_STRETCH))
        reach = _MOST_STRETCH * np.minimum(scales, _LARGEST / _MOST_STRETCH)  # squares stay finite
        low, high = np.maximum(low, origin - reach), np.minimum(high, origin + reach)
        space = cls(low, high, origin, np.diag(1 / scales), unit, step, fence)
        if len(levels) <= MAX_AXES:
            return space
        axes = np.linalg.eigh(covariance(space.place(space.inliers(colours))))[1]
        return space._replace(basis=space.basis @ axes[:, -MAX_AXES:])

    @property
    def grain(self) -> np.ndarray:
        steps = self.basis * self.step
        return steps.T @ steps

    def place(self, colours: np.ndarray) -> np.ndarray:
        return (self._columns(colours) - self.origin[:, None]).T @ self.basis

    def inliers(self, colours: np.ndarray) -> np.ndarray:
        columns = self._columns(colours)
        inside = ((columns >= self.fence[0, :, None]) & (columns <= self.fence[1, :, None])).all(0)
        return colours.compress(inside, 0) if inside.any() else colours

    def frame(self, metric: np.ndarray) -> np.ndarray:
        """As a fit keeps it, for prototypes at ``place(x) @ metric``."""
        return np.column_stack([self.low, self.high, self.origin, self.basis @ metric])

    def _columns(self, colours: np.ndarray) -> np.ndarray:
        return colours.T.astype(float, order="C").clip(self.low[:, None], self.high[:, None])


def _gap(levels: np.ndarray, counts: np.ndarray) -> float:
    return level_spacing(levels, counts) or np.inf


def _step(colours: np.ndarray, gap: float, span: float, least: int) -> float:
    """The spacing of the values that can occur: of a grid, or of a picture's palette."""
    some = colours[:: -(-len(colours) // (8 * _PALETTE))]
    if len(distinct(some, np.ones(len(some))).points) <= _PALETTE:
        palette, counts, _ = distinct(colours, np.ones(len(colours)))
        rare = counts < least
        strays = rare.sum() if counts[rare].sum() < least else 0
        if len(palette) - strays <= _FEW_COLOURS:
            return 0.0
        if len(palette) <= _PALETTE and len(colours) >= _REPEATS * len(palette):
            palette = palette.astype(float).clip(-_LARGEST, _LARGEST)
            gaps = np.abs(palette[:, None] - palette).max(2)
            np.fill_diagonal(gaps, np.inf)
            # A flat background is far from all else, and must not outvote the picture on it.
            votes = counts.clip(max=np.sort(counts)[-_FEW_COLOURS // 2])
            typical = np.quantile(gaps.min(1), 0.75, weights=votes, method="inverted_cdf")
            return float(min(typical, span) / 2)  # a grid's comb needs more smoothing
    return float(min(gap, max(span / _FEW_COLOURS, colours.dtype.kind != "f")))
