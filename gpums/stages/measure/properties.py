"""Numbered objects in; out, their positions, axes and grey values, as arrays with an entry each.

Blocks give whole numbers or extremes, so the order in which they are added does not matter.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpums.backend import Backend, to_host
from gpums.backend.runs import HIGH, LIMB, LOW, PRODUCTS, SUMS, VOXELS, Runs
from gpums.base.arrays import Array, Box, MemoryArray
from gpums.blocks.boxes import Input, Part, box_start, relative, steps
from gpums.stages.measure.components import at_border
from gpums.stages.measure.grid import Grid
from gpums.stages.measure.numbering import Numbering
from gpums.stages.measure.phase import Selector

_PAIRS = np.triu_indices(3)  # the axes of PRODUCTS
_ROWS_AT_A_TIME = 1 << 16


class Geometry(NamedTuple):
    """Positions have a row for each of Z, Y and X."""

    voxels: np.ndarray
    low: np.ndarray
    high: np.ndarray  # one past the last voxel
    centroids: np.ndarray  # in units of length, from the first voxel's centre
    touches_border: np.ndarray  # of the image, or of the voxels that were left out


def geometry_of(objects: Numbering, grid: Grid) -> Geometry:
    count, phase = len(objects), objects.phase
    voxels, touches = np.zeros(count, np.int64), np.zeros(count, bool)
    high, totals = np.zeros((3, count), np.int64), np.zeros((3, count), np.int64)
    low = np.full((3, count), max(phase.shape), np.int64)

    def receive(
        box: Box, rows: np.ndarray, pieces: np.ndarray, found: tuple[np.ndarray, np.ndarray]
    ) -> None:
        sums = found[0][pieces]
        if not (held := sums[:, VOXELS] > 0).all():  # a basin may lie beside the block
            rows, sums, pieces = rows[held], sums[held], pieces[held]
        np.add.at(voxels, rows, sums[:, VOXELS])
        for axis, start in enumerate(box_start(box)[2:]):
            np.minimum.at(low[axis], rows, sums[:, LOW][:, axis] + start)
            np.maximum.at(high[axis], rows, sums[:, HIGH][:, axis] + start)
            np.add.at(totals[axis], rows, sums[:, SUMS][:, axis] + start * sums[:, VOXELS])
        touches[rows[found[1][pieces]]] = True

    around = [Input(phase.labels, (0, 0, 1, 1, 1))] if objects.any_left_out else []
    objects.each(partial(_positions, phase.selector), receive, *around)
    centroids = totals.view(np.float64)  # in place, since there may be many
    for axis, side in enumerate(grid.sides):
        centroids[axis] = totals[axis] / voxels * side
    return Geometry(voxels, low, high, centroids, touches | at_border(low.T, high.T, phase.shape))


def _positions(
    selector: Selector,
    backend: Backend,
    box: Box,
    runs: Runs,
    numbers: np.ndarray,
    labels: Part,
    around: Part | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each piece's sums, and whether it shares a face with a voxel that was left out."""
    xp, touches = backend.xp, np.zeros(runs.n_pieces, bool)
    if around and runs.n_pieces and (left_out := selector.left_out(around)) is not None:
        near = xp.zeros(left_out.shape, bool)
        for before in [(slice(None),) * axis for axis in range(3)]:
            near[(*before, slice(1, None))] |= left_out[(*before, slice(-1))]
            near[(*before, slice(-1))] |= left_out[(*before, slice(1, None))]
        places = xp.flatnonzero((near & ~left_out)[relative(box, around.box)[2:]]).astype(np.int32)
        ended = xp.searchsorted(runs.stops, places, "right")
        inside = xp.searchsorted(runs.starts, places, "right") > ended
        touches[to_host(runs.pieces[ended[inside]])] = True
    return to_host(backend.sum_runs(runs, SUMS.stop)), touches


