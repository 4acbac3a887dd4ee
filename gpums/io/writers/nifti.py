"""NIfTI, with the input's affine. The record is a header extension."""

import gzip
import json
import shutil
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from gpums.base.atomic import replacing
from gpums.base.errors import GpumsError, import_extra
from gpums.io.labels import Labels
from gpums.io.readers.calibration import METERS
from gpums.io.write import Describe, Record
from gpums.io.writers.raw import write_voxels
from gpums.io.writers.units import SECONDS

_MAX_NIFTI1_LENGTH = 32767
_GEOMETRY = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units", "toffset"),
)


def _nibabel() -> Any:
    return import_extra("nibabel", "nifti", "NIfTI output")


def check(sizes: dict[str, int], dtype: np.dtype) -> None:
    _nibabel()
    if "S" in sizes:
        raise GpumsError("gpums writes colours only as .tif, .png or .npy, not as NIfTI")


def write(path: Path, labels: Labels, describe: Describe) -> None:
    if labels.image.nifti_header is None:  # or else the axes stay where the input has them
        # ITK keeps a lone slice's place in space only if it has a third axis.
        needed = labels.axes + ("" if labels.image.affine is None else "Z")
        labels = labels.aligned("CTZYX"[min(map("CTZYX".index, needed)) :])
    with tempfile.TemporaryFile(dir=path.parent) as voxels:
        write_voxels(voxels, labels)
        voxels.seek(0)
        header = _header(labels)
        comment = _nibabel().nifti1.Nifti1Extension("comment", json.dumps(describe()).encode())
        header.extensions.append(comment)
        with replacing(path) as draft, draft.open("wb") as plain:
            zipped = path.suffix.lower() == ".gz"
            with gzip.GzipFile("", "wb", 1, plain, 0) if zipped else nullcontext(plain) as file:
                header.write_to(file)
                shutil.copyfileobj(voxels, file, 1 << 22)


def _header(labels: Labels) -> Any:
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
    to_mm = 1e3 * METERS.get(image.units.get("X", ""), 1e-3)
    if image.affine is not None:
        affine = np.diag([to_mm] * 3 + [1]) @ image.affine
    else:
        affine = np.diag([image.spacing.get(axis, 1) * to_mm for axis in "XYZ"] + [1])
        affine[:3, 3] = [image.origin.get(axis, 0) * to_mm for axis in "XYZ"]
        affine[:2] *= -1  # ITK and 3D Slicer place a file that has no orientation in LPS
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


def read_record(path: Path) -> Record:
    return json.loads(_nibabel().load(path).header.extensions[0].get_content())
