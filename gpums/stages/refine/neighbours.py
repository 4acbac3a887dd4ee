"""From an image to a bounded sample of its voxels, each with its neighbours."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpums.backend import select_backend
from gpums.blocks.boxes import whole
from gpums.blocks.patches import sample_neighbourhoods
from gpums.blocks.voxels import Voxels
from gpums.stages.grey.inliers import SMALLEST_SHARE, is_labelled, level_spacing

MARGIN = 2  # no point is nearer to the border of its patch
# By the number of spatial axes:
_VOXELS = {2: 1 << 19, 3: 1 << 20}
LIGHT = -1.0  # in place of a σ: the light Gaussian under which an image is judged
_LIGHT_WEIGHTS = {2: (250, 56), 3: (210, 10)}  # in 1024ths, for a σ of 1 and of 0.7
_NOISE_PER_REMOVED, _NOISE_PER_STEP = 2.3, 2.8  # for Gaussian noise, 2.3 and 2.2
_NOISE_REACH = 3.0
_FEWEST_POINTS = 400
_CORRELATED = 0.03, 5  # less than this, or than so many standard errors, is no structure
_POINTS = 1 << 17
_QUANTILE_POINTS = 1 << 15


def smoothing_weights(sigma: float) -> np.ndarray:
    """The weight at each distance from 1, in 1024ths so that every machine has the same.

    A Gaussian, applied again to what it removed (Tukey's twicing), which spares thin objects.
    """
    distances = np.arange(math.ceil(2.3 * sigma) + 1) / sigma
    weights = 2 * np.exp(-(distances**2) / 2) - np.exp(-(distances**2) / 4) / math.sqrt(2)
    return (np.rint(1024 * weights[1:] / (2 * weights.sum() - weights[0])) / 1024).astype("f4")


def quantiles(values: np.ndarray, *shares: float) -> list[float]:
    """Of some of the values. With SIMD, sorting is quicker than np.quantile's partition."""
    ordered = np.sort(values[:: len(values) // _QUANTILE_POINTS | 1])
    return [float(ordered[round(share * (len(ordered) - 1))]) for share in shares]


class Neighbours:
    """Patches from all over an image, and rows of their voxels: the points.

    Values are float32, less `origin`, and NaN where they are left out.
    """

    def __init__(
        self, voxels: Voxels, axes: Sequence[int], origin: float | None = None, share: float = 1
    ) -> None:
        found = sample_neighbourhoods(voxels, axes, int(share * _VOXELS[len(axes)]))
        self.corners, self.shape, self.ndim = found.corners, found.shape, len(axes)
        values, self.origin = found.values, origin or 0.0
        if origin is None and values.itemsize > 2:
            self.origin = _origin(values.ravel() if found.usable is None else values[found.usable])
        with np.errstate(over="ignore"):
            self.patches = (values - self.origin if self.origin else values).astype(np.float32)
        count, *extent = self.patches.shape
        margins = [MARGIN * (length > 1) for length in extent]
        inner = [length - 2 * margin for length, margin in zip(extent, margins, strict=True)]
        stride = min(math.ceil(count * math.prod(inner) / (share * _POINTS)), 7)
        self._ranges = [
            range(margin, margin + length, step)
            for margin, length, step in zip(margins, inner, (1, stride, 1), strict=True)
        ]
        self._kept: np.ndarray | slice = slice(None)
        if found.usable is not None:
            self.patches[~found.usable] = np.nan
            near = [self.at(found.usable, a, way) for a in self.axes for way in (-MARGIN, MARGIN)]
            self._kept = np.flatnonzero(np.logical_and.reduce([self.at(found.usable), *near]))
        self._smoothed = {0.0: self.patches}
        self._denoised: dict[float, tuple[np.ndarray, np.ndarray]] = {}
        self.limits, self.has_structure = (0.0, 0.0), False
        values = self.at(self.patches)
        levels = np.unique(values[:: len(values) >> 13 | 1], return_counts=True)
        if (
            len(self) >= _FEWEST_POINTS
            and np.isfinite(levels[0]).all()
            and not is_labelled(levels[0].astype(float), levels[1])
        ):
            # Smoothing would spread a hot pixel over its neighbours.
            low, high = quantiles(values, SMALLEST_SHARE, 1 - SMALLEST_SHARE)
            self.limits = low - (high - low) / 2, high + (high - low) / 2
        if 1e-30 < self.limits[1] - self.limits[0] < 1e30:
            np.clip(self.patches, *self.limits, out=self.patches)
            self.step = level_spacing(levels[0].clip(*self.limits).astype(float), levels[1])
            in_plane = min(self._correlation(axis, 1) for axis in (1, 2))
            self.has_structure = in_plane > max(_CORRELATED[0], _CORRELATED[1] / len(self) ** 0.5)
        if self.ndim == 3 and self.has_structure:
            # Thick slices and unrelated frames are no neighbours.
            self.ndim -= self._correlation(0, 1) < 0.8 * self._correlation(2, MARGIN)

    def __len__(self) -> int:
        every = len(self.patches) * math.prod(map(len, self._ranges))
        return every if isinstance(self._kept, slice) else len(self._kept)

    @property
    def axes(self) -> range:
        """Those of z, y and x, numbered from 0, along which voxels are neighbours."""
        return range(3 - self.ndim, 3)

    def at(self, patches: np.ndarray, axis: int = 0, distance: int = 0) -> np.ndarray:
        """The points of an array like `patches`, or their neighbours along an axis."""
        index = [slice(r.start, r.stop, r.step) for r in self._ranges]
        own = self._ranges[axis]
        index[axis] = slice(own.start + distance, own.stop + distance, own.step)
        return patches[(slice(None), *index)].ravel()[self._kept]

    def places(self, points: np.ndarray) -> np.ndarray:
        """Where some of the points lie along z, y and x, from -1 to 1."""
        numbers = points if isinstance(self._kept, slice) else self._kept[points]
        patch, *within = np.unravel_index(numbers, (len(self.patches), *map(len, self._ranges)))
        offsets = [r.start + r.step * i for r, i in zip(self._ranges, within, strict=True)]
        return (2 * (self.corners[patch].T + offsets) + 1) / np.array(self.shape)[:, None] - 1

    def rises(self, points: np.ndarray, axis: int) -> np.ndarray:
        """The slope along an axis at some of the points, over as far as the margin allows."""
        after, before = (self.at(self.smoothed(LIGHT), axis, way * MARGIN) for way in (1, -1))
        return (after[points] - before[points]).astype(float) / (2 * MARGIN)

    def frames(self, patches: np.ndarray) -> np.ndarray:
        """As the primitives take them: with each slice apart, unless slices are neighbours."""
        return patches if self.ndim == 3 else patches.reshape(-1, 1, *patches.shape[2:])

    def smoothed(self, sigma: float) -> np.ndarray:
        if sigma not in self._smoothed:
            frames, light = self.frames(self.patches), np.float32(_LIGHT_WEIGHTS[self.ndim]) / 1024
            weights = light if sigma == LIGHT else smoothing_weights(sigma)
            found = select_backend("cpu").smooth(frames, weights, whole(frames.shape[1:]))
            self._smoothed[sigma] = found.reshape(self.patches.shape)
        return self._smoothed[sigma]

    @property
    def points(self) -> np.ndarray:
        return self.at(self.patches)

    @cached_property
    def noise(self) -> float:
        """Its standard deviation, from what light smoothing removes.

        Where edges are everywhere that is more than noise, but most next neighbours still agree.
        """
        values = self.at(self.patches)
        (removed,) = quantiles(np.abs(values - self.at(self.smoothed(LIGHT))), 0.4)
        (stepped,) = quantiles(np.abs(values - self.at(self.patches, 2, 1)), 0.25)
        return min(_NOISE_PER_REMOVED * removed, _NOISE_PER_STEP * (stepped + self.step / 4))

    def denoised(self, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        """The points' values and slopes after smoothing that moves none by more than noise can."""
        if sigma not in self._denoised:
            reach = np.float32(_NOISE_REACH * self.noise)
            patches = self.smoothed(sigma) - self.patches
            np.clip(patches, -reach, reach, out=patches)
            patches += self.patches
            unit, squares = np.float32(self.limits[1] - self.limits[0]), np.float32(0)
            for axis in self.axes:
                rise = self.at(patches, axis, 1) - self.at(patches, axis, -1)
                rise /= unit
                squares = squares + rise * rise
            self._denoised[sigma] = self.at(patches), np.sqrt(np.fmax(squares, 0)) * (unit / 2)
        return self._denoised[sigma]

    @property
    def light(self) -> tuple[np.ndarray, np.ndarray]:
        return self.denoised(LIGHT)

    def grid(self) -> list[np.ndarray]:
        """Where the patches' voxels lie along z, y and x, from -1 to 1, to broadcast."""
        offsets = np.ix_(*map(np.arange, self.patches.shape[1:]))
        along = zip(self.corners.T, offsets, self.shape, strict=True)
        return [(2 * np.add.outer(starts, at) + 1) / length - 1 for starts, at, length in along]

    def with_patches(self, patches: np.ndarray) -> "Neighbours":
        changed = copy.copy(self)
        changed.patches, changed._smoothed, changed._denoised = patches, {0.0: patches}, {}
        return changed

    def _correlation(self, axis: int, distance: int) -> float:
        """Of the points with their neighbours along an axis."""
        unit = np.float32(self.limits[1] - self.limits[0])
        here, there = (self.at(self.patches, axis, way) / unit for way in (0, distance))
        here -= (mean := here.mean())
        there -= mean
        return float(here @ np.nan_to_num(there, copy=False)) / max(float(here @ here), 1e-30)


def _origin(values: np.ndarray) -> float:
    """What to subtract so that float32 can tell the values apart."""
    low, middle, high = quantiles(values, 0.01, 0.5, 0.99) if len(values) else (0, 0, 0)
    return middle if high - low < abs(middle) / 256 else 0.0
