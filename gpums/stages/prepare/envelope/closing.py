"""From the solid cells of a coarse grid to their closing, which holds the open pores too."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

_STEPS = {2: 128, 3: 36}  # between the balls' centres along the longest side, by number of axes
_BEYOND = np.array([0.04, 0.1, 0.2, 0.35, 0.6, 1.2, 2.5])  # centres outside the view, in sides
_TRAPPED = 0.8  # a ball is in a pore if it must shrink below this share of its radius to get out
_OPEN_FACE = 0.01  # a face of the view with a smaller share of solid leads outside
_SMALLEST_BALL = 0.06  # in sides: two steps, or the balls would leave ridges
_POROUS = 0.25  # from this porosity, dents as deep as the widest pore are usual


def closing(solid: np.ndarray) -> tuple[np.ndarray, float]:
    """The cells that no ball reaches from outside, and the radius of the widest pore.

    Balls as large as the view span the open pores. Balls of twice the widest pore then clear the
    notches that are deeper than a pore. Each ball is as large as the solid lets it be, which makes
    a coarse lattice of centres enough.
    """
    side = max(solid.shape)
    step = max(side / _STEPS[solid.ndim], 1)
    cells = [np.arange(length, dtype="f4") for length in solid.shape]
    within = [np.linspace(0, n - 1, int(np.ceil(n / step)) + 1, dtype="f4") for n in solid.shape]
    sites = np.where(solid, np.float32(0), np.inf)
    pore = _widest_pore(np.sqrt(_distance_transform(sites, cells, within)), solid)

    # A sample that leaves the view goes on a little, or balls would dent the pores cut there.
    onward, beyond = 0.5 + pore**2 / side, _BEYOND * side
    extended = [np.r_[-onward, at, at[-1] + onward].astype("f4") for at in cells]
    centres = [np.r_[-beyond[::-1], at, at[-1] + beyond].astype("f4") for at in within]
    squares = _distance_transform(np.pad(sites, 1, "edge"), extended, centres)

    def closed_by(radius: float) -> np.ndarray:
        balls = np.where(squares >= radius**2, -squares, np.inf)
        return solid | (_distance_transform(balls, centres, cells) >= 0)

    tight = closed_by(max(2 * pore, _SMALLEST_BALL * side))
    if not (depth := round(pore * min((1 - solid[tight].mean()) / _POROUS, 1))):
        return tight, pore
    loose = closed_by(max(2 * pore, side))
    notches = np.zeros_like(solid)
    middle = tuple(slice(edge := min(depth, (n - 1) // 2), n - edge) for n in solid.shape)
    notches[middle] = (ndimage.binary_erosion(loose, None, depth, border_value=1) & ~tight)[middle]
    return loose & ~ndimage.binary_dilation(notches, None, 3 * depth, mask=~tight), pore


def _distance_transform(
    costs: np.ndarray, sources: Sequence[np.ndarray], targets: Sequence[np.ndarray]
) -> np.ndarray:
    """At each target, the least of cost + squared distance over the sources. Both are lattices."""
    for source, target in zip(sources, targets, strict=True):
        least = np.full((len(target), costs[0].size), np.inf, "f4")
        trial = np.empty_like(least)
        for place, layer in zip(source, costs.reshape(len(source), -1), strict=True):
            if layer.min() < np.inf:
                np.add(layer, (target[:, None] - place) ** 2, out=trial)
                np.minimum(least, trial, out=least)
        costs = np.ascontiguousarray(least.T).reshape(*costs.shape[1:], len(target))
    return costs


def _widest_pore(radii: np.ndarray, solid: np.ndarray) -> float:
    """The largest of the balls' `radii` that is trapped, as in a simulated mercury intrusion."""
    entry = np.zeros_like(radii)  # the widest ball that gets there from outside
    corners = np.ix_(*[[0, -1]] * radii.ndim)
    entry[corners] = radii[corners]
    for axis, end in itertools.product(range(radii.ndim), (0, -1)):
        if solid.take(end, axis).mean() < _OPEN_FACE:
            np.moveaxis(entry, axis, 0)[end] = radii.take(end, axis)
    before = np.empty(0)
    while not np.array_equal(entry, before):
        before = entry.copy()
        for axis, way in itertools.product(range(radii.ndim), (1, -1)):
            layers, limits = (np.moveaxis(each, axis, 0)[::way] for each in (entry, radii))
            for last, layer, limit in zip(layers, layers[1:], limits[1:], strict=False):
                np.maximum(layer, np.minimum(last, limit), out=layer)
    return float(radii[entry < _TRAPPED * radii].max(initial=0))
