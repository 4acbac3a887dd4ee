"""The panel's page for objects: which to find, and their table."""

from collections.abc import Callable
from typing import Any

from qtpy.QtWidgets import QCheckBox, QComboBox, QSpinBox

from gpums.api.objects import Objects
from gpums.api.selection import CLASS_NAMES
from gpums.napari.controls import Text, button, row
from gpums.napari.table import Table


class ObjectsPage:
    def __init__(self, measure: Callable[[], object], save: Callable[[], object]) -> None:
        self.select, self.table, self.summary = QComboBox(), Table(), Text()
        self.split, self.fill_holes = QCheckBox("Split"), QCheckBox("Fill holes")
        self.min_size = QSpinBox(maximum=10**9, specialValueText="auto", toolTip="In voxels")
        self.save_button = button("Save objects' table…", save)
        self.table.setSortingEnabled(True)
        self.parts = (
            row(self.select, "Least size", self.min_size),
            row(self.split, self.fill_holes, button("Measure", measure)),
            self.summary,
            self.table,
            self.save_button,
        )

    def options(self) -> dict[str, Any]:
        """The keywords of `measure`."""
        chosen = self.select.currentText()
        return {
            "select": chosen if chosen in CLASS_NAMES else int(chosen),
            "min_size": self.min_size.value() or None,
            "fill_holes": self.fill_holes.isChecked(),
            "split": self.split.isChecked(),
        }

    def show(self, n_classes: int, objects: Objects | None) -> None:
        chosen = self.select.currentText() or "foreground"
        self.select.clear()
        self.select.addItems([*CLASS_NAMES, *map(str, range(1, n_classes + 1))])
        self.select.setCurrentText(chosen)
        self.table.show_columns({} if objects is None else objects.table())
        self.summary.say("" if objects is None else objects.headline())
        self.save_button.setEnabled(objects is not None)
