"""Run a Dask graph on whichever scheduler is active, and hand over results as they come."""

import math
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import dask
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.optimization import cull
from dask.threaded import get as get_on_threads
from dask.typing import Key

from gpums.backend.threads import cpu_count
from gpums.backend.usage import devices_since, note_devices
from gpums.base.errors import GpumsError, GpumsWarning
from gpums.blocks.progress import watcher

if TYPE_CHECKING:
    from distributed import Client, Future

Graph = dict[Key, object]
Outcome = TypeVar("Outcome")
Combined = TypeVar("Combined")

WORKER_TIMEOUT = "gpums.worker-timeout"  # in Dask's configuration: seconds with no worker
_DEFAULT_WORKER_TIMEOUT = 60
_TASKS_A_THREAD = 8  # in one window of work on a cluster
_MAX_BUNDLE = 16


def active_client() -> "Client | None":
    """The `distributed.Client` that Dask would use now, or None."""
    owner = getattr(_scheduler(), "__self__", None)
    return owner if hasattr(owner, "nthreads") else None


def _scheduler() -> Callable[..., object]:
    # To look for a client, Dask would import `distributed`, which takes a while.
    chosen = "distributed" in sys.modules or dask.config.get("scheduler", None)
    return (chosen and get_scheduler()) or get_on_threads


def cluster_threads(client: "Client") -> int:
    return max(sum(client.nthreads().values()), 1)


def compute(*collections: object) -> tuple[Any, ...]:
    """`dask.compute`, with no more local threads than this process has cores."""
    if client := active_client():
        from distributed import futures_of

        work = client.compute(list(collections))  # what is not lazy comes back as it is
        with _on_cluster(client, lambda: futures_of(work)):
            return tuple(client.gather(work))
    return dask.compute(*collections, scheduler=_scheduler(), num_workers=_local_threads())


def _local_threads() -> int:
    return dask.config.get("num_workers", None) or cpu_count()


def stream(
    graph: Graph,
    keys: Sequence[Key],
    receive: Callable[[Combined], None],
    combine: Callable[[list[Outcome]], Combined],
    heavy: bool = False,
) -> None:
    """Call `receive(combine(the results of some keys))` on this thread until all keys are done.

    The order is free, and no result is kept. A cluster's workers combine several results before
    they send them, unless the results are `heavy`.
    """
    report, done = watcher.get(), 0

    def deliver(some: Sequence[Key], combined: Combined) -> None:
        nonlocal done
        receive(combined)
        done += len(some)
        report(done, len(keys))

    report(0, len(keys))
    if client := active_client():
        _stream_from_cluster(client, graph, keys, deliver, combine, heavy)
    else:
        began = time.time()
        _stream_locally(graph, keys, lambda key, result: deliver([key], combine([result])))
        note_devices(devices_since(began))  # not every Dask gives its threads our context


def _stream_locally(graph: Graph, keys: Sequence[Key], deliver: Callable[..., None]) -> None:
    # Dask keeps what it is asked for to the end, so ask only for tasks that drop the results.
    drops = {("gpums-drop", number): (_drop, key) for number, key in enumerate(keys)}
    wanted = set(keys)

    def on_result(key: Key, result: object, *_: object) -> None:
        if key in wanted:
            deliver(key, result)

    callbacks = [(None, partial(_order_reads, keys), None, on_result, None), *Callback.active]
    _scheduler()(graph | drops, list(drops), num_workers=_local_threads(), callbacks=callbacks)


def _order_reads(keys: Sequence[Key], graph: Graph, state: dict[str, Any]) -> None:
    """Read for one key after another, neighbours first. Dask's order leaves many halos waiting."""

    def ranks(firsts: Sequence[Key], *links: dict[Key, set[Key]]) -> dict[Key, int]:
        found: dict[Key, int] = {}
        for reached in ([first] for first in firsts):
            for key in reached:
                if key not in found and key not in state["cache"]:  # constants link everything
                    found[key] = len(found)
                    reached += [other for link in links for other in link[key]]
        return found

    near = ranks(keys, state["dependencies"], state["dependents"])
    needed = ranks(sorted(keys, key=lambda key: near.get(key, 0)), state["dependencies"])
    state["ready"].sort(key=lambda key: needed.get(key, 0), reverse=True)


def _drop(result: object) -> None:
    pass


