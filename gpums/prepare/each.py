"""Steps of their own for each channel, or for each index along the independent axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gpums.backend import select_backend
from gpums.errors import GpumsError
from gpums.execution.voxels import Voxels

if TYPE_CHECKING:
    from gpums.prepare import Step


@dataclass(frozen=True)
class Each:
    kind: ClassVar[str] = "each"

    along: str  # "channel_axis" or "independent_axis"
    steps: tuple["Step", ...]

    @classmethod
    def plan(
        cls, sources: Sequence[Voxels], along: str, plan: Callable[[Sequence[Voxels]], "Step"]
    ) -> "Each":
        return cls(along, tuple(map(plan, zip(*(_parts(s, along) for s in sources), strict=True))))

    def apply(self, voxels: Voxels) -> Voxels:
        parts = _parts(voxels, self.along)
        if len(parts) != len(self.steps):
            raise GpumsError(
                f"the model has {len(self.steps)} indices along {self.along}, "
                f"but the image has {len(parts)}"
            )
        images = [step.apply(part).image for step, part in zip(self.steps, parts, strict=True)]
        with select_backend("auto", images[0]).active():
            return replace(voxels, image=np.concatenate(images, _axis(voxels, self.along)))

    def at_index(self, axis: int, index: int) -> "Step":
        return self.steps[index] if self.along == "independent_axis" else self

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "along": self.along, "steps": [s.to_dict() for s in self.steps]}


def _axis(voxels: Voxels, along: str) -> int:
    axes = {"channel_axis": voxels.channel_axis, "independent_axis": (*voxels.fit_axes, None)[0]}
    if (axis := axes.get(along)) is None:
        raise GpumsError(f"the model's preparation runs along {along}, which the image lacks")
    return axis


def _parts(voxels: Voxels, along: str) -> list[Voxels]:
    axis = _axis(voxels, along)
    return [voxels.crop({axis: slice(i, i + 1)}) for i in range(voxels.image.shape[axis])]
