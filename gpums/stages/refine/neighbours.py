"""From an image to a bounded sample of its voxels, each with its neighbours."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from gpums.backend import select_backend
from gpums.backend.smoothing import Smoothing
from gpums.base.arrays import Shape
from gpums.blocks.boxes import whole
from gpums.blocks.patches import sample_neighbourhoods
from gpums.blocks.sample import scattered
from gpums.blocks.voxels import Voxels
from gpums.stages.grey.inliers import SMALLEST_SHARE, is_labelled, level_spacing

MARGIN = 2  # no point is nearer to the border of its patch
LIGHT = -1.0  # in place of a σ: the light Gaussian under which an image is judged
# By the number of spatial axes:
_VOXELS = {2: 1 << 19, 3: 3 << 18}
_LIGHT_WEIGHTS = {2: (412, 250, 56), 3: (584, 210, 10)}  # in 1024ths, for a σ of 1 and of 0.7
_NOISE_PER_REMOVED, _NOISE_PER_STEP = 2.3, 2.8  # for Gaussian noise, 2.3 and 2.2
_NOISE_REACH = 3.0
_CORRELATED = 0.015, 5  # less than this, or than so many standard errors, is no structure
_FEWEST_POINTS, _MOST_POINTS = 400, 1 << 17
_THINNED_FROM, _THINNING = 1 << 14, 4  # past this many voxels, only one in so many is a point
_FEW_POINTS = 1 << 12  # enough for a median


def smoothing_weights(sigma: float) -> np.ndarray:
    """The weight at each distance from 0, in 1024ths so that every machine has the same.

    A Gaussian, applied again to what it removed (Tukey's twicing), which spares thin objects.
    """
    distances = np.arange(math.ceil(2.1 * sigma) + 1) / sigma
    weights = 2 * np.exp(-(distances**2) / 2) - np.exp(-(distances**2) / 4) / math.sqrt(2)
    weights = np.rint(1024 * weights / (2 * weights.sum() - weights[0])) / 1024
    weights[0] = 1 - 2 * weights[1:].sum()
    return weights.astype(np.float32)


def quantiles(values: np.ndarray, *shares: float) -> list[float]:
    """Of a few of the values."""
    ordered = np.sort(values[:: len(values) // _FEW_POINTS | 1])
    return [float(ordered[round(share * (len(ordered) - 1))]) for share in shares]


def inlier_ends(values: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest value, but for too few to be a class."""
    skipped, (low, high) = int(SMALLEST_SHARE * len(values)), quantiles(values, 0.01, 0.99)
    below, above = np.sort(values[values < low]), np.sort(values[values > high])[::-1]
    return float([*below[skipped:][:1], low][0]), float([*above[skipped:][:1], high][0])


class Neighbours:
    """Patches from all over an image, and some of their voxels: the points.

    Values are float32, less `origin`, and NaN where they are left out. Saved models sample the
    image that they are applied to, so the choice of points must stay as it is.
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
        self._strides = [math.prod(values.shape[axis:]) for axis in (2, 3, 4)]
        self._index = _point_numbers(values.shape, int(share * _MOST_POINTS))
        if found.usable is not None:
            self.patches[~found.usable] = np.nan
            near = [self.at(found.usable, a, way) for a in self.axes for way in (-MARGIN, MARGIN)]
            self._index = self._index[np.logical_and.reduce([self.at(found.usable), *near])]
        self._few = scattered(len(self), min(len(self), _FEW_POINTS)) if len(self) else self._index
        self._smoothed = {0.0: self.patches}
        self._denoised: dict[float, tuple[np.ndarray, np.ndarray]] = {}
        self.points, self.limits, self.step = self.at(self.patches), (0.0, 0.0), 0.0
        self.has_structure = (
            len(self) >= _FEWEST_POINTS and self._measure_levels() and self._is_correlated()
        )

    def _measure_levels(self) -> bool:
        """Find the `limits` and the `step` between levels. False if there is nothing to judge."""
        low, high = inlier_ends(self.points)
        if not 1e-30 < high - low < 1e30 or max(-low, high) > 1e37:
            return False
        self.limits = low - (high - low) / 2, high + (high - low) / 2
        for values in (self.patches, self.points):  # smoothing would spread a hot pixel
            np.clip(values, *self.limits, out=values)
        levels, counts = np.unique(self.points[self._few].astype(float), return_counts=True)
        self.step = level_spacing(levels, counts)
        return not is_labelled(levels, counts)

    def _is_correlated(self) -> bool:
        """Whether voxels are like their neighbours in the plane. Unlike slices are set apart."""
        unit = np.float32(np.ptp(self.limits))
        here = self.points / unit
        here -= (mean := here.mean())

        def correlation(axis: int, distance: int) -> float:
            there = self.at(self.patches, axis, distance) / unit - mean
            return float(np.nansum(here * there) / max(here @ here, 1e-30))

        least = max(_CORRELATED[0], _CORRELATED[1] / len(here) ** 0.5)
        if self.ndim == 3 and correlation(0, 1) < 0.8 * correlation(2, MARGIN) - least:
            self.ndim = 2
        return min(correlation(1, 1), correlation(2, 1)) > least

    def __len__(self) -> int:
        return len(self._index)

    @property
    def axes(self) -> range:
        """Those of z, y and x, numbered from 0, along which voxels are neighbours."""
        return range(3 - self.ndim, 3)

    def at(
        self,
        patches: np.ndarray,
        axis: int = 0,
        distance: int = 0,
        points: np.ndarray | slice = slice(None),
    ) -> np.ndarray:
        """The points of an array like `patches`, or their neighbours along an axis."""
        return patches.ravel().take(self._index[points] + distance * self._strides[axis])

    def places(self, points: np.ndarray) -> np.ndarray:
        """Where some of the points lie along z, y and x, from -1 to 1."""
        patch, *within = np.unravel_index(self._index[points], self.patches.shape)
        return (2 * (self.corners[patch].T + within) + 1) / np.array(self.shape)[:, None] - 1

    def grid(self) -> list[np.ndarray]:
        """The same for all the patches' voxels, in arrays that broadcast."""
        offsets = np.ix_(*map(np.arange, self.patches.shape[1:]))
        along = zip(self.corners.T, offsets, self.shape, strict=True)
        return [(2 * np.add.outer(starts, at) + 1) / length - 1 for starts, at, length in along]

    def rises(self, points: np.ndarray, axis: int) -> np.ndarray:
        """The slope along an axis at some of the points, over as far as the margin allows."""
        after, before = (self.at(self.smoothed(LIGHT), axis, d, points) for d in (MARGIN, -MARGIN))
        return (after - before).astype(float) / (2 * MARGIN)

    def frames(self, patches: np.ndarray) -> np.ndarray:
        """As the primitives take them: with each slice apart, unless slices are neighbours."""
        return patches if self.ndim == 3 else patches.reshape(-1, 1, *patches.shape[2:])

    def smoothed(self, sigma: float) -> np.ndarray:
        if sigma not in self._smoothed:
            frames, light = self.frames(self.patches), np.array(_LIGHT_WEIGHTS[self.ndim], "f4")
            smoothing = Smoothing(light / 1024 if sigma == LIGHT else smoothing_weights(sigma))
            found = select_backend("cpu").smooth(frames, smoothing, whole(frames.shape[1:]))
            self._smoothed[sigma] = found.reshape(self.patches.shape)
        return self._smoothed[sigma]

    @cached_property
    def noise(self) -> float:
        """Its standard deviation, from what light smoothing removes.

        Where edges are everywhere that is more than noise, but most next neighbours still agree.
        """
        values, few = self.points[self._few], self._few
        (removed,) = quantiles(np.abs(values - self.at(self.smoothed(LIGHT), points=few)), 0.4)
        beside = self.at(self.patches, 2, 1, few)
        shows = np.maximum(values, beside) > values.min()  # noise that is clipped at 0 does not
        (stepped,) = quantiles(np.abs(values - beside)[shows], 0.25) if shows.any() else (0,)
        return min(_NOISE_PER_REMOVED * removed, _NOISE_PER_STEP * (stepped + self.step / 4))

    def denoised(self, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        """The points' values and slopes after smoothing that moves none by more than noise can."""
        if sigma not in self._denoised:
            reach, unit = np.float32(_NOISE_REACH * self.noise), np.float32(np.ptp(self.limits))
            patches = self.smoothed(sigma) - self.patches
            np.clip(patches, -reach, reach, out=patches)
            patches += self.patches
            rises = ((self.at(patches, a, 1) - self.at(patches, a, -1)) / unit for a in self.axes)
            squares = np.fmax(sum(rise * rise for rise in rises), 0)
            self._denoised[sigma] = self.at(patches), np.sqrt(squares) * (unit / 2)
        return self._denoised[sigma]

    @property
    def light(self) -> tuple[np.ndarray, np.ndarray]:
        return self.denoised(LIGHT)

    def with_patches(self, patches: np.ndarray) -> "Neighbours":
        changed = copy.copy(self)
        changed.patches, changed._smoothed, changed._denoised = patches, {0.0: patches}, {}
        changed.points = self.at(patches)
        return changed


@lru_cache(4)
def _point_numbers(shape: Shape, most: int) -> np.ndarray:
    """Voxels from all over the patches, clear of their borders. Batches repeat a shape."""
    inner = np.zeros(shape, bool)
    inner[(slice(None), *(slice(MARGIN, -MARGIN) if n > 1 else slice(None) for n in shape[1:]))] = (
        True
    )
    numbers = np.flatnonzero(inner)
    count = min(max(len(numbers) // _THINNING, _THINNED_FROM), most)
    return numbers[scattered(len(numbers), count)] if count < len(numbers) else numbers


def _origin(values: np.ndarray) -> float:
    """What to subtract so that float32 can tell the values apart."""
    low, middle, high = quantiles(values, 0.01, 0.5, 0.99) if len(values) else (0, 0, 0)
    return middle if high - low < abs(middle) / 256 else 0.0
