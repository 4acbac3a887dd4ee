"""The Numba loops of `refine`. Inner loops run along rows, so that they become SIMD."""

import numpy as np

from gpums.backend.cpu.jit import jit

_WORD = 8  # flags are searched this many at a time


@jit
def _convert(values: np.ndarray, limits: np.ndarray, ignored: np.ndarray, out: np.ndarray) -> bool:
    """As `Smoothing.as_floats`. Says whether any value is left out."""
    low, high, missing = limits[0], limits[1], 0
    ignores, ignore = len(ignored) > 0, ignored[0] if len(ignored) else values[0]
    for x in range(len(out)):
        value = values[x]
        is_missing = (value - value != 0) | (ignores & (value == ignore))
        out[x] = np.float32(np.nan) if is_missing else min(max(np.float32(value), low), high)
        missing |= is_missing
    return missing != 0


@jit
def _pair(centre: np.float32, after: np.float32, before: np.float32) -> np.float32:
    return (after if after == after else centre) + (before if before == before else centre)


@jit
def _along(
    source: np.ndarray,
    start: int,
    offsets: np.ndarray,
    weights: np.ndarray,
    has_missing: bool,
    out: np.ndarray,
) -> None:
    """Smooth a run of `source`, whose neighbours lie at `offsets` (distance, side) from `start`."""
    centre, own, w1, w2, w3 = source[start:], weights[0], weights[1], weights[2], weights[3]
    a1, a2, a3 = (
        source[start + offsets[1, 0] :],
        source[start + offsets[2, 0] :],
        source[start + offsets[3, 0] :],
    )
    b1, b2, b3 = (
        source[start + offsets[1, 1] :],
        source[start + offsets[2, 1] :],
        source[start + offsets[3, 1] :],
    )
    if has_missing:
        for x in range(len(out)):
            c = centre[x]
            near = own * c + w1 * _pair(c, a1[x], b1[x])
            out[x] = near + w2 * _pair(c, a2[x], b2[x]) + w3 * _pair(c, a3[x], b3[x])
    else:
        for x in range(len(out)):
            near = own * centre[x] + w1 * (a1[x] + b1[x])
            out[x] = near + w2 * (a2[x] + b2[x]) + w3 * (a3[x] + b3[x])
    for k in range(4, len(weights)):
        after, before, weight = (
            source[start + offsets[k, 0] :],
            source[start + offsets[k, 1] :],
            weights[k],
        )
        for x in range(len(out)):
            out[x] += weight * _pair(centre[x], after[x], before[x])


@jit
def _offsets(at: int, length: int, radius: int, stride: int, out: np.ndarray) -> np.ndarray:
    for k in range(len(out)):
        out[k, 0] = k * stride * (k <= radius and at + k < length)
        out[k, 1] = -k * stride * (k <= radius and at >= k)
    return out


@jit
def smooth(
    values: np.ndarray,
    given: np.ndarray,
    limits: np.ndarray,
    ignored: np.ndarray,
    starts: tuple[int, int, int],
    out: np.ndarray,
) -> None:
    """Planes are converted into a ring. Each loop runs over a whole plane where it can."""
    frames, depth, height, width = values.shape
    (z0, y0, x0), radius, area = starts, len(given) - 1, height * width
    weights = np.zeros(max(len(given), 4), np.float32)
    weights[: len(given)] = given
    slots, offsets = min(2 * radius + 1, depth), np.zeros((len(weights), 2), np.intp)
    ring, missing = np.empty(slots * area, np.float32), np.zeros(slots, np.bool_)
    flat, rows = np.empty(area, np.float32), out.shape[2]
    across, done = (
        np.zeros(rows * width + 2 * radius, np.float32),
        np.empty(rows * width, np.float32),
    )
    for frame in range(frames):
        ready = max(z0 - radius, 0)
        for z in range(z0, z0 + out.shape[1]):
            while ready < min(z + radius + 1, depth):
                slot = ring[ready % slots * area :][:area]
                missing[ready % slots] = _convert(
                    values[frame, ready].ravel(), limits, ignored, slot
                )
                ready += 1
            plane, has_missing = ring, missing.any()
            if depth > 1:
                _offsets(z, depth, radius, 1, offsets)
                for k, side in np.ndindex(offsets.shape):
                    offsets[k, side] = ((z + offsets[k, side]) % slots - z % slots) * area
                _along(ring, z % slots * area, offsets, weights, has_missing, flat)
                plane = flat
            y = y0
            while y < y0 + rows:
                count = min(y0 + rows, height - radius) - y if radius <= y < height - radius else 1
                target = across[radius + (y - y0) * width :][: count * width]
                _along(
                    plane,
                    y * width,
                    _offsets(y, height, radius, width, offsets),
                    weights,
                    has_missing,
                    target,
                )
                y += count
            # Rows run into each other here, so their ends are done again.
            _along(
                across,
                radius,
                _offsets(radius, width + 2 * radius, radius, 1, offsets),
                weights,
                has_missing,
                done,
            )
            for y in range(rows):
                row, line, target = (
                    across[radius + y * width :],
                    done[y * width + x0 :],
                    out[frame, z - z0, y],
                )
                for x in range(len(target)):
                    target[x] = line[x]
                x = x0
                while x < x0 + len(target):
                    if radius <= x < width - radius:
                        x = width - radius
                        continue
                    total = weights[0] * row[x]
                    for k in range(1, radius + 1):
                        after, before = row[x + k * (x + k < width)], row[x - k * (x >= k)]
                        total += weights[k] * _pair(row[x], after, before)
                    target[x - x0] = total
                    x += 1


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
