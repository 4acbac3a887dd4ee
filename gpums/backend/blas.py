"""Keep NumPy's matrix products on one thread.

Ours are tiny. BLAS's threads spin after each one, and so starve the threads and processes that do
the real work: a batch of small images then takes ten times as long.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)


@contextmanager
def serial_blas() -> Iterator[None]:
    with _libraries().limit(limits=1, user_api="blas"):
        yield
