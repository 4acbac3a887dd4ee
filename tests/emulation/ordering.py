"""Find memory that two streams use with nothing to order them.

Emulated work runs at once, but it counts as under way until its stream is synchronised.
"""

import threading
import weakref
from typing import NamedTuple

import numpy as np

from .machine import UnorderedStreams, get_current_stream, machine

_lock = threading.RLock()


class Access(NamedTuple):
    first: int
    end: int
    writes: bool

    def meets(self, other):
        return (self.writes or other.writes) and self.first < other.end and other.first < self.end


def _others(stream):
    """What is under way on the streams that `stream` does not wait for."""
    for other, accesses in list(machine.under_way.items()):
        if other is not stream:
            yield from list(accesses)


def use(reads=(), writes=()):
    """Queue work on these NumPy arrays, which stand for device or pinned memory."""
    stream, bounds = get_current_stream(), np.lib.array_utils.byte_bounds
    new = {Access(*bounds(array), False) for array in reads if array.size}
    new |= {Access(*bounds(array), True) for array in writes if array.size}
    with _lock:
        if any(ours.meets(theirs) for theirs in _others(stream) for ours in new):
            raise UnorderedStreams("another stream may still be at work on this memory")
        machine.under_way.setdefault(stream, set()).update(new)


def watch(memory, owner):
    """Check that `memory` is idle when it is freed, except on the stream whose pool it joins."""
    whole = Access(*np.lib.array_utils.byte_bounds(memory), True)
    weakref.finalize(memory, _freed, whole, owner).atexit = False


def _freed(whole, owner):
    with _lock:
        if any(map(whole.meets, _others(owner))):
            machine.faults.append("memory was freed while another stream may still be using it")
        for accesses in list(machine.under_way.values()):  # NumPy will reuse the addresses
            accesses.difference_update([access for access in list(accesses) if whole.meets(access)])
