"""Run a Dask graph on whichever scheduler is active, and hand over results as they come."""

import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import dask
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.optimization import cull
from dask.threaded import get as get_on_threads

from gpums.backend.threads import cpu_count
from gpums.execution.progress import watcher

_RESULTS_A_THREAD = 8  # in one window of work on a cluster


def active_client() -> Any:
    """The `distributed.Client` that Dask would use now, or None."""
    owner = getattr(_scheduler(), "__self__", None)
    return owner if hasattr(owner, "nthreads") else None


def _scheduler() -> Callable[..., Any]:
    # To look for a client, Dask would import `distributed`, which takes a while.
    chosen = "distributed" in sys.modules or dask.config.get("scheduler", None)
    return (chosen and get_scheduler()) or get_on_threads


def cluster_threads(client: Any) -> int:
    return max(sum(client.nthreads().values()), 1)


def compute(*collections: Any) -> tuple[Any, ...]:
    """`dask.compute`, with no more local threads than this process has cores."""
    return dask.compute(*collections, scheduler=_scheduler(), num_workers=_local_threads())


def _local_threads() -> int:
    return dask.config.get("num_workers", None) or cpu_count()


def stream(graph: dict[Any, Any], keys: Sequence[Any], receive: Callable[[Any, Any], None]) -> None:
    """Call `receive(key, result)` on this thread for each key, in any order. No result is kept."""
    report, done = watcher.get(), itertools.count(1)

    def deliver(key: Any, result: Any) -> None:
        receive(key, result)
        report(next(done), len(keys))

    report(0, len(keys))
    if client := active_client():
        _stream_from_cluster(client, graph, keys, deliver)
    else:
        _stream_locally(graph, keys, deliver)


def _stream_locally(graph: dict[Any, Any], keys: Sequence[Any], deliver: Any) -> None:
    # Dask keeps what it is asked for to the end, so ask only for tasks that drop the results.
    drops = {("gpums-drop", number): (_drop, key) for number, key in enumerate(keys)}
    wanted = set(keys)

    def on_result(key: Any, result: Any, *_: Any) -> None:
        if key in wanted:
            deliver(key, result)

    callbacks = [(None, None, None, on_result, None), *Callback.active]
    _scheduler()(graph | drops, list(drops), num_workers=_local_threads(), callbacks=callbacks)


def _drop(result: Any) -> None:
    pass


def _stream_from_cluster(
    client: Any, graph: dict[Any, Any], keys: Sequence[Any], deliver: Any
) -> None:
    """At most two windows of work are out, so neither tasks nor results pile up on the cluster."""
    from distributed import as_completed

    running, sent = as_completed(loop=client.loop), 0
    window = _RESULTS_A_THREAD * cluster_threads(client)
    try:
        while sent < len(keys) or not running.is_empty():
            if sent < len(keys) and running.count() <= window:
                window = _RESULTS_A_THREAD * cluster_threads(client)  # workers come and go
                part = list(keys[sent : sent + window])
                # Earlier windows go first, or their last blocks would wait for all later ones.
                running.update(client.get(cull(graph, part)[0], part, sync=False, priority=-sent))
                sent += len(part)
                continue
            futures = running.next_batch()
            for future, result in zip(futures, client.gather(futures), strict=True):
                deliver(future.key, result)
                future.release()
    finally:
        client.cancel(list(running.futures))
