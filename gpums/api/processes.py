"""Spread a batch of small files over processes: their time goes to Python, which threads share."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from gpums.backend.blas import serial_blas
from gpums.backend.threads import as_worker, cpu_count

Job = TypeVar("Job")
Done = TypeVar("Done")

_JOBS_A_PROCESS = 16  # fewer do not repay its start
_JOBS_A_MESSAGE = 4

_function: Callable[[Any], Any]  # in a child


def process_count(jobs: int) -> int:
    return min(cpu_count(), jobs // _JOBS_A_PROCESS)


def process_map(function: Callable[[Job], Done], jobs: Sequence[Job]) -> Iterator[Done]:
    """Like `map`. `function` must pickle, and must not use a GPU."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    sys.stdout.flush()  # or each child would print what waits there
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    pool = ProcessPoolExecutor(process_count(len(jobs)), context, _start, (function,))
    try:
        yield from pool.map(_run, jobs, chunksize=_JOBS_A_MESSAGE)
    finally:
        pool.shutdown(cancel_futures=True)


def _start(function: Callable[[Job], Done]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops the batch between files
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    import multiprocessing

    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def _run(job: object) -> Any:
    with as_worker(), serial_blas():
        return _function(job)
