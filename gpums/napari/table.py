"""A table of any length, from a dict of columns."""

from collections.abc import Mapping, Sequence

import numpy as np
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QTableView

from gpums.base.text import number

Columns = Mapping[str, Sequence[object] | np.ndarray]


class Table(QTableView):
    def __init__(self) -> None:
        super().__init__()
        self.cells = _Cells(self)
        self.setModel(self.cells)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setShowGrid(False)
        self.setStyleSheet("QTableView::item { padding: 0 3px }")
        self.setWordWrap(False)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        self.horizontalHeader().setStretchLastSection(True)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().setMinimumSectionSize(30)
        self.horizontalHeader().setResizeContentsPrecision(50)

    def show_columns(self, columns: Columns, colours: Sequence[np.ndarray] = ()) -> None:
        """`colours` has one for each row, to show beside its first cell."""
        self.cells.beginResetModel()
        self.cells.columns, self.cells.colours = dict(columns), colours
        self.cells.order = np.arange(max(map(len, columns.values()), default=0))
        self.cells.endResetModel()
        self.resizeColumnsToContents()

    def selected_rows(self) -> list[int]:
        """As the columns number them, however the table is sorted."""
        return [int(self.cells.order[at.row()]) for at in self.selectionModel().selectedRows()]


class _Cells(QAbstractTableModel):
    def __init__(self, parent: Table) -> None:
        super().__init__(parent)
        self.columns: dict[str, Sequence[object] | np.ndarray] = {}
        self.colours: Sequence[np.ndarray] = ()
        self.order = np.arange(0)

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.order)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> str | None:
        is_name = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return list(self.columns)[section] if is_name else None

    def data(self, index: QModelIndex, role: int = 0) -> object:
        row = self.order[index.row()]
        if role == Qt.ItemDataRole.DisplayRole:
            cell = list(self.columns.values())[index.column()][row]
            cell = cell.item() if isinstance(cell, np.generic) else cell
            return number(cell) if type(cell) in (int, float) else str(cell)
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        if role == Qt.ItemDataRole.DecorationRole and not index.column() and len(self.colours):
            return QColor.fromRgbF(*self.colours[row])
        return None

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        if 0 <= column < len(self.columns):
            self.beginResetModel()
            rising = np.argsort(np.asarray(list(self.columns.values())[column]), kind="stable")
            self.order = rising if order == Qt.SortOrder.AscendingOrder else rising[::-1]
            self.endResetModel()
