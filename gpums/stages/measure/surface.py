"""Numbered objects in; out, each one's surface area, or in a plane its perimeter."""

from functools import partial

import numpy as np

from gpums.backend import Backend, to_host
from gpums.backend.runs import find_runs
from gpums.base.arrays import Array, Box, MemoryArray, Shape
from gpums.blocks.boxes import Part, relative
from gpums.stages.measure.crofton import Stencil, stencil_for
from gpums.stages.measure.grid import Grid
from gpums.stages.measure.numbering import Numbering
from gpums.stages.measure.phase import blocks_of

_NO_NUMBER = (1 << 32) - 1


def surface_areas(objects: Numbering, numbers: Array, grid: Grid) -> np.ndarray:
    """Closed surfaces: where the border or a split cuts an object, the cut counts."""
    stencil, totals = stencil_for(grid.basis), np.zeros(len(objects), np.int64)

    def receive(box: Box, found: tuple[np.ndarray, np.ndarray]) -> None:
        totals[found[0].astype(np.intp) + (objects.first_row(box) - 1)] += found[1]

    blocks_of(numbers, objects.phase.device, stencil.reach).each(partial(_areas, stencil), receive)
    return totals * stencil.unit


def _areas(
    stencil: Stencil, backend: Backend, box: Box, part: Part
) -> tuple[np.ndarray, np.ndarray]:
    runs, found = find_runs(backend.asarray(part.values[relative(box, part.box)][0, 0]))
    padded = with_margins(backend, part.values[0, 0], box, part.box, stencil.reach, "constant")
    sums = backend.count_crossings(runs, padded, stencil.steps, stencil.weights, _NO_NUMBER)
    numbers, owners = np.unique(to_host(found), return_inverse=True)
    totals = np.zeros(len(numbers), np.int64)
    np.add.at(totals, owners, to_host(sums))
    return numbers, totals


def with_margins(
    backend: Backend, values: MemoryArray, box: Box, held: Box, reach: Shape, mode: str
) -> MemoryArray:
    """The 3-D `values` within `held`, padded to `reach` on each side of `box`."""
    sides = zip(box[2:], held[2:], reach, strict=True)
    missing = [(r - (own.start - has.start), r - (has.stop - own.stop)) for own, has, r in sides]
    return backend.asarray(backend.xp.pad(values, missing, mode))
