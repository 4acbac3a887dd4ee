"""Warnings that a job collects, so that its result and its report can repeat them."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gpums.base.errors import GpumsWarning

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def note(message: str) -> None:
    """Add a line to the notes that are being taken, or else give it as a GpumsWarning."""
    if (notes := _collected.get()) is None:
        warnings.warn(message, GpumsWarning, stacklevel=3)
    elif message not in notes:
        notes.append(message)


def is_taking_notes() -> bool:
    return _collected.get() is not None


@contextmanager
def taking_notes() -> Iterator[list[str]]:
    notes: list[str] = []
    token = _collected.set(notes)
    try:
        yield notes
    finally:
        _collected.reset(token)


def warn_of(notes: Iterable[str]) -> None:
    """Give each note as a GpumsWarning, at the line that called this function's caller."""
    for message in notes:
        warnings.warn(message, GpumsWarning, stacklevel=3)
