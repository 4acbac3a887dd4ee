"""What the command says on stderr: errors, warnings and progress."""

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpums.base.errors import GpumsWarning
from gpums.base.notes import is_taking_notes, note
from gpums.base.phases import current_phase
from gpums.base.text import cause_of, printable
from gpums.blocks.progress import watcher

_QUIET_SECONDS = 1.0  # a shorter pass shows no progress
_LOG_SECONDS = 10.0


def say(text: str) -> None:
    sys.stderr.write(printable(text) + "\n")


def put(text: str) -> None:
    """Write to stdout, whatever its encoding."""
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))


def say_error(error: BaseException | str) -> None:
    say(f"error: {error if isinstance(error, str) else cause_of(error)}")


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show each GpumsWarning as one line, or add it to the notes that are being taken."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", GpumsWarning)
        usual = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *place: Any) -> None:
            if not issubclass(category, GpumsWarning):
                usual(message, category, *place)
            elif is_taking_notes():
                note(str(message))
            else:
                say(f"warning: {message}")

        warnings.showwarning = show  # type: ignore[assignment]
        yield


@contextmanager
def progress() -> Iterator[None]:
    """Show the block-wise passes within: as a bar on a terminal, and as plain lines in a log."""
    title, began, logged, passes = "", 0.0, 0.0, 0
    bar: Any = None

    def show(done: int, total: int) -> None:
        nonlocal bar, began, logged, passes, title
        now = time.monotonic()
        if title != current_phase.get():
            title, began, passes = current_phase.get(), now, 0
            logged = now - _LOG_SECONDS + _QUIET_SECONDS
        passes += not done
        name = printable(f"{title}, pass {passes}" if passes > 1 else title)
        if not sys.stderr.isatty():
            if now - logged >= _LOG_SECONDS and done and total > 1:
                logged = now
                say(f"{name}: {done / total:.0%} ({done} of {total}) after {now - began:.0f} s")
        elif done < total and now - began >= _QUIET_SECONDS:
            bar = bar or _started_bar()
            bar.update(bar.task_ids[0], completed=done, total=total, description=name)
        elif bar:  # the pass is over, and results may be printed next
            bar.stop()
            bar = None

    token = watcher.set(show)
    try:
        yield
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
