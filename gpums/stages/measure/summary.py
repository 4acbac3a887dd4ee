"""Numbered objects in; out, the phase as a whole in each frame."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpums.backend import Backend, to_host
from gpums.backend.runs import Runs, find_runs
from gpums.base.arrays import Box, MemoryArray
from gpums.blocks.boxes import Part, box_shape, relative, runs_between
from gpums.stages.measure.components import connected_objects
from gpums.stages.measure.crofton import Stencil, stencil_for
from gpums.stages.measure.grid import Grid
from gpums.stages.measure.numbering import Numbering, paint
from gpums.stages.measure.phase import Phase, Selector
from gpums.stages.measure.properties import Geometry, geometry_of
from gpums.stages.measure.surface import with_margins

PERCENTILES = (10, 50, 90)
_BINS_AN_OCTAVE = 4
_LEFT_OUT = 2


class _Tally(NamedTuple):
    """Of a block. The lists have counts for each slice along Z, Y and X."""

    phase: list[np.ndarray]
    sample: list[np.ndarray]
    crossings: int


def summarise(
    objects: Numbering, geometry: Geometry, grid: Grid, any_dropped: bool, rejoin: int
) -> dict[str, Any]:
    """Each array has an entry for each frame, except `diameter_bins`.

    A cut closes no pore, so split objects are joined again at the connectivity `rejoin`.
    """
    phase = _phase_of(objects) if any_dropped else objects.phase
    bodies = connected_objects(phase, rejoin, 1) if rejoin else objects
    joined = geometry_of(bodies, grid) if rejoin else geometry
    stencil, shape, frames = stencil_for(grid.basis), phase.shape, len(objects.frame_rows) - 1
    inside, sample = ([np.zeros((frames, n), np.int64) for n in shape[2:]] for _ in range(2))
    crossings = np.zeros(frames, np.int64)

    def receive(box: Box, tally: _Tally) -> None:
        frame = box[0].start * shape[1] + box[1].start
        crossings[frame] += tally.crossings
        for axis, span in enumerate(box[2:]):
            inside[axis][frame, span] += tally.phase[axis]
            sample[axis][frame, span] += tally.sample[axis]

    phase.blocks(stencil.reach).each(partial(_tally, phase.selector, stencil), receive, heavy=False)
    bins = _diameter_bins(geometry.voxels, grid)
    rows, own_rows = (runs_between(each.frame_rows) for each in (bodies, objects))
    sizes = [_sizes(geometry.voxels[own], bins, grid) for own in own_rows]
    counts, volumes, by_number, by_volume = map(np.array, zip(*sizes, strict=True))
    opened = np.array([joined.voxels[own].sum(where=joined.touches_border[own]) for own in rows])
    voxels, whole, area = inside[0].sum(1), sample[0].sum(1), crossings * stencil.unit
    axes = list(zip(grid.axes, grid.positions, strict=True))
    size_name, surface_name = names_of(grid)[:2]
    return {
        "count": np.diff(objects.frame_rows),
        "crumbs": objects.crumbs,
        "voxels": voxels,
        "sample_voxels": whole,
        size_name: voxels * grid.size,
        "share": _ratio(voxels, whole),
        "open_share": _ratio(opened, whole),
        "closed_share": _ratio(voxels - opened, whole),
        surface_name: area,
        "specific_surface": _ratio(area, whole * grid.size),
        **{f"d{p}": by_number[:, k] for k, p in enumerate(PERCENTILES)},
        **{f"d{p}_by_{size_name}": by_volume[:, k] for k, p in enumerate(PERCENTILES)},
        "percolates": {
            letter: np.array(
                [
                    _spans(joined.low[axis, own], joined.high[axis, own], sections)
                    for own, sections in zip(rows, sample[axis], strict=True)
                ]
            )
            for letter, axis in axes
        },
        "share_by_slice": {letter: _ratio(inside[axis], sample[axis]) for letter, axis in axes},
        "diameter_bins": bins,
        "count_by_diameter": counts,
        "share_by_diameter": _ratio(volumes, whole[:, None]),
    }


def names_of(grid: Grid) -> tuple[str, str, str]:
    """What an object's size, its surface and its roundness are called."""
    if grid.ndim == 3:
        return "volume", "surface_area", "sphericity"
    return "area", "perimeter", "circularity"


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole, whole, np.nan)


