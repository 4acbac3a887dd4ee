"""A phase in; out, its connected objects, or the phase with its holes filled."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpums.backend import Backend, to_host
from gpums.backend.runs import HIGH, LOW, SUMS, VOXELS, Runs, find_runs
from gpums.base.arrays import Box, MemoryArray, Shape
from gpums.blocks.boxes import Part, box_start
from gpums.stages.measure.numbering import Graph, Numbering, Survey, keeps_runs, paint, survey_of
from gpums.stages.measure.phase import Phase, Selector
from gpums.stages.measure.seams import Face, seams_of


def connected_objects(phase: Phase, connectivity: int, min_size: float) -> Numbering:
    finder = _Components(phase.selector, phase.shape, connectivity, keeps_runs(phase), min_size)
    graph, blocks = Graph(phase), phase.blocks()
    blocks.each(finder.survey, graph.add)
    return graph.numbered(blocks, finder, min_size)


def with_holes_filled(phase: Phase) -> Phase:
    """A hole is a part of the rest, connected by faces, that does not reach the image's border."""
    finder = _Rest(phase.selector, phase.shape, 1, keeps_runs(phase))
    graph, blocks = Graph(phase), phase.blocks()
    blocks.each(finder.survey, graph.add)
    holes = graph.numbered(blocks, finder, 0, 0)
    if not len(holes):
        return phase
    return replace(phase, labels=holes.map(partial(_filled, phase.selector), phase.labels.dtype))


def at_border(low: np.ndarray, high: np.ndarray, shape: Shape) -> np.ndarray:
    """Which of these (z, y, x) bounding boxes reach the border. A slice has only four sides."""
    reached = (low == 0) | (high == np.array(shape[2:]))
    return reached[:, shape[2] == 1 :].any(1)


@dataclass(frozen=True)
class _Components:
    selector: Selector
    shape: Shape
    connectivity: int
    keeps_runs: bool
    min_size: float = 1

    def mask(self, backend: Backend, part: Part) -> MemoryArray:
        return self.selector.mask(backend, part)

    def runs(self, backend: Backend, box: Box, part: Part) -> Runs:
        runs = backend.connect_runs(find_runs(self.mask(backend, part))[0], self.connectivity)
        return (
            _without_specks(backend, runs, self.shape, self.min_size) if self.min_size > 1 else runs
        )

    def survey(self, backend: Backend, box: Box, part: Part) -> Survey:
        runs = self.runs(backend, box, part)
        survey = survey_of(backend, box, part, self.shape, self.selector, runs)
        numbers = backend.xp.arange(1, runs.n_pieces + 1, dtype=np.uint32)
        for seam, step in seams_of(box, self.shape, self.connectivity):
            pairs = list(zip(step, runs.shape, strict=True))
            layer = tuple(slice((n - 1) * (way > 0), 1 if way < 0 else n) for way, n in pairs)
            width = [1, *(n for way, n in pairs if not way)][-1]
            on_face, found = find_runs(backend.paint_runs(runs, numbers, layer).reshape(-1, width))
            spare = self.connectivity - np.count_nonzero(step)
            survey.faces[seam] = Face.of(on_face, found - np.uint32(1), int(spare))
        return self.finished(backend, box, runs, survey if self.keeps_runs else _bare(survey))

    def finished(self, backend: Backend, box: Box, runs: Runs, survey: Survey) -> Survey:
        return survey


class _Rest(_Components):
    """All that is not in the phase. A piece's size is 1 if it reaches the border, and else 0."""

    def mask(self, backend: Backend, part: Part) -> MemoryArray:
        return ~self.selector.mask(backend, part)

    def finished(self, backend: Backend, box: Box, runs: Runs, survey: Survey) -> Survey:
        sums, corner = to_host(backend.sum_runs(runs, SUMS.stop)), np.array(box_start(box)[2:])
        reached = at_border(sums[:, LOW] + corner, sums[:, HIGH] + corner, self.shape)
        return survey._replace(sizes=reached)


def _bare(survey: Survey) -> Survey:
    return survey._replace(runs=None)


def _without_specks(backend: Backend, runs: Runs, shape: Shape, min_size: float) -> Runs:
    """Small pieces that no other block can add to go at once, so they take no memory."""
    xp, sums = backend.xp, backend.sum_runs(runs, SUMS.stop)
    stays = sums[:, VOXELS] >= min_size
    for axis, length in enumerate(runs.shape):
        if length < shape[2 + axis]:
            stays |= (sums[:, LOW][:, axis] == 0) | (sums[:, HIGH][:, axis] == length)
    kept = xp.flatnonzero(stays[runs.pieces])
    pieces = (xp.cumsum(stays, dtype=np.int32) - np.int32(1))[runs.pieces[kept]]
    return Runs(runs.shape, runs.starts[kept], runs.stops[kept], pieces, int(stays.sum()))


def _filled(
    selector: Selector, backend: Backend, box: Box, runs: Runs, numbers: np.ndarray, labels: Part
) -> MemoryArray:
    label = next((first for first, _ in selector.ranges[box[1].start]), 0)
    holes = paint(backend, box, runs, numbers, labels) > 0
    return backend.xp.where(holes, labels.values.dtype.type(label), labels.values)
