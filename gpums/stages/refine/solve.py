"""From voxels to fits by `context="auto"`: the histogram proposes, and a sample judges."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpums.backend import select_backend
from gpums.blocks.voxels import Voxels
from gpums.method.bandwidth import CCA
from gpums.stages.grey.classes import Classes
from gpums.stages.grey.count import summarise
from gpums.stages.grey.fit import LevelFit
from gpums.stages.grey.histogram import Histogram
from gpums.stages.grey.solve import (
    fit_group,
    fit_histograms,
    fit_levels,
    nothing_usable,
    on_bin_edges,
)
from gpums.stages.options import Options
from gpums.stages.prepare.geometry import VoxelSize, spatial_axes
from gpums.stages.refine.classes import Judged, judged_classes
from gpums.stages.refine.fit import RefinedFit
from gpums.stages.refine.labelling import Labelling, single_fit
from gpums.stages.refine.plan import Plan
from gpums.stages.refine.rare import with_rare_classes
from gpums.stages.refine.refinement import MAX_CLASSES, Refinement
from gpums.stages.refine.rims import plan_rims

_FAINTEST = 0.6  # in noise deviations: smoothing finds classes this close in any image
_PREPARED_ONCE = 1 << 27  # voxels: past this, a pass for the histogram is not worth its time
_SMOOTHED_VOXELS = 1 << 24
_LARGE = 0.01  # the share of a class whose noise matters


def fit_in_context(sources: list[Voxels], options: Options, spacing: VoxelSize) -> list[LevelFit]:
    """Where a fit changes labels, its counts are estimates until the voxels are labelled."""
    has_planes = all(spatial_axes(source, spacing) for source in sources)
    if not has_planes or (options.n_classes or 0) > MAX_CLASSES:
        return fit_levels(sources, options)
    if options.per_axis is not None:
        return _tracked(sources, options, spacing)
    numbers = range(math.prod(sources[0].fit_shape))
    found = [_fit([single_fit(s, number) for s in sources], options, spacing) for number in numbers]
    if all(fit.range is None for fit in found):
        raise nothing_usable(sources[0])
    if any(fit.refinement.decisions or fit.refinement.sampled for fit in found):
        return list(found)
    return [fit.plain() for fit in found]


def _fit(sources: Sequence[Voxels], options: Options, spacing: VoxelSize) -> RefinedFit:
    dtype, may_smooth = sources[0].image.dtype.name, options.spatial_radius is None
    plan = Plan.of(sources, spacing)
    is_prepared = options.background_radius or options.spatial_radius
    if plan and is_prepared and sum(source.image.size for source in sources) > _PREPARED_ONCE:
        plan = replace(plan, refinement=replace(plan.refinement, sampled=True))
    plan = plan.with_shading() if plan and options.background_radius is None else plan
    plan = plan.with_smoothing() if plan and may_smooth else plan
    histogram = plan.histogram() if plan and plan.refinement.from_sample else summarise(sources)[0]
    if not len(histogram.counts) or histogram.origin:
        return RefinedFit.of(
            fit_group(select_backend("cpu"), [histogram], options, dtype)[0], Refinement()
        )
    judged = judged_classes(histogram, plan, options)
    if plan and may_smooth and not plan.refinement.sigma and not judged.is_forced:
        # Dim objects have no flat voxels, so only now is their contrast known.
        plan = plan.with_smoothing(_least_step(judged.classes, histogram))
        if plan.refinement.sigma:
            histogram = plan.histogram()
            judged = judged_classes(histogram, plan, options)
    is_changed = plan and plan.refinement.from_sample and options.n_classes is None
    if plan and is_changed and np.ptp(judged.classes.modes) <= _FAINTEST * plan.noise:
        plan, (histogram,) = None, summarise(sources)
        judged = judged_classes(histogram, None, options)
    refinement = plan.refinement if plan else Refinement()
    is_free = options.n_classes is None and isinstance(options.bandwidth, CCA)
    if is_free and not refinement.from_sample:
        planes = [spatial_axes(source, spacing)[-2:] for source in sources]
        classes = with_rare_classes(judged.classes, histogram, sources, planes)
        if len(classes.modes) > len(judged.classes.modes):
            judged = Judged(classes, ("classes: one is very rare, but it forms objects",))
    fit = on_bin_edges(judged.classes, histogram, histogram.levels(), 0, dtype)
    if plan and refinement.from_sample:  # `apply` compares it with an image's own values
        fit = replace(fit, range=plan.ends)
    refinement = refinement.saying(*judged.decisions)
    if plan and 2 < len(fit.modes) <= MAX_CLASSES and not judged.is_forced:
        refinement = plan_rims(plan.samples, refinement, fit, plan.slopes)
    return replace(
        RefinedFit.of(fit, refinement), field=plan.field if plan and len(sources) == 1 else None
    )


def _least_step(classes: Classes, histogram: Histogram) -> float:
    """Twice the least distance from a threshold to the mode of the larger class beside it."""
    stops = histogram.levels().searchsorted(classes.thresholds, "right")
    sizes = np.diff(np.append(0, histogram.counts.cumsum())[[0, *stops, -1]])
    larger = np.where(sizes[:-1] > sizes[1:], classes.modes[:-1], classes.modes[1:])
    matter = np.minimum(sizes[:-1], sizes[1:]) > _LARGE * sizes.sum()
    return 2 * float(np.abs(classes.thresholds - larger)[matter].min(initial=np.inf))


def _tracked(sources: list[Voxels], options: Options, spacing: VoxelSize) -> list[LevelFit]:
    """Fits along `per_axis` share the smoothing that the middle one needs."""
    count = math.prod(sources[0].fit_shape)
    size = count if options.independent_axis is None else count // sources[0].fit_shape[0]
    refinements = []
    for middle in range(size // 2, count, size):
        parts = [single_fit(source, middle) for source in sources]
        plan = Plan.of(parts, spacing) if options.spatial_radius is None else None
        refinement = plan.with_smoothing().refinement if plan else Refinement()
        # Other fits have other values.
        refinements += [replace(refinement, limits=None)] * size
    if not any(refinement.sigma for refinement in refinements):
        return fit_levels(sources, options)
    blank = [RefinedFit.of(LevelFit.from_thresholds([]), each) for each in refinements]
    # A few fits at a time, or an image in memory would need a whole copy in floats.
    longest = max(source.image.size for source in sources) // count
    at_once = count if sources[0].is_lazy else max(_SMOOTHED_VOXELS // longest, 1)
    histograms: list[Histogram] = []
    for batch in zip(*(source.batches(at_once) for source in sources), strict=True):
        own = blank[len(histograms) :][: math.prod(batch[0].fit_shape)]
        smoothed = [
            replace(s, image=Labelling(own, s).values(), mask=None, ignore=None) for s in batch
        ]
        histograms += summarise(smoothed, count)
    return list(map(RefinedFit.of, fit_histograms(histograms, sources[0], options), refinements))
