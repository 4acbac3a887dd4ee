"""From voxels to fits of several channels: choose the rule, and count its classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpums.backend import Backend
from gpums.base.errors import GpumsError
from gpums.blocks.voxels import Voxels
from gpums.method.bandwidth import CCA, Bandwidth
from gpums.method.points.cells import distinct, numbered, thinned
from gpums.method.points.clusters import choose_bandwidth, find_clusters
from gpums.method.points.nearest import prototypes
from gpums.stages.colour.colours import (
    Regions,
    colour_bandwidth,
    find_colours,
    mode_of,
    regions_of,
    with_count,
)
from gpums.stages.colour.count import sum_counts
from gpums.stages.colour.fit import ChannelFit
from gpums.stages.colour.line import cut_line, find_line
from gpums.stages.colour.link import follow, link
from gpums.stages.colour.mixtures import without_mixtures
from gpums.stages.colour.sample import FEWEST_SAMPLED, MOST_SAMPLED, sample
from gpums.stages.colour.separation import members
from gpums.stages.colour.space import Space
from gpums.stages.grey.inliers import SMALLEST_SHARE, smallest_class
from gpums.stages.grey.solve import nothing_usable
from gpums.stages.options import Options

MAX_CHANNELS = 2048
MAX_CLASSES = 4096
_RUNS = 32  # along per_axis, the classes are found afresh at most this many times
_FINEST = 1e-60  # bandwidth, in spreads: its square is far from underflow
_BASIN_PROTOTYPES = 512


class _Found(NamedTuple):
    """One fit's classes, in the units of its space."""

    regions: Regions
    bandwidth: Bandwidth
    modes: np.ndarray  # in the image's values


