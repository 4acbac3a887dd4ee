"""The shape that all stages share."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

from gpums.blocks.voxels import Voxels


class Stage:
    """A frozen dataclass that its folder fits to an image. Its fields are its saved form."""

    kind: ClassVar[str]  # its name in a saved model

    def completed(self) -> Self:
        """The stage with the fields that only tables and its saved form need."""
        return self

    def checked(self) -> Self:
        """The stage, once loaded. Raises GpumsError for values that its types allow in vain."""
        return self


class Step(Stage, ABC):
    """A stage that changes the voxels before they are fitted and labelled.

    It keeps the image where it lives, so lazy input stays lazy. Its result does not depend on
    chunks, threads or memory order.
    """

    @abstractmethod
    def apply(self, voxels: Voxels) -> Voxels: ...

    def at_index(self, axis: int, index: int) -> "Step":
        """The step for the image's part at `index` along the fit axis `axis`."""
        return self

    def decisions(self) -> list[str]:
        """What the step does, in lines for users."""
        return []
