"""Numba loops over runs of voxels. `ObjectPrimitives` says what each gives.

Inner loops run over slices from 0, so that Numba drops its test for negative indices.
"""

import numpy as np

from gpums.backend.cpu.jit import jit
from gpums.backend.runs import LIMB
from gpums.base.arrays import Shape

_LARGEST = np.iinfo(np.int64).max
_STRETCH = 1024  # voxels whose neighbours stay in the nearest cache


@jit
def _row_offsets(starts: np.ndarray, shape: Shape) -> np.ndarray:
    """The index of each row's first run, and the number of runs."""
    offsets, run = np.empty(shape[0] * shape[1] + 1, np.int32), 0
    for row in range(len(offsets)):
        while run < len(starts) and starts[run] < row * shape[2]:
            run += 1
        offsets[row] = run
    return offsets


@jit
def connect_runs(
    shape: Shape, starts: np.ndarray, stops: np.ndarray, behind: np.ndarray
) -> tuple[np.ndarray, int]:
    offsets, parents = _row_offsets(starts, shape), np.arange(len(starts), dtype=np.int32)
    for row in range(len(offsets) - 1):
        z, y = divmod(row, shape[1])
        for k in range(len(behind)):
            if z + behind[k, 0] < 0 or not 0 <= y + behind[k, 1] < shape[1]:
                continue
            other = row + behind[k, 0] * shape[1] + behind[k, 1]
            shift, slack = (row - other) * shape[2], behind[k, 2]
            ours, theirs = offsets[row], offsets[other]
            while ours < offsets[row + 1] and theirs < offsets[other + 1]:
                stop = stops[theirs] + shift
                if max(starts[ours], starts[theirs] + shift) < min(stops[ours], stop) + slack:
                    a, b = ours, theirs
                    while parents[a] != parents[b]:  # Rem's union, with splicing
                        if parents[a] < parents[b]:
                            a, b = b, a
                        above = parents[a]
                        parents[a] = parents[b]
                        if above == a:
                            break
                        a = above
                ahead = stops[ours] < stop
                ours += ahead
                theirs += not ahead
    count = 0
    for run in range(len(parents)):  # a parent comes before its children
        is_root = parents[run] == run
        parents[run] = count if is_root else parents[parents[run]]
        count += is_root
    return parents, count


@jit
def paint_runs(
    shape: Shape,
    starts: np.ndarray,
    stops: np.ndarray,
    pieces: np.ndarray,
    numbers: np.ndarray,
    corner: Shape,
    out: np.ndarray,
) -> None:
    width, run = out.shape[2], 0
    for z in range(out.shape[0]):
        for y in range(out.shape[1]):
            first = ((z + corner[0]) * shape[1] + y + corner[1]) * shape[2] + corner[2]
            if run < len(stops) and stops[run] <= first - shape[2]:
                run = int(np.searchsorted(stops, first))
            while run < len(stops) and stops[run] <= first:
                run += 1
            row = out[z, y]
            while run < len(stops) and starts[run] < first + width:
                row[max(starts[run] - first, 0) : stops[run] - first] = numbers[pieces[run]]
                run += 1