def fit_channels(sources: Sequence[Voxels], options: Options) -> list[ChannelFit]:
    first = sources[0]
    if (channels := first.channels or 1) > MAX_CHANNELS:
        raise GpumsError(f"channel_axis has {channels:,} channels; the limit is {MAX_CHANNELS:,}")
    if (options.n_classes or 0) > MAX_CLASSES:
        raise GpumsError(
            f"several channels allow {MAX_CLASSES:,} classes, not {options.n_classes:,}"
        )
    samples = sample(sources)
    if not any(map(len, samples)):
        raise nothing_usable(first)
    # Fits along `per_axis` share their phases, unless the rule is the paper's.
    groups = 1 if options.independent_axis is None else first.fit_shape[0]
    size = 1 if options.boundaries == "valleys" else len(samples) // groups
    fits, backend = [ChannelFit.of_nothing(channels)] * len(samples), first.backend
    for start in range(0, len(samples), size):
        if rows := [row for row in range(start, start + size) if len(samples[row])]:
            with backend.active():
                solver = _Solver.of(backend, [samples[row] for row in rows], options)
                for row, found in zip(rows, solver.solve(), strict=True):
                    fits[row] = _as_fit(solver.space, found, samples[row], first.image.dtype.name)
    counts = sum_counts(fits, sources)
    filled = np.count_nonzero(counts.reshape(groups, len(fits) // groups, -1).sum(1)[:, 1:], axis=1)
    if (fewest := filled[filled > 0].min()) < (options.n_classes or 0):
        raise GpumsError(
            f"cannot make {options.n_classes} classes: only {fewest} differ enough to tell apart"
        )
    return [replace(f, counts=own[1:][: len(f.modes)]) for f, own in zip(fits, counts, strict=True)]


@dataclass(frozen=True)
class _Solver:
    backend: Backend
    options: Options
    space: Space
    rows: list[np.ndarray]  # the sampled colours of fits that share their phases

    @classmethod
    def of(cls, backend: Backend, rows: list[np.ndarray], options: Options) -> "_Solver":
        colours = _pooled(rows)
        balanced = options.boundaries == "auto" and isinstance(options.bandwidth, CCA)
        return cls(backend, options, Space.of(colours, _least(colours), balanced=balanced), rows)

    def solve(self) -> list[_Found]:
        if self.options.boundaries == "valleys":
            return [self._basins(self.rows[0])]
        count = self.options.n_classes
        colours = self._body(_pooled(self.rows), count)
        points = self.space.place(colours)
        classes, bandwidth = self._natural(points)
        line = find_line(self.space, points, classes, bool(count) or len(self.rows) > 1)
        if line and line.on_line.all():
            if found := self._along(line.axis, points, classes):
                return found
        elif line:
            classes = self._recut(points, classes, line.on_line[classes], line.axis)
        if len(self.rows) > 1:
            linked = self._linked()
            if count in (None, max(len(found.modes) for found in linked)):
                return linked
        if count is not None:
            classes = with_count(points, classes, count)
        regions = regions_of(points, classes, self.space.grain)
        whole = _by_brightness(self._found(regions, bandwidth, colours))
        return self._followed(whole, points, self.rows)

    def _along(self, axis: np.ndarray, points: np.ndarray, classes: np.ndarray) -> list[_Found]:
        """The grey rule's classes, or none where those of the colours are better."""
        rows = [self.space.place(row) for row in self.rows]
        if not (cut := cut_line(self.backend, self.space, rows, axis, self.options)):
            return []
        if count := self.options.n_classes:
            stands = max(regions.owners.max() for regions, _ in cut) + 1 == count
        else:  # over several rows, drift gives the colours false classes
            stands = len(rows) > 1 or _stands(points, cut[0][0], classes)
        pairs = zip(cut, self.rows, strict=True)
        found = [self._found(*own, row) for own, row in pairs] if stands else []
        return [_by_brightness(found[0])] if len(found) == 1 else found

    def _body(self, colours: np.ndarray, count: int | None) -> np.ndarray:
        """The colours but for outliers, unless it takes those to make `count` classes."""
        for candidates in (self.space.inliers(colours), colours):
            for part in (candidates[:: max(len(candidates) // (8 * (count or 1)), 1)], candidates):
                found = len(distinct(self.space.place(part), np.ones(len(part))).points)
                if found >= (count or 1):
                    return candidates
        sampled = " among the sampled voxels" * (3 * len(colours) >= FEWEST_SAMPLED)
        raise GpumsError(
            f"cannot make {count} classes: there are only {found} distinct colours{sampled}"
        )

    @property
    def _bandwidth(self) -> CCA | float:
        given = self.options.bandwidth
        return (
            given
            if isinstance(given, CCA)
            else float(np.clip(given / self.space.unit, _FINEST, 1 / _FINEST))
        )

    def _natural(self, points: np.ndarray) -> tuple[np.ndarray, Bandwidth]:
        chosen = colour_bandwidth(self.backend, points, self._bandwidth)
        if free := isinstance(self._bandwidth, CCA):
            finest = max(self.space.step / self.space.unit, _FINEST)
            chosen = chosen._replace(sigma=max(chosen.sigma, finest))
        grain, least = self.space.grain, _least(points)
        return find_colours(self.backend, points, chosen.sigma, grain, least, free), chosen

    def _recut(
        self, points: np.ndarray, classes: np.ndarray, on_line: np.ndarray, axis: np.ndarray
    ) -> np.ndarray:
        """The classes, with those on the line replaced by the grey rule's."""
        options = replace(self.options, n_classes=None)
        if not (cut := cut_line(self.backend, self.space, [points[on_line]], axis, options)):
            return classes
        recut = classes.copy()
        recut[on_line] = classes.max() + 1 + cut[0][0].classes(points[on_line])
        return max(numbered(recut), classes, key=np.max)

    def _linked(self) -> list[_Found]:
        """Classes found in each run of rows, and numbered alike in all."""
        runs = []
        for own in np.array_split(np.arange(len(self.rows)), min(len(self.rows), _RUNS)):
            rows = [self.rows[row] for row in own]
            colours = self.space.inliers(_pooled(rows, FEWEST_SAMPLED))
            points = self.space.place(colours)
            classes, bandwidth = self._natural(points)
            found = self._found(regions_of(points, classes, self.space.grain), bandwidth, colours)
            runs.append((found, points, rows))
        numbers = link(self.space, [found.modes for found, _, _ in runs])
        return [
            _renumbered(own, phases)
            for run, phases in zip(runs, numbers, strict=True)
            for own in self._followed(*run)
        ]

    def _followed(self, run: _Found, points: np.ndarray, rows: list[np.ndarray]) -> list[_Found]:
        if len(rows) == 1:
            return [run]
        moved = follow(run.regions, points, [self.space.place(row) for row in rows])
        pairs = zip(moved, rows, strict=True)
        return [self._found(regions, run.bandwidth, row, run.modes) for regions, row in pairs]

    def _found(
        self,
        regions: Regions,
        bandwidth: Bandwidth,
        colours: np.ndarray,
        expected: np.ndarray | None = None,
    ) -> _Found:
        points = self.space.place(colours)
        shape = regions.owners.max() + 1, colours.shape[1]
        modes = np.full(shape, np.nan) if expected is None else expected.copy()
        for mode, own in zip(modes, members(regions.classes(points)), strict=False):
            if len(own):
                mode[:] = mode_of(self.backend, points, colours, own, bandwidth.sigma)
        return _Found(regions, bandwidth, modes)

    def _basins(self, colours: np.ndarray) -> _Found:
        """The paper's rule: a class for each mode."""
        points, ones = self.space.place(colours), np.ones(len(colours))
        chosen = choose_bandwidth(self.backend, points, ones, self._bandwidth)
        found = find_clusters(self.backend, points, ones, max(chosen.sigma, _FINEST))
        if (count := len(found.modes.centres)) > MAX_CLASSES:
            raise GpumsError(f"{count:,} modes pass the limit of {MAX_CLASSES:,}; raise bandwidth")
        each = np.ones(len(found.owners))
        kept = prototypes(found.landmarks, each, numbered(found.owners), 0, _BASIN_PROTOTYPES)
        peaks = found.modes.centres[np.unique(found.owners)]
        modes = peaks @ np.linalg.pinv(self.space.basis) + self.space.origin
        return _by_brightness(_Found(Regions(np.eye(points.shape[1]), *kept), chosen, modes))


def _stands(points: np.ndarray, grey: Regions, classes: np.ndarray) -> bool:
    """Whether the grey rule found no fewer classes than the colours did, and more than blur."""
    own = numbered(grey.classes(points))
    if own.max() < classes.max():
        return False
    adds_to_phases = 0 < classes.max() < own.max()
    return not (adds_to_phases and without_mixtures(points, own).max() == classes.max())


def _pooled(rows: list[np.ndarray], limit: int = MOST_SAMPLED) -> np.ndarray:
    colours = np.concatenate(rows)
    return thinned(colours, np.ones(len(colours)), limit)[0]


def _least(colours: np.ndarray) -> int:
    return int(smallest_class(len(colours), SMALLEST_SHARE))


def _by_brightness(found: _Found) -> _Found:
    brightness = (found.modes / found.modes.shape[1]).sum(1)
    return _renumbered(found, brightness.argsort(kind="stable").argsort())


def _renumbered(found: _Found, numbers: np.ndarray) -> _Found:
    modes = np.full((numbers.max() + 1, found.modes.shape[1]), np.nan)
    modes[numbers] = found.modes
    regions = found.regions._replace(owners=numbers[found.regions.owners])
    return _Found(regions, found.bandwidth, modes)


def _as_fit(space: Space, found: _Found, colours: np.ndarray, dtype: str) -> ChannelFit:
    (metric, places, owners), (sigma, gamma, sweep), modes = found
    columns = colours.T.astype(float, order="C")
    return ChannelFit(
        space.frame(metric),
        places,
        owners + 1,
        modes,
        np.zeros(len(modes), np.int64),
        bandwidth=float(sigma * space.unit),
        gamma=gamma,
        sweep=sweep,
        dtype=dtype,
        range=(tuple(columns.min(1).tolist()), tuple(columns.max(1).tolist())),
    )
