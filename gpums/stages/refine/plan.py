"""From samples of an image to the shading and the smoothing that it needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpums.base.text import number
from gpums.blocks.sample import scattered, spread
from gpums.blocks.voxels import Voxels
from gpums.stages.grey.histogram import EXACT_INTEGERS, Histogram
from gpums.stages.prepare.geometry import VoxelSize, free_axes, spatial_axes
from gpums.stages.refine.candidates import with_flat_modes
from gpums.stages.refine.judge import judge
from gpums.stages.refine.neighbours import LIGHT, Neighbours
from gpums.stages.refine.refinement import MAX_SIGMA, Refinement
from gpums.stages.refine.shading import Field, find_sheets, plan_shading
from gpums.stages.refine.slopes import Slopes

_MOST_SOURCES = 8  # that are sampled
# Contrasts are steps between classes, in standard deviations of the noise.
_CLEAN = 6.5  # with more, smoothing costs more than it gains
_VERY_NOISY = 2.0  # with less, light smoothing shows too little to judge by
_SIGMA = {2: 2.8, 3: 2.45}  # at a contrast of 1, by the number of spatial axes
_SIGMA_POWER = -0.6
_LARGE = 0.03  # of the highest peak: the classes that decide the smoothing
_BINS = 1024
_DITHER = scattered(1 << 16, 1 << 8) % 256 / 256 - 0.5  # evenly spread, in no order


@dataclass(frozen=True)
class Plan:
    """A refinement, with the samples that it was made on, freed of their shading."""

    samples: Sequence[Neighbours]
    refinement: Refinement
    ends: tuple[float, float]  # the lowest and the highest of the sampled values
    judged_at: float = LIGHT  # the smoothing under which classes are judged
    field: Field | None = None  # of the first sample

    @classmethod
    def of(cls, sources: Sequence[Voxels], spacing: VoxelSize) -> Self | None:
        """A plan to do nothing yet. None if neighbours say nothing about each other."""
        samples: list[Neighbours] = []
        chosen = spread(len(sources), min(len(sources), _MOST_SOURCES)).tolist()
        for source in (sources[index] for index in chosen):
            origin = samples[0].origin if samples else None
            samples.append(
                Neighbours(source, spatial_axes(source, spacing), origin, 1 / len(chosen))
            )
        samples = [sample for sample in samples if sample.has_structure]
        if not samples or abs(samples[0].origin) > EXACT_INTEGERS >> 12:
            return None
        first = max(sources, key=lambda source: len(spatial_axes(source, spacing)))
        lows, highs = zip(*(sample.limits for sample in samples), strict=True)
        refinement = Refinement(
            spatial=tuple(axis in spatial_axes(first, spacing) for axis in free_axes(first)),
            planar=any(sample.ndim == 2 for sample in samples),
            origin=samples[0].origin,
            limits=(min(lows), max(highs)),
        )
        ends = [float(f(s.points)) + refinement.origin for s in samples for f in (np.min, np.max)]
        return cls(samples, refinement, (min(ends), max(ends)))

    @cached_property
    def noise(self) -> float:
        return sorted(sample.noise for sample in self.samples)[len(self.samples) // 2]

    @cached_property
    def slopes(self) -> Slopes:
        parts = [(*sample.denoised(self.judged_at), sample.points) for sample in self.samples]
        values, slopes, raw = map(np.concatenate, zip(*parts, strict=True))
        return Slopes(values, slopes, raw, self.refinement.origin)

    def with_shading(self) -> Self:
        """If at least half of the samples have some."""
        sheets = [list(find_sheets(sample)) for sample in self.samples]
        found = sorted(filter(None, map(plan_shading, self.samples, sheets)), key=lambda s: s.level)
        if 2 * len(found) < len(self.samples):
            return self
        shading = found[len(found) // 2]
        fields = list(map(shading.field_among, sheets))
        refinement = replace(self.refinement, shading=shading)
        return replace(
            self,
            samples=list(map(shading.removed_from, self.samples, fields)),
            refinement=refinement.saying("shading: removed a smooth field of uneven brightness"),
            field=fields[0],
        )

    def with_smoothing(self, step: float | None = None) -> Self:
        """If the `step` between classes calls for it: by default that between the flat voxels."""
        step = self._flat_step() if step is None else step
        if not step < _CLEAN * self.noise:
            return self
        contrast, planar = max(step / self.noise, 0.1), self.refinement.planar
        sigma = round(min(_SIGMA[2 if planar else 3] * contrast**_SIGMA_POWER, MAX_SIGMA), 1)
        refinement = replace(self.refinement, sigma=sigma).saying(
            f"noise: smoothed with σ = {sigma:g} {'pixels' if planar else 'voxels'}, as classes "
            f"differ by only {number(contrast, digits=2)} times the noise"
        )
        smoothed = replace(self, refinement=refinement)
        if contrast < _VERY_NOISY:
            return replace(smoothed, judged_at=sigma)
        vars(smoothed)["slopes"] = self.slopes  # they are the same, and dear
        return smoothed

    def _flat_step(self) -> float:
        """The least between large phases or, if only one has a mode, most of its tail."""
        slopes = self.slopes
        proposed = with_flat_modes(slopes, [], _LARGE)
        # If only one is kept, noise may be what hides the edge between them.
        for classes in (judge(slopes, proposed).classes, proposed):
            if len(classes) > 1:
                return float(np.diff([each.cell for each in classes]).min() * slopes.cell)
        ends = np.flatnonzero(slopes.counts)[[0, -1]]
        return float(0.75 * np.abs(ends - slopes.density.argmax()).max() * slopes.cell)

    def histogram(self) -> Histogram:
        """Of the sampled values, as the thresholds see them."""
        sigma = self.refinement.sigma
        values = np.concatenate([each.at(each.smoothed(sigma)) for each in self.samples])
        if not sigma:
            # Shading would move some levels and leave others, whose teeth then pass for classes.
            values += np.resize(self.samples[0].step * _DITHER, len(values))
        low = float(values.min())
        width = (float(values.max()) - low) / _BINS or 1.0
        counts = np.bincount(((values - np.float32(low)) / np.float32(width)).astype(np.intp))
        (bins,) = counts.nonzero()
        starts = self.refinement.origin + low + bins * width
        return Histogram(starts, np.nextafter(starts + width, starts), counts[bins])
