"""The panel: from clicks to calls of `api/`, and from their answers to layers and tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.layers import Image, Labels, Shapes
from qtpy.QtWidgets import (
    QApplication,
    QFileDialog,
    QProgressBar,
    QTabWidget,
    QTextEdit,
    QVBoxLayout,
    QWidget,
)

from gpums.api.measuring import measure
from gpums.api.objects import Objects
from gpums.api.result import Result
from gpums.api.review import Position, Review
from gpums.base.arrays import Array
from gpums.base.phases import phase
from gpums.napari import layers
from gpums.napari.controls import Text, boxed, button, column, row
from gpums.napari.form import Form
from gpums.napari.histogram import Histogram
from gpums.napari.objects import ObjectsPage
from gpums.napari.table import Table
from gpums.napari.worker import Job, Worker, plain_message
from gpums.report.style import class_colours
from gpums.report.tables import Row, readable

_COLUMNS = (
    "class",
    "time",
    "channel",
    "share",
    "share range",
    "volume",
    "area",
    "voxels",
    "mode",
    "range",
)
_LABEL_FORMATS = "OME-TIFF (*.ome.tif);;OME-Zarr (*.ome.zarr);;NIfTI (*.nii.gz);;NumPy (*.npy)"


@dataclass
class Shown:
    """An image layer's classes."""

    review: Review
    labels: Labels
    counted: Result | None = None  # once a pass over all the labels has ended
    objects: Objects | None = None
    numbers: Labels | None = None  # the objects' layer

    def result(self) -> Result:
        return self.counted or self.review.result()