def _phase_of(objects: Numbering) -> Phase:
    """The objects as class 2, and the rest of the sample as class 1."""
    labels = objects.map(partial(_two_classes, objects.phase.selector), np.dtype(np.uint8))
    return replace(objects.phase, labels=labels, selector=Selector((((2, 2),),) * labels.shape[1]))


def _two_classes(
    selector: Selector, backend: Backend, box: Box, runs: Runs, numbers: np.ndarray, labels: Part
) -> MemoryArray:
    classes = (paint(backend, box, runs, numbers, labels) > 0).astype(np.uint8) + np.uint8(1)
    if not selector.is_mask:
        classes *= labels.values[relative(box, labels.box)] != 0
    return classes


def _tally(selector: Selector, stencil: Stencil, backend: Backend, box: Box, part: Part) -> _Tally:
    own, shape = relative(box, part.box)[2:], box_shape(box)[2:]
    mask, left_out = selector.mask(backend, part), selector.left_out(part)
    kinds = mask.astype(np.uint8)
    sample = [np.full(n, np.prod(shape, dtype=np.int64) // n) for n in shape]
    if left_out is not None:
        kinds += left_out * np.uint8(_LEFT_OUT)
        sample = [n - out for n, out in zip(sample, _by_slice(left_out[own]), strict=True)]
    # The image's border is no surface, and one that meets it is taken to go straight on.
    padded = with_margins(backend, kinds, box, part.box, stencil.reach, "edge")
    runs, _ = find_runs(backend.asarray(mask[own]))
    crossings = backend.count_crossings(runs, padded, stencil.steps, stencil.weights, _LEFT_OUT)
    return _Tally(_by_slice(mask[own]), sample, int(crossings.sum()))


def _by_slice(mask: MemoryArray) -> list[np.ndarray]:
    rows, columns = to_host(mask.sum(2, np.int32)), to_host(mask.sum((0, 1), np.int32))
    return [rows.sum(1), rows.sum(0), columns]


def _diameter_bins(voxels: np.ndarray, grid: Grid) -> np.ndarray:
    """Edges in equal ratios, with the smallest object in the middle of the first bin."""
    if not len(voxels):
        return np.ones(1)
    least, greatest = grid.diameters(np.array([voxels.min(), voxels.max()]))
    count = round(np.log2(greatest / least) * _BINS_AN_OCTAVE) + 1
    return least * 2 ** ((np.arange(count + 1) - 0.5) / _BINS_AN_OCTAVE)


def _sizes(voxels: np.ndarray, bins: np.ndarray, grid: Grid) -> tuple[np.ndarray, ...]:
    """Objects and voxels in each bin, and the diameter's percentiles by each."""
    if not len(voxels):
        return *np.zeros((2, len(bins) - 1), np.int64), *np.full((2, len(PERCENTILES)), np.nan)
    distinct, counts = np.unique(voxels, return_counts=True)
    diameters, weights = grid.diameters(distinct), (counts, counts * distinct)
    return (
        *(np.histogram(diameters, bins, weights=w)[0] for w in weights),
        *(np.percentile(diameters, PERCENTILES, method="inverted_cdf", weights=w) for w in weights),
    )


def _spans(low: np.ndarray, high: np.ndarray, sections: np.ndarray) -> bool:
    """Whether an object reaches both ends of the sample.

    Those are the outermost slices with half its largest section: a round sample has no end face.
    """
    wide = np.flatnonzero(2 * sections >= sections.max())
    return bool(((low <= wide[0]) & (high > wide[-1])).any())
