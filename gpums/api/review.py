"""Classes to judge by eye: a quick first look, corrections, and the command that repeats them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
from dask.base import tokenize

from gpums.api.fitting import fit_scans, scan_of
from gpums.api.origin import Origin
from gpums.api.result import Result
from gpums.api.sampling import sampled
from gpums.api.segmentation import segment
from gpums.api.settings import Settings
from gpums.api.table import class_rows, fitted_counts
from gpums.api.targets import Inputs, check_side_target, digest
from gpums.base.arrays import Array, Box
from gpums.base.errors import GpumsError
from gpums.base.notes import taking_notes
from gpums.base.phases import phase
from gpums.blocks.sample import glimpse
from gpums.blocks.slicing import Sliceable, box_of, in_blocks
from gpums.blocks.voxels import Voxels
from gpums.io.image import align_axes
from gpums.io.scan import Scan
from gpums.model.corrections import with_boundary
from gpums.model.model import Model
from gpums.report.charts import bar_edges
from gpums.report.style import plottable
from gpums.report.tables import Row
from gpums.stages.grey.fit import LevelFit
from gpums.stages.options import Options, Spacing

Position = Mapping[str, int]  # an index along each axis, by its letter


class Bars(NamedTuple):
    """A histogram to draw."""

    edges: np.ndarray
    counts: np.ndarray  # (bars,) where there are thresholds, and otherwise (classes, bars)
    thresholds: np.ndarray | None
    name: str  # of the values


@dataclass(frozen=True, eq=False)
class Review:
    """A model, with the image as its fits see it, so that a correction costs one slice."""

    origin: Origin
    scan: Scan
    settings: Settings  # with the model, once a fit would no longer give it
    model: Model
    notes: list[str]
    prepared: Voxels
    levels: list[Voxels]  # the same but lazy, followed by the coarser levels of a pyramid
    mask_id: str | None
    colours: np.ndarray | None  # a sample of the voxels, where classes have no thresholds
    is_preview: bool  # fitted on a sample

    @classmethod
    def stages(
        cls, origin: Origin, coarser: Sequence[Array] = (), **options: Any
    ) -> Iterator[Self]:
        """The review of a sample, if the image is large, and then that of the whole image.

        Takes the options of `segment`.
        """
        settings = Settings.of(**options)
        with taking_notes():
            scan = scan_of(origin.image, settings)
            lazy = replace(scan, data=in_blocks(scan.data))
            parts = sampled([replace(lazy, linked="")], settings)
        if len(parts) > 1:
            with taking_notes() as notes, phase("sampling"):
                model, _ = fit_scans(parts, settings)
                prepared = _prepared(model, lazy, settings)
                review = cls._of(origin, lazy, settings, model, notes, prepared, coarser)
            yield replace(review, is_preview=True)._with(model)
        with taking_notes() as notes, phase("finding the classes"):
            scan = lazy if hasattr(scan.data, "dask") else scan
            model, (prepared,) = fit_scans([scan], settings)
            notes += scan.image.notes
            review = cls._of(origin, scan, settings, model, notes, prepared, coarser)
        yield review

    @classmethod
    def _of(
        cls,
        origin: Origin,
        scan: Scan,
        settings: Settings,
        model: Model,
        notes: list[str],
        prepared: Voxels,
        coarser: Sequence[Array],
    ) -> Self:
        levels = [
            prepared if prepared.is_lazy else replace(prepared, image=in_blocks(prepared.image))
        ]
        levels += [_coarse(model, scan, settings, level) for level in coarser]
        mask = settings.reading.mask
        mask_id = None if mask is None else tokenize(mask)[:6]
        colours = glimpse(prepared) if model.thresholds is None else None
        return cls(origin, scan, settings, model, notes, prepared, levels, mask_id, colours, False)

    def labels(self) -> list[da.Array]:
        """Lazy labels for each level, with the image's axes."""
        axes, target = self.scan.axes.replace("S", ""), self.scan.label_axes
        levels: list[Any] = [self.model.label(level) for level in self.levels]
        return [
            Sliceable.of(align_axes(level, axes, target), partial(_cut, level, axes, target))
            for level in levels
        ]

    def result(self) -> Result:
        """What `segment` would give. For an image in memory, this labels all of it."""
        with phase("labelling"):
            labels = self.model.label(self.prepared)
        scan = self.scan
        return Result(scan.restored(labels), self.model, scan, labels, self.settings, self.notes)

    def estimated_rows(self) -> list[Row]:
        """The class table from the fit's own counts, for the time until the labels are counted."""
        letters = self.model.fit_letters
        return class_rows(self.model, letters, *fitted_counts(self.model, letters), None, False)

    def bars(self, position: Position) -> Bars | None:
        """The histogram of the fit at `position`, or None if it has no voxels."""
        fit = self.model.fits[self._fit_number(position)]
        if isinstance(fit, LevelFit):
            if fit.histogram is None or not len(fit.histogram.counts):
                return None
            levels, counts = plottable(fit.histogram.levels()), fit.histogram.counts
            edges = bar_edges(levels, counts, plottable(fit.thresholds))
            name = "prepared value" if self.model.changes_values else "value"
            bars = np.histogram(levels, edges, weights=counts)[0]
            return Bars(edges, bars, plottable(fit.thresholds), name)
        if self.colours is None or not len(self.colours):
            return None
        labels = fit.label([fit], Voxels(self.colours, channel_axis=1), np.dtype("u2"))
        values = plottable(self.colours).mean(1)
        edges = bar_edges(*np.unique(values, return_counts=True), values[:0])[::3]
        classes = np.arange(len(fit.counts) + 1) + 0.5
        return Bars(edges, np.histogram2d(labels, values, (classes, edges))[0], None, "brightness")

    def moved(self, boundary: int, value: float, position: Position) -> Self:
        """With the boundary above class `boundary` at `value`.

        Only the channel at `position` changes. Thresholds that drift all move by as much.
        """
        fits: list[Any] = list(self.model.fits)
        shown = self._fit_number(position)
        shift = value - fits[shown].thresholds[boundary - 1]
        for number in self._channel_fits(position):
            if len(own := fits[number].thresholds) >= boundary:
                target = value if number == shown else own[boundary - 1] + shift
                fits[number] = with_boundary(fits[number], boundary, target)
        return self._with(replace(self.model, fits=tuple(fits)))

    def merged(self, classes: Sequence[int], position: Position) -> Self:
        """With `classes` as one class, in the channel at `position`."""
        merged, own = self.model.merge(*classes).fits, self._channel_fits(position)
        fits = (merged[n] if n in own else fit for n, fit in enumerate(self.model.fits))
        return self._with(replace(self.model, fits=tuple(fits)))

    def _with(self, model: Model) -> Self:
        reading = replace(self.settings.reading, per_time=False)
        settings = Settings(reading, Options(device=self.settings.options.device), model)
        return replace(self, model=model, settings=settings)

    def _fit_number(self, position: Position) -> int:
        number = 0
        for axis, length in zip(self.model.fit_letters, self.model.fit_shape, strict=True):
            number = number * length + min(max(position.get(axis, 0), 0), length - 1)
        return number

    def _channel_fits(self, position: Position) -> range:
        size = len(self.model.fits) // self.scan.sizes.get("C", 1)
        start = self._fit_number(position) // size * size
        return range(start, start + size)

    def command(self) -> str:
        """The command that gives these labels, in a folder that has the `needed_files`."""
        settings, files = self.settings, self.needed_files()
        own = {name: getattr(self.origin.reading, name) for name in ("axes", "channel", "spacing")}
        settings = replace(
            settings, reading=replace(settings.reading, mask=files.get("mask"), **own)
        )
        if "model" in files:
            settings = replace(settings, model_path=files["model"])
        elif self.settings.model:
            thresholds = np.ravel(self.model.thresholds).tolist()  # type: ignore[arg-type]
            settings = Settings(settings.reading, Options(thresholds=thresholds))
        path = self.origin.image.path
        source = path if "://" in path else path and str(Path(path).absolute())
        return settings.command(source or "IMAGE", f"{self.name}_labels.ome.zarr")

    @property
    def name(self) -> str:
        """For the names of results."""
        stem = Path(self.origin.image.path).name.partition(".")[0].lstrip("-") or "image"
        channel = self.origin.reading.channel
        return stem if channel is None else f"{stem}_c{channel}"

    def needed_files(self) -> dict[str, str]:
        """The names of the command's "mask" and "model". They differ wherever the content does."""
        files, model = {}, self.model
        if self.mask_id:
            files["mask"] = f"{self.name}_mask_{self.mask_id}.ome.tif"
        is_plain = len(model.fits) == 1 and not model.uses_neighbours and model.n_classes > 1
        if self.settings.model and not (is_plain and model.thresholds is not None):
            files["model"] = f"{self.name}_model_{digest(model.to_dict())[:6]}.json"
        return files

    def save_model(self, path: Path) -> None:
        """Replaces an earlier model, but no other file."""
        check_side_target(path, (".json",), Inputs(self.origin.image.files), True)
        self.model.save(path)

    def save_needed_files(self, folder: str | os.PathLike[str]) -> None:
        paths = {kind: Path(folder, name) for kind, name in self.needed_files().items()}
        if "model" in paths:
            self.model.save(paths["model"])
        if "mask" in paths:
            given: Any = self.settings.reading.mask
            mask = replace(given, data=(given.data != 0).astype("u1"))
            segment(mask, thresholds=[0]).save(paths["mask"], overwrite=True, select=2)


