"""Smoothing, and the removal of false rims."""

import numpy as np

from gpums.backend.cpu.device import Device
from gpums.backend.cpu.jit import repays_numba
from gpums.backend.smoothing import Smoothing
from gpums.base.arrays import Box

_TAP_SECONDS = 2e-9  # a voxel, in NumPy
_RIM_SECONDS = 2e-9


class Refine(Device):
    def smooth(self, values: np.ndarray, smoothing: Smoothing, core: Box) -> np.ndarray:
        """See `Backend`."""
        weights, limits, ignore = smoothing
        if repays_numba(values.size * len(weights) * _TAP_SECONDS):
            from gpums.backend.cpu.refine_loops import smooth

            out = np.empty(values[(slice(None), *core)].shape, np.float32)
            ignored = np.array([] if ignore is None else [ignore], values.dtype)
            starts = tuple(part.start for part in core)
            smooth(values, weights, np.array(limits, np.float32), ignored, starts, out)
            return out
        values = smoothing.as_floats(np, values)
        has_missing = np.isnan(values).any()
        for axis in (1, 2, 3)[values.shape[1] == 1 :]:
            centre, values = values.swapaxes(0, axis), values * weights[0]
            for distance, weight in enumerate(weights[1:], 1):
                after, before = centre.copy("K"), centre.copy("K")
                after[:-distance], before[distance:] = centre[distance:], centre[:-distance]
                for side in (after, before) * int(has_missing):
                    np.copyto(side, centre, where=np.isnan(side))
                after += before
                after *= weight
                values += after.swapaxes(0, axis)
        return np.ascontiguousarray(values[(slice(None), *core)])

    def remove_rims(
        self,
        labels: np.ndarray,
        values: np.ndarray,
        modes: np.ndarray,
        removable: np.ndarray,
        radius: int,
    ) -> np.ndarray:
        """See `Backend`."""
        if repays_numba(labels.size * _RIM_SECONDS):
            from gpums.backend.cpu.refine_loops import remove_rims

            out = np.empty_like(labels)
            remove_rims(labels, values, modes, removable, radius, out)
            return out
        below = labels - np.uint8(1)  # 0 wraps round, so it is never the lowest
        low, high, out = below.copy(), labels.copy(), labels.copy()
        ahead, behind = np.s_[radius:], np.s_[:-radius]
        for axis in (1, 2, 3):
            for extreme, source, target in (np.minimum, below, low), (np.maximum, labels, high):
                source, target = source.swapaxes(0, axis), target.swapaxes(0, axis)
                for here, there in (ahead, behind), (behind, ahead):
                    extreme(target[here], source[there], out=target[here])
        rims = np.flatnonzero((low < below) & (high > labels))
        rims = rims[removable[labels.flat[rims]]]
        low, high = low.flat[rims] + 1, high.flat[rims]
        out.flat[rims] = np.where(values.flat[rims] > (modes[low] + modes[high]) / 2, high, low)
        return out
