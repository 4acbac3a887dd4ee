"""A histogram in the classes' colours, whose boundaries can be dragged."""

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from gpums.api.review import Bars
from gpums.base.text import number
from gpums.report.style import class_colours

_GRIP = 8  # pixels on each side of a boundary
_LINEAR_RANGE = 25  # a class with a lower peak than this share of the highest needs a log scale


class Histogram(QWidget):
    dragged = Signal(int, float)  # the class below the boundary, and the boundary's value
    dropped = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.setFixedHeight(150)
        self.setMouseTracking(True)
        self.bars: Bars | None = None
        self._held: int | None = None

    def show_bars(self, bars: Bars | None, n_classes: int = 0) -> None:
        if self._held is None:  # under the pointer, the scales must not move
            self.bars = bars
            self._colours = [QColor.fromRgbF(*rgb) for rgb in class_colours(n_classes)[1:]]
            self._is_log = bars is not None and _needs_log(bars)
            draggable = bars is not None and bars.thresholds is not None
            self.setToolTip("Drag a boundary to move it" * draggable)
        elif self.bars and bars:
            self.bars = self.bars._replace(thresholds=bars.thresholds)
        self.update()

    def x_of(self, value: float) -> float:
        assert self.bars
        return float(np.interp(value, self.bars.edges[[0, -1]], [0, self.width()]))

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.bars:
            with QPainter(self) as painter:
                self._paint(painter, self.bars)

    def _paint(self, painter: QPainter, bars: Bars) -> None:
        ink = self.palette().windowText().color()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        line = self.fontMetrics().height() + 2
        plot = QRectF(0, line + 6, self.width(), self.height() - 2 * line - 6)
        self._paint_classes(painter, plot, bars)
        edges, faint = bars.edges, QColor(ink)
        faint.setAlphaF(0.55)
        painter.setPen(faint)
        painter.drawLine(plot.bottomLeft(), plot.bottomRight())
        below, span = QRectF(0, plot.bottom() + 2, plot.width(), line), edges[-1] - edges[0]
        align = Qt.AlignmentFlag
        painter.drawText(below, align.AlignLeft, number(edges[0], span, 3))
        painter.drawText(below, align.AlignRight, number(edges[-1], span, 3))
        painter.drawText(below, align.AlignHCenter, bars.name + ", log counts" * self._is_log)
        painter.setBrush(ink)
        free = 0.0
        for value in self._thresholds():
            x, text = self.x_of(value), number(value, span, 3)
            painter.setPen(QPen(ink, 1.5))
            painter.drawLine(QPointF(x, plot.top()), QPointF(x, plot.bottom()))
            painter.drawEllipse(QPointF(x, plot.top()), 3.5, 3.5)
            width = self.fontMetrics().horizontalAdvance(text)
            if (left := min(max(x - width / 2, 0), self.width() - width)) >= free:
                painter.drawText(QRectF(left, 0, width, line), align.AlignCenter, text)
                free = left + width + 6

    def _paint_classes(self, painter: QPainter, plot: QRectF, bars: Bars) -> None:
        tops = np.atleast_2d(bars.counts).cumsum(0)
        tops = np.log1p(tops / tops[tops > 0].min(initial=np.inf)) if self._is_log else tops
        ys = plot.bottom() - (plot.height() - 4) * tops / (tops.max() or 1)
        xs = np.linspace(0, plot.width(), len(bars.edges)).repeat(2)
        outlines = [
            QPolygonF(map(QPointF, xs, np.r_[plot.bottom(), y.repeat(2), plot.bottom()]))
            for y in ys
        ]
        ends = [0, *map(self.x_of, self._thresholds()), plot.width()]
        painter.save()
        painter.setPen(Qt.PenStyle.NoPen)
        for index in reversed(range(max(len(outlines), len(ends) - 1))):
            if bars.thresholds is not None:
                painter.setClipRect(QRectF(ends[index], 0, ends[index + 1] - ends[index], 1e4))
            painter.setBrush(self._colours[index])
            painter.drawPolygon(outlines[index % len(outlines)])
        painter.restore()

    def _thresholds(self) -> list[float]:
        return (
            [] if not self.bars or self.bars.thresholds is None else self.bars.thresholds.tolist()
        )

    def _boundary_at(self, x: float) -> int | None:
        # Of boundaries that lie together, the pointer takes the one on its side.
        gaps = [abs(self.x_of(value) + n * 1e-3 - x) for n, value in enumerate(self._thresholds())]
        return int(np.argmin(gaps)) + 1 if min(gaps, default=np.inf) <= _GRIP else None

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self._held, self._has_moved = self._boundary_at(event.position().x()), False

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        x, shapes = event.position().x(), Qt.CursorShape
        if self._held is None or not self.bars:
            self.setCursor(shapes.SizeHorCursor if self._boundary_at(x) else shapes.ArrowCursor)
            return
        low, high = self.bars.edges[[0, -1]]
        value = np.interp(x, [0, self.width()], [low, high])
        self._has_moved = True
        # The value that is used is the one that is shown.
        self.dragged.emit(self._held, float(number(value, high - low, 3).replace(",", "")))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if self._held is not None:
            self._held = None
            if self._has_moved:
                self.dropped.emit()


def _needs_log(bars: Bars) -> bool:
    if bars.thresholds is None:
        return False
    parts = np.split(bars.counts, np.searchsorted(bars.edges[1:], bars.thresholds))
    peaks = [part.max() for part in parts if part.any()]
    return bool(peaks and min(peaks) < max(peaks) / _LINEAR_RANGE)
