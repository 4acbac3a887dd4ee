"""The size and shape of a voxel."""

import math
from typing import NamedTuple

import numpy as np

from gpums.stages.measure.crofton import Basis


class Grid(NamedTuple):
    axes: str  # Z, Y and X in the input's order, which numbers the table's columns; no Z in a plane
    basis: Basis

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def sides(self) -> tuple[float, ...]:
        """Along Z, Y and X. A plane's voxels count as being as deep as they are high."""
        sides = [math.hypot(*edge) for edge in self.basis]
        return tuple(sides[:1] * (3 - self.ndim) + sides)

    @property
    def size(self) -> float:
        """A voxel's volume, or a pixel's area."""
        edges = np.array(self.basis)
        is_upright = np.count_nonzero(edges) == self.ndim  # `det` rounds even then
        return (
            math.prod(self.sides[-self.ndim :]) if is_upright else float(abs(np.linalg.det(edges)))
        )

    @property
    def positions(self) -> list[int]:
        """Of `axes` within Z, Y and X."""
        return ["ZYX".index(axis) for axis in self.axes]

    def diameters(self, voxels: np.ndarray) -> np.ndarray:
        """Of a sphere or circle as large."""
        if self.ndim == 3:
            return np.cbrt(voxels * (6 / math.pi * self.size))
        return np.sqrt(voxels * (4 / math.pi * self.size))
