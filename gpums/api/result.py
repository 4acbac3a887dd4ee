"""What `segment` returns."""

import io
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from gpums.api.fitting import fit_uncounted
from gpums.api.reports import device_name, write_report
from gpums.api.saving import Output, on_host
from gpums.api.selection import Selection, mode_dtype, selection_parts, with_modes, with_selection
from gpums.api.settings import Settings
from gpums.api.table import TABLE_AXES, as_columns, class_rows, fitted_counts
from gpums.api.targets import Inputs, check_side_target, digest, input_id, make_room, state_of
from gpums.backend import devices_used
from gpums.base.arrays import Array
from gpums.base.atomic import write_text
from gpums.base.errors import GpumsError
from gpums.base.version import __version__
from gpums.io.image import AXES, Image, align_axes
from gpums.io.labels import Labels, Overview
from gpums.io.scan import Scan
from gpums.io.write import Record
from gpums.model.matching import match
from gpums.model.model import Model
from gpums.report.tables import Row, as_csv, surrounded_line
from gpums.stages.prepare.envelope.step import Envelope
from gpums.stages.prepare.envelope.surrounded import Surrounded, surrounded, thinning_steps

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(eq=False, repr=False)
class Result:
    """An image's `labels`, and the `model` that gave them.

    `notes` repeats the job's warnings, and `device` names what has run it so far.

    Examples
    --------
    >>> import gpums
    >>> gpums.segment(np.array([[10, 11, 200], [12, 10, 202]])).table()["voxels"]
    array([4, 2])
    """

    labels: Array
    fitted: Model  # see `model`
    scan: Scan
    scan_labels: Array  # `labels`, with the scan's axes
    settings: Settings
    notes: list[str]
    devices: set[str] = field(default_factory=set)
    is_counted: bool = True  # or else the counts of `fitted` wait for a pass over the labels
    _rows: list[Row] | None = field(default=None, init=False)
    _overview: Overview | None = field(default=None, init=False)

    @classmethod
    def of(
        cls, scan: Scan, settings: Settings, notes: list[str], fitted: Model | None = None
    ) -> Self:
        """Segment a scan. `fitted` is the model that an earlier fit of it gave."""
        with devices_used() as devices:
            is_counted = fitted is None or not fitted.estimates_counts
            if model := fitted or settings.given_model():
                model, scan = (model, scan) if fitted else match(model, scan)
                device, spacing = (
                    settings.options.device,
                    None if scan.is_named else settings.options_for(scan).spacing,
                )
                labels = model.apply(
                    scan.data,
                    mask=scan.mask,
                    ignore_value=scan.ignore_value,
                    spacing=spacing,
                    device=device,
                )
            else:
                model, (prepared,) = fit_uncounted([scan], settings)
                # Lazy labels are made once: on their way to a file, they are counted too.
                waits = prepared.is_lazy and all(scan.axes[a] in TABLE_AXES for a in model.fit_axes)
                model, labels = model.labelled(prepared, count=not waits)
                is_counted = not (waits and model.estimates_counts)
        return cls(
            scan.restored(labels), model, scan, labels, settings, notes, set(devices), is_counted
        )

    @property
    def model(self) -> Model:
        """The model that gave the labels. For lazy ones, its exact counts can take a pass."""
        if not self.is_counted:
            self.rows()
        return self.fitted

    def __repr__(self) -> str:
        return f"Result(labels: {self.labels.dtype} {self.labels.shape}, model={self.fitted!r})"

    @property
    def image(self) -> Image:
        """The input, with its axes and voxel size."""
        return self.scan.image

    @property
    def device(self) -> str:
        # A fit from a sample runs on the host, and lazy labels are then still to be made.
        asked = self.settings.options.device
        is_pending = asked != "auto" and device_name(self.devices) == "cpu"
        return asked if is_pending else device_name(self.devices)

    @property
    def fit_letters(self) -> str:
        return "".join(self.scan.axes[axis] for axis in self.fitted.fit_axes)

    def table(self) -> dict[str, np.ndarray]:
        """The class table as a dict of columns: a row for each time point, channel and class."""
        return as_columns(self.rows())

    def rows(self) -> list[Row]:
        """The class table, as a dict for each row."""
        if self._rows is None:
            labels = self._for_writing()
            if labels.counts is not None:
                labels.each_block(labels.block_shape, _nothing, None)
            self._rows = self._rows_of(labels)
        return self._rows

    def surrounded(self) -> Surrounded | None:
        """The `label` of a class that plainly surrounds the sample, and the `shares` inside it.

        An estimate for one plane or stack; ``within="sample"`` counts every voxel.
        """
        if not self.has_overview:
            if not (labels := self._for_writing()).overview:
                return None
            replace(labels, counts=None).each_block(labels.block_shape, _nothing, None)
            self._overview = labels.overview
        return surrounded(self._overview.labels, self.fitted.n_classes) if self._overview else None

    @property
    def has_overview(self) -> bool:
        """Whether `surrounded` needs no pass over the image, as after `save`."""
        return self._overview is not None and not self._overview.missing

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        select: Selection | None = None,
        values: str = "labels",
    ) -> None:
        """Write the labels, with the image's calibration, the model and the class table.

        Parameters
        ----------
        path
            Its end gives the format, as in the command.
        overwrite
            Replace labels that gpums wrote. Nothing else is ever replaced.
        select
            Write 1 in these classes and 0 elsewhere: numbers, "darkest", "brightest" or
            "foreground".
        values
            "modes" writes each class's mode in place of its label.
        """
        written = Written(select, values)
        output = Output(Path(path), self.inputs, overwrite)
        written.check(output, self.scan)
        # An array cannot be told from another, so its unfinished output is never resumed.
        state = state_of(self.files) if self.image.files else os.urandom(8).hex()
        uncounted = self.fitted.to_dict()
        uncounted["fits"] = [fit | {"counts": None} for fit in uncounted["fits"]]
        job = {"input": state, "settings": digest([uncounted, written.flags()])}
        with output.opened(job, self.files, restart=not self.image.files):
            self.write(output, written)

    def save_table(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the class table as CSV."""
        check_side_target(Path(path), (".csv",), self.inputs, overwrite)
        make_room(Path(path))
        write_text(path, as_csv({"file": self.image.path} | row for row in self.rows()))

    def write(self, output: Output, written: "Written") -> Record:
        """`save`, to an output that is open. Gives the record that went with the labels."""
        labels = self._for_writing()
        if written.select is not None:
            labels = with_selection(labels, written.select, self.fitted, self.fit_letters)
        elif written.values == "modes":
            labels = with_modes(labels, self.scan.data.dtype, self.fitted, self.fit_letters)

        def describe() -> Record:
            self._rows = self._rows or self._rows_of(labels)
            return {
                "format": "gpums-labels",
                "version": __version__,
                "input": Path(self.image.path).name,
                "input_id": input_id(self.image.path) if self.image.path else None,
                **provenance_of(self.scan, self.settings, written),
                "axes": labels.axes,
                "shape": list(labels.data.shape),
                "classes": self._rows,
                "no_volumes": self.image.no_volumes,
                "slice_scales": self.image.slice_scales,
                "sheared": self.image.sheared,
                "model": self.fitted.to_dict(),
            }

        with devices_used() as devices:  # lazy labels are made only now
            record = output.write(labels, describe)
        self.devices |= set(devices)
        self._overview = labels.overview
        return record

    def report(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one HTML page with the class table, the pictures and the settings."""
        check_side_target(Path(path), (".html", ".htm"), self.inputs, overwrite)
        make_room(Path(path))
        self.write_report(Path(path))

    def write_report(self, path: Path, command: str = "") -> None:
        shown = None if hasattr(self.scan_labels, "dask") else self.scan_labels
        write_report(
            path,
            self.scan,
            self.fitted,
            shown,
            self.rows(),
            self.notes,
            self.settings,
            self.device,
            command,
            surrounded_line(self.surrounded()) if self.has_overview or shown is not None else "",
        )

    def plot(self) -> "Figure":
        """The histogram with its classes, the γ sweep, and slices with the labels overlaid."""
        from gpums.report.figure import plot_scene
        from gpums.report.sample import Scene

        scan = self.scan
        named = {"axes": scan.axes, "spacing": scan.image.spacing} if scan.is_named else {}
        return plot_scene(
            Scene.of(scan.data, self.fitted, labels=self.scan_labels, mask=scan.mask, **named)  # type: ignore[arg-type]
        )

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.plot().savefig(picture, format="png")
        return picture.getvalue()

    @property
    def files(self) -> list[str]:
        """The files of the image and its mask."""
        return files_of(self.scan, self.settings)

    @property
    def inputs(self) -> Inputs:
        return Inputs([self.image.path, *self.image.files, *self.settings.paths])

    def _for_writing(self) -> Labels:
        """The labels on the host, set to be counted as they pass unless the counts are known."""
        scan, axes = self.scan, self.scan.label_axes
        data = align_axes(self.scan_labels, scan.axes.replace("S", ""), axes)
        labels = Labels(on_host(data), axes, scan.image, self.fitted.n_classes)
        sizes = {axis: size for axis, size in labels.sizes.items() if size > 1}
        has_envelope = any(isinstance(step, Envelope) for step in self.fitted.preparation)
        if "".join(sorted(sizes)) in ("XY", "XYZ") and not has_envelope:
            space = sorted(sizes, reverse=True)
            steps = zip(space, thinning_steps(tuple(sizes[axis] for axis in space)), strict=True)
            labels = replace(labels, overview=Overview(sizes, dict(steps)))
        along = "".join(axis for axis in TABLE_AXES if scan.sizes.get(axis, 1) > 1)
        along += "Z" if scan.image.slice_volumes and "Z" in axes else ""
        fitted = (
            self.settings.finds_classes and fitted_counts(self.fitted, self.fit_letters)[1] == along
        )
        if (fitted and self.is_counted) or self._rows:
            return labels
        counts = np.zeros((*(scan.sizes[axis] for axis in along), labels.n_classes + 1), np.int64)
        return replace(labels, counts=counts, count_axes=along)

    def _rows_of(self, labels: Labels) -> list[Row]:
        counts, axes = fitted_counts(self.fitted, self.fit_letters)
        if labels.counts is not None:
            counts, axes = labels.counts[..., 1:], labels.count_axes
            if not self.is_counted and set(self.fit_letters) <= {*axes, *TABLE_AXES}:
                letters = "".join(axis for axis in self.fit_letters if axis in axes)
                by_fit = np.einsum(f"{axes}K->{letters}K", labels.counts)
                self.fitted = self.fitted.with_counts(by_fit.reshape(len(self.fitted.fits), -1))
            self.is_counted = True
        own = self.settings.finds_classes
        return class_rows(self.fitted, self.fit_letters, counts, axes, self.image, own)


@dataclass(frozen=True)
class Written:
    """What is written for each voxel."""

    select: Selection | None = None
    values: str | None = None

    def __post_init__(self) -> None:
        if self.values not in (None, "labels", "modes"):
            raise GpumsError(f"values must be 'labels' or 'modes', not {self.values!r}")
        if self.select is not None and self.values == "modes":
            raise GpumsError("--select and --values do not go together")

    def flags(self) -> dict[str, object]:
        select = {} if self.select is None else {"select": selection_parts(self.select)}
        return select | ({"values": "modes"} if self.values == "modes" else {})

    def check(self, output: Output, scan: Scan) -> None:
        """Refuse a format that cannot hold the result, before any work."""
        if not set("YX") <= set(scan.axes) <= set(AXES):
            raise GpumsError(
                "a label file has Y and X, and may have T, C and Z: name the array's axes with "
                "axes=, or save result.labels with NumPy"
            )
        if self.values == "modes":
            output.writer.check(scan.sizes, mode_dtype(scan.data.dtype))
        else:
            output.writer.check({a: n for a, n in scan.sizes.items() if a != "S"}, np.dtype("u1"))


def files_of(scan: Scan, settings: Settings) -> list[str]:
    return [*scan.image.files, *(path for path in settings.paths if path != settings.model_path)]


def provenance_of(scan: Scan, settings: Settings, written: Written) -> Record:
    """What must be the same for one run's labels to serve as another's."""
    given = settings.given_model()
    return {
        "input_state": state_of(files_of(scan, settings)),
        "settings": settings.recorded() | written.flags(),
        "model_id": given and digest(given.to_dict()),
    }


def _nothing(block: np.ndarray, start: tuple[int, ...]) -> None:
    pass
