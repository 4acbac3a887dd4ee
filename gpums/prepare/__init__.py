"""Steps that change the voxels before they are fitted and labelled."""

from collections.abc import Sequence
from typing import Any, Protocol

from gpums.execution.voxels import Voxels
from gpums.options import Options


class Step(Protocol):
    def apply(self, voxels: Voxels) -> Voxels: ...

    def at_index(self, axis: int, index: int) -> "Step":
        """The step for the image's part at `index` along the fit axis `axis`."""

    def to_dict(self) -> dict[str, Any]: ...


def plan_steps(sources: list[Voxels], options: Options) -> tuple[tuple[Step, ...], list[Voxels]]:
    """The steps that `options` ask for, settled on the data, and the sources after them."""
    return (), sources


def apply_steps(steps: Sequence[Step], voxels: Voxels) -> Voxels:
    for step in steps:
        voxels = step.apply(voxels)
    return voxels


def step_from_dict(saved: dict[str, Any]) -> Step:
    raise KeyError(saved["kind"])
