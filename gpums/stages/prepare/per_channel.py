"""Steps of their own for each channel, or for each index along the independent axis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from gpums.backend import backend_of
from gpums.base.errors import GpumsError
from gpums.blocks.voxels import Voxels
from gpums.stages.stage import Step

if TYPE_CHECKING:
    from gpums.stages.prepare import Plan


@dataclass(frozen=True)
class Each(Step):
    kind: ClassVar[str] = "each"

    along: str  # "channel_axis" or "independent_axis"
    steps: tuple[Step, ...]

    @classmethod
    def plan(
        cls, sources: Sequence[Voxels], along: str, plan: "Plan"
    ) -> tuple["Each", list[Voxels]]:
        by_index = zip(*(_parts(source, along) for source in sources), strict=True)
        steps, prepared = zip(*map(plan, by_index), strict=True)
        by_source = zip(sources, zip(*prepared, strict=True), strict=True)
        return cls(along, steps), [_joined(source, along, parts) for source, parts in by_source]

    def apply(self, voxels: Voxels) -> Voxels:
        parts = _parts(voxels, self.along)
        if len(parts) != len(self.steps):
            raise GpumsError(
                f"the model has {len(self.steps)} indices along {self.along}, "
                f"but the image has {len(parts)}"
            )
        prepared = [step.apply(part) for step, part in zip(self.steps, parts, strict=True)]
        return _joined(voxels, self.along, prepared)

    def at_index(self, axis: int, index: int) -> Step:
        return self.steps[index] if self.along == "independent_axis" else self


def _axis(voxels: Voxels, along: str) -> int:
    axes = {"channel_axis": voxels.channel_axis, "independent_axis": (*voxels.fit_axes, None)[0]}
    if (axis := axes.get(along)) is None:
        raise GpumsError(f"the model's preparation runs along {along}, which the image lacks")
    return axis


def _parts(voxels: Voxels, along: str) -> list[Voxels]:
    axis = _axis(voxels, along)
    return [voxels.crop({axis: slice(i, i + 1)}) for i in range(voxels.image.shape[axis])]


def _joined(voxels: Voxels, along: str, parts: Sequence[Voxels]) -> Voxels:
    images = [part.image for part in parts]
    joined = backend_of(images[0]).call(lambda: np.concatenate(images, _axis(voxels, along)))
    return replace(voxels, image=joined)
