"""The mean-shift filter's Numba loop. Importing this module loads Numba."""

import numpy as np

from gpums.backend.cpu.jit import jit
from gpums.backend.cpu.lanes import (
    add_square,
    add_where,
    at_most,
    count_bits,
    offsets,
    total,
    zeros,
)


@jit
def climb(
    padded: np.ndarray,
    planes: tuple[int, ...] | np.ndarray,
    runs: np.ndarray,
    run_x: np.ndarray,
    reach: tuple[int, int, int],
    limit: float,
    settled: float,
    max_iter: int,
    strides: tuple[int, int, int],
    out: np.ndarray,
) -> None:
    """Write into `out`, (images, channels, z, y, x), how far each voxel's value moves.

    `padded` is flat; `strides` step through its images, z and y, and `planes` says where each
    channel starts. As a tuple it has a length at compile time, so the channel loops unroll. A run
    is up to LANES voxels of the window: (offset, bits of its lanes, z, y), their x in `run_x`.
    """
    real, lanes = padded.dtype.type, len(run_x) // len(runs)
    width = out.shape[4]
    centres = np.empty((width, len(planes)), padded.dtype)
    places = np.empty((width, 3), np.int64)
    moving = np.empty(width + 1, np.uint64)
    near = np.empty(len(runs), np.int64)
    for image, z, y in np.ndindex(out.shape[0], out.shape[2], out.shape[3]):
        row = image * strides[0] + (z + 2 * reach[0]) * strides[1] + (y + 2 * reach[1]) * strides[2]
        row += 2 * reach[2]
        places[:] = 0
        left = 0
        for x in range(width):
            for c in range(len(planes)):
                centres[x, c] = padded[planes[c] + row + x]
            moving[left] = x
            left += np.isfinite(centres[x, 0])
        # One step for a whole row at a time: the processor overlaps independent voxels.
        for _ in range(max_iter):
            before, left = left, 0
            for i in range(before):
                v = moving[i]
                at = row + np.int64(v) + places[v, 0] * strides[1] + places[v, 1] * strides[2]
                at += places[v, 2]
                count = sum_z = sum_y = 0
                sum_x = zeros(padded)
                for r in range(len(runs)):
                    squares = zeros(padded)
                    for c in range(len(planes)):
                        away = offsets(padded, planes[c] + at + runs[r, 0], centres[v, c])
                        squares = add_square(squares, away)
                    near[r] = bits = at_most(squares, limit) & runs[r, 1]
                    found = count_bits(bits)
                    count += found
                    sum_z += found * runs[r, 2]
                    sum_y += found * runs[r, 3]
                    sum_x = add_where(sum_x, offsets(run_x, r * lanes, real(0)), bits)
                share = real(1) / real(max(count, 1))
                step = real(0)
                for c in range(len(planes)):
                    sums = zeros(padded)
                    for r in range(len(runs)):
                        away = offsets(padded, planes[c] + at + runs[r, 0], centres[v, c])
                        sums = add_where(sums, away, near[r])
                    change = total(sums) * share
                    centres[v, c] += change
                    step += change * change
                goes_on = step > settled
                for axis, pull in enumerate((real(sum_z), real(sum_y), total(sum_x))):
                    place = places[v, axis] + np.int64(np.rint(pull / real(max(count, 1))))
                    place = min(max(place, -reach[axis]), reach[axis])
                    goes_on |= place != places[v, axis]
                    places[v, axis] = place
                moving[left] = v
                left += goes_on
            if not left:
                break
        for c in range(len(planes)):
            for x in range(width):
                change = centres[x, c] - padded[planes[c] + row + x]
                out[image, c, z, y, x] = change if np.isfinite(change) else 0