def _prepared(model: Model, scan: Scan, settings: Settings, spacing: Spacing = None) -> Voxels:
    return model.prepared(scan.data, scan.mask, scan.ignore_value, settings.options.device, spacing)


def _coarse(model: Model, scan: Scan, settings: Settings, level: Array) -> Voxels:
    """A coarser level of the image, as the model sees it."""
    data = in_blocks(align_axes(in_blocks(level), scan.image.axes, scan.axes))
    factors = np.divide(scan.data.shape, data.shape)
    if any(factors[axis] != 1 for axis in model.fit_axes):
        raise GpumsError("the levels of the pyramid differ in their channels or time points")
    mask: Any = scan.mask
    for axis, factor in enumerate(factors if mask is not None else ()):
        if mask.shape[axis] > 1 and factor != 1:
            nearest = ((np.arange(data.shape[axis]) + 0.5) * factor).astype(int)
            mask = mask[(slice(None),) * axis + (nearest,)]
    steps = [step and step * f for step, f in zip(scan.steps_in_pixels, factors, strict=True)]
    return _prepared(model, replace(scan, data=data, mask=mask), settings, steps)


def _cut(labels: Array, axes: str, target: str, box: Box) -> da.Array:
    parts = dict(zip(target, box, strict=True))
    return align_axes(box_of(labels, tuple(parts[axis] for axis in axes)), axes, target)
