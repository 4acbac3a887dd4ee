"""Open any supported input as an Image."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpums.errors import GpumsError
from gpums.io.image import Image, align_axes


def read_image(
    path: str,
    *,
    image: str | int | None = None,
    axes: str | None = None,
    spacing: str | Sequence[float] | None = None,
    shape: str | Sequence[int] | None = None,
    dtype: str | None = None,
    lazy: bool = False,
) -> Image:
    """Open an image."""
    import imagecodecs
    import tifffile

    suffix = Path(path).suffix.lower()
    try:
        if suffix == ".npy":
            data = np.load(path)
            found = "TCZYX"[-data.ndim :]
        elif suffix == ".png":
            data = imagecodecs.png_decode(Path(path).read_bytes())
            found = "YXS"[: data.ndim]
        else:
            with tifffile.TiffFile(path) as file:
                data = file.series[0].asarray()
                found = file.series[0].axes.replace("Q", "Z").replace("I", "Z")
    except Exception as error:
        raise GpumsError(f"cannot read {path}: {error}") from error
    if lazy:
        import dask.array as da

        data = da.from_array(data)
    return Image(data, axes or found, path, (str(Path(path).resolve()),))


def read_mask(path: str, like: Image) -> Any:
    """Open a mask that broadcasts against an image."""
    mask = read_image(path)
    return align_axes(mask.data != 0, mask.axes, like.axes)
