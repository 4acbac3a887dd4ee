"""Let a caller follow block-wise passes, however deep in the library they start."""

from collections.abc import Callable
from contextvars import ContextVar

Watcher = Callable[[int, int], None]  # gets (blocks done, blocks in all); a pass starts at 0

watcher: ContextVar[Watcher] = ContextVar("watcher", default=lambda done, total: None)
