"""Colours that lie along a line are grey levels in all but name, and get the grey rule.

It finds what mean shift alone cannot, such as faint ink as a shoulder on the paper's peak.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpums.backend import Backend
from gpums.blocks.voxels import Voxels
from gpums.method.bandwidth import CCA, Bandwidth
from gpums.stages.colour.colours import Regions
from gpums.stages.colour.separation import covariance, mean, members
from gpums.stages.colour.space import Space
from gpums.stages.grey.solve import fit_levels
from gpums.stages.options import Options

_THIN = 0.94  # of the variance along one axis: the colours are four times as long as wide
_OVERLAP = 0.03  # of the smaller of two classes, that a threshold on the line may get wrong
_OFF_LINE = 3  # standard deviations
_MAIN_SHARE = 0.8
_FEWEST_LEVELS = 17  # the grey rule takes fewer for labels, each a class of its own
_FINEST_STEP = 1e-5  # of the spread; a finer rounding leaves no comb in a histogram


class Line(NamedTuple):
    axis: np.ndarray  # a unit vector in the space, from dark to bright
    on_line: np.ndarray  # for each class


def find_line(
    space: Space, points: np.ndarray, classes: np.ndarray, must_be_thin: bool
) -> Line | None:
    """The line that all the classes lie on, or all but a few small ones such as a red stamp.

    Unless it `must_be_thin`, a single class is looked at along its main axis whatever its shape.
    """
    groups = [points.take(own, 0) for own in members(classes)]
    axis, share = _main_axis(space, points)
    if (share >= _THIN or (len(groups) == 1 and not must_be_thin)) and _in_order(groups, axis):
        return Line(axis, np.ones(len(groups), bool))
    largest = max(groups, key=len)
    axis, _ = _main_axis(space, largest)
    across = np.eye(len(axis)) - np.outer(axis, axis)
    offsets = (np.array([mean(group) for group in groups]) - mean(largest)) @ across
    on_line = (offsets**2).sum(1) <= _OFF_LINE**2 * np.trace(across @ covariance(largest))
    groups = [group for group, kept in zip(groups, on_line, strict=True) if kept]
    if on_line.all() or sum(map(len, groups)) < _MAIN_SHARE * len(points):
        return None
    axis, share = _main_axis(space, np.vstack(groups))
    return Line(axis, on_line) if share >= _THIN and _in_order(groups, axis) else None


def _main_axis(space: Space, points: np.ndarray) -> tuple[np.ndarray, float]:
    variances, axes = np.linalg.eigh(covariance(points))
    axis = axes[:, -1] * (1 if (space.basis @ axes[:, -1]).sum() >= 0 else -1)
    return axis, variances[-1] / (variances.sum() or 1)


def _in_order(groups: Sequence[np.ndarray], axis: np.ndarray) -> bool:
    """Whether thresholds along the axis tell the groups apart."""
    for lower, upper in pairwise(sorted((np.sort(group @ axis) for group in groups), key=np.mean)):
        strays = int(_OVERLAP * min(len(lower), len(upper)))
        if lower[-1 - strays] >= upper[strays]:
            return False
    return True


def cut_line(
    backend: Backend, space: Space, rows: Sequence[np.ndarray], axis: np.ndarray, options: Options
) -> list[tuple[Regions, Bandwidth]] | None:
    """The grey rule on each row's points, or None if they have too few levels for it."""
    to_grey = 1 / np.abs(space.basis @ axis).sum()  # a weighted mean of the channels
    rounded = space.step > _FINEST_STEP * space.unit
    scale = to_grey / space.step if rounded else 1.0
    levels = np.full((len(rows), max(map(len, rows))), np.nan)
    for row, points in zip(levels, rows, strict=True):
        row[: len(points)] = points @ axis * scale
    levels = levels.round() if rounded else levels
    if len(np.unique(levels[np.isfinite(levels)])) < max(options.n_classes or 0, _FEWEST_LEVELS):
        return None
    bandwidth = options.bandwidth
    given = bandwidth if isinstance(bandwidth, CCA) else bandwidth / space.unit * scale
    fits = fit_levels(
        [Voxels(levels, fit_axes=(0,), device=backend.name)],
        Options(n_classes=options.n_classes, bandwidth=given),
    )
    return [
        (
            _regions(axis, (np.floor(fit.thresholds) + 0.5 if rounded else fit.thresholds) / scale),
            Bandwidth((fit.bandwidth or np.nan) / scale, fit.gamma, fit.sweep),
        )
        for fit in fits
    ]


def _regions(axis: np.ndarray, thresholds: np.ndarray) -> Regions:
    """A prototype on each side of each threshold, as its mirror image."""
    cuts = np.unique(thresholds)
    if not len(cuts):
        return Regions(axis[:, None], np.zeros((1, 1)), np.zeros(1, int))
    aside = np.diff(cuts).min(initial=1) / 4
    places = np.column_stack([cuts - aside, cuts + aside]).reshape(-1, 1)
    return Regions(axis[:, None], places, np.searchsorted(thresholds, places[:, 0]))
