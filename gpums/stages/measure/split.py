"""A phase in; out, its objects cut apart at their necks.

This is the watershed of the distance to the phase's edge. Each voxel climbs to a peak of that
distance, and a peak that rises only a little above the pass to a higher one is merged with it
(the dynamics of Grimaud, 1992). Ties go to the earlier voxel, so blocks do not matter.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpums.backend import Backend, to_host
from gpums.backend.runs import Runs, find_runs, flat_steps, neighbours
from gpums.base.arrays import Box, MemoryArray, Shape
from gpums.blocks.boxes import Part, Reach, box_shape, box_start, relative
from gpums.stages.measure.components import at_border
from gpums.stages.measure.numbering import (
    Graph,
    Numbering,
    Survey,
    drained,
    flat_indices,
    keeps_runs,
    roots_of,
    survey_of,
)
from gpums.stages.measure.phase import Phase, Selector
from gpums.stages.measure.seams import Face, seams_of

# Distances are in the voxel's shortest side. Each limit is tried until none is reached; beyond the
# last, all count as equal. By the number of axes.
LIMITS = {2: (32, 127), 3: (16, 32, 64)}
# A neck is cut if it is narrower than the smaller object by a voxel, which the grid alone does to a
# rod, plus this share of its radius.
_LEAST_SHARE = 0.02
_SHARE_AT_BORDER = 0.3  # there one wall of a slanting rod is out of sight, so it seems thicker
_SHAPELESS = {2: 28, 3: 113}  # voxels in a disc or ball that is 6 across
_RUN_OUT = 6  # voxels: paths that leave a block mostly meet by then, which leaves fewer pieces
_HIGHEST = (1 << 15) - 1
_INDEX_BITS = 47


class _TooThick(Exception):
    """A distance has reached the limit of this pass."""


def split_objects(
    phase: Phase, connectivity: int, min_size: float | None, sides: tuple[float, ...]
) -> Numbering:
    """`sides` are the voxel's, along Z, Y and X. With no `min_size`, crumbs are left out."""
    shortest = min(sides[-phase.ndim :])
    sides, limits = tuple(side / shortest for side in sides), LIMITS[phase.ndim]
    for limit in limits:
        finder = _Basins(phase.selector, phase.shape, connectivity, keeps_runs(phase), sides, limit)
        blocks = replace(phase.blocks(finder.halo), seconds_per_voxel=4e-8)
        if limit < limits[-1] and blocks.block_shape == (1, 1, *phase.shape[2:]):
            continue  # a whole frame needs no halo, so the last limit costs nothing
        landscape = _Landscape(phase)
        try:
            blocks.each(finder.survey, landscape.add)
        except _TooThick:
            continue
        break
    landscape.merge_shallow_peaks(finder.scale, max(sides[-phase.ndim :]))
    are_crumbs = partial(_are_crumbs, phase.ndim) if min_size is None else None
    return landscape.graph.numbered(blocks, finder, min_size or 1, are_crumbs=are_crumbs)


def _are_crumbs(ndim: int, sizes: np.ndarray) -> np.ndarray:
    """Too small to have a shape, and under a third as wide as the median object by volume."""
    if not len(sizes):
        return np.zeros(0, bool)
    median = np.quantile(sizes, 0.5, method="inverted_cdf", weights=sizes)
    return sizes < min(median / 3**ndim, _SHAPELESS[ndim])


class _Relief(NamedTuple):
    """A block's survey, in which a piece is all that climbs to one voxel."""

    survey: Survey | None  # None if a distance has reached a limit that is not the last
    depths: np.ndarray = np.empty(0)  # of that voxel; the highest peak has the least
    passes: np.ndarray = np.empty(0)  # two pieces and the height between them


