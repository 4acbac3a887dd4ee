"""`segment` and `fit`."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpums.api.result import Result
from gpums.backend.types import Array
from gpums.base.errors import GpumsError, GpumsWarning
from gpums.blocks.inputs import as_array, voxels_of
from gpums.blocks.voxels import Voxels
from gpums.method.bandwidth import CCA
from gpums.model.model import Model
from gpums.stages.options import Options, Spacing
from gpums.stages.pipeline import fit_stages


def segment(
    image: Array,
    n_classes: int | None = None,
    *,
    bandwidth: CCA | float = Options.bandwidth,
    boundaries: str = "auto",
    mask: Array | None = None,
    ignore_value: float | None = None,
    channel_axis: int | None = None,
    per_axis: int | Sequence[int] | None = None,
    independent_axis: int | None = None,
    background_radius: float | None = None,
    objects: str = "auto",
    spatial_radius: float | None = None,
    spacing: Spacing = None,
    device: str = "auto",
) -> Result:
    """Split an image into intensity classes.

    Parameters
    ----------
    image
        A NumPy, CuPy, Dask, Zarr or memory-mapped array of real numbers, with any number of axes.
    n_classes
        How many classes to make. By default the data decide.
    bandwidth
        A `CCA`, or the kernel's σ in grey values.
    boundaries
        "auto", or "valleys" for the paper's rule of one class for each density mode.
    mask
        True or non-zero at the voxels to use. Broadcasts against the image.
    ignore_value
        A padding value to leave out.
    channel_axis
        The axis of colours or channels to segment jointly.
    per_axis
        One or several axes with a fit for each index. Thresholds may drift along them, and a
        label means the same phase throughout.
    independent_axis
        An axis whose indices share nothing, such as stains: each has classes of its own.
    background_radius
        Remove shading wider than this first.
    objects
        Whether what stands out from that shading is "bright" or "dark". "auto" finds out.
    spatial_radius
        Denoise with `mean_shift_filter` at this radius first.
    spacing
        The voxel size along each axis, which is the unit of both radii. None marks an axis that
        is not spatial, such as time.
    device
        "auto", "cpu", "cuda" or "cuda:N".

    Returns
    -------
    Result
        `labels` run from 1 to K, dark to bright, with 0 where a voxel is left out, NaN or
        infinite. They live where the image does, and are a lazy Dask array for input on disk.

    Examples
    --------
    >>> result = segment(np.array([[10, 11, 200], [12, 10, 202]]))
    >>> result.labels
    array([[1, 1, 2],
           [1, 1, 2]], dtype=uint8)
    """
    options = Options(
        n_classes=n_classes,
        bandwidth=bandwidth,
        boundaries=boundaries,
        ignore_value=ignore_value,
        channel_axis=channel_axis,
        per_axis=per_axis,
        independent_axis=independent_axis,
        background_radius=background_radius,
        objects=objects,
        spatial_radius=spatial_radius,
        spacing=spacing,
        device=device,
    )
    voxels = _checked(image, mask, options)
    model, (prepared,) = _fitted([voxels], options)
    return Result(model.label(prepared), model, voxels.image, mask)


def fit(
    image: Array, n_classes: int | None = None, *, mask: Array | None = None, **options: Any
) -> Model:
    """Find an image's classes without labelling it. Takes the options of `segment`.

    Examples
    --------
    >>> model = fit(np.array([10, 11, 12, 200, 202]))
    >>> model.apply(np.array([15, 190]))
    array([1, 2], dtype=uint8)
    """
    settings = Options(n_classes=n_classes, **options)
    return _fitted([_checked(image, mask, settings)], settings)[0]


def fit_many(
    images: Sequence[Array], *, masks: Sequence[Array | None] | None = None, **options: Any
) -> Model:
    """One model for several images, which may differ in shape. Takes the options of `segment`.

    Examples
    --------
    >>> fit_many([np.array([10, 11, 200]), np.array([[12, 202]])]).counts
    array([3, 2])
    """
    settings = Options(**options)
    masks = [None] * len(images) if masks is None else masks
    if not len(images) or len(masks) != len(images):
        raise GpumsError(f"fit_many got {len(images)} images and {len(masks)} masks")
    dtypes = [as_array(image, "image").dtype for image in images]
    common = np.result_type(*set(dtypes))
    sources = []
    for image, dtype, mask in zip(images, dtypes, masks, strict=True):
        same = dtype.newbyteorder("=") == common.newbyteorder("=")
        sources.append(_checked(image if same else _cast(image, common), mask, settings))
    if len({(source.fit_shape, source.channels) for source in sources}) > 1:
        raise GpumsError("the images differ in their channels, or in their length along per_axis")
    return _fitted(sources, settings)[0]


def _cast(image: Array, dtype: np.dtype) -> Array:
    if isinstance(image, np.memmap):
        from gpums.blocks.lazy import as_dask

        image = as_dask(image)
    return (image if np.ma.isMaskedArray(image) else as_array(image, "image")).astype(dtype)


def _checked(image: Array, mask: Array | None, options: Options) -> Voxels:
    return voxels_of(
        image,
        mask=mask,
        ignore_value=options.ignore_value,
        fit_axes=options.fit_axes,
        channel_axis=options.channel_axis,
        device=options.device,
    )


def _fitted(sources: list[Voxels], options: Options) -> tuple[Model, list[Voxels]]:
    """The model, and the sources as it sees them."""
    first = sources[0]
    steps, fits, prepared = fit_stages(sources, options)
    model = Model(
        fits,
        first.fit_axes,
        first.fit_shape,
        -1 if first.channel_axis == first.image.ndim - 1 else first.channel_axis,
        None if first.ignore is None else first.ignore.item(),
        steps,
    )
    if model.n_classes == 1 and options.n_classes is None:
        message = "only one class was found; to split it anyway, set n_classes (--classes)"
        warnings.warn(message, GpumsWarning, stacklevel=3)
    return model, prepared
