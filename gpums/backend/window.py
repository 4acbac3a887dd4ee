"""The spatial window of the mean-shift filter."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

SLACK = 1 + 1e-9  # a radius of 0.3 at a spacing of 0.1 reaches three voxels


@dataclass(frozen=True)
class FilterWindow:
    """The voxels within an ellipsoid, whose `radii` are in voxels along z, y and x."""

    radii: tuple[float, ...]
    lengths: tuple[int, ...]  # of the image, which cuts off a wider ellipsoid

    @property
    def reach(self) -> tuple[int, ...]:
        """The furthest voxel along each axis, which is also how far a window may travel."""
        pairs = zip(self.radii, self.lengths, strict=True)
        return tuple(int(min(radius * SLACK, length - 1)) for radius, length in pairs)

    @property
    def halo(self) -> tuple[int, ...]:
        return tuple(2 * reach for reach in self.reach)

    @cached_property
    def rows(self) -> np.ndarray:
        """For each row of voxels: its z, its y, and how far it runs to either side in x."""
        offsets = [np.arange(-reach, reach + 1) for reach in self.reach]
        squares = [(d / max(r * SLACK, 1)) ** 2 for d, r in zip(offsets, self.radii, strict=True)]
        widths = np.count_nonzero(sum(np.ix_(*squares)) <= 1, axis=2)
        z, y = np.nonzero(widths)
        return np.column_stack([offsets[0][z], offsets[1][y], widths[z, y] // 2])

    @property
    def size(self) -> int:
        return int((2 * self.rows[:, 2] + 1).sum())
