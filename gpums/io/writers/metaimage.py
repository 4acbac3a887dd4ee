"""MetaImage: raw voxels with an .mhd header, or both in an .mha file.

The record is a last line, after the header or the voxels, where no MetaImage reader looks.
"""

import json
from pathlib import Path

import numpy as np

from gpums.base.atomic import replacing
from gpums.base.errors import GpumsError
from gpums.io.labels import Labels
from gpums.io.readers.calibration import METERS
from gpums.io.readers.metaimage import ELEMENT_TYPES, read_header
from gpums.io.write import Describe, written_paths
from gpums.io.writers.contiguous import write_voxels
from gpums.io.writers.geometry import lps_affine, numbers_text, refuse_axes, spatial_axes
from gpums.io.writers.units import SECONDS

_RECORD_MARK = b"# gpums "


def check(sizes: dict[str, int], dtype: np.dtype) -> None:
    refuse_axes(sizes, "C", "MetaImage")


def write(path: Path, labels: Labels, describe: Describe) -> None:
    labels = labels.aligned("TZYX" if labels.sizes.get("T", 1) > 1 else spatial_axes(labels))
    if path.suffix.lower() == ".mha":
        with replacing(path) as draft, draft.open("w+b") as file:
            file.write(_header(labels, "LOCAL"))
            write_voxels(file, labels)
            file.write(_RECORD_MARK + json.dumps(describe()).encode() + b"\n")
        return
    header, voxels = _pair(path)
    if "%" in voxels.name or not voxels.name.isprintable():
        raise GpumsError(f"a MetaImage header cannot name {voxels.name!r}: choose a plainer name")
    with replacing(header) as header_draft, replacing(voxels) as draft:
        with draft.open("w+b") as file:
            write_voxels(file, labels)
        record = _RECORD_MARK + json.dumps(describe()).encode() + b"\n"
        header_draft.write_bytes(_header(labels, voxels.name) + record)
        # If the run dies between the two renames, no old header may describe the new voxels.
        header.resolve().unlink(missing_ok=True)


def _pair(path: Path) -> list[Path]:
    """The header's path and that of the voxels."""
    return sorted(written_paths(path), key=lambda member: member.suffix.lower())


def _header(labels: Labels, data_file: str) -> bytes:
    image, count = labels.image, len(labels.axes)
    affine, space = lps_affine(image, in_millimetres=True), min(count, 3)
    directions, offset = np.eye(count), np.zeros(count)
    directions[:space, :space], offset[:space] = affine[:space, :space].T, affine[:space, 3]
    if count == 4:
        directions[3, 3] = image.spacing.get("T", 1) * SECONDS.get(image.units.get("T"), 1)
    steps = np.linalg.norm(directions, axis=1)
    fields = {
        "ObjectType": "Image",
        "NDims": count,
        "BinaryData": True,
        "BinaryDataByteOrderMSB": False,
        "CompressedData": False,
        "TransformMatrix": numbers_text(directions / steps[:, None]),
        "Offset": numbers_text(offset),
        "ElementSpacing": numbers_text(steps),
        **({"DistanceUnits": "mm"} if image.units.get("X") in METERS else {}),
        "DimSize": " ".join(map(str, labels.data.shape[::-1])),
        "ElementType": next(name for name, code in ELEMENT_TYPES.items() if code == labels.dtype),
        "ElementDataFile": data_file,
    }
    return "".join(f"{key} = {value}\n" for key, value in fields.items()).encode()


def record_text(path: Path) -> bytes:
    is_single = path.suffix.lower() == ".mha"
    header_path, voxels = (path, path) if is_single else _pair(path)
    if not (header_path.is_file() and voxels.is_file()):
        return b""
    try:
        header = read_header(header_path)
    except GpumsError:  # another program's file
        return b""
    # Voxels that were put in the place of ours are not covered by our header.
    if not is_single and (header.data_file, header.nbytes) != (voxels.name, voxels.stat().st_size):
        return b""
    with header_path.open("rb") as file:
        file.seek(header.length + header.nbytes * is_single)
        return file.read() if file.read(len(_RECORD_MARK)) == _RECORD_MARK else b""
