"""Each block's pieces in; out, objects numbered as if the frame had been one block.

The first pass finds pieces and joins them across seams. Later passes find the same pieces again,
or take those that were kept, and look up their numbers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from gpums.backend import Backend, to_host
from gpums.backend.runs import FIRST, VOXELS, Runs
from gpums.base.arrays import Array, Box, MemoryArray, Shape
from gpums.base.errors import GpumsError
from gpums.blocks.boxes import Input, Part, box_start, whole
from gpums.blocks.runner import Blocks, is_lazy
from gpums.stages.measure.phase import Phase, Selector
from gpums.stages.measure.seams import Face, Seam, touching

Outcome = TypeVar("Outcome")

KEPT_RUNS = 1 << 24  # 12 bytes each
_NOWHERE = np.iinfo(np.int64).max


class Survey(NamedTuple):
    """A block's pieces."""

    runs: Runs | None
    firsts: np.ndarray  # each piece's first voxel, as a flat index into all the labels
    sizes: np.ndarray
    faces: dict[Seam, Face]
    any_left_out: bool


class Finder(Protocol):
    """A way to cut a block's part of the phase into pieces. It travels to workers."""

    def runs(self, backend: Backend, box: Box, part: Part) -> Runs: ...


def survey_of(
    backend: Backend, box: Box, part: Part, shape: Shape, selector: Selector, runs: Runs
) -> Survey:
    """With no faces yet."""
    sums = to_host(backend.sum_runs(runs, FIRST + 1))
    sizes = sums[:, VOXELS].astype(np.int32)
    firsts = flat_indices(np.where(sizes, sums[:, FIRST], 0), runs.shape, box_start(box), shape)
    any_left_out = not selector.is_mask and not part.values.min()
    return Survey(runs, np.where(sizes, firsts, _NOWHERE), sizes, {}, any_left_out)


def flat_indices(indices: np.ndarray, block: Shape, corner: Shape, shape: Shape) -> np.ndarray:
    """Flat indices into a 3-D block at `corner`, as flat indices into the whole."""
    rows = indices // block[2]
    planes = rows // block[1]
    start = sum(at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(corner))
    skipped = rows * (shape[4] - block[2]) + planes * ((shape[3] - block[1]) * shape[4])
    return indices + skipped + start


