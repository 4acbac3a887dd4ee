"""The list of stages, and the order in which they are fitted."""

import math
from typing import NamedTuple, TypeAlias

from gpums.base.errors import GpumsError
from gpums.blocks.voxels import Voxels
from gpums.stages.colour.fit import ChannelFit
from gpums.stages.colour.solve import fit_channels
from gpums.stages.grey.fit import LevelFit
from gpums.stages.grey.solve import fit_levels
from gpums.stages.options import Options
from gpums.stages.prepare import plan_steps
from gpums.stages.prepare.background import Background
from gpums.stages.prepare.denoise import Denoise
from gpums.stages.prepare.envelope.step import Envelope
from gpums.stages.prepare.per_channel import Each
from gpums.stages.prepare.rgb_to_grey import Grey
from gpums.stages.stage import Step

Fit: TypeAlias = LevelFit | ChannelFit

STEPS: dict[str, type[Step]] = {
    step.kind: step for step in (Grey, Envelope, Background, Denoise, Each)
}
FITS: dict[str, type[Fit]] = {LevelFit.kind: LevelFit, ChannelFit.kind: ChannelFit}


class Fitted(NamedTuple):
    preparation: tuple[Step, ...]
    fits: tuple[Fit, ...]
    prepared: list[Voxels]  # the sources as the fits see them


def fit_stages(sources: list[Voxels], options: Options) -> Fitted:
    """Every stage that `options` and the data call for, fitted to all `sources` together."""
    steps, prepared = plan_steps(sources, options)
    if options.thresholds is not None:
        if prepared[0].channel_axis is not None:
            raise GpumsError("the image is in colour and thresholds are grey: pick a --channel")
        given = LevelFit.from_thresholds(options.thresholds)
        return Fitted(steps, (given,) * math.prod(prepared[0].fit_shape), prepared)
    solve = fit_levels if prepared[0].channel_axis is None else fit_channels
    return Fitted(steps, tuple(solve(prepared, options)), prepared)
