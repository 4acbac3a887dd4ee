"""When and how the CPU backend uses Numba."""

from collections.abc import Callable
from typing import Any

_START_UP_SECONDS = 0.1  # well under its true cost: a job that has come this far tends to go on
_seconds_in_numpy = 0.0


def repays_numba(numpy_seconds: float) -> bool:
    """Whether work that NumPy would do in about this time should go to a Numba loop.

    Many small jobs add up, so a process switches once they have cost as much as the switch.
    """
    global _seconds_in_numpy
    _seconds_in_numpy += numpy_seconds
    return _seconds_in_numpy >= _START_UP_SECONDS


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """A serial loop that frees the GIL. Numba's own threads do not survive a fork."""
    import numba

    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder to keep compiled code in
        return numba.njit(**options)(function)
