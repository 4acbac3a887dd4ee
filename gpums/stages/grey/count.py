"""From voxels to one histogram for each fit."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import groupby

import numpy as np

from gpums.backend import Backend, array_module, to_host
from gpums.backend.types import Piece, Windows, leading_bits
from gpums.base.arrays import MemoryArray
from gpums.blocks.voxels import Voxels
from gpums.stages.grey.float16 import bit_patterns, is_float16
from gpums.stages.grey.histogram import Histogram
from gpums.stages.grey.refine_bins import exponent_for, next_zoom

Tally = dict[int, tuple[np.ndarray, np.ndarray]]  # for each fit, its occupied bins and their counts

FLOAT_BINS = 1 << 14
INTEGER_BINS = 1 << 17  # signed and unsigned 16-bit values stay exact in any wider type
_MIN_FITS_A_BATCH = 256
_MAX_ZOOMS = 12
_KEPT_BINS = 1 << 21  # over all fits; past it each keeps fewer, but at least _MIN_KEPT_BINS
_MIN_KEPT_BINS = 1 << 10


def summarise(sources: Sequence[Voxels], among: int | None = None) -> list[Histogram]:
    """The histograms of all `sources` together, which share a dtype and a `fit_shape`.

    The bins that are kept are shared out `among` so many fits: by default, those of the sources.
    """
    limit = max(_KEPT_BINS // (among or math.prod(sources[0].fit_shape)), _MIN_KEPT_BINS)
    # Each batch waits for the device, so take as many fits as it has room for.
    fits = max(sources[0].backend.table_bytes // (8 * INTEGER_BINS), _MIN_FITS_A_BATCH)
    batches = zip(*(source.batches(fits) for source in sources), strict=True)
    bins = min(FLOAT_BINS, 2 * limit) if sources[0].dtype.kind == "f" else INTEGER_BINS
    return [found.coarsened(limit) for batch in batches for found in _histograms(batch, bins)]


def _histograms(sources: Sequence[Voxels], bins: int) -> list[Histogram]:
    if all(map(is_float16, sources)):
        return _of_float16(sources)
    dtype = sources[0].dtype
    if dtype.kind == "f" or dtype.itemsize <= 2:
        histograms = [Histogram.of_leading_bits(*row, dtype) for row in tally(sources).values()]
    else:
        histograms = _of_wide_integers(sources)
    pending = list(range(len(histograms))) if dtype.itemsize > 2 else []
    for _ in range(_MAX_ZOOMS):
        zooms = {row: zoom for row in pending if (zoom := next_zoom(histograms[row], bins))}
        if not (pending := list(zooms)):
            break
        windows = _windows(len(histograms), dtype.type(1), dtype.type(0), 0, bins)  # all empty
        for row, (start, stop, exponent) in zooms.items():
            windows.first[row] = histograms[row].low[start]
            windows.last[row] = histograms[row].high[stop - 1]
            windows.exponent[row] = exponent
        finer, _ = _in_windows(sources, windows)
        for row, (start, stop, _) in zooms.items():
            histograms[row] = histograms[row].with_finer(start, stop, finer[row])
    return histograms


def _of_float16(sources: Sequence[Voxels]) -> list[Histogram]:
    """A bin for each value, in float32 like all else that is derived from these voxels."""
    total: Tally = {}
    for source in sources:
        found = tally([bit_patterns(source)])
        if source.ignore is not None:
            for row, (bins, counts) in found.items():
                kept = bins.astype(np.uint16).view(np.float16) != source.ignore
                found[row] = bins[kept], counts[kept]
        total = _add([total, found])
    halves = (Histogram.of_leading_bits(*row, np.dtype(np.float16)) for row in total.values())
    return [Histogram(low.astype("f4"), high.astype("f4"), counts) for low, high, counts in halves]


def _of_wide_integers(sources: Sequence[Voxels]) -> list[Histogram]:
    """Most wide integers are small, so try those exactly before the type's whole range."""
    kind, limits = sources[0].dtype.type, np.iinfo(sources[0].dtype)
    rows = math.prod(sources[0].fit_shape)
    first = max(limits.min, -INTEGER_BINS // 4)
    small = _windows(rows, kind(first), kind(first + INTEGER_BINS - 1), 0)
    histograms, overflowed = _in_windows(sources, small)
    if overflowed:
        ends = kind(limits.min), kind(limits.max)
        whole, _ = _in_windows(sources, _windows(rows, *ends, exponent_for(*ends, INTEGER_BINS)))
        for row in overflowed:
            histograms[row] = whole[row]
    return histograms


def _windows(
    rows: int, first: np.number, last: np.number, exponent: int, bins: int = INTEGER_BINS
) -> Windows:
    columns = np.full(rows, first), np.full(rows, last), np.full(rows, exponent, np.int32)
    return Windows(*columns, bins)


def _in_windows(sources: Sequence[Voxels], windows: Windows) -> tuple[list[Histogram], list[int]]:
    """Each row's histogram within its window, and the rows that have voxels outside it."""
    histograms, overflowed = [], []
    for row, (bins, counts) in tally(sources, windows).items():
        inside = np.searchsorted(bins, windows.bins)
        window = windows.first[row], windows.last[row], int(windows.exponent[row])
        histograms.append(Histogram.of_window(bins[:inside], counts[:inside], *window))
        if inside < len(bins):
            overflowed.append(row)
    return histograms, overflowed


def tally(sources: Sequence[Voxels], windows: Windows | None = None) -> Tally:
    """One pass over the voxels."""
    columns = 1 << leading_bits(sources[0].dtype) if windows is None else windows.bins + 1
    count = partial(_count_piece, windows)
    total: Tally = {}
    for source in sources:
        total = _add([total, source.summarise(count, _add, _block_tally, 8 * columns)])
    return total


def _count_piece(
    windows: Windows | None, backend: Backend, piece: Piece
) -> tuple[list[int], MemoryArray]:
    return piece.rows.tolist(), backend.histogram(piece, windows and windows[piece.rows])


def _block_tally(tables: Iterator[tuple[list[int], MemoryArray]]) -> Tally:
    """The sum of a block's tables, which are still on the device."""
    found: Tally = {}
    for rows, parts in groupby(tables, key=lambda outcome: outcome[0]):
        total = reduce(_accumulate, (table for _, table in parts))
        columns = total.shape[1]
        # One row leaves the device whole, which waits only once; of several, the occupied bins do.
        total = to_host(total) if len(rows) == 1 else total
        xp = array_module(total)
        occupied = xp.flatnonzero(total != 0)
        occupied, counts = to_host(xp.stack([occupied, total.ravel()[occupied]]))
        edges = np.searchsorted(occupied, np.arange(len(rows) + 1) * columns).tolist()
        for index, row in enumerate(rows):
            own = slice(edges[index], edges[index + 1])
            found[row] = (occupied[own] - index * columns).astype(np.int32), counts[own]
    return found


def _accumulate(total: MemoryArray, table: MemoryArray) -> MemoryArray:
    total = total.astype(np.int64, copy=False)
    total += table
    return total


def _add(tallies: list[Tally]) -> Tally:
    by_row = defaultdict(list)
    for part in tallies:
        for row, entry in part.items():
            by_row[row].append(entry)
    return {row: _add_entries(by_row[row]) for row in sorted(by_row)}


def _add_entries(entries: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    if len(entries) == 1:
        return entries[0]
    dense = np.zeros(max(bins.max(initial=0) for bins, _ in entries) + 1, np.int64)
    for bins, counts in entries:
        dense[bins] += counts
    occupied = np.flatnonzero(dense != 0)
    return occupied.astype(np.int32), dense[occupied]
