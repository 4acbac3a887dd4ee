"""Shading removal as a step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from gpums.backend import Backend
from gpums.base.arrays import Box, MemoryArray
from gpums.base.errors import GpumsError
from gpums.blocks.boxes import Input, Part
from gpums.blocks.floats import as_floats, float_dtype
from gpums.blocks.runner import Blocks
from gpums.blocks.sample import Patches, sample_patches
from gpums.blocks.voxels import Voxels
from gpums.method.bandwidth import is_positive
from gpums.stages.prepare.geometry import VoxelSize, checked_spacing, each_axis, radii_of
from gpums.stages.prepare.grid import background_grid, interpolated, places
from gpums.stages.prepare.lattice import Lattice
from gpums.stages.prepare.patch_statistics import (
    MAX_GAIN,
    Survey,
    Trend,
    fading,
    level_and_gain,
    padding_in,
    skew,
    survey,
)
from gpums.stages.prepare.values import origin_of
from gpums.stages.stage import Step

_PATCH_SAMPLES = 256
_FEWEST_LEVELS = 6  # of a lattice: integers are rounded however few their levels, so floats are too
_HUGE = 1e304  # sums of a sample's values stay finite
_CORRECTION_SECONDS = 8e-9  # a voxel and core
_SIGNS = {"bright": 1, "dark": -1}


@dataclass(frozen=True)
class Background(Step):
    """Each voxel becomes level + (value - background) / contrast.

    The background comes from the image at hand. The contrast is 1 + gain × (background - level),
    or, with no gain, whatever fading that image shows.
    """

    kind: ClassVar[str] = "background"

    radius: float
    spacing: VoxelSize
    objects: str
    level: float
    gain: float
    origin: int = 0  # taken off every value first
    lattice: Lattice | None = None

    @classmethod
    def plan(
        cls, sources: Sequence[Voxels], radius: float, spacing: VoxelSize, objects: str
    ) -> tuple["Background", list[Voxels]]:
        """The step, and `sources` after it. Sampling a stack can cost a pass: do it once."""
        origin = origin_of(sources[0])
        sampled = [_patches(s, radii_of(radius, spacing, s), origin) for s in sources]
        samples, paddings = zip(*sampled, strict=True)
        if objects == "auto":
            objects = "bright" if sum(skew(p.values) for p in samples) >= 0 else "dark"
        sign = _SIGNS[objects]
        surveys = [survey(sign * p.values, p.corners, p.offsets) for p in samples]
        level, gain = level_and_gain(surveys)
        gain = max(0.0, sign * gain)  # more light never lowers the contrast
        values = np.concatenate([p.values for p in samples], None)
        lattice = Lattice.of(values, sources[0].dtype, _FEWEST_LEVELS)
        step = cls(float(radius), spacing, objects, sign * level, gain, origin, lattice)
        return step, list(map(step._corrected, sources, surveys, paddings))

    def apply(self, voxels: Voxels) -> Voxels:
        radii = radii_of(self.radius, self.spacing, voxels)
        (values, corners, offsets), padding = _patches(voxels, radii, self.origin)
        found = survey(_SIGNS[self.objects] * values, corners, offsets)
        return self._corrected(voxels, found, padding)

    def _corrected(self, voxels: Voxels, found: Survey, padding: float | None) -> Voxels:
        shape, sign = voxels.image.shape, _SIGNS[self.objects]
        if not any(radii := radii_of(self.radius, self.spacing, voxels)):
            raise GpumsError(
                f"background_radius is {self.radius:g}, which reaches no neighbour in an image "
                f"of shape {shape} and spacing {self.spacing}"
            )
        grid = background_grid(voxels, radii, sign, self.origin, found, padding)
        fade = None if self.gain else fading(found)
        # Wider integers have room for the result, and are counted in one pass; floats need two.
        narrow = voxels.dtype.kind != "f" and voxels.dtype.itemsize <= 2
        dtype = np.dtype(f"i{2 * voxels.dtype.itemsize}") if narrow else float_dtype(voxels.dtype)
        function = partial(self._correct_tile, shape, grid.shape, fade, found, padding, dtype)
        halo = tuple(int(cells < length) for cells, length in zip(grid.shape, shape, strict=True))
        inputs = Input(voxels.image), Input(grid, halo)
        blocks = Blocks(inputs, voxels.device, seconds_per_voxel=_CORRECTION_SECONDS)
        return replace(voxels, image=blocks.map(function, dtype))

    @np.errstate(over="ignore", invalid="ignore")
    def _correct_tile(
        self,
        shape: tuple[int, ...],
        cells: tuple[int, ...],
        fade: Trend | None,
        found: Survey,
        padding: float | None,
        dtype: np.dtype,
        backend: Backend,
        box: Box,
        image: Part,
        grid: Part,
    ) -> MemoryArray:
        xp = backend.xp
        raw = as_floats(xp, image, None, self.origin)
        background = interpolated(xp, grid, cells, box, shape)
        values = raw - background
        if self.gain:
            values /= xp.clip((background - self.level) * self.gain + 1, 1 / MAX_GAIN, MAX_GAIN)
        elif fade is not None:
            values /= fade.exp_at(xp, places(box, shape), values.dtype)
        values += self.level
        # Air and padding have no shading to remove.
        if found.bounds[0] > -math.inf:
            values = xp.where(raw * _SIGNS[self.objects] < found.bounds[0], raw, values)
        for flat in (padding, found.plateau and found.plateau * _SIGNS[self.objects]):
            if flat is not None:
                values = xp.where(raw == flat, raw, values)
        if self.lattice:
            values = self.lattice.nearest(xp, values)
        if dtype.kind == "f":
            return values if image.values.dtype.kind == "f" else xp.rint(values)
        limit = np.iinfo(dtype).max * 0.999  # only a level fitted on another dtype comes near it
        return xp.rint(xp.clip(values, -limit, limit, out=values), out=values).astype(dtype)

    def checked(self) -> Self:
        known = is_positive(self.radius) and self.objects in _SIGNS
        if not known or not math.isfinite(self.level + self.gain):
            raise GpumsError(f"there is a bad value: {self}")
        checked_spacing(self.spacing)
        if self.lattice:
            self.lattice.check()
        return self


def _patches(voxels: Voxels, radii: Sequence[float], origin: int) -> tuple[Patches, float | None]:
    """Neighbourhoods as wide as the window, as `survey` takes them, and the padding left out.

    None of them is nearly empty.
    """
    pairs = zip(radii, voxels.image.shape, strict=True)
    sides = [round(2 * min(radius, length)) + 1 for radius, length in pairs]
    counts = [each_axis(_PATCH_SAMPLES, radii)] * len(sides)
    values, corners, offsets = sample_patches(voxels, sides, counts, origin)
    values = values.clip(-_HUGE, _HUGE)
    if (padding := padding_in(values)) is not None:
        values[values == padding] = np.nan
    values = values.reshape(len(values), -1)
    scale = np.where(radii, 2 / np.array(voxels.image.shape), 0)
    corners, offsets = (corners + 0.5) * scale - 1, offsets * scale
    usable = np.count_nonzero(~np.isnan(values), 1)
    kept = usable > usable.max() // 4
    if not kept.any():  # an empty image, or the empty index of a fit: any background will do
        return Patches(np.zeros_like(values), corners, offsets), None
    return Patches(values[kept], corners[kept], offsets), padding
