"""Which devices have worked on voxels."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collectors: ContextVar[tuple[set[str], ...]] = ContextVar("collectors", default=())
_last_used: dict[str, float] = {}


@contextmanager
def devices_used() -> Iterator[set[str]]:
    """A set that gains the name of each device that runs a pass within, such as "cuda:0".

    It includes the devices of Dask workers. Lazy labels count once gpums writes or counts them.
    """
    names: set[str] = set()
    token = _collectors.set((*_collectors.get(), names))
    try:
        yield names
    finally:
        _collectors.reset(token)


def note_devices(names: Iterable[str]) -> None:
    for name in names:
        _last_used[name] = time.time()
        for collector in _collectors.get():
            collector.add(name)


def devices_since(moment: float) -> list[str]:
    """Those of this process, on any thread: what a Dask worker sends along with its results."""
    return [name for name, used in list(_last_used.items()) if used >= moment]
