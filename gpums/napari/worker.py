"""Run one job at a time off the interface's thread, with progress and a way to stop it."""

import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from threading import Event

from qtpy.QtCore import QCoreApplication, QObject, Qt, Signal

from gpums.base.errors import EXPECTED_ERRORS
from gpums.base.phases import current_phase
from gpums.base.text import cause_of
from gpums.blocks.progress import watcher

Update = Callable[[], object]
Job = Iterator[Update]  # runs on the worker's thread; what it yields, on the interface's

_SECONDS_BETWEEN_REPORTS = 0.05


class Worker(QObject):
    """Starting a job stops the one before, of which nothing more is heard."""

    progressed = Signal(str, float)  # what the job is doing, and the share done of this pass
    busy_changed = Signal(bool)
    failed = Signal(str)
    _posted = Signal(object, object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.is_busy = False
        self._thread = ThreadPoolExecutor(1, "gpums-napari")
        self._stopped = Event()
        self._posted.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def start(self, job: Job) -> None:
        self._stopped.set()
        stopped = self._stopped = Event()
        # Python waits for the thread before it exits.
        for ending in (self.destroyed, QCoreApplication.instance().aboutToQuit):
            ending.connect(lambda: stopped.set())
        self._set_busy(True)
        self._thread.submit(self._run, job, stopped)

    def stop(self) -> None:
        self._stopped.set()
        self._set_busy(False)

    def _set_busy(self, busy: bool) -> None:
        self.is_busy = busy
        self.busy_changed.emit(busy)

    def _run(self, job: Job, stopped: Event) -> None:
        reported = 0.0

        def post(update: Update) -> None:
            if stopped.is_set():
                raise CancelledError
            self._posted.emit(update, stopped)

        def watch(done: int, total: int) -> None:
            nonlocal reported
            if stopped.is_set() or time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                reported = time.monotonic()
                post(partial(self.progressed.emit, current_phase.get(), done / max(total, 1)))

        watcher.set(watch)
        try:
            post(lambda: None)
            for update in job:
                post(update)
        except Exception as error:
            if stopped.is_set():
                return
            post(partial(self.failed.emit, plain_message(error)))
        post(partial(self._set_busy, False))

    def _deliver(self, update: Update, stopped: Event) -> None:
        if not stopped.is_set():
            try:
                update()
            except Exception as error:  # such as a file that fails while napari shows a slice
                self.stop()
                self.failed.emit(plain_message(error))


def plain_message(error: Exception) -> str:
    if isinstance(error, EXPECTED_ERRORS):
        return cause_of(error)
    traceback.print_exception(error)
    return f"gpums failed unexpectedly ({error!r}); the terminal has the details"
