"""What `segment` returns."""

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpums.backend.types import Array
from gpums.model.model import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """An image's `labels`, and the `model` that gave them."""

    labels: Array
    model: Model
    image: Array  # as given, for pictures
    mask: Array | None = None

    def __repr__(self) -> str:
        return f"Result(labels: {self.labels.dtype} {self.labels.shape}, model={self.model!r})"

    def plot(self) -> "Figure":
        """The histogram with its classes, the γ sweep, and slices with the labels overlaid."""
        from gpums.report.figure import plot_result

        return plot_result(self)

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.plot().savefig(picture, format="png")
        return picture.getvalue()