def axis_lengths(objects: Numbering, geometry: Geometry, grid: Grid) -> np.ndarray:
    """Of the ellipsoid or ellipse with the same second moments: a row an axis, longest first."""
    moments = np.zeros((9, len(objects)), np.int64)

    def receive(box: Box, rows: np.ndarray, pieces: np.ndarray, found: np.ndarray) -> None:
        # About the middle of the bounding box, where the sums are smallest.
        middles = (geometry.low[:, rows] + geometry.high[:, rows]) // 2
        shifts, sums = np.array(box_start(box)[2:])[:, None] - middles, found[pieces].T
        firsts, (a, b) = sums[SUMS] + sums[VOXELS] * shifts, _PAIRS
        seconds = sums[PRODUCTS] + shifts[a] * firsts[b] + shifts[b] * sums[SUMS][a]
        for total, part in zip(moments, (*firsts, *seconds), strict=True):
            np.add.at(total, rows, part)

    objects.each(_moments, receive)
    ndim, edges = grid.ndim, np.array(grid.basis)
    lengths = np.empty((ndim, len(objects)))
    for some in steps(slice(0, len(objects)), _ROWS_AT_A_TIME):
        means, (a, b) = moments[:, some] / geometry.voxels[some], _PAIRS
        spreads = np.empty((means.shape[1], 3, 3))
        spreads[:, a, b] = spreads[:, b, a] = (means[3:] - means[a] * means[b]).T
        variances = np.linalg.eigvalsh(edges.T @ spreads[:, -ndim:, -ndim:] @ edges)
        lengths[:, some] = np.sqrt(4 * (ndim + 2) * variances.clip(0)).T[::-1]
        widest = (geometry.high[:, some] - geometry.low[:, some]).max(0) / 2
        lengths[:, some][:, geometry.voxels[some] * widest**2 >= 2.0**63] = np.nan  # overflow
    return lengths


def _moments(backend: Backend, box: Box, runs: Runs, *_: object) -> np.ndarray:
    return to_host(backend.sum_runs(runs, PRODUCTS.stop))


def intensities(objects: Numbering, image: Array) -> dict[str, np.ndarray]:
    """The mean, least, greatest and standard deviation of the finite values; NaN if none is."""
    count = len(objects)
    least, greatest = np.full(count + 1, np.inf), np.full(count + 1, -np.inf)
    totals = [np.zeros(count, np.int64) for _ in range(5)]

    def widen(box: Box, rows: np.ndarray, pieces: np.ndarray, found: np.ndarray) -> None:
        np.minimum.at(least, rows, found[pieces, 0])
        np.maximum.at(greatest, rows, found[pieces, 1])

    def add(box: Box, rows: np.ndarray, pieces: np.ndarray, found: np.ndarray) -> None:
        for total, part in zip(totals, found[pieces].T, strict=True):
            np.add.at(total, rows, part)

    objects.each(_ranges, widen, Input(image))
    # Values are summed as fractions of a power of two that spans their object's range. The last
    # entry serves pieces that are in no object.
    is_empty = least > greatest
    least[is_empty] = greatest[is_empty] = 0
    exponents = np.frexp(greatest / 2 - least / 2)[1].clip(-1000, 1022) + 1

    def scales(rows: np.ndarray) -> np.ndarray:
        return np.stack([least[rows], np.ldexp(1.0 * ~is_empty[rows], -exponents[rows])], 1)

    objects.each(_sums, add, Input(image), given=scales)
    least[is_empty] = greatest[is_empty] = np.nan
    means, spreads = totals[1].view(np.float64), totals[3].view(np.float64)  # in place
    for some in steps(slice(0, count), _ROWS_AT_A_TIME):
        voxels = totals[0][some].clip(1)
        mean, square = (
            (totals[k][some] + totals[k + 1][some] / LIMB) / LIMB / voxels for k in (1, 3)
        )
        means[some] = least[some] + np.ldexp(mean, exponents[some])
        spreads[some] = np.ldexp(np.sqrt((square - mean**2).clip(0)), exponents[some])
    spreads[is_empty[:-1]] = np.nan
    return {"mean": means, "min": least[:-1], "max": greatest[:-1], "std": spreads}


def _floats(backend: Backend, image: Part) -> MemoryArray:
    values = image.values[0, 0]
    return backend.asarray(values, "f4" if np.can_cast(values.dtype, "f4") else "f8")


def _ranges(
    backend: Backend, box: Box, runs: Runs, numbers: np.ndarray, labels: Part, image: Part
) -> np.ndarray:
    return to_host(backend.range_of_values(runs, _floats(backend, image)))


def _sums(
    backend: Backend, box: Box, runs: Runs, scales: np.ndarray, labels: Part, image: Part
) -> np.ndarray:
    return to_host(backend.sum_values(runs, _floats(backend, image), backend.asarray(scales)))
