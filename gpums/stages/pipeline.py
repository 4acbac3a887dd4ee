"""The list of stages, and the order in which they are fitted."""

import math
from typing import NamedTuple, TypeAlias

from gpums.backend.blas import serial_blas
from gpums.base.errors import GpumsError
from gpums.blocks.voxels import Voxels
from gpums.stages.colour.fit import ChannelFit
from gpums.stages.colour.solve import fit_channels
from gpums.stages.grey.fit import LevelFit
from gpums.stages.grey.solve import fit_levels
from gpums.stages.options import Options
from gpums.stages.prepare import checked_voxel_size, plan_steps
from gpums.stages.prepare.background import Background
from gpums.stages.prepare.denoise import Denoise
from gpums.stages.prepare.envelope.step import Envelope
from gpums.stages.prepare.padding import Padding
from gpums.stages.prepare.per_channel import Each
from gpums.stages.prepare.rgb_to_grey import Grey
from gpums.stages.refine.fit import RefinedFit
from gpums.stages.refine.solve import fit_in_context
from gpums.stages.stage import Step

Fit: TypeAlias = LevelFit | ChannelFit

STEPS: dict[str, type[Step]] = {
    step.kind: step for step in (Grey, Padding, Envelope, Background, Denoise, Each)
}
FITS: dict[str, type[Fit]] = {fit.kind: fit for fit in (LevelFit, RefinedFit, ChannelFit)}


class Fitted(NamedTuple):
    preparation: tuple[Step, ...]
    fits: tuple[Fit, ...]
    prepared: list[Voxels]  # the sources as the fits see them


@serial_blas()
def fit_stages(sources: list[Voxels], options: Options) -> Fitted:
    """Every stage that `options` and the data call for, fitted to all `sources` together."""
    spacing = checked_voxel_size(sources, options)
    steps, prepared = plan_steps(sources, options, spacing)
    if options.thresholds is not None:
        if prepared[0].channel_axis is not None:
            raise GpumsError("the image is in colour and thresholds are grey: pick a --channel")
        given = LevelFit.from_thresholds(options.thresholds)
        return Fitted(steps, (given,) * math.prod(prepared[0].fit_shape), prepared)
    if options.uses_context and prepared[0].channel_axis is None:
        return Fitted(steps, tuple(fit_in_context(prepared, options, spacing)), prepared)
    solve = fit_levels if prepared[0].channel_axis is None else fit_channels
    return Fitted(steps, tuple(solve(prepared, options)), prepared)
