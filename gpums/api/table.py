"""The class table: a row for each time point, channel and class."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpums.io.image import Image
from gpums.io.writers.units import SYMBOLS
from gpums.model.model import Model
from gpums.report.tables import Row
from gpums.stages.grey.fit import LevelFit
from gpums.stages.pipeline import Fit

TABLE_AXES = "TC"
_NUMBERS = ("mode", "low", "high", "volume", "share_low", "share_high")


def fitted_counts(model: Model, fit_letters: str) -> tuple[np.ndarray, str]:
    """The fit's own voxel counts, by those of the table's axes that it has, and those axes."""
    axes = "".join(axis for axis in TABLE_AXES if axis in fit_letters)
    return np.einsum(f"{fit_letters}K->{axes}K", model.counts), axes


def class_rows(
    model: Model,
    fit_letters: str,
    counts: np.ndarray,
    axes: str,
    image: Image | None,
    own_range: bool,
) -> list[Row]:
    """`counts` is indexed by `axes` and the class. Volumes need a calibrated `image`.

    Unless the counted voxels are those of the fit (`own_range`), the outer classes are open-ended.
    """
    size, unit = (image and image.voxel_size) or (None, None)
    volumes = counts * (size or 0)
    if image and axes.endswith("Z"):  # its slices differ in volume
        size, unit, axes = image.slice_volumes[0], image.units.get("X"), axes[:-1]
        counts, volumes = counts.sum(-2), image.slice_volumes @ counts
    power = len(image.measured_axes) if image else 0
    unit = f"{SYMBOLS.get(unit) or unit or 'unit'}^{power}" if size else None
    names = (image.channel_names if image else ()) or model.channel_names
    fits, rows = np.fromiter(model.fits, object).reshape(model.fit_shape), []
    for index in np.ndindex(*counts.shape[:-1]):
        at = dict(zip(axes, index, strict=True))
        here = fits[(*(at.get(axis, slice(None)) for axis in fit_letters), ...)].ravel()
        place = {"time": at.get("T"), "channel": at.get("C")}
        place["channel_name"] = names[at["C"]] if "C" in at and at["C"] < len(names) else None
        total = int(counts[index].sum())
        ranges = _share_ranges(here.tolist(), counts[index] / max(total, 1))
        for number, extent in enumerate(_extents(here.tolist(), own_range)):
            voxels = int(counts[index][number])
            amounts = {"voxels": voxels, "share": voxels / total if total else 0.0}
            volume = {"volume": size and float(volumes[index][number]), "unit": unit}
            rows.append(place | {"class": number + 1} | extent | amounts | volume | ranges[number])
    return rows


def _share_ranges(fits: Sequence[Fit], shares: np.ndarray) -> list[Row]:
    """Each class's share with its thresholds at the inner and the outer end of their uncertainty.

    Of other voxels than the fitted ones, the same part of each class is taken to be in doubt.
    """
    fits = [fit.completed() for fit in fits if fit.counts.any()]
    known = [fit for fit in fits if isinstance(fit, LevelFit) and fit.margins is not None]
    if not known or len(known) < len(fits):
        return [{"share_low": None, "share_high": None}] * len(shares)
    fitted, doubtful = np.zeros(len(shares)), np.zeros((len(shares) + 1, 2))
    for fit in known:
        fitted[: len(fit.counts)] += fit.counts
        doubtful[1 : len(fit.counts)] += np.reshape(fit.margins or (), (-1, 2)) * fit.counts.sum()
    up, down = np.minimum([doubtful[1:, 0], doubtful[:-1, 1]] / fitted.clip(1), 1) * shares
    lows = (shares - up - down).clip(0).tolist()
    highs = (shares + np.append(0, up[:-1]) + np.append(down[1:], 0)).clip(0, 1).tolist()
    return [{"share_low": low, "share_high": high} for low, high in zip(lows, highs, strict=True)]


def _extents(fits: Sequence[Fit], own_range: bool) -> Iterator[Row]:
    """Each class's mode and limits. Where fits drift, their mean mode and widest limits."""
    for number in range(max(len(fit.counts) for fit in fits)):
        having = [fit for fit in fits if number < len(fit.counts)]
        having = [fit for fit in having if fit.counts[number]] or having
        weights = [max(fit.counts[number], 1) for fit in having]
        mode = having[0].modes[number]
        if len(having) > 1:
            mode = np.average([fit.modes[number] for fit in having], 0, weights)
        lows, highs = zip(*(_limits(fit, number, own_range) for fit in having), strict=True)
        yield {
            "mode": None if np.isnan(mode).any() else mode.tolist(),
            "low": None if None in lows else min(lows),
            "high": None if None in highs else max(highs),
        }


def _limits(fit: Fit, number: int, own_range: bool) -> tuple[Any, Any]:
    if fit.thresholds is None:
        return None, None
    lowest, highest = fit.range if own_range and fit.range else (None, None)
    low, high = [None, *fit.thresholds.tolist(), None][number : number + 2]
    if fit.dtype and np.dtype(fit.dtype).kind != "f":
        lowest, highest = (
            int(end) if isinstance(end, int | float) else None for end in (lowest, highest)
        )
        low = None if low is None else math.floor(low) + 1
        high = None if high is None else math.floor(high)
    return lowest if low is None else low, highest if high is None else high


def as_columns(rows: Sequence[Row]) -> dict[str, np.ndarray]:
    """The rows as a dict of columns. A missing number is NaN, and other missing cells are None."""
    columns = {}
    for name in rows[0]:
        cells = [row[name] for row in rows]
        if name in _NUMBERS and not any(isinstance(cell, list) for cell in cells):
            columns[name] = np.array([np.nan if cell is None else cell for cell in cells])
        elif all(isinstance(cell, int | float) for cell in cells):
            columns[name] = np.array(cells)
        else:
            columns[name] = np.fromiter(cells, object, len(cells))
    return columns
