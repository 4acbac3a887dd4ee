"""Which axes are spatial, and how many voxels a radius spans along each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpums.backend.window import SLACK
from gpums.base.errors import GpumsError
from gpums.blocks.voxels import Voxels
from gpums.method.bandwidth import is_positive

VoxelSize = tuple[float | None, ...]  # for the free axes; None where one is not spatial

_MAX_SPATIAL_AXES = 3
_SHORTEST = 8  # a shorter axis has no room for a neighbourhood, and often holds channels
_MAX_SIDES = 10  # a radius this many times the image is in the wrong units


def free_axes(voxels: Voxels) -> list[int]:
    """The axes that hold neither channels nor separate fits."""
    taken = {*voxels.fit_axes, voxels.channel_axis}
    return [axis for axis in range(voxels.image.ndim) if axis not in taken]


def spatial_axes(voxels: Voxels, spacing: Sequence[float | None]) -> list[int]:
    """The last two or three axes along which voxels have neighbours; none if there is no plane.

    `spacing` lines up with the last free axes.
    """
    pairs = zip(free_axes(voxels)[::-1], spacing[::-1], strict=False)
    axes = [axis for axis, size in pairs if size and voxels.image.shape[axis] >= _SHORTEST]
    return axes[:_MAX_SPATIAL_AXES][::-1] if len(axes) > 1 else []


def spacing_of(given: Any, voxels: Voxels) -> VoxelSize:
    """What users pass as `spacing`, for the image's free axes."""
    free, every = free_axes(voxels), list(range(voxels.image.ndim))
    given = given.tolist() if isinstance(given, np.ndarray) else given
    if isinstance(given, str) or not isinstance(given, Sequence):
        given = [1 if given is None else given] * len(free)
    sizes = checked_spacing(given)
    for axes in (every, [axis for axis in every if axis != voxels.channel_axis], free):
        if len(axes) == len(sizes):
            return tuple(sizes[axes.index(axis)] for axis in free)
    raise GpumsError(f"spacing has {len(sizes)} values, but the image has {len(every)} axes")


def checked_spacing(sizes: Sequence[Any]) -> VoxelSize:
    for size in sizes:
        if size is not None and not is_positive(size):
            raise GpumsError(f"spacing must hold positive numbers or None, not {size!r}")
    return tuple(None if size is None else float(size) for size in sizes)


def radii_of(radius: float, spacing: VoxelSize, voxels: Voxels) -> tuple[float, ...]:
    """The radius in voxels along each axis: 0 where it has no neighbour to reach.

    `spacing` lines up with the last axes, so a step made for 2-D takes a stack slice by slice.
    """
    sizes = dict(zip(free_axes(voxels)[::-1], spacing[::-1], strict=False))
    radii = [radius / (sizes.get(axis) or np.inf) for axis in range(voxels.image.ndim)]
    pairs = zip(radii, voxels.image.shape, strict=True)
    radii = [radius if radius * SLACK >= 1 and length > 1 else 0.0 for radius, length in pairs]
    if (count := np.count_nonzero(radii)) > _MAX_SPATIAL_AXES:
        raise GpumsError(
            f"the image has {count} spatial axes, and the limit is {_MAX_SPATIAL_AXES}; "
            "mark the others with None in spacing, or name them as channel_axis or per_axis"
        )
    return tuple(radii)


def each_axis(samples: int, radii: Sequence[float]) -> int:
    """How many along each spatial axis make about `samples` in all."""
    return round(samples ** (1 / max(sum(map(bool, radii)), 1)))


def check_radius(name: str, radius: float, spacing: VoxelSize, voxels: Voxels) -> None:
    """Refuse a radius that can only be a mistake, usually of units."""
    pairs = zip(free_axes(voxels), spacing, strict=True)
    axes = [(voxels.image.shape[axis], size) for axis, size in pairs if size]
    if not (axes := [(length, size) for length, size in axes if length > 1]):
        raise GpumsError(f"{name} needs a spatial axis with two or more voxels, and there is none")
    if not any(radii_of(radius, spacing, voxels)):
        raise GpumsError(
            f"{name} is {radius:g}, less than one voxel ({min(size for _, size in axes):g}); "
            "it is in the units of spacing"
        )
    if radius > _MAX_SIDES * (side := max(length * size for length, size in axes)):
        raise GpumsError(
            f"{name} is {radius:g}, over {_MAX_SIDES} times the image's longest side ({side:g}); "
            "it is in the units of spacing"
        )
