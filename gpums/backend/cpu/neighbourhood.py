"""The joint spatial and range mean shift."""

import numpy as np

from gpums.backend.cpu.device import Device
from gpums.backend.window import FilterWindow

_UNROLLED_CHANNELS = 4  # each such count is compiled on its own


class Neighbourhood(Device):
    def filter(
        self,
        padded: np.ndarray,
        window: FilterWindow,
        bandwidth: float,
        max_iter: int,
        tolerance: float,
    ) -> np.ndarray:
        """How far each voxel's value moves on the way to its mode.

        `padded` is float, (images, channels, z, y, x), and has the window's halo on every side;
        the result has none. Voxels that are not finite pull nothing and stay put. A voxel stops
        once its window rests and its value moves by at most `tolerance` × `bandwidth`.
        """
        from gpums.backend.cpu.filter_loops import climb
        from gpums.backend.cpu.lanes import LANES

        real = padded.dtype.type
        image, plane, z_step, y_step = (int(np.prod(padded.shape[axis:])) for axis in range(1, 5))
        pieces = [
            (z, y, x, min(half + 1 - x, LANES))
            for z, y, half in window.rows.tolist()
            for x in range(-half, half + 1, LANES)
        ]
        z, y, x, length = np.array(pieces, np.int64).T
        core = np.subtract(padded.shape[2:], np.multiply(window.halo, 2))
        out = np.empty((*padded.shape[:2], *core), real)
        planes = np.arange(0, image, plane)
        climb(
            np.append(padded, np.zeros(LANES, real)),  # the last load runs past the end
            tuple(planes.tolist()) if len(planes) <= _UNROLLED_CHANNELS else planes,
            np.column_stack([z * z_step + y * y_step + x, (1 << length) - 1, z, y]),
            np.add.outer(x, np.arange(LANES)).astype(real).ravel(),
            window.reach,
            real(bandwidth**2),
            real((tolerance * bandwidth) ** 2),
            max_iter,
            (image, z_step, y_step),
            out,
        )
        return out
