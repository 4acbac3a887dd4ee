"""How many colours to sample for each fit."""

import math
from collections.abc import Sequence

import numpy as np

from gpums.blocks.sample import sample_voxels
from gpums.blocks.voxels import Voxels

FEWEST_SAMPLED = 1 << 15  # a class of 0.1% still has dozens in it
MOST_SAMPLED = 1 << 17
_SHARE = 8  # between those, one voxel in this many
_SAMPLE_VALUES = 1 << 24  # over all fits and channels; past it each fit has fewer
_MIN_SAMPLE_VOXELS = 1 << 8


def sample(sources: Sequence[Voxels]) -> list[np.ndarray]:
    """For each fit, usable voxels drawn evenly from all `sources`, as (voxels, channels)."""
    values_a_voxel = math.prod(sources[0].fit_shape) * (sources[0].channels or 1)
    total = sum(source.image.size for source in sources) // values_a_voxel
    affordable = max(_SAMPLE_VALUES // values_a_voxel, _MIN_SAMPLE_VOXELS)
    wanted = min(max(total // _SHARE, FEWEST_SAMPLED), MOST_SAMPLED, affordable)
    return sample_voxels(sources, wanted)
