"""The name of what a job is doing now, for whoever shows its progress."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

current_phase: ContextVar[str] = ContextVar("current_phase", default="working")


@contextmanager
def phase(title: str) -> Iterator[None]:
    token = current_phase.set(title)
    try:
        yield
    finally:
        current_phase.reset(token)
