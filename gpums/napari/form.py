"""The controls that choose an image, a mask and the options of `segment`."""

from typing import Any

from napari.components import LayerList
from napari.layers import Image, Labels, Layer, Shapes
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QComboBox, QFormLayout, QLineEdit, QSpinBox, QWidget

from gpums.napari.controls import row

_MOST_CLASSES = 64


class Form(QWidget):
    image_changed = Signal()
    option_changed = Signal()

    def __init__(self, layers: LayerList) -> None:
        super().__init__()
        self.image = LayerChoice(layers, (Image,))
        self.mask_layer = LayerChoice(layers, (Labels, Shapes), "none")
        self.mask_layer.setToolTip("Use only what these shapes or labels cover")
        self.classes = ClassCount()
        self.axes = QLineEdit(placeholderText="auto", maxLength=5)
        self.axes.setToolTip("A letter for each axis: T (time), C (channel), Z, Y and X")
        self.context = QCheckBox("Context", checked=True)
        self.context.setToolTip("Judge noise and shading by the neighbourhood")
        self.per_time = QCheckBox("Per time point")
        self.per_time.setToolTip("Let the boundaries follow bleaching or drift")
        self.within = QCheckBox("Within sample")
        self.within.setToolTip("Leave out the air, tube or resin around the sample")
        switches = (self.context, self.within, self.per_time)
        form = QFormLayout(self)
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow("Image", self.image)
        form.addRow("Mask", self.mask_layer)
        form.addRow("Classes", row(self.classes, "Axes", self.axes))
        form.addRow(row(*switches))
        self.image.changed.connect(self.axes.clear)
        self.image.changed.connect(self.image_changed)
        for signal in (self.classes.valueChanged, *(switch.toggled for switch in switches)):
            signal.connect(self.option_changed)

    def options(self) -> dict[str, Any]:
        return {
            "n_classes": self.classes.value() or None,
            "context": self.context.isChecked() and "auto",
            "within": "sample" if self.within.isChecked() else None,
            "per_time": self.per_time.isChecked(),
        }


class LayerChoice(QComboBox):
    """The viewer's layers of some kinds, as they come, go and change their names."""

    changed = Signal()

    def __init__(self, layers: LayerList, kinds: tuple[type, ...], nothing: str = "") -> None:
        super().__init__(placeholderText="open an image first")
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self._all, self._kinds, self._nothing = layers, kinds, nothing
        self._listed: list[Layer | None] = []
        self.layer: Layer | None = layers.selection.active
        for event in ("inserted", "removed", "renamed"):
            getattr(layers.events, event).connect(self._list)
        self.currentIndexChanged.connect(self._chosen)
        self._list()
        if nothing:
            self.choose(None)

    def choose(self, layer: Layer | None) -> None:
        self.setCurrentIndex(self._listed.index(layer))

    def _list(self) -> None:
        self._listed = [None] * bool(self._nothing)
        self._listed += [layer for layer in self._all if isinstance(layer, self._kinds)]
        self.blockSignals(True)
        self.clear()
        self.addItems([self._nothing if layer is None else layer.name for layer in self._listed])
        self.setCurrentIndex(self._listed.index(self.layer) if self.layer in self._listed else 0)
        self.blockSignals(False)
        self._chosen()

    def _chosen(self) -> None:
        before, self.layer = self.layer, self._listed[self.currentIndex()] if self._listed else None
        if self.layer is not before:
            self.changed.emit()


class ClassCount(QSpinBox):
    """0 lets the data decide, and the arrows then start from the number that is shown."""

    def __init__(self) -> None:
        super().__init__(maximum=_MOST_CLASSES, keyboardTracking=False)
        self.setToolTip("How many classes to make; with 0 the data decide")
        self.show_found(0)

    def show_found(self, found: int) -> None:
        self._found = found
        self.setSpecialValueText(f"auto ({found})" if found and not self.value() else "auto")

    def stepEnabled(self) -> QSpinBox.StepEnabledFlag:
        return self.StepEnabledFlag.StepUpEnabled | self.StepEnabledFlag.StepDownEnabled

    def stepBy(self, steps: int) -> None:
        self.setValue((self.value() or self._found or 1) + steps)