class Graph:
    """The pieces of all blocks as nodes, and the links between them. Blocks come in any order."""

    def __init__(self, phase: Phase) -> None:
        self.phase, self.count, self.any_left_out = phase, 0, False
        self.spans: dict[Shape, slice] = {}  # each block's nodes
        self.kept: dict[Shape, Runs] = {}
        self.room = KEPT_RUNS
        self.firsts: list[np.ndarray] = []
        self.sizes: list[np.ndarray] = []
        self.links = [np.empty((0, 2), np.int64)]
        self.waiting: dict[Seam, tuple[Face, int]] = {}

    def add(self, box: Box, survey: Survey) -> None:
        offset, self.count = self.count, self.count + len(survey.sizes)
        self.spans[box_start(box)] = slice(offset, self.count)
        self.firsts.append(survey.firsts)
        self.sizes.append(survey.sizes)
        self.any_left_out |= survey.any_left_out
        if survey.runs is not None and len(survey.runs.starts) <= self.room:
            self.kept[box_start(box)] = survey.runs
            self.room -= len(survey.runs.starts)
        for seam, face in survey.faces.items():
            if seam in self.waiting:
                other, others_offset = self.waiting.pop(seam)
                self.links.append(touching(face, other) + np.array([offset, others_offset]))
            else:
                self.waiting[seam] = face, offset

    def numbered(
        self,
        blocks: Blocks,
        finder: Finder,
        least: float,
        most: float = math.inf,
        are_crumbs: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> "Numbering":
        """The linked sets of pieces whose summed size is within these limits. Empties the graph.

        `are_crumbs` gets the sizes in a frame, and picks more to leave out.
        """
        firsts = drained(self.firsts)
        roots = roots_of(drained(self.links), firsts)
        totals = np.zeros(self.count, np.int64)
        np.add.at(totals, roots, drained(self.sizes).astype(np.int64))
        is_root = roots == np.arange(self.count)
        chosen = np.flatnonzero(is_root & (totals >= least) & (totals <= most))
        chosen, shape = chosen[firsts[chosen].argsort(kind="stable")], self.phase.shape
        edges = np.arange(math.prod(shape[:2]) + 1) * math.prod(shape[2:])
        before = firsts[chosen].searchsorted(edges)
        if are_crumbs:
            frames = np.split(totals[chosen], before[1:-1])
            chosen = chosen[~np.concatenate([are_crumbs(sizes) for sizes in frames])]
        frame_rows = firsts[chosen].searchsorted(edges)
        del totals, firsts
        rows = np.zeros(self.count, np.uint32)
        rows[chosen] = np.arange(1, len(chosen) + 1, dtype=np.uint32)
        rows = rows[roots]
        return Numbering(
            self.phase,
            blocks,
            finder,
            frame_rows,
            crumbs=np.diff(before - frame_rows),
            rows={start: rows[span] for start, span in self.spans.items()},
            kept=self.kept,
            any_left_out=self.any_left_out,
        )


def drained(parts: list[np.ndarray]) -> np.ndarray:
    joined = np.concatenate(parts)
    parts.clear()
    return joined


def roots_of(links: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """For each node, the one of least cost among all that it is linked with."""
    if not len(links):
        return np.arange(len(costs))
    from gpums.backend.forest import merge

    return merge(links, costs)[0]


@dataclass(frozen=True)
class Numbering:
    """Objects are the table's rows: frame by frame, and then by their first voxel."""

    phase: Phase
    blocks: Blocks
    finder: Finder
    frame_rows: np.ndarray  # each frame's first row, and the number of rows
    crumbs: np.ndarray  # how many were left out of each frame
    rows: dict[Shape, np.ndarray] = field(repr=False)  # by block: each piece's row + 1, or 0
    kept: dict[Shape, Runs] = field(repr=False)
    any_left_out: bool

    def __len__(self) -> int:
        return int(self.frame_rows[-1])

    def first_row(self, box: Box) -> int:
        """Of the frame that a block lies in."""
        return int(self.frame_rows[box[0].start * self.phase.shape[1] + box[1].start])

    def labels(self) -> Array:
        """Each object's number, from 1 in each frame."""
        return self.map(paint, np.dtype(np.uint32))

    def map(self, function: Callable[..., MemoryArray], dtype: np.dtype) -> Array:
        """The array of `function(backend, box, runs, numbers, labels)`, with a number a piece."""
        return self._pass(()).map(partial(_on_pieces, self.finder, function), dtype)

    def each(
        self,
        function: Callable[..., Outcome],
        receive: Callable[[Box, np.ndarray, np.ndarray, Outcome], None],
        *inputs: Input,
        given: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        """Run `function(backend, box, runs, numbers, labels, *parts)` on each block.

        `receive(box, rows, pieces, outcome)` gets the pieces that are in objects, and their rows.
        `given` turns the rows of a block's pieces into what takes the place of `numbers`.
        """

        def on_outcome(box: Box, outcome: Outcome) -> None:
            pieces = np.flatnonzero(rows := self.rows[box_start(box)])
            receive(box, rows[pieces].astype(np.intp) - 1, pieces, outcome)

        if len(self):
            self._pass(inputs, given).each(partial(_on_pieces, self.finder, function), on_outcome)

    def _pass(
        self, inputs: tuple[Input, ...], given: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> Blocks:
        def extras(box: Box) -> tuple[np.ndarray, Runs | None]:
            rows, first = self.rows[box_start(box)], self.first_row(box)
            numbers = given(rows.astype(np.intp) - 1) if given else np.maximum(rows, first) - first
            return numbers, self.kept.get(box_start(box))

        return replace(self.blocks, inputs=[*self.blocks.inputs, *inputs], extras=extras)


def keeps_runs(phase: Phase) -> bool:
    """Whether runs serve later passes: lazy labels are read again in any case."""
    return not is_lazy(phase.labels)


def paint(backend: Backend, box: Box, runs: Runs, numbers: np.ndarray, labels: Part) -> MemoryArray:
    return backend.paint_runs(runs, backend.asarray(numbers), whole(runs.shape))[None, None]


def _on_pieces(
    finder: Finder, function: Callable[..., Outcome], backend: Backend, box: Box, *rest: Any
) -> Outcome:
    *parts, (numbers, runs) = rest
    runs = runs or finder.runs(backend, box, parts[0])
    if runs.n_pieces != len(numbers):
        raise GpumsError("the labels have changed since they were measured: measure them again")
    return function(backend, box, runs, numbers, *parts)
