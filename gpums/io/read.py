"""Open any supported input as an Image."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpums.base.arrays import Array
from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.readers.axes import guess_axes, override_axes
from gpums.io.readers.calibration import override_spacing, tidy_calibration
from gpums.io.readers.locate import holds_zarr, is_image_file, matching_paths, open_input
from gpums.io.readers.mask import fit_mask
from gpums.io.readers.request import Request
from gpums.io.write import read_record

__all__ = ["holds_zarr", "is_image_file", "matching_paths", "read_image", "read_mask"]


def read_image(
    path: str | os.PathLike[str],
    *,
    image: str | int | None = None,
    axes: str | None = None,
    spacing: str | Sequence[float] | None = None,
    shape: str | Sequence[int] | None = None,
    dtype: str | None = None,
    ignore_value: float | None = None,
    lazy: bool = False,
) -> Image:
    """Open a file, a folder or glob of slices, or a Zarr store, with its axes and voxel size.

    Parameters
    ----------
    path : str or path
        A file, a folder, a pattern such as ``scan/*.tif``, or the URL of a Zarr store.
    image : str or int, optional
        Which image of a container, by its name or by its number from 0.
    axes : str, optional
        One letter an axis, from T, C, Z, Y, X and S, in place of the file's.
    spacing : str or sequence of float, optional
        The steps along Z, Y and X, or one for all, in place of the file's. As text they can
        have a unit and name their axes: ``"2,0.5,0.5um"``, ``"z=8mm"``.
    shape, dtype : optional
        Read the file as headerless voxels, such as ``"100,512,512"`` and ``"uint16"``.
    ignore_value : float, optional
        A value that marks voxels without data. A file may then end in any number of them.
    lazy : bool
        Give a Dask array even where the voxels take 64 MiB or less.

    Returns
    -------
    Image

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/stack.npy", np.zeros((5, 20, 30), np.uint8))
    ...     stack = read_image(f"{folder}/stack.npy", spacing="2,0.5,0.5um")
    >>> stack.axes, stack.voxel_size
    ('ZYX', (0.5, 'micrometer'))
    """
    choice, count = None if image is None else str(image), sum(map(str.isalpha, axes or ""))
    found = _open(path, Request(choice, shape, dtype, ignore_value, axis_count=count))
    found = found if found.padding is not None else replace(found, padding=ignore_value)
    found = tidy_calibration(guess_axes(found) if axes is None else override_axes(found, axes))
    found = _as_sound_as_its_input(found)
    return _load(found if spacing is None else override_spacing(found, spacing), lazy)


def read_mask(path: str | os.PathLike[str], like: Image) -> Array:
    """Open a mask, which is true where its file is nonzero, for an image.

    Parameters
    ----------
    path : str or path
        Anything that `read_image` opens.
    like : Image
        The image to mask. Axes are matched by name, and the mask can lack any but Y and X.

    Returns
    -------
    array of bool
        It broadcasts against ``like.data``, and is lazy if that is.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/mask.npy", np.ones((20, 30), np.uint8))
    ...     read_mask(f"{folder}/mask.npy", Image(np.zeros((5, 20, 30)), "ZYX")).shape
    (1, 20, 30)
    """
    mask = tidy_calibration(_open(path, Request(as_mask=True)))
    in_memory = isinstance(like.data, np.ndarray)
    inside = fit_mask(_load(mask, lazy=not in_memory), like)
    return np.asarray(inside) if in_memory else inside


def _open(path: str | os.PathLike[str], request: Request) -> Image:
    name = os.fspath(path)
    image = open_input(name, request)
    if len(image.axes) < 2:
        raise GpumsError(f"{name} is not an image: its shape is {image.data.shape}")
    files = image.files or (str(Path(image.data.path).absolute()),)
    return replace(image, path=name, files=files)


def _as_sound_as_its_input(image: Image) -> Image:
    """Labels have steps in order to overlay their input, also where those give no true volume."""
    if image.no_volumes or not (record := read_record(Path(image.path))):
        return image
    fault = record.get("no_volumes")
    if record.get("sheared") and image.affine is None:
        fault = fault or "its voxels are sheared, and of the label formats only NIfTI keeps that"
    scales = {axis: tuple(values) for axis, values in record.get("slice_scales", {}).items()}
    return replace(image, calibration_fault=fault, slice_scales=scales)


def _load(image: Image, lazy: bool) -> Image:
    colour = [image.axes.index("S")] if "S" in image.axes else []
    return replace(image, data=image.data.load(lazy=lazy, whole_axes=colour))
