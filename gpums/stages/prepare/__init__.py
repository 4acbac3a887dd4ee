"""Plan and apply the steps that change the voxels before they are fitted and labelled."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gpums.blocks.voxels import Voxels
from gpums.stages.options import Options
from gpums.stages.prepare.background import Background
from gpums.stages.prepare.denoise import Denoise
from gpums.stages.prepare.envelope.step import Envelope
from gpums.stages.prepare.geometry import VoxelSize, check_radius, spacing_of
from gpums.stages.prepare.padding import Padding
from gpums.stages.prepare.per_channel import Each
from gpums.stages.prepare.rgb_to_grey import Grey
from gpums.stages.prepare.values import with_ignored_masked
from gpums.stages.stage import Step

Plan = Callable[[Sequence[Voxels]], tuple[Step, list[Voxels]]]  # gives the sources after its step


def plan_steps(
    sources: list[Voxels], options: Options, spacing: VoxelSize
) -> tuple[tuple[Step, ...], list[Voxels]]:
    """The steps that `options` ask for, settled on the data, and the sources after them."""
    steps: list[Step] = []
    if grey := Grey.plan(sources):
        steps, sources = [grey[0]], grey[1]
    if options.within:
        envelope, sources = Envelope.plan(sources, spacing, options)
        steps.append(envelope)
    elif options.uses_context and (padding := Padding.plan(sources, spacing)):
        steps.append(padding)
        sources = list(map(padding.apply, sources))
    for plan in _plans(options, spacing, sources[0].channel_axis is not None):
        sources = [with_ignored_masked(source) for source in sources]
        if options.independent_axis is not None:
            plan = partial(Each.plan, along="independent_axis", plan=plan)
        step, sources = plan(sources)
        steps.append(step)
    return tuple(steps), sources


def checked_voxel_size(sources: list[Voxels], options: Options) -> VoxelSize:
    """For the free axes, once it is clear that the radii suit it."""
    names = [name for name in ("background_radius", "spatial_radius") if getattr(options, name)]
    largest = max(sources, key=lambda source: (source.image.ndim, source.image.size))
    spacing = spacing_of(options.spacing, largest)
    for name in names:
        check_radius(name, getattr(options, name), spacing, largest)
    return spacing


def _plans(options: Options, spacing: VoxelSize, has_channels: bool) -> list[Plan]:
    plans: list[Plan] = []
    if (radius := options.background_radius) is not None:
        plan = partial(Background.plan, radius=radius, spacing=spacing, objects=options.objects)
        plans.append(partial(Each.plan, along="channel_axis", plan=plan) if has_channels else plan)
    if (radius := options.spatial_radius) is not None:
        plans.append(partial(_plan_denoise, radius=radius, spacing=spacing))
    return plans


def _plan_denoise(
    sources: Sequence[Voxels], radius: float, spacing: VoxelSize
) -> tuple[Step, list[Voxels]]:
    step = Denoise.for_noise_in(sources, radius, spacing)
    return step, [step.apply(source) for source in sources]


def apply_steps(steps: Sequence[Step], voxels: Voxels, spacing: Any = None) -> Voxels:
    """The voxels after `steps`. A `spacing` replaces the voxel size that they were made for."""
    sizes = None if spacing is None else spacing_of(spacing, voxels)
    for step in steps:
        if not isinstance(step, Grey | Envelope):
            voxels = with_ignored_masked(voxels)
        voxels = (step if sizes is None else _respaced(step, sizes)).apply(voxels)
    return voxels


def _respaced(step: Step, spacing: VoxelSize) -> Step:
    if isinstance(step, Each):
        return replace(step, steps=tuple(_respaced(inner, spacing) for inner in step.steps))
    if isinstance(step, Background | Denoise | Envelope):
        return replace(step, spacing=spacing)
    return step
