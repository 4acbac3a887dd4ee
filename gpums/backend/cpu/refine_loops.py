"""The Numba loops of `refine`. Inner loops run along rows, so that they become SIMD."""

import numpy as np

from gpums.backend.cpu.jit import jit

_WORD = 8  # flags are searched this many at a time


@jit
def _add_taps(
    sums: np.ndarray,
    total: np.ndarray,
    centre: np.ndarray,
    after: np.ndarray,
    before: np.ndarray,
    weight: np.float32,
) -> None:
    zero = np.float32(0)
    for x in range(len(total)):
        rise, fall = (after[x] - centre[x]) * weight, (before[x] - centre[x]) * weight
        total[x] = sums[x] + (rise if rise == rise else zero) + (fall if fall == fall else zero)


@jit
def _across_rows(rows: np.ndarray, at: int, weights: np.ndarray, out: np.ndarray) -> None:
    """Row `at` of `rows`, smoothed across them."""
    # Two buffers take turns: LLVM does not vectorise a loop that writes to one of its inputs.
    sums = rows[at]
    for k in range(1, len(weights) + 1):
        after, before = at + k if at + k < len(rows) else at, at - k if at >= k else at
        total = out[(len(weights) - k) % 2]
        _add_taps(sums, total, rows[at], rows[after], rows[before], weights[k - 1])
        sums = total


@jit
def smooth(
    values: np.ndarray, weights: np.ndarray, z0: int, y0: int, x0: int, out: np.ndarray
) -> None:
    frames, depth, height, width = values.shape
    radius, core = len(weights), out.shape[3]
    planes = np.empty((2, height * width), np.float32)
    rows = np.empty((2, width), np.float32)
    padded = np.full(width + 2 * radius, np.nan, np.float32)
    inner, spare = padded[radius : radius + width], np.empty(core, np.float32)
    for frame in range(frames):
        stack = values[frame].reshape(depth, height * width)
        for z in range(out.shape[1]):
            plane = stack[0].reshape(height, width)
            if depth > 1:
                _across_rows(stack, z0 + z, weights, planes)
                plane = planes[0].reshape(height, width)
            for y in range(out.shape[2]):
                _across_rows(plane, y0 + y, weights, rows)
                for x in range(width):
                    inner[x] = rows[0, x]
                start = radius + x0
                sums = centre = padded[start:]
                for k in range(1, radius + 1):
                    total = spare if (radius - k) % 2 else out[frame, z, y]
                    after, before = padded[start + k :], padded[start - k :]
                    _add_taps(sums, total, centre, after, before, weights[k - 1])
                    sums = total


@jit
def remove_rims(
    labels: np.ndarray,
    values: np.ndarray,
    modes: np.ndarray,
    removable: np.ndarray,
    radius: int,
    out: np.ndarray,
) -> None:
    frames, depth, height, width = labels.shape
    one = np.uint8(1)
    padded = np.zeros(width + 2 * radius, np.uint8)
    inner, right = padded[radius:], padded[2 * radius :]
    lows, highs = np.empty(width, np.uint8), np.empty(width, np.uint8)
    flags = np.zeros(-(-width // _WORD) * _WORD, np.uint8)
    words = flags.view(np.uint64)
    for frame, z, y in np.ndindex(frames, depth, height):
        row, target = labels[frame, z, y], out[frame, z, y]
        front = labels[frame, z - radius if z >= radius else z, y]
        back = labels[frame, z + radius if z + radius < depth else z, y]
        up = labels[frame, z, y - radius if y >= radius else y]
        down = labels[frame, z, y + radius if y + radius < height else y]
        for x in range(width):
            inner[x] = target[x] = row[x]
        for x in range(width):
            a, b, c, d, e, f = front[x], back[x], up[x], down[x], padded[x], right[x]
            highs[x] = max(a, b, c, d, e, f)
            # Less one, 0 wraps round, so it is never the lowest.
            a, b, c = np.uint8(a - one), np.uint8(b - one), np.uint8(c - one)
            lows[x] = min(a, b, c, np.uint8(d - one), np.uint8(e - one), np.uint8(f - one))
        for x in range(width):
            flags[x] = (lows[x] < np.uint8(row[x] - one)) & (highs[x] > row[x])
        for word in range(len(words)):
            for x in range(word * _WORD, (word + 1) * _WORD if words[word] else 0):
                if flags[x] and removable[row[x]]:
                    low, high = lows[x] + 1, highs[x]
                    brighter = values[frame, z, y, x] > (modes[low] + modes[high]) / 2
                    target[x] = high if brighter else low
