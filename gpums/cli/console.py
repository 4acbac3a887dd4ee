"""What the command says on stderr: errors, warnings and progress."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from gpums.base.errors import GpumsError, GpumsWarning
from gpums.blocks.progress import watcher

# Any other error is a fault of the program or a kernel, and keeps its traceback.
EXPECTED_ERRORS = (GpumsError, OSError, MemoryError)
_QUIET_SECONDS = 1.0  # a shorter pass shows no progress
_LOG_SECONDS = 10.0

_noted: ContextVar[list[str] | None] = ContextVar("noted", default=None)


def printable(text: object) -> str:
    """One line that cannot steer a terminal, whatever a file's name or metadata holds."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(text: str) -> None:
    sys.stderr.write(printable(text) + "\n")


def cause_of(error: BaseException | str) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"out of memory: {error}" if isinstance(error, MemoryError) else str(error)


def say_error(error: BaseException | str) -> None:
    say(f"error: {cause_of(error)}")


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show each GpumsWarning as one line, or add it to the notes that are being taken."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", GpumsWarning)
        usual = warnings.showwarning

        def show(message: Any, category: type[Warning], *place: Any) -> None:
            if not issubclass(category, GpumsWarning):
                usual(message, category, *place)
            elif (notes := _noted.get()) is None:
                say(f"warning: {message}")
            elif str(message) not in notes:
                notes.append(str(message))

        warnings.showwarning = show  # type: ignore[assignment]
        yield


@contextmanager
def taking_notes() -> Iterator[list[str]]:
    notes: list[str] = []
    token = _noted.set(notes)
    try:
        yield notes
    finally:
        _noted.reset(token)


@contextmanager
def progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """Show the block-wise passes within: as a bar on a terminal, and as plain lines in a log."""
    title, began = printable(title), time.monotonic()
    logged, passes = began - _LOG_SECONDS + _QUIET_SECONDS, 0
    bar: Any = None

    def show(done: int, total: int) -> None:
        nonlocal bar, logged, passes
        now = time.monotonic()
        passes += not done
        name = f"{title}, pass {passes}" if passes > 1 else title
        if not sys.stderr.isatty():
            if now - logged >= _LOG_SECONDS and done:
                logged = now
                say(f"{name}: {done / total:.0%} ({done} of {total}) after {now - began:.0f} s")
        elif now - began >= _QUIET_SECONDS:
            bar = bar or _started_bar()
            if not done:
                bar.reset(bar.task_ids[0])
            bar.update(bar.task_ids[0], completed=done, total=total, description=name)

    token = watcher.set(show)
    try:
        yield show
    finally:
        watcher.reset(token)
        if bar:
            bar.stop()


def _started_bar() -> Any:
    from rich import progress as rich
    from rich.console import Console

    name = rich.TextColumn("{task.description}", markup=False)
    columns = name, rich.BarColumn(), rich.TaskProgressColumn(), rich.TimeRemainingColumn()
    bar = rich.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    )
    bar.add_task("")
    bar.start()
    return bar
