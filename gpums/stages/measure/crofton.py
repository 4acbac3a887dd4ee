"""A voxel's sides in; out, the steps and weights that turn counts of crossings into area.

By the Cauchy-Crofton formula, a surface's area follows from how often lines cross it. A voxel's 26
neighbours give too few directions: no weights for them are within 4% for every tilt of a plane.
"""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

Basis = tuple[tuple[float, ...], ...]  # a voxel's edges along Z, Y and X; a plane has two

_LEAST_ANGLE = {2: 10, 3: 15}  # degrees between two steps, by the number of axes
_LONGEST_STEP = 3.2  # in the voxel's longest sides
_MAX_REACH = 32  # voxels
_LARGEST_WEIGHT = 1 << 12  # coarse enough that mirror images get the same


class Stencil(NamedTuple):
    """Weights are whole numbers, so that sums do not depend on their order."""

    steps: np.ndarray  # (z, y, x), in voxels
    weights: np.ndarray  # int32, ascending
    unit: float  # the area of a weight of 1

    @property
    def reach(self) -> tuple[int, ...]:
        return tuple(np.abs(self.steps).max(0).tolist())


@lru_cache(16)
def stencil_for(basis: Basis) -> Stencil:
    edges, ndim = np.array(basis), len(basis)
    steps = _spread_steps(edges)
    lengths = np.linalg.norm(steps @ edges, axis=1)
    shares = _flattest(np.abs(_normals(ndim) @ (steps @ edges).T) / lengths)
    shares *= (2 if ndim == 3 else math.pi / 2) / shares.sum()  # exact for a sphere
    areas = shares / lengths * abs(np.linalg.det(edges))
    weights = np.round(areas / areas.max() * _LARGEST_WEIGHT).astype(np.int32)
    used = weights.argsort(kind="stable")[np.count_nonzero(weights == 0) :]
    steps = np.pad(steps[used], ((0, 0), (3 - ndim, 0)))
    both_ways = np.stack([steps, -steps], 1).reshape(-1, 3)
    return Stencil(both_ways, weights[used].repeat(2), float(areas.max()) / _LARGEST_WEIGHT)


def _spread_steps(edges: np.ndarray) -> np.ndarray:
    """The shortest steps that point in all directions, one of each opposite pair."""
    sides = np.linalg.norm(edges, axis=1)
    reach = np.minimum(_LONGEST_STEP * sides.max() // sides, _MAX_REACH).astype(int)
    steps = np.indices(2 * reach + 1).reshape(len(edges), -1).T - reach
    steps = steps[len(steps) // 2 + 1 :]
    lengths = np.linalg.norm(steps @ edges, axis=1) / sides.max()
    directions = steps @ edges / (sides.max() * lengths[:, None])
    closest = math.cos(math.radians(_LEAST_ANGLE[len(edges)]))
    free, chosen = lengths <= _LONGEST_STEP, list[int]()
    while free.any():
        # Mirror images are equally long, and go in together.
        shortest = np.flatnonzero(free & (lengths < lengths[free].min() * (1 + 1e-9)))
        chosen.extend(shortest)
        free &= np.abs(directions @ directions[shortest].T).max(1) < closest
    return steps[chosen]


def _normals(ndim: int) -> np.ndarray:
    """Unit vectors through the lattice points of three faces of a cube, or two of a square."""
    side = 8 if ndim == 3 else 32
    face = np.array(
        [(side, *at) for at in itertools.product(*[range(-side, side + 1)] * (ndim - 1))]
    )
    points = np.vstack([np.roll(face, shift, 1) for shift in range(ndim)])
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def _flattest(responses: np.ndarray) -> np.ndarray:
    """Weights from 0 up that bring every row's sum close to 1, by Lawson's reweighting."""
    emphasis, used = np.ones(len(responses)), np.ones(responses.shape[1], bool)
    for _ in range(20):
        rows = responses[:, used]
        weights = np.zeros(len(used))
        weights[used] = np.linalg.lstsq(rows.T * emphasis @ rows, emphasis @ rows)[0]
        used &= weights > 0
        emphasis *= np.sqrt(np.abs(responses @ weights - 1) + 1e-4)
        emphasis /= emphasis.max()
    return weights.clip(0)
