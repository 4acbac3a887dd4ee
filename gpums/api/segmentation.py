"""`segment`, `fit` and `fit_many`."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from gpums.api.fitting import fit_scans, open_scans, scan_of
from gpums.api.result import Result
from gpums.api.sampling import sampled
from gpums.api.settings import Settings
from gpums.base.errors import GpumsError
from gpums.base.notes import taking_notes, warn_of
from gpums.io.scan import Axis, GivenSpacing, Source, is_path
from gpums.method.bandwidth import CCA
from gpums.model.model import Model
from gpums.stages.options import Options


def segment(
    image: Source,
    n_classes: int | None = None,
    *,
    bandwidth: CCA | float = Options.bandwidth,
    boundaries: str = "auto",
    context: Literal["auto", False] = "auto",
    within: Literal["sample"] | None = None,
    mask: "Source | None" = None,
    ignore_value: float | None = None,
    channel_axis: Axis | None = None,
    per_axis: Axis | Sequence[Axis] | None = None,
    independent_axis: Axis | None = None,
    background_radius: float | None = None,
    objects: str = "auto",
    spatial_radius: float | None = None,
    spacing: GivenSpacing = None,
    device: str = "auto",
    **options: Any,
) -> Result:
    """Split an image into intensity classes.

    Parameters
    ----------
    image
        A NumPy, CuPy, Dask, Zarr or memory-mapped array of real numbers, with any number of axes.
        Or one that names its axes: a path, an `Image` or an xarray. Then one model spans Z and T,
        each channel has its own, and colours are fitted jointly.
    n_classes
        How many classes to make. By default the data decide.
    bandwidth
        A `CCA`, or the kernel's σ in grey values.
    boundaries
        "auto", or "valleys" for the paper's rule of one class for each density mode.
    context
        "auto" judges classes, noise and shading by the neighbourhood. False: the histogram alone.
    within
        "sample" gives label 0 to the air, tube or resin around the sample, and fits inside it.
    mask
        True or non-zero at the voxels to use. An array broadcasts against the image; a path, an
        `Image` or an xarray is matched by the names of its axes.
    ignore_value
        A padding value to leave out.
    channel_axis
        The axis of colours or channels to segment jointly. Each axis can be given by its name.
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
        is not spatial, such as time. Text can have a unit: "2,0.5,0.5um". With named axes, the
        radii are in pixels along X.
    device
        "auto", "cpu", "cuda" or "cuda:N".
    **options
        `model` (a `Model` or its path) or `thresholds`, in place of a fit; `merge`, groups of
        classes to join; `axes`, letters from TCZYXS that name the axes; `channel`, to pick one;
        `joint`, to fit the channels together; `series`, `shape` and `dtype`, for `read_image`.

    Returns
    -------
    Result
        `labels` run from 1 to K, dark to bright, with 0 where a voxel is left out, NaN or
        infinite. They live where the image does, and are a lazy Dask array for input on disk.

    Examples
    --------
    >>> import numpy as np
    >>> result = segment(np.array([[10, 11, 200], [12, 10, 202]]))
    >>> result.labels
    array([[1, 1, 2],
           [1, 1, 2]], dtype=uint8)
    """
    named = {name: value for name, value in locals().items() if name not in ("image", "options")}
    settings = Settings.of(**named, **options)
    with taking_notes() as notes:
        result = Result.of(scan_of(image, settings), settings, notes)
    warn_of(notes)
    return result


def fit(image: Source, n_classes: int | None = None, **options: Any) -> Model:
    """Find an image's classes without labelling it. Takes the options of `segment`.

    Examples
    --------
    >>> import numpy as np
    >>> model = fit(np.array([10, 11, 12, 200, 202]))
    >>> model.apply(np.array([15, 190]))
    array([1, 2], dtype=uint8)
    """
    settings = Settings.of(n_classes=n_classes, **options)
    with taking_notes() as notes:
        model, _ = fit_scans([scan_of(image, settings)], settings)
    warn_of(notes)
    return model


def fit_many(
    images: Iterable[Source],
    *,
    masks: "Iterable[Source | None] | None" = None,
    sample: bool = False,
    **options: Any,
) -> Model:
    """One model for several images, which may differ in shape. Takes the options of `segment`.

    With `sample`, only 16 blocks of each large image are read, as a preview.

    Examples
    --------
    >>> import numpy as np
    >>> fit_many([np.array([10, 11, 200]), np.array([[12, 202]])]).counts
    array([3, 2])
    """
    if is_path(images):
        raise GpumsError("fit_many takes several images: put the path in a list, or use fit")
    settings, images = Settings.of(**options), list(images)
    masks = [settings.reading.mask] * len(images) if masks is None else list(masks)
    if not images or len(masks) != len(images):
        raise GpumsError(f"fit_many got {len(images)} images and {len(masks)} masks")
    with taking_notes() as notes:
        scans = open_scans(images, masks, settings)
        model, _ = fit_scans(sampled(scans, settings) if sample else scans, settings)
    warn_of(notes)
    return model
