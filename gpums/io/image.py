"""An image as a file describes it: voxels, axes and calibration."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpums.base.errors import GpumsError
from gpums.io.writers.units import SYMBOLS

if TYPE_CHECKING:
    from nibabel import Nifti1Header

AXES = "TCZYXS"
FLIP_RAS_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # between NIfTI's coordinates and DICOM's


@dataclass(frozen=True, eq=False)
class Image:
    """Voxels, and all that a writer needs for labels to overlay them.

    Attributes
    ----------
    data : numpy.ndarray or dask.array.Array
        In memory for a small file, otherwise lazy.
    axes : str
        One letter an axis, in the file's order: T, C (channels, fitted separately), Z, Y, X
        and S (red, green and blue, fitted jointly). Any axis can have length 1.
    path : str
        The input as it was named, for messages.
    files : tuple of str
        The absolute path of every file read; for a Zarr store, its folder or URL.
    spacing, units, origin : dict
        The step, its unit (an OME-Zarr name such as "micrometer" or "second") and the
        position of the first voxel's centre, by axis letter. What is not known is absent.
    affine : numpy.ndarray or None
        The 4×4 matrix from indices along (X, Y, Z) to RAS coordinates in the unit of X, for
        NIfTI and DICOM.
    nifti_header : nibabel.Nifti1Header or None
        The header of a NIfTI input, for its qform, sform and their codes.
    calibration_fault : str or None
        Why the file's own calibration gives no voxel size, such as a print resolution.
    slice_scales : dict
        For each axis whose step differs between the slices along Z, as it can in DICOM, each
        slice's step as a multiple of `spacing`.
    padding : float or None
        The value of voxels that hold no measurement.
    mask : numpy.ndarray or None
        False where the file shows no sample, as in an electron microscope's data bar. It has the
        axes of `data`, and broadcasts against it.
    channel_names : tuple of str
        One for each index along C, or none.
    notes : tuple of str
        What the user should be told, one line each.
    """

    data: Any
    axes: str
    path: str = ""
    files: tuple[str, ...] = ()
    spacing: dict[str, float] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    origin: dict[str, float] = field(default_factory=dict)
    affine: np.ndarray | None = None
    nifti_header: Nifti1Header | None = None
    calibration_fault: str | None = None
    slice_scales: dict[str, tuple[float, ...]] = field(default_factory=dict)
    padding: float | None = None
    mask: np.ndarray | None = None
    channel_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each axis, by letter."""
        return dict(zip(self.axes, self.data.shape, strict=True))

    @property
    def measured_axes(self) -> str:
        """The axes that a voxel's size spans: a single slice has an area, not a volume."""
        return "".join(a for a in self.axes if a in "YX" or (a == "Z" and self.sizes[a] > 1))

    @property
    def unsound(self) -> str | None:
        """Why there is no one `voxel_size`; None if there is."""
        if self.no_volumes or not self.slice_scales:
            return self.no_volumes
        axis, scales = max(self.slice_scales.items())
        low, high = (end(scales) * self.spacing[axis] for end in (min, max))
        what, unit = "slice steps" if axis == "Z" else "pixel sizes", self.units.get(axis)
        return (
            f"the {what} are uneven, from {low:.3g} to {high:.3g} {SYMBOLS.get(unit, '')}".strip()
        )

    @property
    def no_volumes(self) -> str | None:
        """Why there is neither a `voxel_size` nor `slice_volumes`; None if there is."""
        if self.calibration_fault:
            return self.calibration_fault
        missing = [axis for axis in self.measured_axes if axis not in self.spacing]
        if len(missing) == len(self.measured_axes):
            return "the file gives no voxel size"
        if missing:
            return f"the file gives no {' or '.join(missing)} step"
        if len({self.units.get(axis) for axis in self.measured_axes}) > 1:
            return "the voxel's sides have different units"
        return None

    @property
    def voxel_size(self) -> tuple[float, str | None] | None:
        """One voxel's extent over `measured_axes`, and its unit of length; None if unsound."""
        if self.unsound:
            return None
        if self.affine is not None and "Z" in self.measured_axes:
            size = abs(np.linalg.det(self.affine))
        else:
            size = np.prod([self.spacing[axis] for axis in self.measured_axes])
        return float(size), self.units.get("X")

    @property
    def slice_volumes(self) -> tuple[float, ...]:
        """A voxel's volume in each slice along Z, where they differ, in the unit of X cubed."""
        if not self.slice_scales or not (mean := replace(self, slice_scales={}).voxel_size):
            return ()
        return tuple((mean[0] * np.prod([*self.slice_scales.values()], 0)).tolist())

    @property
    def sheared(self) -> bool:
        """Whether a voxel holds less than the product of its sides."""
        if not (size := replace(self, slice_scales={}).voxel_size):
            return False
        sides = np.prod([self.spacing[axis] for axis in self.measured_axes])
        return not np.isclose(size[0], sides, rtol=1e-4, atol=0)

    def select_channel(self, channel: int | str) -> Image:
        """Keep one index along C, or else along S, given by its number from 0 or its name."""
        axis = next((axis for axis in "CS" if axis in self.axes), None)
        count = self.sizes[axis] if axis else 1
        names = ("red", "green", "blue") if axis == "S" and count == 3 else self.channel_names
        indices = {name: index for index, name in enumerate(names)}
        indices |= {str(index): index for index in range(count)}
        if str(channel) not in indices:
            choices = f"0 to {count - 1}" if count > 1 else "only 0"
            named = f" ({', '.join(names)})" if names else ""
            raise GpumsError(f"{self.path} has no channel {channel}: it has {choices}{named}")
        if axis is None:
            return self
        where = (slice(None),) * self.axes.index(axis) + (indices[str(channel)],)
        axes, mask = self.axes.replace(axis, ""), self.mask
        if mask is not None:
            mask = mask.take(indices[str(channel)], self.axes.index(axis), mode="clip")
        return replace(self, data=self.data[where], axes=axes, mask=mask, channel_names=())


def align_axes(array: Any, axes: str, target: str) -> Any:
    """View an array in the axis order `target`, adding and dropping axes of length 1."""
    kept = [axis for axis in axes if axis in target]
    array = array[tuple(slice(None) if axis in target else 0 for axis in axes)]
    array = array.transpose([kept.index(axis) for axis in target if axis in kept])
    return array[tuple(slice(None) if axis in kept else None for axis in target)]
