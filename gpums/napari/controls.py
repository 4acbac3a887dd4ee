"""Short ways to make and arrange Qt's controls."""

from collections.abc import Callable

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QBoxLayout, QHBoxLayout, QLabel, QPushButton, QVBoxLayout, QWidget


def button(text: str, action: Callable[[], object], tip: str = "") -> QPushButton:
    made = QPushButton(text, toolTip=tip)
    made.clicked.connect(lambda: action())
    return made


def row(*parts: QWidget | str) -> QWidget:
    return _filled(QHBoxLayout(), parts)


def column(*parts: QWidget | str, margin: int = 0) -> QWidget:
    return _filled(QVBoxLayout(), parts, margin)


def _filled(layout: QBoxLayout, parts: tuple[QWidget | str, ...], margin: int = 0) -> QWidget:
    layout.setContentsMargins(*[margin] * 4)
    for part in parts:
        layout.addWidget(QLabel(part) if isinstance(part, str) else part)
    holder = QWidget()
    holder.setLayout(layout)
    return holder


class Text(QLabel):
    """Wrapped lines that are never read as markup, and take no room when there are none."""

    def __init__(self, style: str = "") -> None:
        super().__init__(wordWrap=True, textFormat=Qt.TextFormat.PlainText, visible=False)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setMinimumWidth(1)  # or a long path would widen the panel
        self.setStyleSheet(f"QLabel {{ {style} }}")

    def say(self, *lines: str) -> None:
        self.setText("\n".join(line[:1].upper() + line[1:] for line in lines if line))
        self.setVisible(bool(self.text()))


def boxed(red: int, green: int, blue: int) -> str:
    """The style of a tinted box, which suits the dark theme and the light one."""
    tint = f"{red}, {green}, {blue}"
    return f"background: rgba({tint}, 50); border-left: 3px solid rgb({tint}); padding: 5px"