@jit
def sum_runs(
    shape: Shape, starts: np.ndarray, stops: np.ndarray, pieces: np.ndarray, out: np.ndarray
) -> None:
    out[:, 1:5] = _LARGEST
    z = y = row = np.int64(0)
    for run in range(len(starts)):
        piece, n = pieces[run], np.int64(stops[run] - starts[run])
        out[piece, 0] += n
        out[piece, 1] = min(out[piece, 1], starts[run])
        if out.shape[1] == 2:
            continue
        if starts[run] >= row + shape[2]:
            z, y = divmod(starts[run] // shape[2], shape[1])
            row = (z * shape[1] + y) * shape[2]
        x = starts[run] - row
        pairs = n * (n - 1) // 2
        xs = n * x + pairs
        for axis, (low, high, total) in enumerate(
            ((z, z + 1, n * z), (y, y + 1, n * y), (x, x + n, xs))
        ):
            out[piece, 2 + axis] = min(out[piece, 2 + axis], low)
            out[piece, 5 + axis] = max(out[piece, 5 + axis], high)
            out[piece, 8 + axis] += total
        if out.shape[1] == 11:
            continue
        squares = pairs // 3 * (2 * n - 1) + pairs % 3 * (2 * n - 1) // 3
        xx = n * x * x + 2 * x * pairs + squares
        for k, product in enumerate((n * z * z, n * z * y, z * xs, n * y * y, y * xs, xx)):
            out[piece, 11 + k] += product


@jit
def range_of_values(
    starts: np.ndarray, stops: np.ndarray, pieces: np.ndarray, values: np.ndarray, out: np.ndarray
) -> None:
    for run in range(len(starts)):
        low, high = out[pieces[run], 0], out[pieces[run], 1]
        for value in values[starts[run] : stops[run]]:
            if np.isfinite(value):
                low, high = min(low, value), max(high, value)
        out[pieces[run], 0], out[pieces[run], 1] = low, high


@jit
def sum_values(
    starts: np.ndarray,
    stops: np.ndarray,
    pieces: np.ndarray,
    values: np.ndarray,
    scales: np.ndarray,
    out: np.ndarray,
) -> None:
    for run in range(len(starts)):
        piece = pieces[run]
        for value in values[starts[run] : stops[run]]:
            if np.isfinite(value):
                t = (value - scales[piece, 0]) * scales[piece, 1]
                first, second = np.int64(t * LIMB * LIMB), np.int64(t * t * LIMB * LIMB)
                limbs = (np.int64(1), first // LIMB, first % LIMB, second // LIMB, second % LIMB)
                for column, limb in enumerate(limbs):
                    out[piece, column] += limb


@jit
def count_crossings(
    shape: Shape,
    starts: np.ndarray,
    stops: np.ndarray,
    pieces: np.ndarray,
    padded: np.ndarray,
    steps: np.ndarray,
    weights: np.ndarray,
    ignored: np.unsignedinteger,
    out: np.ndarray,
) -> None:
    offsets, flat = _row_offsets(starts, shape), padded.ravel()
    depth, height, width = padded.shape
    margin = ((depth - shape[0]) // 2 * height + (height - shape[1]) // 2) * width
    margin += (width - shape[2]) // 2
    sums, counts = np.empty(shape[2], np.int32), np.zeros(shape[2], np.uint8)
    for row in range(len(offsets) - 1):
        if offsets[row] == offsets[row + 1]:
            continue
        z, y = divmod(row, shape[1])
        first = starts[offsets[row]]
        length = stops[offsets[row + 1] - 1] - first
        at = margin + (z * height + y) * width + first - row * shape[2]
        here = flat[at : at + length]
        sums[:length] = 0
        for k in range(len(steps)):
            there, weight = flat[at + steps[k] : at + steps[k] + length], weights[k]
            for x in range(length):
                counts[x] += np.uint8((there[x] != here[x]) & (there[x] != ignored))
            if k == len(steps) - 1 or weights[k + 1] != weight:  # bytes add four times as fast
                for x in range(length):
                    sums[x] += weight * np.int32(counts[x])
                    counts[x] = 0
        for run in range(offsets[row], offsets[row + 1]):
            out[pieces[run]] += sums[starts[run] - first : stops[run] - first].sum()


@jit
def _lower(row: np.ndarray, other: np.ndarray, cost: np.uint16) -> None:
    for x in range(len(row)):
        row[x] = min(row[x], np.uint16(other[x] + cost))


@jit
def _highest(row: np.ndarray) -> np.uint16:
    highest = np.uint16(0)
    for x in range(len(row)):
        highest = max(highest, row[x])
    return highest


@jit
def spread_distance(squares: np.ndarray, axis: int, costs: np.ndarray) -> np.ndarray:
    out, flat, length = np.empty_like(squares), squares.ravel(), squares.shape[axis]
    depth, height, width = squares.shape
    stride = height * width if axis == 0 else width
    for z in range(depth):
        for y in range(height):
            row, at, place = out[z, y], (z * height + y) * width, z if axis == 0 else y
            own = flat[at : at + width]
            for x in range(width):
                row[x] = own[x]
            for k in range(1, min(len(costs), length)):
                if k % 4 == 1 and costs[k] >= _highest(row):
                    break
                if axis == 2:
                    _lower(row[k:], own, costs[k])
                    _lower(row[:-k], own[k:], costs[k])
                    continue
                if place >= k:
                    _lower(row, flat[at - k * stride :], costs[k])
                if place + k < length:
                    _lower(row, flat[at + k * stride :], costs[k])
    return out


@jit
def _rank(heights: np.ndarray, at: int) -> np.int64:
    return (np.int64(heights[np.uint64(at)]) << 32) - at


@jit
def climb(heights: np.ndarray, moves: np.ndarray, floors: np.ndarray, ends: Shape) -> np.ndarray:
    flat, (depth, height, width) = heights.ravel(), heights.shape
    peaks, best = np.zeros(len(flat), np.int32), np.empty(ends[5] - ends[4], np.uint32)
    for row in range(depth * height):
        first = row * width
        own, ways = flat[first : first + width], peaks[first : first + width]
        if not _highest(own):
            continue
        for x in range(width):
            ways[x] = first + x if own[x] else 0
        if not (ends[0] <= row // height < ends[1] and ends[2] <= row % height < ends[3]):
            continue
        # A key is a height and then a step. Steps ascend, and staying lies in their middle.
        own, ways, first = own[ends[4] : ends[5]], ways[ends[4] :], first + ends[4]
        best[:] = 0
        for k in range(len(moves)):
            there, floor, step = flat[first + moves[k] :], floors[k], np.uint32(len(moves) - k)
            for x in range(len(best)):
                key = np.uint32(np.uint32(there[x]) << 16 | step) if there[x] >= floor else best[x]
                best[x] = max(best[x], key)
        for x in range(len(best)):
            ways[x] += moves[np.uint32(len(moves) - (best[x] & 0xFFFF))] if own[x] else 0
    for at in range(len(flat)):
        peak = peaks[at]
        if peak:
            while peaks[peak] != peak:
                peak = peaks[peak]
            passed = at
            while peaks[passed] != peak:
                peaks[passed], passed = peak, peaks[passed]
    return peaks


@jit
def _pass_rank(heights: np.ndarray, at: int, to: int, floor: np.uint16) -> np.int64:
    is_open = max(heights[at], heights[to]) >= floor
    return min(_rank(heights, at), _rank(heights, to)) if is_open else np.int64(0)


@jit
def _is_beaten(
    heights: np.ndarray, peaks: np.ndarray, steps: np.ndarray, at: int, to: int, floor: np.uint16
) -> bool:
    rank, own, other = _pass_rank(heights, at, to, floor), peaks[at], peaks[to]
    for step in steps:
        same = peaks[np.uint64(at + step)] == own and peaks[np.uint64(to + step)] == other
        if same and _pass_rank(heights, at + step, to + step, floor) > rank:
            return True
    return not rank


@jit
def find_saddles(
    heights: np.ndarray, peaks: np.ndarray, steps: np.ndarray, floors: np.ndarray
) -> np.ndarray:
    flags, half = np.zeros(len(peaks), np.uint16), len(steps) // 2
    for first in range(0, len(peaks) - steps[-1], _STRETCH):
        bits = flags[first : min(first + _STRETCH, len(peaks) - steps[-1])]
        here = peaks[first:]
        for k in range(half):
            there, bit = peaks[first + steps[half + k] :], np.uint16(1 << k)
            for x in range(len(bits)):
                differs = (there[x] != here[x]) & (there[x] != 0) & (here[x] != 0)
                bits[x] |= bit if differs else np.uint16(0)
        for x in range(len(bits)):
            for k in range(half if bits[x] else 0):
                if bits[x] >> k & 1:
                    at = first + x
                    if _is_beaten(
                        heights, peaks, steps, at, at + steps[half + k], floors[half + k]
                    ):
                        bits[x] ^= 1 << k
    return flags
