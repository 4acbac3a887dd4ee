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
# layer of a real phase has as many there as the rest of its class.
_EVEN = 1 / 3
_LIKE_AN_EDGE = 0.4  # of the way from the one to the other
_PEAKED = 0.45  # with fewer near its mode, the rest of a class shows no value of its own
_MOSTLY = 0.3  # then this share of the class must be rims


def plan_rims(
    samples: Sequence[Neighbours], refinement: Refinement, fit: LevelFit, slopes: Slopes
) -> Refinement:
    modes, cuts = fit.modes - refinement.origin, fit.thresholds - refinement.origin
    width = slopes.edge_width(fit.modes) + refinement.sigma
    radius = min(max(round(_RADIUS_PER_WIDTH * width), 2), MAX_RIM_RADIUS)
    by_label, every = np.append(0, modes), np.arange(len(modes) + 1) > 0
    reach = np.concatenate([[0, 0], np.diff(cuts) / 6, [0]])
    table = np.zeros(4 * len(by_label))  # by label, whether it is a rim, and whether near the mode
    for sample in samples:
        values = sample.frames(sample.smoothed(refinement.sigma))
        labels = (values == values).view(np.uint8)
        for cut in cuts.astype(np.float32):
            labels += values > cut
        cleaned = select_backend("cpu").remove_rims(labels, values, by_label, every, _TRIED)
        own = sample.at(labels).astype(np.intp)
        is_near = np.abs(sample.at(values) - by_label[own]) < reach[own]
        table += np.bincount(4 * own + 2 * (sample.at(cleaned) != own) + is_near, None, len(table))
    sizes = table.reshape(-1, 2, 2).sum(2)
    inner, rims = (table[1::2].reshape(-1, 2) / np.maximum(sizes, 1)).T
    is_edge = (inner > _PEAKED) & (rims - _EVEN < _LIKE_AN_EDGE * (inner - _EVEN))
    is_edge |= (rims < _PEAKED) & (sizes[:, 1] > _MOSTLY * sizes.sum(1))
    (false,) = (is_edge & (sizes[:, 1] > _WORTH * sizes.sum(1))).nonzero()
    if not len(false):
        return refinement
    line = (
        f"rims: edges that pass through the values of class {' or '.join(map(str, false))} "
        "go to the classes on either side"
    )
    marks = tuple(fit.modes[false - 1].tolist())
    return replace(refinement, rim_radius=radius, rim_values=marks).saying(line)
