"""One way to spread work over host threads."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_this_thread = threading.local()


@cache
def cpu_count() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [count or 1]
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, v1
        with suppress(OSError, ValueError):
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files)
            quota, period = map(int, text.split())
            limits.append(math.ceil(quota / period))
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    return min(limit for limit in limits if limit > 0)


def is_worker() -> bool:
    """Whether the caller is one of several threads or processes that share the cores."""
    return getattr(_this_thread, "is_worker", False)


def thread_count() -> int:
    """How many threads the caller may use."""
    return 1 if is_worker() else cpu_count()


@contextmanager
def as_worker() -> Iterator[None]:
    """Keep the work inside on this thread, because another scheduler fills the other cores."""
    before = is_worker()
    _this_thread.is_worker = True
    try:
        yield
    finally:
        _this_thread.is_worker = before


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cpu_count(), "gpums")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork


def thread_map(
    function: Callable[[Item], Outcome], items: Sequence[Item], limit: int | None = None
) -> Iterator[Outcome]:
    """Like `map`, on the shared pool, with at most `limit` outcomes under way or waiting."""
    if len(items) < 2 or thread_count() == 1:
        yield from map(function, items)
        return
    work = as_worker()(function)
    pending: deque[Future[Outcome]] = deque()
    try:
        for item in items:
            if len(pending) == (limit or 2 * cpu_count()):
                yield pending.popleft().result()
            pending.append(_pool().submit(work, item))
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