def bundle_size(blocks: int, threads: int) -> int:
    """How many blocks make one task on a cluster. Each task costs the scheduler milliseconds."""
    return min(max(blocks // (_TASKS_A_THREAD * threads), 1), _MAX_BUNDLE)


def _stream_from_cluster(
    client: "Client",
    graph: Graph,
    keys: Sequence[Key],
    deliver: Callable[..., None],
    combine: Callable[[list[Outcome]], object],
    heavy: bool,
) -> None:
    """At most two windows of work are out, so neither tasks nor results pile up on the cluster."""
    from distributed import as_completed

    running = as_completed(loop=client.loop)
    bundles: dict[Key, list[Key]] = {}
    name, sent, window = f"gpums-{uuid.uuid4().hex}", 0, 0
    combine = partial(_with_devices, combine, time.time())
    futures: list[Future] = []
    with _on_cluster(client, lambda: [*futures, *running.futures]):
        while sent < len(keys) or bundles:
            if sent < len(keys) and len(bundles) <= window:
                threads = cluster_threads(client)  # workers come and go
                window = _TASKS_A_THREAD * threads
                size = 1 if heavy else bundle_size(len(keys), threads)
                starts = range(sent, min(sent + window * size, len(keys)), size)
                fresh: dict[Key, list[Key]]
                fresh = {(name, start): list(keys[start : start + size]) for start in starts}
                tasks = _bundled(graph, fresh, combine)
                # Earlier windows go first, or their last blocks would wait for all later ones.
                running.update(client.get(tasks, list(fresh), sync=False, priority=-sent))
                bundles |= fresh
                sent = starts[-1] + size
                continue
            futures = running.next_batch()
            for future, (combined, devices) in zip(futures, client.gather(futures), strict=True):
                note_devices(devices)
                deliver(bundles.pop(future.key), combined)
                future.release()


def _with_devices(
    combine: Callable[[list[Outcome]], Combined], began: float, outcomes: list[Outcome]
) -> tuple[Combined, list[str]]:
    return combine(outcomes), devices_since(began)


@contextmanager
def _on_cluster(client: "Client", pending: Callable[[], Iterable["Future"]]) -> Iterator[None]:
    """Turn a cluster's faults into errors. With no worker left, Dask would wait for ever."""
    from distributed import KilledWorker

    patience = float(dask.config.get(WORKER_TIMEOUT, _DEFAULT_WORKER_TIMEOUT))
    first_patience, workers = float(dask.config.get(WORKER_TIMEOUT, "inf")), client.nthreads()
    ended, lost = threading.Event(), threading.Event()

    def watch() -> None:
        # Unless told otherwise, wait for a cluster that grows on demand to get its first worker.
        deadline = time.monotonic() + (patience if workers else first_patience)
        with suppress(OSError, RuntimeError):  # the caller learns of a closed client by itself
            while not ended.wait(min(patience / 4, 1)):
                if client.nthreads():
                    deadline = time.monotonic() + patience
                elif time.monotonic() > deadline:
                    lost.set()
                    client.cancel(list(pending()))

    if not workers and math.isinf(first_patience):
        warnings.warn("the Dask cluster has no workers; waiting", GpumsWarning, stacklevel=2)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except KilledWorker as error:
        raise GpumsError("workers keep dying on the same blocks: give them more memory") from error
    except CancelledError as error:
        if lost.is_set():
            raise GpumsError(
                f"the cluster has lost every worker, and none has joined for {patience:g} s: "
                "start workers and run this again (--connect-timeout waits longer)"
            ) from error
        raise GpumsError("the Dask scheduler went away, or cancelled the job") from error
    finally:
        ended.set()
        for future in pending():  # after a fault
            future.release()


def _bundled(
    graph: Graph, bundles: dict[Key, list[Key]], combine: Callable[[list[Outcome]], object]
) -> Graph:
    """The graph of these bundles: a single task for each, where its blocks need no others."""
    from distributed import futures_of

    keys = [key for some in bundles.values() for key in some]
    part, needs = cull(graph, keys)
    shared = set(needs[keys[0]])  # as a rule, the recipe for reading the file
    # Persisted blocks are dependencies that the graph itself does not hold.
    alone = (
        len(part) == len(keys) + len(shared)
        and all(getattr(part[key], "dependencies", None) == shared for key in keys)
        and not any(getattr(part[key], "dependencies", None) for key in shared)
        and not futures_of([part[key] for key in shared])
    )
    if not alone or len(keys) == len(bundles):
        return part | {name: (combine, some) for name, some in bundles.items()}
    return {
        name: (partial(_in_turn, {key: part[key] for key in (*shared, *some)}, some, combine),)
        for name, some in bundles.items()
    }


def _in_turn(graph: Graph, keys: list[Key], combine: Callable[[list[Outcome]], object]) -> object:
    return combine(list(dask.get(graph, keys)))
