"""What the neighbourhood adds to a fit's thresholds: smoothing, shading and rim removal."""

import math
from dataclasses import dataclass, replace
from typing import Self

from gpums.base.errors import GpumsError
from gpums.stages.refine.shading import Shading

MAX_CLASSES = 255  # refined labels are bytes
MAX_SIGMA = 3.0
MAX_RIM_RADIUS = 3


@dataclass(frozen=True)
class Refinement:
    """Values are smoothed, freed of shading and thresholded, and then false rims are removed."""

    spatial: tuple[bool, ...] = ()  # for the last axes: whether voxels along each are neighbours
    planar: bool = False  # smoothing and rims stay within each slice
    origin: float = 0.0  # taken off every value, so that float32 can tell them apart
    sigma: float = 0.0  # of the smoothing, in voxels
    limits: tuple[float, float] | None = None  # values are clipped to these before smoothing
    shading: Shading | None = None
    rim_radius: int = 0
    rim_values: tuple[float, ...] = ()  # a value in each class that loses its rims
    sampled: bool = False  # fitted on the sample alone, as each pass prepares the voxels anew
    decisions: tuple[str, ...] = ()

    @property
    def changes_values(self) -> bool:
        return bool(self.sigma or self.shading)

    @property
    def from_sample(self) -> bool:
        """Whether the thresholds come from the sample's histogram, and not from the image's."""
        return self.changes_values or self.sampled

    @property
    def changes_labels(self) -> bool:
        """Whether labels can differ from what the histogram counted."""
        return self.from_sample or bool(self.rim_radius)

    def saying(self, *lines: str) -> Self:
        return replace(self, decisions=(*self.decisions, *lines))

    def check(self, classes: int) -> None:
        numbers = [self.origin, *(self.limits or ()), *self.rim_values]
        numbers += vars(self.shading).values() if self.shading else []
        sound = 0 <= self.sigma <= MAX_SIGMA and 0 <= self.rim_radius <= MAX_RIM_RADIUS
        sound &= sum(self.spatial) <= 3
        sound &= classes <= MAX_CLASSES or not self.changes_labels
        if not sound or not all(map(math.isfinite, numbers)):
            raise GpumsError(f"there is a bad value: {self}")
