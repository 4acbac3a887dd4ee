"""Where a histogram of 32- or 64-bit values is still too coarse.

Each choice rests on summed counts alone, so the bins never depend on how the image is chunked.
"""

import math
from typing import NamedTuple

import numpy as np

from gpums.stages.grey.histogram import Histogram

_SPIKE_SHARE = 0.1  # a bin this full, such as padding, says nothing about the spread of the rest
_REACH = 128  # interquartile ranges: a window ends here, and what lies beyond gets its own
_STRAY_SHARE = 1e-4  # of voxels at each end that do not stretch a window
_WORTH_A_PASS = 1e-3  # the share that voxels beyond a window need, to get their own
_MOSTLY_GAPS = 0.98  # of a window's span: its ends get windows of their own
_WORTHWHILE_GAIN = 4  # how much finer the bins must get


class Zoom(NamedTuple):
    """Count the bins from `start` to `stop` again, in bins that are 2**exponent wide."""

    start: int
    stop: int
    exponent: int


def exponent_for(first: np.generic, last: np.generic, bins: int) -> int:
    """The finest power-of-two width at which `bins` cover the values from `first` to `last`."""
    if first.dtype.kind != "f":
        return ((last.item() - first.item()) // bins).bit_length()
    half_span = last.item() / 2 - first.item() / 2
    limits = np.finfo(first.dtype.name)
    # No finer than the floats themselves, which keeps the bins' edges exact.
    size = max(abs(first.item()), abs(last.item()), float(limits.tiny))
    finest = max(math.frexp(size)[1] - 1 - limits.nmant, limits.minexp)
    return max(math.frexp(half_span / (bins - 1) * 2)[1], finest) if half_span else finest


def next_zoom(histogram: Histogram, bins: int) -> Zoom | None:
    low, high, counts = histogram
    enough = _WORTH_A_PASS * counts.sum()
    stretches = [(0, len(counts))] if len(counts) else []
    while stretches:
        begin, end = stretches.pop()
        start, stop = (begin + i for i in _bulk(low[begin:end], high[begin:end], counts[begin:end]))
        stop = start + _before_chasm(low[start:stop], high[start:stop])
        exponent = exponent_for(low[start], high[stop - 1], bins)
        widths = high[start:stop] - low[start:stop]
        if low.dtype.kind == "f":
            too_coarse = float(widths.max()) >= 2.0**exponent * _WORTHWHILE_GAIN
        else:  # exact levels are worth a pass however small the gain
            widest = int(widths.view(f"u{low.itemsize}").max())
            too_coarse = widest >= (_WORTHWHILE_GAIN << exponent if exponent else 1)
        if too_coarse:
            return Zoom(start, stop, exponent)
        beyond = [(begin, start), (stop, end)]
        stretches += [(a, b) for a, b in beyond if a < b and counts[a:b].sum() >= enough]
    return None


def _bulk(low: np.ndarray, high: np.ndarray, counts: np.ndarray) -> tuple[int, int]:
    """The bins that one window should cover."""
    spread_out = np.where(counts < _SPIKE_SHARE * counts.sum(), counts, 0)
    running = np.cumsum(spread_out if spread_out.sum() > _STRAY_SHARE * counts.sum() else counts)
    shares = np.array([_STRAY_SHARE, 0.25, 0.75, 1 - _STRAY_SHARE])
    bottom, lower, upper, top = np.searchsorted(running, np.ceil(shares * running[-1]).astype(int))
    reach = _REACH * (high[upper].item() - low[lower].item() + (low.dtype.kind != "f"))
    margin = high[top].item() - low[bottom].item()
    first = max(low[lower].item() - reach, low[bottom].item() - margin, low[0].item())
    last = min(high[upper].item() + reach, high[top].item() + margin, high[-1].item())
    start = np.searchsorted(high, low.dtype.type(first))
    return int(start), int(np.searchsorted(low, low.dtype.type(last), "right"))


def _before_chasm(low: np.ndarray, high: np.ndarray) -> int:
    """How many of the bins come before a gap that would take up nearly all of their window."""
    halves = low.astype(float) / 2  # so that differences stay finite
    steps = halves[1:] - halves[:-1]
    wide = np.flatnonzero(steps > (halves[-1] - halves[0]) * (1 - _MOSTLY_GAPS))
    wide = wide[steps[wide] > _WORTHWHILE_GAIN * (high[wide].astype(float) / 2 - halves[wide])]
    widest = wide[np.argsort(steps[wide])[-2:]]  # there may be padding on both sides
    if len(widest) and steps[widest].sum() > _MOSTLY_GAPS * (halves[-1] - halves[0]):
        return _before_chasm(low[: widest[-1] + 1], high[: widest[-1] + 1])
    return len(low)
