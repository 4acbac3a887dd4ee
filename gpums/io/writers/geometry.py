"""An image's place in space, for the formats that medical and simulation software reads."""

import numpy as np

from gpums.base.errors import GpumsError
from gpums.io.image import FLIP_RAS_LPS, Image
from gpums.io.labels import Labels
from gpums.io.readers.calibration import METERS


def lps_affine(image: Image, *, in_millimetres: bool = False) -> np.ndarray:
    """From indices along (X, Y, Z) to LPS, in which ITK places a file that has no orientation."""
    if image.affine is not None:
        affine = FLIP_RAS_LPS @ image.affine
    else:
        affine = np.diag([*(image.spacing.get(axis, 1.0) for axis in "XYZ"), 1])
        affine[:3, 3] = [image.origin.get(axis, 0) for axis in "XYZ"]
    if in_millimetres:
        scale = 1e3 * METERS.get(image.units.get("X", ""), 1e-3)
        affine[:3] *= scale
    return affine + 0.0  # no -0 in a header


def spatial_axes(labels: Labels) -> str:
    """ZYX, or YX for a plane that needs no third axis to keep its place."""
    is_flat = "Z" not in labels.axes and not lps_affine(labels.image)[2, [0, 1, 3]].any()
    return "YX" if is_flat else "ZYX"


def numbers_text(values: np.ndarray, separator: str = " ") -> str:
    return separator.join(f"{value:.15g}" for value in np.ravel(values))


def refuse_axes(sizes: dict[str, int], unfit: str, name: str) -> None:
    """Refuse colours, and more than one index along any of the axes `unfit`."""
    if "S" in sizes:
        raise GpumsError(f"gpums writes colours only as .tif, .png or .npy, not as {name}")
    for axis in unfit:
        if sizes.get(axis, 1) > 1:
            what = "channels" if axis == "C" else "time points"
            choice = "pick one with --channel, or " if axis == "C" else ""
            raise GpumsError(f"{name} cannot hold {sizes[axis]} {what}: {choice}write .h5 or .nrrd")
