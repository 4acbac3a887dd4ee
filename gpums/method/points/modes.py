"""Mean shift in any number of dimensions: climb from seeds, and merge where they arrive."""

from typing import NamedTuple

import numpy as np

from gpums.backend import Backend
from gpums.method.points.cells import distinct, pooled

MAX_ITER = 1000
# In bandwidths. The flat kernel's are scikit-learn's. A Gaussian's steps shrink slowly on a
# plateau, and its true modes can be closer together.
_TOLERANCE = {"gaussian": 1e-4, "flat": 1e-3}
_SAME_MODE = {"gaussian": 0.5, "flat": 1.0}
_LONGEST_ROUND = 64  # steps


class Modes(NamedTuple):
    centres: np.ndarray  # (modes, dimensions), the densest first
    of_seed: np.ndarray  # the mode that each seed reached; -1 with no point in its reach
    steps: int  # of the slowest seed
    unfinished: int  # how many seeds still moved at `max_iter`


def find_modes(
    backend: Backend,
    points: np.ndarray,
    weights: np.ndarray,
    bandwidth: float,
    seeds: np.ndarray,
    *,
    kernel: str = "gaussian",
    max_iter: int = MAX_ITER,
    company: float | None = None,
) -> Modes:
    """Seeds that come within about `company` bandwidths of each other climb on as one.

    With 0 only identical seeds do, which changes no result, and with None each climbs alone.
    """
    at, path_of_seed = seeds.copy(), np.arange(len(seeds))
    density, moving = np.zeros(len(seeds)), np.arange(len(seeds))
    done = 0
    while len(moving) and done < max_iter:
        if company is not None and done:
            here, ones = at[moving], np.ones(len(moving))
            met = pooled(here, ones, company * bandwidth) if company else distinct(here, ones)
            leaders = np.empty(len(met.points), np.intp)
            leaders[met.of_point] = moving
            follows = np.arange(len(at))
            follows[moving] = leaders[met.of_point]
            at[leaders], path_of_seed, moving = met.points, follows[path_of_seed], leaders
        steps = max_iter if company is None else min(max(done // 2, 1), _LONGEST_ROUND)
        shifted = backend.shift(
            points[None],
            weights[None],
            np.array([bandwidth]),
            at[None, moving],
            kernel=kernel,
            max_iter=min(steps, max_iter - done),
            tolerance=_TOLERANCE[kernel],
        )
        at[moving], density[moving] = shifted.positions[0], shifted.density[0]
        moving, done = moving[~shifted.converged[0]], done + int(shifted.steps.max())
    ends = np.unique(path_of_seed)
    ends = ends[density[ends] > 0]
    mode_of_path = np.full(len(at), -1)
    centres, mode_of_path[ends] = _merged(at[ends], density[ends], _SAME_MODE[kernel] * bandwidth)
    return Modes(centres, mode_of_path[path_of_seed], done, np.isin(path_of_seed, moving).sum())


def _merged(ends: np.ndarray, density: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """From the densest down, each end that is still free takes those within `radius`."""
    if not len(ends):
        return ends, np.zeros(0, int)
    axis = np.ptp(ends, axis=0).argmax()
    along = np.argsort(ends[:, axis])
    ordered = ends[along]
    starts = np.searchsorted(ordered[:, axis], ends[:, axis] - radius)
    stops = np.searchsorted(ordered[:, axis], ends[:, axis] + radius, "right")
    owners = np.full(len(ends), -1)
    kept: list[int] = []
    # Rounding keeps the devices' last digits from ordering equally dense modes.
    for end in np.lexsort((*ends.T[::-1], np.log(density).round(9)))[::-1].tolist():
        if owners[end] < 0:
            window = slice(starts[end], stops[end])
            near = along[window][((ordered[window] - ends[end]) ** 2).sum(1) <= radius**2]
            owners[near[owners[near] < 0]] = len(kept)
            kept.append(end)
    return ends[kept], owners
