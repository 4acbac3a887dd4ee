"""The mean-shift filter as a step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import ClassVar, Self

import numpy as np

from gpums.backend import Backend
from gpums.backend.window import FilterWindow
from gpums.base.arrays import Box, MemoryArray
from gpums.base.errors import GpumsError
from gpums.blocks.boxes import Part, box_shape, relative
from gpums.blocks.floats import as_floats, float_dtype
from gpums.blocks.sample import sample_patches
from gpums.blocks.voxels import Voxels
from gpums.method.bandwidth import is_positive
from gpums.stages.prepare.geometry import VoxelSize, checked_spacing, radii_of
from gpums.stages.prepare.lattice import MIN_LEVELS, Lattice
from gpums.stages.prepare.noise import noise_level
from gpums.stages.prepare.values import origin_of
from gpums.stages.stage import Step

MAX_ITER = 2  # further steps blur the edges between phases that are close in value
MAX_WINDOW = 20_000  # voxels: a radius of 79 in 2-D, 16 in 3-D
TOLERANCE = 0.01  # of the bandwidth
_MOST_ITERATIONS = 1000
_NOISE_WIDTHS = 2.5  # the bandwidth in noise σ, for one channel
_PATCH_SIDE = 8
_PAIR_SECONDS = 5e-10  # on one core, for a voxel and each voxel of its window


@dataclass(frozen=True)
class Denoise(Step):
    kind: ClassVar[str] = "mean_shift_filter"

    radius: float
    spacing: VoxelSize
    bandwidth: tuple[float, ...]  # for each channel; 0 where only equal values are near
    max_iter: int = MAX_ITER
    keep_dtype: bool = True  # or else integers become floats
    origin: int = 0
    lattice: Lattice | None = None  # for a result in floats

    def __post_init__(self) -> None:
        if not isinstance(self.max_iter, Integral) or not 1 <= self.max_iter <= _MOST_ITERATIONS:
            raise GpumsError(
                f"max_iter must be a whole number from 1 to {_MOST_ITERATIONS}, "
                f"not {self.max_iter!r}"
            )
        if not is_positive(self.radius) or not all(
            b == 0 or is_positive(b) for b in self.bandwidth
        ):
            raise GpumsError("the filter's radius and bandwidth must be positive numbers")

    @classmethod
    def for_noise_in(
        cls, sources: Sequence[Voxels], radius: float, spacing: VoxelSize
    ) -> "Denoise":
        """With a range bandwidth from the noise in `sources`."""
        origin, found, samples = origin_of(sources[0]), [], []
        for voxels in sources:
            radii = radii_of(radius, spacing, voxels)
            _window(radii, voxels.image.shape)  # refuses before anything is read
            sides = [_PATCH_SIDE if reach else 1 for reach in radii]
            patches = sample_patches(voxels, sides, origin=origin).values
            axis = voxels.channel_axis
            channels = patches[None] if axis is None else np.moveaxis(patches, 1 + axis, 0)
            found.append([noise_level(channel) for channel in channels])
            samples += list(channels)
        noise = np.median(found, 0)
        # Noise alone puts a voxel about √channels σ from its mode.
        widths = _NOISE_WIDTHS - 1 + math.sqrt(np.count_nonzero(noise) or 1)
        bandwidth = tuple(min(widths * sigma, np.finfo(float).max) for sigma in noise.tolist())
        dtype = sources[0].dtype
        lattice = None if origin else Lattice.of(np.concatenate(samples, None), dtype)
        rounds_well = not lattice and max(map(_spread, samples)) >= MIN_LEVELS
        keep_dtype = dtype.kind == "f" or rounds_well or bool(origin) or not any(bandwidth)
        return cls(float(radius), spacing, bandwidth, MAX_ITER, keep_dtype, origin, lattice)

    def apply(self, voxels: Voxels) -> Voxels:
        if len(self.bandwidth) != (voxels.channels or 1):
            raise GpumsError(
                f"the filter has bandwidths for {len(self.bandwidth)} channels, "
                f"but the image has {voxels.channels or 1}"
            )
        radii = radii_of(self.radius, self.spacing, voxels)
        window, dtype = _window(radii, voxels.image.shape), voxels.image.dtype.newbyteorder("=")
        if not self.keep_dtype:
            dtype = float_dtype(dtype)
        spatial = [axis for axis, radius in enumerate(radii) if radius]
        halo = dict(zip(spatial[::-1], window.halo[::-1], strict=False))
        blocks = voxels.blocks(
            tuple(halo.get(axis, 0) for axis in range(len(radii))),
            seconds_per_voxel=window.size * _PAIR_SECONDS,
        )
        function = partial(self._filter_tile, window, halo, voxels.channel_axis, dtype)
        return replace(voxels, image=blocks.map(function, dtype))

    def _filter_tile(
        self,
        window: FilterWindow,
        halo: dict[int, int],
        channel_axis: int | None,
        dtype: np.dtype,
        backend: Backend,
        box: Box,
        image: Part,
        mask: Part | None = None,
    ) -> MemoryArray:
        xp, values = backend.xp, image.values[relative(box, image.box)]
        if not any(self.bandwidth):
            return values.astype(dtype)
        floats = as_floats(xp, image, mask, self.origin)
        channels = [] if channel_axis is None else [channel_axis]
        others = [axis for axis in range(len(box)) if axis not in (*halo, *channels)]
        order = [*others, *channels, *sorted(halo)]
        outer = tuple(
            slice(part.start - halo.get(axis, 0), part.stop + halo.get(axis, 0))
            for axis, part in enumerate(box)
        )
        back = np.argsort(order).tolist()
        padded = xp.full([box_shape(outer)[axis] for axis in order], np.nan, floats.dtype)
        padded.transpose(*back)[relative(image.box, outer)] = floats
        extent = (1, 1, 1, *padded.shape[padded.ndim - len(halo) :])[-3:]
        padded = padded.reshape(-1, len(self.bandwidth), *extent)

        unit, scales = _scales(self.bandwidth, floats.dtype)
        scales = xp.asarray(scales.reshape(-1, 1, 1, 1))
        with np.errstate(over="ignore"):  # what overflows is near nothing, and stays put
            padded *= scales
        change = backend.filter(padded, window, unit, self.max_iter, TOLERANCE)
        change /= scales
        change = change.reshape([values.shape[axis] for axis in order]).transpose(*back)
        if dtype.kind == "f":
            with np.errstate(over="ignore", invalid="ignore"):
                moved = values + change
                moved = self.lattice.nearest(xp, moved) if self.lattice else moved
            return moved.astype(dtype, copy=False)
        # In wrapping integers, which is exact however wide they are.
        change = change if dtype.itemsize < 8 else xp.clip(change, -(2.0**62), 2.0**62)
        whole = xp.rint(change).astype("i4" if dtype.itemsize <= 2 else "i8")
        return (values.astype(whole.dtype) + whole).astype(dtype)

    def checked(self) -> Self:
        checked_spacing(self.spacing)
        if self.lattice:
            self.lattice.check()
        return self


def _spread(values: np.ndarray) -> float:
    """From the lowest value to the highest, outliers aside."""
    ordered = np.sort(values[~np.isnan(values)])
    strays = len(ordered) // 1000
    return float(ordered[-1 - strays]) - float(ordered[strays]) if len(ordered) else 0.0


def _window(radii: Sequence[float], shape: tuple[int, ...]) -> FilterWindow:
    spatial = [(0.0, 1)] * 3 + [axis for axis in zip(radii, shape, strict=True) if axis[0]]
    window = FilterWindow(*zip(*spatial[-3:], strict=True))
    # The first test keeps an absurd window from being built just to be counted.
    if math.prod(filter(None, window.reach)) > MAX_WINDOW or window.size > MAX_WINDOW:
        raise GpumsError(
            f"spatial_radius spans {max(radii):g} voxels, which puts over {MAX_WINDOW:,} in each "
            "window; 2 to 8 voxels is usual, and the radius is in the units of spacing"
        )
    return window


def _scales(bandwidths: Sequence[float], dtype: np.dtype) -> tuple[float, np.ndarray]:
    """One bandwidth near 1, whose square cannot overflow, and each channel's factor to match it.

    Equal bandwidths give a power of two, which rounds nothing.
    """
    unit, limits = math.frexp(max(bandwidths))[0], np.finfo(dtype)
    finest = max(bandwidths) * 2.0**-24
    scales = [unit / max(bandwidth or finest, float(limits.tiny)) for bandwidth in bandwidths]
    return unit, np.maximum(scales, limits.tiny).astype(dtype)
