"""NIfTI-1 and NIfTI-2, with the header through nibabel. Axes are as stored: Z, Y, X."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpums.base.errors import GpumsError, import_extra
from gpums.io.image import Image
from gpums.io.readers.calibration import unit_name
from gpums.io.readers.contiguous import contiguous_source
from gpums.io.readers.formats import suffix_of
from gpums.io.readers.gzipped import gzip_start, partner, read_start
from gpums.io.readers.request import Request
from gpums.io.readers.values import scale, scaled_dtype

if TYPE_CHECKING:
    from nibabel import Nifti1Header


def open_image(path: Path, request: Request) -> Image:
    header_path = partner(path, ".hdr") if suffix_of(path) == ".img" else path
    header = _read_header(header_path)
    is_pair = header["magic"].item().startswith(b"ni")
    data_path = partner(path, ".img") if is_pair else path
    shape, dtype = header.get_data_shape()[::-1], header.get_data_dtype()
    axes = "??CTZYX"[-len(shape) :]
    if dtype.names:  # red, green, blue and perhaps alpha
        shape, axes, dtype = (*shape, len(dtype.names)), axes + "S", np.dtype(np.uint8)
    offset = header.get_data_offset() or (0 if is_pair else header.single_vox_offset)
    source = contiguous_source(data_path, offset, shape, dtype, gzip_start(data_path))
    slope, intercept = header.get_slope_inter()
    if "S" in axes:
        source = source.first(3, len(shape) - 1)
    elif slope is not None and dtype.kind != "c":
        scaled = scaled_dtype(dtype, 8 * dtype.itemsize, [(slope, intercept or 0)])
        source = source.map(partial(scale, slope=slope, intercept=intercept or 0, dtype=scaled))

    affine = header.get_best_affine()
    if not (np.isfinite(affine).all() and np.linalg.det(affine)):
        affine = header.get_base_affine()
    length_unit, time_unit = map(unit_name, _units(header))
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    spacing = {axis: float(f"{step:.7g}") for axis, step in zip("XYZ", steps, strict=True)}
    is_placed = (header["qform_code"] or header["sform_code"]) and (abs(affine) != np.eye(4)).any()
    if not (length_unit or is_placed) and (steps == 1).all():
        spacing = {}  # the defaults of a file that nobody calibrated
    units = dict.fromkeys(spacing, length_unit or "millimeter")  # as all NIfTI software assumes
    if time_unit:
        spacing["T"], units["T"] = float(header["pixdim"][4]), time_unit
    return Image(
        source,
        axes,
        files=tuple(map(str, dict.fromkeys([header_path, data_path]))),
        spacing=spacing,
        units=units,
        affine=affine,
        nifti_header=header,
        calibration_fault=_conflict(header, affine),
    )


def _conflict(header: Nifti1Header, affine: np.ndarray) -> str | None:
    """Programs differ in whether they take the voxel size from pixdim or from the sform."""
    count = 3 if header["dim"][0] > 2 and header["dim"][3] > 1 else 2
    stated, columns = abs(header["pixdim"][1 : count + 1]), affine[:3, :count]
    steps, size = np.linalg.norm(columns, axis=0), np.linalg.det(columns.T @ columns) ** 0.5
    # With a shear, pixdim may hold either the voxel's sides or the distances between its faces.
    if np.allclose(stated, steps, 1e-3, 0) or np.isclose(stated.prod(), size, 1e-3, 0):
        return None
    one, other = ("×".join(f"{step:.4g}" for step in sides) for sides in (stated, steps))
    return f"the header gives two voxel sizes, {one} in pixdim and {other} in the sform"


def _read_header(path: Path) -> Nifti1Header:
    nibabel = import_extra("nibabel", "nifti", f"reading {path}")
    block = read_start(path, nibabel.Nifti2Header.sizeof_hdr)
    for kind in (nibabel.Nifti2Header, nibabel.Nifti1Header):
        if kind.may_contain_header(block):
            return kind(block[: kind.sizeof_hdr])
    raise GpumsError(f"{path} has no NIfTI header")


def _units(header: Nifti1Header) -> tuple[str, str]:
    try:
        length, time = header.get_xyzt_units()
    except KeyError:
        return "unknown", "unknown"
    return length, time