class _Landscape:
    def __init__(self, phase: Phase) -> None:
        self.graph = Graph(phase)
        self.depths: list[np.ndarray] = []
        self.passes: list[np.ndarray] = []

    def add(self, box: Box, relief: _Relief) -> None:
        if relief.survey is None:
            raise _TooThick
        self.depths.append(relief.depths)
        self.passes.append(relief.passes + np.array([self.graph.count, self.graph.count, 0]))
        self.graph.add(box, relief.survey)

    def merge_shallow_peaks(self, scale: int, longest_side: float) -> None:
        depths, passes = drained(self.depths), drained(self.passes)
        if not len(passes):
            return
        from gpums.backend.forest import merge

        pairs = roots_of(np.concatenate(self.graph.links), depths)[passes[:, :2]]
        ends = np.sort(depths[pairs], 1)
        order = np.lexsort((ends[:, 1], ends[:, 0], -passes[:, 2]))
        pairs, necks = pairs[order], np.sqrt(passes[order, 2] / scale)
        lower = merge(pairs, depths)[1]
        radii = np.sqrt((_HIGHEST - (depths[lower] >> _INDEX_BITS)) / scale)
        shape = self.graph.phase.shape
        tops = np.stack(np.unravel_index(depths[lower] % (1 << _INDEX_BITS), shape)[2:], 1)
        shares = np.where(at_border(tops, tops + 1, shape), _SHARE_AT_BORDER, _LEAST_SHARE)
        shallow = radii - necks < longest_side + shares * radii
        self.graph.links.append(pairs[shallow & (lower >= 0)])


class _Climbed(NamedTuple):
    heights: MemoryArray  # squared distances, scaled, with a rim of zeros
    peaks: MemoryArray
    box: Box  # where both lie in the frame
    tops: MemoryArray  # the voxels that the block and the layer round it climb to: one a piece


