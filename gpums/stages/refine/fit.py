"""Grey classes with what the neighbourhood adds to them: what a model holds for each fit."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from gpums.base.arrays import Array
from gpums.blocks.voxels import Voxels
from gpums.stages.grey.fit import LevelFit
from gpums.stages.refine.labelling import Labelling
from gpums.stages.refine.refinement import Refinement
from gpums.stages.refine.shading import Field
from gpums.stages.saved import NOT_SAVED


@dataclass(frozen=True, eq=False)
class RefinedFit(LevelFit):
    """Its thresholds, modes and histogram are those of the smoothed and corrected values."""

    kind: ClassVar[str] = "refined_levels"

    refinement: Refinement = dataclasses.field(default_factory=Refinement)
    # The shading of the fitted image, which saves finding it again.
    field: Field | None = dataclasses.field(default=None, repr=False, metadata=NOT_SAVED)

    @classmethod
    def of(cls, fit: LevelFit, refinement: Refinement) -> Self:
        return cls(**vars(fit), refinement=refinement)

    @property
    def uncertainty(self) -> float:
        return super().uncertainty * (2 if self.refinement.changes_values else 1)

    def with_counts(self, counts: np.ndarray) -> Self:
        """With the image's own counts, to which a sample's histogram is scaled."""
        histogram, counts = self.histogram, counts[: len(self.counts)]
        if histogram and self.refinement.from_sample:
            scale = max(counts.sum() / max(histogram.counts.sum(), 1), 1)
            histogram = histogram._replace(
                counts=np.rint(histogram.counts * scale).astype(np.int64)
            )
        return dataclasses.replace(
            self, counts=counts, histogram=histogram, margins=self.completed().margins
        )

    def plain(self) -> LevelFit:
        return LevelFit(
            **{each.name: getattr(self, each.name) for each in dataclasses.fields(LevelFit)}
        )

    def checked(self) -> Self:
        self.refinement.check(len(self.modes))
        return super().checked()

    @staticmethod
    def label(fits: Sequence[LevelFit], voxels: Voxels, dtype: np.dtype) -> Array:
        if needs_labelling(fits):
            return Labelling(fits, voxels).labels()
        return LevelFit.label(fits, voxels, dtype)


def refinements_of(fits: Sequence[object]) -> list[Refinement]:
    return [fit.refinement for fit in fits if isinstance(fit, RefinedFit)]


def needs_labelling(fits: Sequence[object]) -> bool:
    """Whether labels take a `Labelling`, and not thresholds alone."""
    return any(refinement.changes_labels for refinement in refinements_of(fits))
