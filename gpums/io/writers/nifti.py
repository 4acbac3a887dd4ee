"""NIfTI, with the input's affine. The record is a header extension."""

import gzip
import json
import shutil
import struct
import zlib
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from gpums.base.atomic import replacing
from gpums.base.errors import import_extra
from gpums.io.image import FLIP_RAS_LPS
from gpums.io.labels import Labels
from gpums.io.readers.calibration import METERS
from gpums.io.readers.gzipped import read_start
from gpums.io.write import Describe
from gpums.io.writers.contiguous import spooled_voxels
from gpums.io.writers.geometry import lps_affine, refuse_axes
from gpums.io.writers.units import SECONDS

if TYPE_CHECKING:
    from nibabel import Nifti1Header

_HEADER_LENGTHS = (348, 540)  # of NIfTI-1 and NIfTI-2
_EXTENSION = struct.Struct("=4sii")  # a flag, and the first extension's length and code
_MAX_NIFTI1_LENGTH = 32767
_GEOMETRY = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units", "toffset"),
)


def _nibabel() -> ModuleType:
    return import_extra("nibabel", "nifti", "NIfTI output")


def check(sizes: dict[str, int], dtype: np.dtype) -> None:
    _nibabel()
    refuse_axes(sizes, "", "NIfTI")


def write(path: Path, labels: Labels, describe: Describe) -> None:
    if labels.image.nifti_header is None:  # or else the axes stay where the input has them
        # ITK keeps a lone slice's place in space only if it has a third axis.
        needed = labels.axes + ("" if labels.image.affine is None else "Z")
        labels = labels.aligned("CTZYX"[min(map("CTZYX".index, needed)) :])
    with spooled_voxels(path.parent, labels) as voxels:
        header = _header(labels)
        comment = _nibabel().nifti1.Nifti1Extension("comment", json.dumps(describe()).encode())
        header.extensions.append(comment)
        with replacing(path) as draft, draft.open("wb") as plain:
            zipped = path.suffix.lower() == ".gz"
            with gzip.GzipFile("", "wb", 1, plain, 0) if zipped else nullcontext(plain) as file:
                header.write_to(file)
                shutil.copyfileobj(voxels, file, 1 << 22)


def _header(labels: Labels) -> "Nifti1Header":
    nibabel, image, shape = _nibabel(), labels.image, labels.data.shape[::-1]
    wide = max(shape) > _MAX_NIFTI1_LENGTH or isinstance(image.nifti_header, nibabel.Nifti2Header)
    header = nibabel.Nifti2Header() if wide else nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(labels.dtype)
    if labels.are_classes:
        header.set_intent("label")
    if image.nifti_header is not None:
        for name in _GEOMETRY:
            header[name] = image.nifti_header[name]
        return header
    # Viewers take every NIfTI to be in millimetres, whatever it says.
    affine = FLIP_RAS_LPS @ lps_affine(image, in_millimetres=True)
    header.set_qform(_without_shear(affine), "scanner")
    header.set_sform(affine, "scanner")
    to_seconds = SECONDS.get(image.units.get("T"))
    if "T" in labels.axes and "T" in image.spacing:
        header["pixdim"][4] = image.spacing["T"] * (to_seconds or 1)
    header.set_xyzt_units("mm" if image.units.get("X") in METERS else None, to_seconds and "sec")
    return header


def _without_shear(affine: np.ndarray) -> np.ndarray:
    """The slices of a tilted gantry stacked along their normal, as ITK places the DICOM series.

    A qform cannot hold a shear, and ITK refuses a sheared sform unless a qform stands beside it.
    """
    directions, triangle = np.linalg.qr(affine[:3, :3])
    steps = np.copysign(np.linalg.norm(triangle, axis=0), triangle.diagonal())
    upright = affine.copy()
    upright[:3, :3] = directions * steps
    return upright


def record_text(path: Path) -> bytes:
    try:
        head = read_start(path, max(_HEADER_LENGTHS) + _EXTENSION.size)
        (start,) = struct.unpack_from("=i", head)
        flag, length, _ = _EXTENSION.unpack_from(head, start if start in _HEADER_LENGTHS else 0)
        if flag != b"\1\0\0\0" or length < 0:
            return b""
        return read_start(path, start + len(flag) + length)[start + _EXTENSION.size :].rstrip(b"\0")
    except (struct.error, EOFError, zlib.error, gzip.BadGzipFile):  # cut short or damaged
        return b""