@dataclass(frozen=True)
class _Basins:
    selector: Selector
    shape: Shape
    connectivity: int
    keeps_runs: bool
    sides: tuple[float, ...]
    limit: int

    @property
    def last_limit(self) -> int:
        return LIMITS[3 if self.shape[2] > 1 else 2][-1]

    @property
    def scale(self) -> int:
        """The height of a distance of 1."""
        return _HIGHEST // self.last_limit**2

    @property
    def halo(self) -> Shape:
        return tuple(math.ceil(self.limit / side) + _RUN_OUT for side in self.sides)

    def runs(self, backend: Backend, box: Box, part: Part) -> Runs:
        climbed = self._climb(backend, box, part)
        return _runs_within(backend, climbed, box[2:])

    def survey(self, backend: Backend, box: Box, part: Part) -> _Relief:
        climbed = self._climb(backend, box, part)
        heights = to_host(climbed.heights.ravel()[climbed.tops]).astype(np.int64)
        if self.limit < self.last_limit and int(climbed.heights.max()) >= self._cap:
            return _Relief(None)
        runs = _runs_within(backend, climbed, box[2:])
        survey = survey_of(backend, box, part, self.shape, self.selector, runs)
        near = self._around(box, 1)
        # Both blocks know where the two layers at a seam climb to, which links their pieces.
        for seam, step in seams_of(box, self.shape, 1):
            places = zip(seam[0][2:], step, near, strict=True)
            layers = tuple(slice(at - 1, at + 1) if way else span for at, way, span in places)
            on_face = _runs_within(backend, climbed, layers)
            survey.faces[seam] = Face.of(on_face, on_face.pieces, 0)
        corner = (*box_start(box)[:2], *box_start(climbed.box))
        tops = to_host(climbed.tops).astype(np.int64)
        tops = flat_indices(tops, climbed.peaks.shape, corner, self.shape)
        return _Relief(
            survey if self.keeps_runs else survey._replace(runs=None),
            (_HIGHEST - heights) << _INDEX_BITS | tops,
            self._passes(backend, climbed, box),
        )

    @property
    def _cap(self) -> int:
        return self.scale * self.limit**2

    def _around(self, box: Box, margin: int) -> Box:
        return Reach(self.shape[2:], self.shape[2:], (margin,) * 3).box(box[2:])

    def _costs(self, axis: int, offsets: np.ndarray) -> np.ndarray:
        return np.round(self.scale * (offsets * self.sides[axis]) ** 2)

    def _steps(self, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        """Steps to all neighbours, and their floors.

        A step beyond `connectivity` must end so far inside that the voxels it passes are too.
        """
        steps = neighbours(3, shape)
        costs = sum(self._costs(axis, steps[:, axis]) for axis in range(3))
        floors = np.where(np.abs(steps).sum(1) > self.connectivity, costs, 0)
        return flat_steps(steps, shape), floors.clip(0, _HIGHEST).astype(np.uint16)

    def _heights(self, backend: Backend, part: Part, region: Box) -> MemoryArray:
        squares = self.selector.mask(backend, part) * np.uint16(self._cap)
        for axis in (0, 1, 2):
            if self.shape[2 + axis] > 1:
                costs = self._costs(axis, np.arange(self.limit + 1))
                squares = backend.spread_distance(
                    backend.asarray(squares), axis, costs[costs < self._cap].astype(np.uint16)
                )
            squares = squares[(slice(None),) * axis + (relative(region, part.box[2:])[axis],)]
        return squares

    def _climb(self, backend: Backend, box: Box, part: Part) -> _Climbed:
        xp, region = backend.xp, self._around(box, _RUN_OUT)
        rims = (int(self.shape[2] > 1), 1, 1)
        padded = tuple(slice(s.start - r, s.stop + r) for s, r in zip(region, rims, strict=True))
        heights = xp.zeros(box_shape(padded), np.uint16)
        heights[relative(region, padded)] = self._heights(backend, part, region)
        # The outermost voxels cannot see all their neighbours, so they stay.
        moving = relative(self._around(box, _RUN_OUT - 1), padded)
        peaks = backend.climb(heights, *self._steps(heights.shape), moving)
        _, tops = find_runs(backend.asarray(peaks[relative(self._around(box, 1), padded)]))
        used = xp.zeros(peaks.size, bool)
        used[tops] = True
        return _Climbed(heights, peaks, padded, xp.flatnonzero(used).astype(np.int32))

    def _passes(self, backend: Backend, climbed: _Climbed, box: Box) -> np.ndarray:
        """The highest pass between each two pieces, of the steps that start in the block."""
        xp, (heights, peaks, padded, tops) = backend.xp, climbed
        steps, floors = self._steps(heights.shape)
        flags, own = backend.find_saddles(heights, peaks, steps, floors), relative(box[2:], padded)
        flagged = xp.zeros(flags.shape, bool)
        flagged[own] = flags[own] > 0
        starts, ahead = xp.flatnonzero(flagged), xp.asarray(steps[len(steps) // 2 :])
        bits = flags.ravel()[starts][:, None] >> xp.arange(len(ahead), dtype=np.uint16)
        which, way = xp.nonzero(bits & np.uint16(1))
        ends = xp.stack([starts[which], starts[which] + ahead[way]], 1)
        pieces = np.sort(to_host(tops).searchsorted(to_host(peaks.ravel()[ends])), 1)
        levels = to_host(heights.ravel()[ends]).min(1).astype(np.int64)
        keys = pieces[:, 0] << 32 | pieces[:, 1]
        order = np.lexsort((-levels, keys))
        return np.column_stack([pieces, levels])[order[np.diff(keys[order], prepend=-1) > 0]]


def _runs_within(backend: Backend, climbed: _Climbed, box: Box) -> Runs:
    runs, tops = find_runs(backend.asarray(climbed.peaks[relative(box, climbed.box)]))
    pieces = backend.xp.searchsorted(climbed.tops, tops).astype(np.int32)
    return runs._replace(pieces=pieces, n_pieces=len(climbed.tops))