class Panel(QWidget):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        # napari hands plugins a proxy, which wraps each layer anew and so hides its identity.
        self.viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self._shown: dict[Image, Shown] = {}
        self._rows: list[Row] = []
        self._folder = Path.cwd()
        self.worker = Worker(self)
        self._lay_out()
        self.form.image_changed.connect(self._refresh)
        self.form.option_changed.connect(self._segment_again)
        self.histogram.dragged.connect(self._drag)
        self.histogram.dropped.connect(self._count)
        self.table.selectionModel().selectionChanged.connect(self._allow_merging)
        self.worker.progressed.connect(self._show_progress)
        self.worker.busy_changed.connect(self._show_busy)
        self.worker.failed.connect(self.error.say)
        self.viewer.dims.events.point.connect(self._follow_position)
        self.viewer.layers.events.removed.connect(self._forget_removed)
        self._show_busy(False)
        self._refresh()

    def _lay_out(self) -> None:
        self.form = Form(self.viewer.layers)
        self.segment_button = button("Segment", self.segment)
        self.segment_button.setStyleSheet(
            "QPushButton { padding: 7px; font-weight: bold }"
            "QPushButton:enabled { background: #2f6fc0; color: white }"
            "QPushButton:hover { background: #4282d3 }"
        )
        self.progress = QProgressBar(maximum=1000)
        self.progress.setStyleSheet("QProgressBar::chunk { background: #2f6fc0 }")
        self.cancel_button = button("Cancel", self.worker.stop)
        self.running = row(self.progress, self.cancel_button)
        self.running.setFixedHeight(self.cancel_button.sizeHint().height() + 2)
        policy = self.running.sizePolicy()
        policy.setRetainSizeWhenHidden(True)  # or the histogram would jump under the pointer
        self.running.setSizePolicy(policy)
        self.error, self.warnings = Text(boxed(220, 70, 70)), Text(boxed(230, 170, 40))
        self.decisions, self.estimate, self.needs, self.done = Text(), Text(), Text(), Text()
        self.histogram, self.table = Histogram(), Table()
        self.merge_button = button("Merge", self._merge, "Join the classes of the selected rows")
        self.command = QTextEdit(readOnly=True)
        self.command.setStyleSheet("font-family: monospace")
        self.files_button = button("Save its files…", self.save_needed_files)
        copy = button("Copy", lambda: QApplication.clipboard().setText(self.command.toPlainText()))
        self.objects = ObjectsPage(self.measure, self.save_objects)
        pages = {
            "Classes": (
                self.table,
                self.estimate,
                row(self.merge_button, button("Save table…", self.save_table)),
            ),
            "Objects": self.objects.parts,
            "Command": (self.command, self.needs, row(copy, self.files_button)),
        }
        self.tabs = QTabWidget()
        for title, parts in pages.items():
            self.tabs.addTab(column(*parts, margin=4), title)
        saving = row(
            button("Save labels…", self.save_labels),
            button("Save model…", self.save_model),
            button("Save report…", self.save_report),
        )
        self.results = column(
            self.histogram, self.decisions, self.warnings, self.tabs, saving, self.done
        )
        layout = QVBoxLayout(self)
        for part in (self.form, self.segment_button, self.running, self.error):
            layout.addWidget(part)
        layout.addWidget(self.results, stretch=1)
        layout.addStretch()
        self.setMinimumWidth(370)

    @property
    def shown(self) -> Shown | None:
        return self._shown.get(self.form.image.layer)

    def segment(self) -> None:
        form = self.form
        image, mask, axes = form.image.layer, form.mask_layer.layer, form.axes.text().strip()
        self._start(self._segmenting(image, mask, axes, form.options()), "reading")

    def _segment_again(self) -> None:
        if self.shown:
            self.segment()

    def _segmenting(
        self, image: Image, mask: Labels | Shapes | None, axes: str, options: dict[str, Any]
    ) -> Job:
        origin = layers.layer_origin(image, axes)
        if mask is not None:
            options["mask"] = layers.mask_of(mask, image, origin.image.axes)
        for review in Review.stages(origin, layers.levels_of(image)[1:], **options):
            yield partial(self._show, image, review, review.labels())
        yield from self._counting(image, review)

    def _counting(self, image: Image, review: Review) -> Job:
        result = review.result()
        with phase("counting"):
            result.rows()
        levels: list[Array] = [*review.labels()]
        if isinstance(result.labels, np.ndarray):
            levels[0] = result.labels
        yield partial(self._show, image, review, levels, result)

    def _count(self) -> None:
        if self.shown:
            self._start(self._counting(self.form.image.layer, self.shown.review), "counting")

    def measure(self) -> None:
        image, shown, options = self.form.image.layer, self.shown, self.objects.options()
        assert shown

        def measuring() -> Job:
            result = shown.result()
            objects = measure(result, image=result.image, **options)
            objects.table()
            yield partial(show, objects, objects.labels)

        def show(objects: Objects, numbers: Array) -> None:
            shown.objects = objects
            shown.numbers = layers.overlay(self.viewer, image, [numbers], shown.numbers, "objects")
            self._refresh()

        self._start(measuring(), "finding objects", alone=True)

    def _drag(self, boundary: int, value: float) -> None:
        self._correct(lambda review: review.moved(boundary, value, self._position()))

    def _merge(self) -> None:
        rows = [self._rows[number] for number in self.table.selected_rows()]
        classes = [own["class"] for own in rows]
        if self._correct(lambda review: review.merged(classes, self._position())):
            self._count()

    def _correct(self, change: Callable[[Review], Review]) -> bool:
        assert self.shown
        self.error.say()
        try:
            review = change(self.shown.review)
            self.worker.stop()
            self._show(self.form.image.layer, review, review.labels())
        except Exception as error:
            self.error.say(plain_message(error))
            return False
        return True

    def _show(
        self, image: Image, review: Review, levels: Sequence[Array], counted: Result | None = None
    ) -> None:
        if image not in self.viewer.layers:
            return
        before, count = self._shown.get(image), review.model.n_classes
        labels = layers.overlay(self.viewer, image, levels, before and before.labels, "classes")
        if not before or count != before.review.model.n_classes or labels is not before.labels:
            labels.colormap = layers.class_colormap(count)
        labels.metadata["model"] = review.model
        self._shown[image] = Shown(review, labels, counted)
        if before and before.numbers in self.viewer.layers:  # of classes that are no more
            self.viewer.layers.remove(before.numbers)
        self._refresh()

    def _forget_removed(self) -> None:
        listed, before = self.viewer.layers, len(self._shown)
        self._shown = {i: s for i, s in self._shown.items() if i in listed and s.labels in listed}
        if len(self._shown) < before and self.form.isEnabled():
            self.worker.stop()
        self._refresh()

    def _position(self) -> Position:
        assert self.shown
        place = self.shown.labels.world_to_data(self.viewer.dims.point)
        pairs = zip(
            self.shown.review.scan.label_axes, place, self.shown.labels.level_shapes[0], strict=True
        )
        return {axis: int(np.clip(round(at), 0, size - 1)) for axis, at, size in pairs}

    def _follow_position(self) -> None:
        if self.shown and {"T", "C"} & set(self.shown.review.scan.axes):
            self._show_classes(self.shown)

    def _refresh(self) -> None:
        shown = self.shown
        self.segment_button.setEnabled(self.form.image.layer is not None and self.form.isEnabled())
        self.results.setVisible(shown is not None)
        self.form.classes.show_found(shown.review.model.n_classes if shown else 0)
        self.form.axes.setPlaceholderText(shown.review.scan.label_axes if shown else "auto")
        if not shown:
            return
        review, files = shown.review, shown.review.needed_files().values()
        self._show_classes(shown)
        self.objects.show(review.model.n_classes, shown.objects)
        self.decisions.say(*review.model.decisions)
        self.warnings.say(*review.notes)
        self.command.setPlainText(review.command())
        self.files_button.setEnabled(bool(files))
        self.needs.say(
            "" if review.origin.image.path else "For IMAGE, give a file that holds this layer.",
            f"It needs {' and '.join(files)}." * bool(files),
            "For a Dask cluster, add --scheduler ADDRESS.",
        )

    def _show_classes(self, shown: Shown) -> None:
        """The histogram and the table, for the time point and the channel in view."""
        review, position = shown.review, self._position()
        self.histogram.show_bars(review.bars(position), review.model.n_classes)
        self._rows = [
            own
            for own in (shown.counted.rows() if shown.counted else review.estimated_rows())
            if own["time"] in (None, position.get("T"))
            and own["channel"] in (None, position.get("C"))
        ]
        cells = readable(self._rows)
        names = [name for name in _COLUMNS if name in cells[0]]
        if not shown.counted:
            names.remove("voxels")
        colours = class_colours(review.model.n_classes)[[own["class"] for own in self._rows]]
        self.table.show_columns({name: [own[name] for own in cells] for name in names}, [*colours])
        self.estimate.say("" if shown.counted else "Estimates, until all voxels are counted.")
        self._allow_merging()

    def _allow_merging(self) -> None:
        self.merge_button.setEnabled(len(self.table.selected_rows()) > 1)

    def save_labels(self) -> None:
        self._save(
            "labels.ome.tif", _LABEL_FORMATS, lambda s, to: s.result().save(to, overwrite=True)
        )

    def save_table(self) -> None:
        self._save(
            "classes.csv", "CSV (*.csv)", lambda s, to: s.result().save_table(to, overwrite=True)
        )

    def save_objects(self) -> None:
        def write(shown: Shown, path: Path) -> None:
            assert shown.objects is not None
            shown.objects.save_table(path, overwrite=True)

        self._save("objects.csv", "CSV (*.csv)", write)

    def save_model(self) -> None:
        self._save("model.json", "JSON (*.json)", lambda s, to: s.review.save_model(to))

    def save_report(self) -> None:
        self._save(
            "report.html", "HTML (*.html)", lambda s, to: s.result().report(to, overwrite=True)
        )

    def save_needed_files(self) -> None:
        assert self.shown
        if name := QFileDialog.getExistingDirectory(self, "Save into", str(self._folder)):
            self._folder = Path(name)
            self._write(self._folder, self.shown.review.save_needed_files)

    def _save(self, ending: str, formats: str, write: Callable[[Shown, Path], object]) -> None:
        """The dialog asks before a file is replaced, and `api/` still protects every image."""
        shown = self.shown
        assert shown
        proposed = self._folder / f"{shown.review.name}_{ending}"
        if name := QFileDialog.getSaveFileName(self, "Save", str(proposed), formats)[0]:
            self._folder = Path(name).parent
            self._write(Path(name), partial(write, shown))

    def _write(self, path: Path, write: Callable[[Path], object]) -> None:
        def writing() -> Job:
            with phase("saving"):
                write(path)
            yield partial(self.done.say, f"Saved to {path}")

        self._start(writing(), "saving", alone=True)

    def _start(self, job: Job, title: str, alone: bool = False) -> None:
        """With `alone`, nothing but Cancel can stop the job."""
        self.error.say()
        self.done.say()
        self.worker.start(job)
        self._show_progress(title, 0)
        for part in (self.form, self.segment_button, self.results):
            part.setEnabled(not alone)

    def _show_progress(self, title: str, share: float) -> None:
        self.progress.setFormat(f"{title.capitalize()}: %p%" if share else f"{title.capitalize()}…")
        self.progress.setValue(round(share * self.progress.maximum()))

    def _show_busy(self, busy: bool) -> None:
        self.running.setVisible(busy)
        if not busy:
            self.form.setEnabled(True)
            self.results.setEnabled(True)
            self.segment_button.setEnabled(self.form.image.layer is not None)
