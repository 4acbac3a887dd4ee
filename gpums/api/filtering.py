"""`mean_shift_filter`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpums.base.arrays import Array
from gpums.base.errors import GpumsError
from gpums.blocks.inputs import voxels_of
from gpums.method.bandwidth import is_positive
from gpums.stages.options import Spacing
from gpums.stages.prepare.denoise import MAX_ITER, Denoise
from gpums.stages.prepare.geometry import check_radius, spacing_of
from gpums.stages.prepare.values import origin_of


def mean_shift_filter(
    image: Array,
    spatial_radius: float,
    bandwidth: float | Sequence[float] | None = None,
    *,
    channel_axis: int | None = None,
    max_iter: int = MAX_ITER,
    spacing: Spacing = None,
    mask: Array | None = None,
    device: str = "auto",
) -> Array:
    """Remove noise and keep edges, by the joint spatial and range mean shift.

    This is the filter of Comaniciu and Meer (2002), with flat kernels. From each voxel, a window
    moves to the mean place and value of the voxels that are within `spatial_radius` of its place
    and within `bandwidth` of its value. The voxel takes the value at which the window stops.

    Parameters
    ----------
    image
        A NumPy, CuPy, Dask, Zarr or memory-mapped array with up to three spatial axes.
    spatial_radius
        The window's radius, in the units of `spacing`. It travels at most as far along each axis.
    bandwidth
        How far apart values may be and still be averaged: one number, or one for each channel.
        By default it follows the noise in the image.
    channel_axis
        The axis of colours or channels, which are filtered jointly.
    max_iter
        The most steps that a window takes.
    spacing
        The voxel size along each axis. None marks an axis that is not spatial, such as time.
    mask
        True or non-zero at the voxels to use. The others, like NaN and infinite ones, keep their
        values and do not affect their neighbours.
    device
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    array
        Of the same shape and dtype, where the image lives: a lazy Dask array for input on disk.

    Examples
    --------
    >>> mean_shift_filter(np.array([10, 14, 12, 50, 54, 52]), 2, bandwidth=10)
    array([12, 12, 12, 52, 52, 52])
    """
    if not is_positive(spatial_radius):
        raise GpumsError(f"spatial_radius must be a positive number, not {spatial_radius!r}")
    voxels = voxels_of(image, mask=mask, channel_axis=channel_axis, device=device)
    sizes = spacing_of(spacing, voxels)
    check_radius("spatial_radius", spatial_radius, sizes, voxels)
    if bandwidth is None:
        step = Denoise.for_noise_in([voxels], spatial_radius, sizes)
    else:
        widths = _for_each_channel(bandwidth, voxels.channels or 1)
        step = Denoise(float(spatial_radius), sizes, widths, origin=origin_of(voxels))
    return replace(step, max_iter=max_iter, keep_dtype=True, lattice=None).apply(voxels).image


def _for_each_channel(bandwidth: float | Sequence[float], channels: int) -> tuple[float, ...]:
    widths = list(bandwidth) if isinstance(bandwidth, Sequence | np.ndarray) else [bandwidth]
    if len(widths) not in (1, channels) or not all(map(is_positive, widths)):
        raise GpumsError(
            f"bandwidth must be None, a positive number or one for each channel, not {bandwidth!r}"
        )
    return tuple(map(float, widths)) * (channels // len(widths))
