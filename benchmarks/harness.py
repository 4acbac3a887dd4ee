"""What every benchmark shares.

A benchmark is a module in this folder with ``def rows() -> Iterator[Row]``, whose docstring's
first line is its title. A module named ``gpu_*`` runs only where a GPU works.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple


class Row(NamedTuple):
    job: str
    ours: float  # seconds, unless `unit` says otherwise
    peer: str  # or a floor, such as a plain copy
    theirs: float
    target: float | None = None  # the least theirs / ours that we aim for
    unit: str = "s"  # "s", "MiB", or none for a count


def seconds(job: Callable[[], Any], budget: float = 2.0, wait: Callable[[], Any] = bool) -> float:
    """The median time of `job` after a first run, repeated for about `budget` seconds.

    A job slower than the budget runs twice. `wait` blocks until a device has finished.
    """
    job()
    wait()
    times: list[float] = []
    while sum(times) < budget and len(times) < 200:
        start = time.perf_counter()
        job()
        wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
