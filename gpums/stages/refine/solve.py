"""From voxels to fits by `context="auto"`: the histogram proposes, and the sample judges."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpums.backend import select_backend
from gpums.base.text import number
from gpums.blocks.sample import spread
from gpums.blocks.voxels import Voxels
from gpums.method.bandwidth import CCA
from gpums.stages.grey.auto import find_classes
from gpums.stages.grey.classes import Classes
from gpums.stages.grey.count import summarise
from gpums.stages.grey.fit import LevelFit
from gpums.stages.grey.histogram import EXACT_INTEGERS, Histogram
from gpums.stages.grey.inliers import SMALLEST_SHARE, find_inliers, is_labelled
from gpums.stages.grey.placement import boundaries
from gpums.stages.grey.solve import fit_group, fit_levels, nothing_usable, on_bin_edges
from gpums.stages.options import Options
from gpums.stages.prepare.geometry import VoxelSize, free_axes, spatial_axes
from gpums.stages.refine.fit import RefinedFit
from gpums.stages.refine.judge import judge, proposals, typical_values
from gpums.stages.refine.labelling import single_fits
from gpums.stages.refine.neighbours import LIGHT, Neighbours
from gpums.stages.refine.rare import with_rare_classes
from gpums.stages.refine.refinement import MAX_CLASSES, MAX_SIGMA, Refinement
from gpums.stages.refine.rims import plan_rims
from gpums.stages.refine.shading import plan_shading
from gpums.stages.refine.slopes import Slopes

_MOST_SOURCES = 8  # that are sampled
_CLEAN = 6.5  # with a contrast of this many noise deviations, smoothing costs more than it gains
_VERY_NOISY = 2.0  # with less, light smoothing shows too little to judge by
_SIGMA = {2: 2.8, 3: 2.3}  # at a contrast of 1, by the number of spatial axes
_LARGE = 0.05  # of the highest peak: the classes that decide the smoothing
_FAINTEST = 0.6  # in noise deviations: smoothing finds classes this close in any image
_BINS = 1024


def fit_in_context(sources: list[Voxels], options: Options, spacing: VoxelSize) -> list[LevelFit]:
    """Where a fit changes labels, its counts are estimates until the voxels are labelled."""
    if options.per_axis is not None or not all(spatial_axes(each, spacing) for each in sources):
        return fit_levels(sources, options)
    by_fit = list(zip(*map(single_fits, sources), strict=True))
    fits = [_fit(parts, options, spacing) for parts in by_fit]
    if all(fit.range is None for fit in fits):
        raise nothing_usable(sources[0])
    if not any(isinstance(fit, RefinedFit) for fit in fits):
        return fits
    return [f if isinstance(f, RefinedFit) else RefinedFit.of(f, Refinement()) for f in fits]


def _fit(sources: Sequence[Voxels], options: Options, spacing: VoxelSize) -> LevelFit:
    dtype, axes = sources[0].image.dtype.name, [spatial_axes(each, spacing) for each in sources]
    samples = _samples(sources, axes)
    refinement, slopes = Refinement(), None
    if samples:
        marks = tuple(axis in axes[0] for axis in free_axes(sources[0]))
        refinement, samples, slopes = _plan(samples, options, marks)
    histogram = None
    if slopes and refinement.changes_values:
        histogram = _sample_histogram(samples, refinement)
        classes, lines = _judged(histogram, slopes, options, refinement.origin)
        if np.ptp(classes.modes) <= _FAINTEST * samples[0].noise and not options.n_classes:
            histogram, slopes = None, None
            refinement = Refinement()
    if histogram is None:
        (histogram,) = summarise(sources)
        if not len(histogram.counts) or histogram.origin:
            return fit_group(select_backend("cpu"), [histogram], options, dtype)[0]
        classes, lines = _judged(histogram, slopes, options, refinement.origin)
        if options.n_classes is None and isinstance(options.bandwidth, CCA):
            planes, before = [each[-2:] for each in axes], len(classes.modes)
            classes = with_rare_classes(
                classes, histogram.levels(), histogram.counts, sources, planes
            )
            lines += ["classes: added one that is rare but forms objects"] * (
                len(classes.modes) > before
            )
    fit = on_bin_edges(classes, histogram, histogram.levels(), 0, dtype)
    if slopes and 2 < len(fit.modes) <= MAX_CLASSES:
        refinement = plan_rims(samples, refinement, fit, slopes)
    refinement = replace(refinement, decisions=(*refinement.decisions, *lines))
    return RefinedFit.of(fit, refinement) if refinement.decisions else fit


def _samples(sources: Sequence[Voxels], axes: Sequence[list[int]]) -> list[Neighbours]:
    """Those of some of the sources that have any structure."""
    chosen = spread(len(sources), min(len(sources), _MOST_SOURCES)).tolist()
    samples: list[Neighbours] = []
    for index in chosen:
        origin = samples[0].origin if samples else None
        samples.append(Neighbours(sources[index], axes[index], origin, 1 / len(chosen)))
    if abs(samples[0].origin) > EXACT_INTEGERS >> 12:
        return []
    return [sample for sample in samples if sample.has_structure]


def _slopes(samples: Sequence[Neighbours], sigma: float = LIGHT) -> Slopes:
    parts = [(*s.denoised(sigma), s.at(s.patches)) for s in samples]
    return Slopes.of(*(np.concatenate(each) for each in zip(*parts, strict=True)))


def _plan(
    samples: list[Neighbours], options: Options, spatial: tuple[bool, ...]
) -> tuple[Refinement, list[Neighbours], Slopes]:
    """The shading and the smoothing, and the samples without that shading."""
    lines, ndim, shading, sigma = [], min(sample.ndim for sample in samples), None, 0.0
    may_change = (options.n_classes or 0) <= MAX_CLASSES
    if may_change and options.background_radius is None:
        plans = list(map(plan_shading, samples))
        found = sorted(filter(None, plans), key=lambda plan: plan.level)
        shading = found[len(found) // 2] if 2 * len(found) >= len(plans) else None
    if shading:
        samples = list(map(shading.removed_from, samples))
        lines.append("shading: removed a smooth field of uneven brightness")
    slopes, noise = _slopes(samples), float(np.median([sample.noise for sample in samples]))
    if may_change and options.spatial_radius is None and noise:
        cells = [each.cell for each in judge(slopes, []).classes]
        large = [cell for cell in cells if slopes.density[cell] > _LARGE * slopes.density.max()]
        cells = (large if large[1:] else cells) or [int(slopes.density.argmax())]
        seen = np.flatnonzero(slopes.counts)[[0, -1]]
        gap = np.diff(cells).min() if cells[1:] else np.abs(seen - cells[0]).max() * 0.75
        if (contrast := gap * slopes.cell / noise) < _CLEAN:
            sigma = round(min(_SIGMA[ndim] / contrast**0.6, MAX_SIGMA), 1)
            lines.append(
                f"noise: smoothed with σ = {sigma:g} {'voxels' if ndim == 3 else 'pixels'}, as "
                f"classes differ by only {number(contrast, digits=2)} times the noise"
            )
        if contrast < _VERY_NOISY:
            slopes = _slopes(samples, sigma)
    lows, highs = zip(*(sample.limits for sample in samples), strict=True)
    refinement = Refinement(
        spatial, ndim == 2, samples[0].origin, sigma, (min(lows), max(highs)), shading
    )
    return replace(refinement, decisions=tuple(lines)), samples, slopes


def _sample_histogram(samples: Sequence[Neighbours], refinement: Refinement) -> Histogram:
    values = np.concatenate([each.at(each.smoothed(refinement.sigma)) for each in samples])
    if not refinement.sigma:
        # Shading would move some levels and leave others, whose teeth then pass for classes.
        steps = np.arange(len(values), dtype=np.float32) * np.float32(0.618034) % 1 - 0.5
        values += samples[0].step * steps
    low = float(values.min())
    width = (float(values.max()) - low) / _BINS or 1.0
    counts = np.bincount(((values - np.float32(low)) / np.float32(width)).astype(np.intp))
    (bins,) = counts.nonzero()
    starts = refinement.origin + low + bins * width
    return Histogram(starts, np.nextafter(starts + width, starts), counts[bins])


def _judged(
    histogram: Histogram, slopes: Slopes | None, options: Options, origin: float
) -> tuple[Classes, list[str]]:
    """The histogram's classes, as far as the slopes bear them out, and what there is to say."""
    levels, counts, wanted = histogram.levels(), histogram.counts, options.n_classes

    def proposed(count: int | None) -> Classes:
        return find_classes(select_backend("cpu"), levels, counts, options.bandwidth, count)

    if not slopes or not isinstance(options.bandwidth, CCA) or is_labelled(levels, counts):
        return proposed(wanted), []
    slopes, found = slopes._replace(start=slopes.start + origin), proposed(None)
    kept, runner_up = judge(slopes, proposals(slopes, found, levels, counts), wanted)
    lines: list[str] = []
    if wanted and len(kept) != wanted:
        return proposed(wanted), lines
    if runner_up and not wanted:
        lines.append(f"close call: {runner_up} classes fit nearly as well (--classes {runner_up})")
    if (values := typical_values(slopes, kept)) == found.modes.tolist():
        return found, lines
    if len(kept) != len(found.modes) and not wanted:
        lines.insert(
            0,
            f"classes: {len(kept)} by the neighbourhood, {len(found.modes)} by the histogram alone",
        )
    modes = np.clip(values, levels[0], levels[-1])
    inliers = find_inliers(levels, counts, SMALLEST_SHARE)
    cuts = (
        boundaries(inliers, modes.tolist())
        if len(inliers.levels) > 1
        else (modes[1:] + modes[:-1]) / 2
    )
    return found._replace(modes=modes, thresholds=np.array(cuts)), lines
