"""Steps that change the voxels before they are fitted and labelled.

A step keeps the image's shape and place: lazy input stays lazy. Its result does not depend on
chunks, threads or memory order.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from gpums.execution.voxels import Voxels
from gpums.options import Options
from gpums.prepare.background import Background
from gpums.prepare.denoise import Denoise
from gpums.prepare.each import Each
from gpums.prepare.geometry import Spacing, check_radius, spacing_of
from gpums.prepare.values import with_ignored_masked


class Step(Protocol):
    def apply(self, voxels: Voxels) -> Voxels: ...

    def at_index(self, axis: int, index: int) -> "Step":
        """The step for the image's part at `index` along the fit axis `axis`."""

    def to_dict(self) -> dict[str, Any]: ...


_KINDS: dict[str, Any] = {step.kind: step for step in (Background, Denoise)}


def plan_steps(sources: list[Voxels], options: Options) -> tuple[tuple[Step, ...], list[Voxels]]:
    """The steps that `options` ask for, settled on the data, and the sources after them."""
    steps: list[Step] = []
    for plan in _plans(sources, options):
        sources = [with_ignored_masked(source) for source in sources]
        if options.independent_axis is None:
            steps.append(plan(sources))
        else:
            steps.append(Each.plan(sources, "independent_axis", plan))
        sources = [steps[-1].apply(source) for source in sources]
    return tuple(steps), sources


def _plans(sources: list[Voxels], options: Options) -> list[Callable[[Sequence[Voxels]], Step]]:
    if options.background_radius is None and options.spatial_radius is None:
        return []
    largest = max(sources, key=lambda source: (source.image.ndim, source.image.size))
    spacing = spacing_of(options.spacing, largest)
    plans: list[Callable[[Sequence[Voxels]], Step]] = []
    if (radius := options.background_radius) is not None:
        check_radius("background_radius", radius, spacing, largest)
        plan = partial(Background.plan, radius=radius, spacing=spacing, objects=options.objects)
        by_channel = partial(Each.plan, along="channel_axis", plan=plan)
        plans.append(plan if largest.channel_axis is None else by_channel)
    if (radius := options.spatial_radius) is not None:
        check_radius("spatial_radius", radius, spacing, largest)
        plans.append(partial(Denoise.plan, radius=radius, spacing=spacing))
    return plans


def apply_steps(steps: Sequence[Step], voxels: Voxels, spacing: Any = None) -> Voxels:
    """The voxels after `steps`. A `spacing` replaces the voxel size that they were made for."""
    for step in steps:
        if spacing is not None:
            step = _respaced(step, spacing_of(spacing, voxels))
        if isinstance(step, Background | Denoise | Each):
            voxels = with_ignored_masked(voxels)
        voxels = step.apply(voxels)
    return voxels


def _respaced(step: Step, spacing: Spacing) -> Step:
    if isinstance(step, Each):
        return replace(step, steps=tuple(_respaced(inner, spacing) for inner in step.steps))
    return replace(step, spacing=spacing) if isinstance(step, Background | Denoise) else step


def step_from_dict(saved: dict[str, Any]) -> Step:
    if saved["kind"] == Each.kind:
        return Each(saved["along"], tuple(map(step_from_dict, saved["steps"])))
    return _KINDS[saved["kind"]].from_dict(saved)
