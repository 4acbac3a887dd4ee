"""Shading removal as a step.

The background is worked out on a grid of cells that grow with the radius, so that a larger
radius costs no more, and then interpolated back to the voxels.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from gpums.backend import Backend
from gpums.backend.types import Array
from gpums.errors import GpumsError
from gpums.execution.block import Box
from gpums.execution.tiles import Input, Part, Tiling, box_shape, relative
from gpums.execution.voxels import Voxels
from gpums.method import shading
from gpums.method.bandwidth import is_positive
from gpums.prepare.geometry import Spacing, checked_spacing, radii_of
from gpums.prepare.patches import patches_of, scattered
from gpums.prepare.values import as_floats, computed, float_dtype, inputs_of, origin_of

_CELLS_A_RADIUS = 3
_CELL_SAMPLES = 64
_PATCH_SAMPLES = 256
_KEPT_GRID_BYTES = 1 << 26  # of a lazy image; a larger grid is worked out again on each pass


@dataclass(frozen=True)
class Background:
    """Each voxel becomes level + (value - background) / (1 + gain × (background - level))."""

    kind: ClassVar[str] = "background"

    radius: float
    spacing: Spacing
    objects: str
    level: float
    gain: float
    origin: int = 0  # taken off every value first

    @classmethod
    def plan(
        cls, sources: Sequence[Voxels], radius: float, spacing: Spacing, objects: str
    ) -> "Background":
        origin = origin_of(sources[0])
        found = [_patches(voxels, radii_of(radius, spacing, voxels), origin) for voxels in sources]
        patches = np.full((sum(map(len, found)), max(part.shape[1] for part in found)), np.nan)
        for part, stop in zip(found, np.cumsum([len(part) for part in found]), strict=True):
            patches[stop - len(part) : stop, : part.shape[1]] = part
        if objects == "auto":
            objects = (
                "dark" if len(patches) and not shading.has_bright_objects(patches) else "bright"
            )
        level, gain, _ = _survey(patches, objects)
        sign = _SIGNS[objects]
        return cls(float(radius), spacing, objects, sign * level, sign * gain + 0.0, origin)

    def apply(self, voxels: Voxels) -> Voxels:
        # Wider integers have room for the result, and need one pass to count where floats need two.
        narrow = voxels.dtype.kind != "f" and voxels.dtype.itemsize <= 2
        dtype = np.dtype(f"i{2 * voxels.dtype.itemsize}") if narrow else float_dtype(voxels.dtype)
        grid = self._grid(voxels)
        function = partial(self._correct_tile, voxels.image.shape, grid.shape, dtype)
        pairs = zip(grid.shape, voxels.image.shape, strict=True)
        inputs = Input(voxels.image), Input(grid, tuple(int(a < b) for a, b in pairs))
        tiling = Tiling(function, voxels.image.shape, dtype, voxels.device)
        return replace(voxels, image=tiling.run(*inputs, lazy=voxels.is_lazy))

    def _grid(self, voxels: Voxels) -> Array:
        """The background at the middle of each cell."""
        radii = radii_of(self.radius, self.spacing, voxels)
        usual, _, ceiling = _survey(_patches(voxels, radii, self.origin), self.objects)
        most = _each_axis(_CELL_SAMPLES, radii)
        shape, reaches, picks = [], [], []
        for length, radius in zip(voxels.image.shape, radii, strict=True):
            cells = max(round(length / max(radius / _CELLS_A_RADIUS, min(radius, 2), 1)), 1)
            shape.append(cells)
            reaches.append(min(math.ceil(radius * cells / length - 0.25), cells - 1))
            picks.append(scattered(length, cells * min(-(-length // cells), most)))
        dtype, lazy = float_dtype(voxels.dtype), voxels.is_lazy
        levels = Tiling(self._level_tile, tuple(shape), dtype, voxels.device).run(
            *inputs_of(voxels, picks=tuple(picks)), lazy=lazy
        )
        if lazy and levels.nbytes <= _KEPT_GRID_BYTES:
            levels, lazy = computed(levels), False
        elif lazy:
            from dask.graph_manipulation import clone

            levels = clone(levels)  # reads the image anew, or it would wait in memory for its halo
        function = partial(self._envelope_tile, reaches, ceiling, usual)
        tiling = Tiling(function, tuple(shape), dtype, voxels.device, cpu_tile=1 << 20)
        return tiling.run(Input(levels, tuple(map(shading.envelope_halo, reaches))), lazy=lazy)

    def _level_tile(self, backend: Backend, box: Box, image: Part, mask: Any = None) -> Array:
        floats, cells = as_floats(backend.xp, image, mask, self.origin), box_shape(box)
        floats *= _SIGNS[self.objects]
        pairs = zip(cells, floats.shape, strict=True)
        floats = floats.reshape([size for count, all_ in pairs for size in (count, all_ // count)])
        floats = floats.transpose(*range(0, floats.ndim, 2), *range(1, floats.ndim, 2))
        return shading.cell_levels(backend.xp, floats.reshape(*cells, -1))

    def _envelope_tile(
        self,
        reaches: list[int],
        ceiling: float,
        usual: float,
        backend: Backend,
        box: Box,
        levels: Part,
    ) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            surface = shading.envelope(backend.xp, levels.values, reaches, ceiling, usual)
        return surface[relative(box, levels.box)] * _SIGNS[self.objects]

    def _correct_tile(
        self,
        shape: tuple[int, ...],
        cells: tuple[int, ...],
        dtype: np.dtype,
        backend: Backend,
        box: Box,
        image: Part,
        grid: Part,
    ) -> Array:
        xp, background = backend.xp, grid.values
        with np.errstate(over="ignore", invalid="ignore"):
            for axis in reversed(range(len(box))):  # the slow gather comes first, on few rows
                if cells[axis] < shape[axis] and cells[axis] > 1:
                    at = (
                        (np.arange(box[axis].start, box[axis].stop) + 0.5)
                        * cells[axis]
                        / shape[axis]
                    )
                    below = np.clip(np.floor(at - 0.5), 0, cells[axis] - 2)
                    index = below.astype(np.intp) - grid.box[axis].start
                    background = _interpolated(xp, background, axis, index, at - 0.5 - below)
            values = as_floats(xp, image, None, self.origin)
            values -= background
            if self.gain:
                contrast = (background - self.level) * self.gain + 1
                values /= xp.clip(contrast, 1 / shading.MAX_GAIN, shading.MAX_GAIN)
            values += self.level
        if dtype.kind == "f":
            return values
        limit = 2.0 ** (8 * dtype.itemsize - 1) * (
            1 - 2.0**-15
        )  # another dtype's level may pass it
        return xp.rint(xp.clip(values, -limit, limit, out=values), out=values).astype(dtype)

    def at_index(self, axis: int, index: int) -> "Background":
        return self

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self), "spacing": list(self.spacing)}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Background":
        level, gain = float(saved["level"]), float(saved["gain"])
        known = is_positive(saved["radius"]) and saved["objects"] in _SIGNS
        if not known or not math.isfinite(level + gain):
            raise GpumsError(f"its background step has a bad value: {saved}")
        spacing, origin = checked_spacing(saved["spacing"]), operator.index(saved["origin"])
        return cls(saved["radius"], spacing, saved["objects"], level, gain, origin)


_SIGNS = {"bright": 1, "dark": -1}


def _each_axis(samples: int, radii: Sequence[float]) -> int:
    return round(samples ** (1 / max(np.count_nonzero(radii), 1)))


def _patches(voxels: Voxels, radii: Sequence[float], origin: int) -> np.ndarray:
    """Neighbourhoods as wide as the window, a row each, without those that are nearly empty."""
    sides = [
        round(2 * min(r, length)) + 1 for r, length in zip(radii, voxels.image.shape, strict=True)
    ]
    patches = patches_of(voxels, sides, [_each_axis(_PATCH_SAMPLES, radii)] * len(sides), origin)
    patches = patches.reshape(len(patches), -1)
    usable = np.count_nonzero(~np.isnan(patches), 1)
    return patches[usable > usable.max() // 4]


def _survey(patches: np.ndarray, objects: str) -> shading.Survey:
    if not len(patches):
        return shading.Survey(0.0, 0.0, math.inf)
    return shading.survey(_SIGNS[objects] * patches, objects == "bright")


def _interpolated(xp: Any, values: Array, axis: int, below: np.ndarray, share: np.ndarray) -> Array:
    """`share` of the way from the entries `below` to the next ones."""
    index = xp.asarray(below)
    result = xp.diff(values, axis=axis).take(index, axis)
    result *= xp.asarray(share.astype(values.dtype).reshape(-1, *[1] * (values.ndim - axis - 1)))
    result += values.take(index, axis)
    return result
