"""Fitted classes: apply, correct, save and load them."""

import itertools
import json
import math
import operator
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from gpums.base.arrays import Array
from gpums.base.atomic import write_text
from gpums.base.errors import GpumsError
from gpums.base.notes import note
from gpums.blocks.inputs import voxels_of
from gpums.blocks.sample import glimpse
from gpums.blocks.voxels import Voxels
from gpums.io.scan import Reading, Scan, Source, names_its_axes, open_scan
from gpums.io.write import output_suffix
from gpums.method.bandwidth import Sweep
from gpums.model import saved_form
from gpums.model.corrections import with_boundary
from gpums.model.matching import match
from gpums.stages.grey.count import summarise
from gpums.stages.grey.fit import LevelFit
from gpums.stages.options import Spacing
from gpums.stages.pipeline import Fit
from gpums.stages.prepare import apply_steps
from gpums.stages.prepare.background import Background
from gpums.stages.prepare.denoise import Denoise
from gpums.stages.prepare.per_channel import Each
from gpums.stages.refine.fit import RefinedFit, needs_labelling, refinements_of
from gpums.stages.refine.labelling import Labelling
from gpums.stages.stage import Step

_FAR_SHARE = 0.05  # of the voxels, more than half the fitted range outside it, is worth a warning
_OUTSIDE_SHARE = 0.9  # and so are this many at any distance, as in an 8-bit copy of 16-bit data


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Intensity classes, numbered from 1 and from dark to bright.

    Get one from `gpums.fit`, `gpums.segment`, `Model.from_thresholds` or `Model.load`. A model
    fitted with `per_axis` has a fit for each index: ``model[i]``. Its `modes`, `thresholds` and
    `counts` then have a row for each, padded with NaN, infinity and 0.

    Examples
    --------
    >>> model = Model.from_thresholds([90, 140])
    >>> model.apply(np.array([10, 90, 91, 200]))
    array([1, 1, 2, 3], dtype=uint8)
    >>> model.merge(2, 3).thresholds
    array([90.])
    >>> model.move_boundary(2, 150).thresholds
    array([ 90., 150.])
    """

    fits: tuple[Fit, ...]  # in C order over `fit_shape`
    fit_axes: tuple[int, ...] = ()
    fit_shape: tuple[int, ...] = ()
    channel_axis: int | None = None  # -1 for the last axis, so that other ndim work too
    ignore_value: float | None = None
    preparation: tuple[Step, ...] = ()
    axes: str | None = None  # the letters of the image's axes, if it named them
    channel_names: tuple[str, ...] = ()

    @classmethod
    def from_thresholds(cls, thresholds: Sequence[float]) -> "Model":
        """Classes split at ascending `thresholds`. A value on a threshold is in the lower one."""
        return cls((LevelFit.from_thresholds(thresholds),))

    @property
    def n_classes(self) -> int:
        """The highest label."""
        return max(len(fit.counts) for fit in self.fits)

    @property
    def modes(self) -> np.ndarray:
        """Each class's most typical value; for several channels, a row a class."""
        return self._table([fit.modes for fit in self.fits], np.nan)

    @property
    def thresholds(self) -> np.ndarray | None:
        """A voxel's label is 1 + the number of these below its value. None for several channels."""
        rows = [fit.thresholds for fit in self.fits if fit.thresholds is not None]
        return self._table(rows, np.inf) if rows else None

    @property
    def counts(self) -> np.ndarray:
        """How many of the fitted voxels are in each class."""
        return self._table([fit.counts for fit in self.fits], 0)

    @property
    def bandwidth(self) -> float | None:
        """The kernel's σ, in grey values."""
        return self._only_fit.bandwidth

    @property
    def gamma(self) -> float | None:
        """The γ that CCA chose, or None if the bandwidth was given."""
        return self._only_fit.gamma

    @property
    def sweep(self) -> Sweep | None:
        """The `gammas` that CCA tried, their `correlations`, and whether it was `capped`."""
        return self._only_fit.sweep

    @property
    def decisions(self) -> list[str]:
        """What is done to an image besides its division into classes, a line each."""
        lines = [line for step in self.preparation for line in step.decisions()]
        found = [refinement.decisions for refinement in refinements_of(self.fits)]
        if len(set(found)) < 2:
            return [*lines, *itertools.chain(*found[:1])]
        for index, own in enumerate(found[:: len(found) // len(self)]):
            name = (*self.channel_names[index:], index)[0]
            lines += [f"channel {name}: {line}" for line in own]
        return lines

    @property
    def changes_values(self) -> bool:
        """Whether the thresholds are compared with other values than the image's own."""
        changed = any(refinement.changes_values for refinement in refinements_of(self.fits))
        return changed or any(isinstance(s, Background | Denoise | Each) for s in self.preparation)

    @property
    def uses_neighbours(self) -> bool:
        """Whether anything but a voxel's own value and the classes decides its label."""
        return bool(self.preparation) or any(r.changes_labels for r in refinements_of(self.fits))

    @property
    def fit_letters(self) -> str:
        """The names of `fit_axes`, if the axes have names."""
        return "".join(self.axes[axis] for axis in self.fit_axes) if self.axes else ""

    @property
    def _only_fit(self) -> Fit:
        if len(self.fits) > 1:
            raise GpumsError(f"this model has {len(self.fits)} fits; pick one with model[i]")
        return self.fits[0]

    def _table(self, rows: list[np.ndarray], padding: float) -> np.ndarray:
        longest = max(rows, key=len)
        dtype = np.result_type(*{row.dtype for row in rows})
        table = np.full((len(rows), *longest.shape), padding, dtype)
        for padded, row in zip(table, rows, strict=True):
            padded[: len(row)] = row
        return table.reshape((*self.fit_shape, *longest.shape))

    def __repr__(self) -> str:
        if self.fit_axes:
            return f"Model({self.n_classes} classes, fits {self.fit_shape} along {self.fit_axes})"
        thresholds = None if self.thresholds is None else self.thresholds.tolist()
        return f"Model(modes={self.modes.tolist()}, thresholds={thresholds})"

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if not self.fit_axes:
            raise TypeError("only a model fitted with per_axis has a length and an index")
        return self.fit_shape[0]

    def __iter__(self) -> Iterator["Model"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int | tuple[int, ...]) -> "Model":
        """The model for the image at this index along the first of `fit_axes`."""
        if isinstance(index, tuple):
            return self[index[0]][index[1:]] if index else self
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no fit {index}: the model has {len(self)}")
        index %= len(self)
        size, gone, channel_axis = len(self.fits) // len(self), self.fit_axes[0], self.channel_axis
        return replace(
            self,
            fits=self.fits[index * size : (index + 1) * size],
            fit_axes=tuple(axis - (axis > gone) for axis in self.fit_axes[1:]),
            fit_shape=self.fit_shape[1:],
            channel_axis=channel_axis and channel_axis - (channel_axis > gone),
            preparation=tuple(step.at_index(gone, index) for step in self.preparation),
            axes=self.axes and self.axes[:gone] + self.axes[gone + 1 :],
            channel_names=() if self.fit_letters[:1] == "C" else self.channel_names,
        )

    def merge(self, *classes: int) -> "Model":
        """A model in which `classes` are one class. Those above them move down."""
        known = all(isinstance(c, Integral) and 1 <= c <= self.n_classes for c in classes)
        if not known or len(set(classes)) < 2:
            raise GpumsError(
                f"merging needs two or more of the classes 1 to {self.n_classes}, not {classes}"
            )
        return replace(self, fits=tuple(fit.merge(sorted(set(classes))) for fit in self.fits))

    def move_boundary(self, boundary: int, value: float) -> "Model":
        """A model with the threshold above class `boundary` at `value`, and the same steps."""
        if not isinstance(fit := self._only_fit, LevelFit):
            raise GpumsError("classes of several channels have no thresholds: merge them or refit")
        return replace(self, fits=(with_boundary(fit, boundary, value),))

    def merge_groups(self, groups: Sequence[Sequence[int]]) -> "Model":
        """`merge` for each group, all with the numbers from before any merge."""
        model, now = self, {label: label for label in range(1, self.n_classes + 1)}
        for group in groups:
            self.merge(*group)  # so that a complaint has the user's numbers
            first, *gone = sorted({now[label] for label in group})
            model = model.merge(first, *gone) if gone else model
            now = {
                label: first if at in gone else at - sum(other < at for other in gone)
                for label, at in now.items()
            }
        return model

    def apply(
        self,
        image: Source,
        *,
        mask: "Source | None" = None,
        ignore_value: float | None = None,
        spacing: Spacing = None,
        device: str = "auto",
    ) -> Array:
        """The labels of `image` under these classes, after the same preparation.

        `ignore_value` and `spacing` default to the fit's. Data far outside the fitted range gives
        a warning. A path, an `Image` or an xarray is matched by the names of its axes.
        """
        if names_its_axes(image):
            model, scan = self._matched(image, mask, ignore_value)
            return scan.restored(
                model.apply(scan.data, **_seen(scan), spacing=spacing, device=device)
            )
        voxels = self.prepared(image, mask, ignore_value, device, spacing)
        labels = self.label(voxels)
        self._warn_if_far(voxels)
        return labels

    def _matched(
        self, image: Source, mask: "Source | None", ignore_value: float | None
    ) -> tuple["Model", Scan]:
        return match(self, open_scan(image, Reading(mask=mask, ignore_value=ignore_value)))

    def recount(
        self,
        image: Source,
        *,
        mask: "Source | None" = None,
        ignore_value: float | None = None,
        spacing: Spacing = None,
        device: str = "auto",
    ) -> "Model":
        """The same classes, with `counts` taken on `image`."""
        if names_its_axes(image):
            model, scan = self._matched(image, mask, ignore_value)
            return model.recount(scan.data, **_seen(scan), spacing=spacing, device=device)
        voxels = self.prepared(image, mask, ignore_value, device, spacing)
        channel_axis = math.inf if voxels.channel_axis is None else voxels.channel_axis
        fit_axes = tuple(axis - (axis > channel_axis) for axis in voxels.fit_axes)
        labels = Voxels(self.label(voxels), fit_axes=fit_axes, device=device)
        fits = []
        for fit, histogram in zip(self.fits, summarise([labels], among=1), strict=True):
            counts = np.zeros(len(fit.counts) + 1, np.int64)
            counts[histogram.low] = histogram.counts
            fits.append(replace(fit, counts=counts[1:]))
        return replace(self, fits=tuple(fits))

    def label(self, voxels: Voxels) -> Array:
        """The labels of voxels that are checked and prepared already."""
        fits: Any = self.fits
        return fits[0].label(fits, voxels, np.min_scalar_type(self.n_classes))

    def values(self, voxels: Voxels) -> Array:
        """What the thresholds are compared with, for voxels that are checked and prepared."""
        if not any(refinement.changes_values for refinement in refinements_of(self.fits)):
            return voxels.image
        return Labelling(self.fits, voxels).values()

    @property
    def estimates_counts(self) -> bool:
        """Whether a fit alone can only estimate the `counts`, as neighbours decide the labels."""
        return needs_labelling(self.fits)

    def counted(self, sources: Sequence[Voxels]) -> "Model":
        """With exact counts of the prepared `sources` that it was fitted on."""
        if not self.estimates_counts:
            return self
        counts = [Labelling(self.fits, source, True).counts() for source in sources]
        return self.with_counts(np.sum(counts, 0))

    def labelled(self, voxels: Voxels, count: bool) -> tuple["Model", Array]:
        """`label` for the fitted voxels, with `counted` in the same pass if they are in memory."""
        if not self.estimates_counts:
            return self, self.label(voxels)
        labelling = Labelling(self.fits, voxels, True)
        if not count:
            return self, labelling.labels()
        labels, counts = labelling.labels_and_counts()
        return self.with_counts(counts), labels

    def with_counts(self, counts: np.ndarray) -> "Model":
        """`counts` has a row for each fit, and a column for each label from 0."""
        pairs = zip(self.fits, counts, strict=True)
        fits = (
            fit.with_counts(row[1:]) if isinstance(fit, RefinedFit) else fit for fit, row in pairs
        )
        return replace(self, fits=tuple(fits))

    def prepared(
        self,
        image: object,
        mask: Any,
        ignore_value: float | None,
        device: str,
        spacing: Spacing = None,
    ) -> Voxels:
        """The image as the fits see it."""
        voxels = voxels_of(
            image,
            mask=mask,
            ignore_value=self.ignore_value if ignore_value is None else ignore_value,
            fit_axes=self.fit_axes,
            channel_axis=self.channel_axis,
            device=device,
        )
        if voxels.fit_shape != self.fit_shape:
            raise GpumsError(
                f"the model has {self.fit_shape} fits along axes {self.fit_axes}, but the image "
                f"has {voxels.fit_shape} there; pick one fit with model[i]"
            )
        return apply_steps(self.preparation, voxels, spacing)

    def _warn_if_far(self, voxels: Voxels) -> None:
        ranges = np.array([fit.range for fit in self.fits if fit.range is not None], np.float64)
        if not len(ranges) or not len(values := glimpse(voxels)):
            return
        low, high = ranges[:, 0].min(0), ranges[:, 1].max(0)
        far = np.abs(values / 2 - (low / 4 + high / 4)) > high / 2 - low / 2
        outside = (values < low) | (values > high)
        share, most = (each.reshape(len(values), -1).any(1).mean() for each in (far, outside))
        if share > _FAR_SHARE or most > _OUTSIDE_SHARE:
            where = (
                f"{share:.0%} of the sampled voxels lie far"
                if share > _FAR_SHARE
                else "nearly all sampled voxels lie"
            )
            note(
                f"{where} outside the range that the model saw "
                f"({low.min():g} to {high.max():g}, {self.fits[0].dtype}); fit this image afresh",
            )

    def to_dict(self) -> saved_form.Saved:
        """What `save` writes."""
        return saved_form.to_dict(vars(self))

    @classmethod
    def from_dict(cls, saved: object) -> "Model":
        """The model that `to_dict` gave this for, in this release or an earlier one."""
        return cls(**saved_form.from_dict(saved))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON. An existing file stays whole until the new one is."""
        if output_suffix(Path(path)):
            raise GpumsError(f"a model is saved as JSON, and {path} is the name of an image")
        write_text(path, json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        """Read what `save` wrote, or the model that a label file carries."""
        try:
            return cls.from_dict(saved_form.read(Path(path)))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise GpumsError(f"cannot load the model {path}: {cause}") from error


def _seen(scan: Scan) -> dict[str, Any]:
    return {"mask": scan.mask, "ignore_value": scan.ignore_value}
