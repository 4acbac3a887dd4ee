"""Let a caller follow or cancel passes over an image, however deep in the library they start."""

from collections.abc import Callable
from contextvars import ContextVar

# Gets (blocks done, blocks in all) on the thread that started the pass, first with 0. To cancel,
# raise an exception: blocks that have not started are dropped, and it reaches the caller.
Watcher = Callable[[int, int], None]


def unwatched(done: int, total: int) -> None:
    pass


watcher: ContextVar[Watcher] = ContextVar("watcher", default=unwatched)
