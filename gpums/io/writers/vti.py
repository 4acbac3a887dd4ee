"""VTK image data with a cell for each voxel, uncompressed. The record is a field of the data."""

import json
import math
import struct
from pathlib import Path

import numpy as np

from gpums.base.atomic import replacing
from gpums.base.errors import GpumsError
from gpums.io.labels import Labels
from gpums.io.readers.vti import read_header
from gpums.io.write import Describe
from gpums.io.writers.contiguous import write_voxels
from gpums.io.writers.geometry import lps_affine, numbers_text, refuse_axes, spatial_axes

_KINDS = {"u": "UInt", "i": "Int", "f": "Float"}
_LENGTH = struct.Struct("<Q")  # in bytes, before each array
_HEADER = """<?xml version="1.0"?>
<VTKFile type="ImageData" version="1.0" byte_order="LittleEndian" header_type="UInt64">
  <ImageData WholeExtent="{extent}" Origin="{origin}" Spacing="{steps}" Direction="{directions}"
      unit="{unit}">
    <FieldData>
      <Array type="String" Name="gpums" NumberOfTuples="1" format="appended" offset="{record}"/>
    </FieldData>
    <Piece Extent="{extent}">
      <CellData Scalars="labels">
        <DataArray type="{type}" Name="labels" format="appended" offset="0"/>
      </CellData>
    </Piece>
  </ImageData>
  <AppendedData encoding="raw">
   _"""


def check(sizes: dict[str, int], dtype: np.dtype) -> None:
    refuse_axes(sizes, "TC", "VTK image data")


def write(path: Path, labels: Labels, describe: Describe) -> None:
    labels, affine = labels.aligned(spatial_axes(labels)), lps_affine(labels.image)
    lengths = np.array([labels.sizes.get(axis, 0) for axis in "XYZ"])
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    size = math.prod(labels.data.shape) * labels.dtype.itemsize
    header = _HEADER.format(
        extent=" ".join(f"0 {length}" for length in lengths),
        origin=numbers_text(affine[:3] @ [*(lengths > 0) * -0.5, 1]),  # the first cell's corner
        steps=numbers_text(steps),
        directions=numbers_text(affine[:3, :3] / steps),
        unit=labels.image.units.get("X", ""),
        record=_LENGTH.size + size,
        type=f"{_KINDS[labels.dtype.kind]}{8 * labels.dtype.itemsize}",
    )
    with replacing(path) as draft, draft.open("w+b") as file:
        file.write(header.encode() + _LENGTH.pack(size))
        write_voxels(file, labels)
        record = json.dumps(describe()).encode() + b"\0"
        file.write(_LENGTH.pack(len(record)) + record + b"\n  </AppendedData>\n</VTKFile>\n")


def record_text(path: Path) -> bytes:
    try:
        root, start = read_header(path)
    except GpumsError:  # another program's file
        return b""
    if (field := root.find(".//FieldData/Array[@Name='gpums'][@offset]")) is None:
        return b""
    with path.open("rb") as file:
        file.seek(start + int(field.attrib["offset"]) + _LENGTH.size)
        return file.read().partition(b"\0")[0]
