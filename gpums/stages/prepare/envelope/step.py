"""`within="sample"` as a step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from gpums.base.arrays import Shape
from gpums.base.errors import GpumsError
from gpums.base.text import percent
from gpums.blocks.voxels import Voxels
from gpums.stages.options import Options
from gpums.stages.prepare.envelope.cells import FULL, cell_means, masked
from gpums.stages.prepare.geometry import VoxelSize, checked_spacing, free_axes
from gpums.stages.stage import Step

_MAX_AXES = 3


@dataclass(frozen=True)
class Envelope(Step):
    """Masks what surrounds the sample. Each image, time point and stain has its own envelope."""

    kind: ClassVar[str] = "envelope"

    spacing: VoxelSize  # of which only None matters
    across_fits: bool  # whether the last fit axis is in space too, as with a fit for each slice
    left_out: float = 0.0  # the share of the fitted view

    @classmethod
    def plan(
        cls, sources: Sequence[Voxels], spacing: VoxelSize, options: Options
    ) -> tuple["Envelope", list[Voxels]]:
        """The step, and `sources` after it."""
        linked = sources[0].fit_axes[options.independent_axis is not None :]
        sizes = np.ravel(np.array(options.spacing, object))
        is_time = len(sizes) > len(spacing) and linked and sizes[linked[-1]] is None
        step = cls(spacing, bool(linked and not is_time))
        inside, left_out = zip(*map(step._inside, sources), strict=True)
        share = np.average(left_out, weights=[source.image.size for source in sources])
        return replace(step, left_out=round(float(share), 3)), list(inside)

    def apply(self, voxels: Voxels) -> Voxels:
        return self._inside(voxels)[0]

    def _inside(self, voxels: Voxels) -> tuple[Voxels, float]:
        sizes = zip(free_axes(voxels)[::-1], self.spacing[::-1], strict=False)
        axes = [axis for axis, size in sizes if size] + [*voxels.fit_axes[-1:]] * self.across_fits
        axes = sorted([axis for axis in axes if voxels.image.shape[axis] > 1][:_MAX_AXES])
        if len(axes) < 2:
            raise GpumsError(
                "within='sample' needs two or three spatial axes, and the image of shape "
                f"{voxels.image.shape} has {len(axes)}: name its axes, or give a mask"
            )
        means = cell_means(voxels, spatial := tuple(axes))
        if (cover := sample_cover(means, spatial)).min() == FULL:
            return voxels, 0.0
        return masked(voxels, cover), float(np.mean(cover[~np.isnan(means)] < FULL / 2))

    def decisions(self) -> list[str]:
        share = percent(self.left_out) if self.left_out else "none"
        return [f"what surrounds the sample gets label 0: {share} of the fitted view"]

    def checked(self) -> Self:
        if not 0 <= self.left_out <= 1:
            raise GpumsError(f"there is a bad value: {self}")
        checked_spacing(self.spacing)
        return self


def sample_cover(means: np.ndarray, spatial: Shape) -> np.ndarray:
    """How much of each cell is in the sample, from 0 to `FULL`, frame by frame."""
    from gpums.stages.prepare.envelope.layers import peel  # which imports SciPy

    cover = np.full(means.shape, FULL, np.uint8)
    frames, covers = (np.moveaxis(a, spatial, range(-len(spatial), 0)) for a in (means, cover))
    for index in np.ndindex(frames.shape[: -len(spatial)]):
        if (shares := peel(frames[index])) is not None:
            covers[index] = np.rint(shares * FULL)
    return cover
