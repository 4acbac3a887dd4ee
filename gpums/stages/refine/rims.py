"""Decide which classes have false rims: edges between two others that pass through their values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpums.backend import select_backend
from gpums.stages.grey.fit import LevelFit
from gpums.stages.refine.neighbours import Neighbours
from gpums.stages.refine.refinement import MAX_RIM_RADIUS, Refinement
from gpums.stages.refine.slopes import Slopes

_RADIUS_PER_WIDTH = 0.6
_TRIED = 2  # the radius at which rims are told from layers
_WORTH = 0.02  # the share of a class that its rims must be
# An edge spreads its voxels evenly over a class's values, so a third lie near the mode. A thin
# layer of a real phase has more there.
_NEAR_MODE = 0.44


def plan_rims(
    samples: Sequence[Neighbours], refinement: Refinement, fit: LevelFit, slopes: Slopes
) -> Refinement:
    modes, cuts = fit.modes - refinement.origin, fit.thresholds - refinement.origin
    width = slopes.edge_width(fit.modes) + refinement.sigma
    radius = min(max(round(_RADIUS_PER_WIDTH * width), 2), MAX_RIM_RADIUS)
    by_label, every = np.append(0, modes), np.arange(len(modes) + 1) > 0
    reach = np.concatenate([[0, 0], np.diff(cuts) / 6, [0]])
    sizes, rims, central = np.zeros((3, len(by_label)))
    for sample in samples:
        values = sample.frames(sample.smoothed(refinement.sigma))
        labels = (values == values).view(np.uint8)
        for cut in cuts.astype(np.float32):
            labels += values > cut
        cleaned = select_backend("cpu").remove_rims(labels, values, by_label, every, _TRIED)
        changed = np.flatnonzero(cleaned != labels)
        own = labels.ravel()[changed]
        is_central = np.abs(values.ravel()[changed] - by_label[own]) < reach[own]
        sizes += [np.count_nonzero(labels == label) for label in range(len(sizes))]
        rims += np.bincount(own, minlength=len(sizes))
        central += np.bincount(own, is_central, len(sizes))
    (false,) = ((rims > _WORTH * sizes) & (central < _NEAR_MODE * rims)).nonzero()
    if not len(false):
        return refinement
    line = (
        f"rims: edges that pass through the values of class {' or '.join(map(str, false))} "
        "go to the classes on either side"
    )
    marks = tuple(fit.modes[false - 1].tolist())
    return replace(refinement, rim_radius=radius, rim_values=marks).saying(line)
