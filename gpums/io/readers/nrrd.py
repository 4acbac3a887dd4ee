"""NRRD, with the header through pynrrd. Raw and gzip voxels are read in blocks."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from gpums.base.arrays import Box
from gpums.base.errors import GpumsError, import_extra
from gpums.io.image import Image
from gpums.io.readers.axes import axis_letters
from gpums.io.readers.calibration import place_in_lps, unit_name
from gpums.io.readers.contiguous import contiguous_source
from gpums.io.readers.request import Request, one_line
from gpums.io.readers.source import Source
from gpums.io.readers.text_header import data_file, refuse_spare_bytes

Header = dict[str, Any]  # pynrrd's, whose values have a type for each key

_TYPES = {
    name: code
    for code, names in {
        "i1": "signed char,int8",
        "u1": "uchar,unsigned char,uint8",
        "i2": "short,signed short,int16",
        "u2": "ushort,unsigned short,uint16",
        "i4": "int,signed,signed int,int32",
        "u4": "uint,unsigned,unsigned int,uint32",
        "i8": "longlong,long long,signed long long,int64",
        "u8": "ulonglong,unsigned long long,uint64",
        "f4": "float",
        "f8": "double",
    }.items()
    for name in names.split(",")
}
_SPATIAL_KINDS = ("domain", "space", "???", "none")
_SIGNS_TO_LPS = {"right-anterior": (-1, -1, 1), "ras": (-1, -1, 1)}
_SIGNS_TO_LPS |= {"left-anterior": (1, -1, 1), "las": (1, -1, 1)}


def _nrrd(path: Path) -> ModuleType:
    return import_extra("nrrd", "nrrd", f"reading {path}")


def open_image(path: Path, request: Request) -> Image:
    with path.open("rb") as file:
        # The format is ASCII, and pynrrd would drop the µ of "µm" and leave metres.
        lines = (line.replace(b"\xb5", b"u").replace(b"\xce\xbc", b"u") for line in file)
        header: Header = _nrrd(path).read_header(lines)
        length = file.tell()
    header = {key.replace(" ", ""): value for key, value in header.items()}  # both are allowed
    if missing := [key for key in ("type", "sizes", "encoding") if key not in header]:
        raise GpumsError(f"{path} is not a whole NRRD header: it lacks the field {missing[0]}")
    name = header.get("datafile")
    if name and "%" in name:
        raise GpumsError(f"{path} spreads its voxels over several files: save it as one .nrrd")
    voxels = data_file(path, name) if name else path
    source, axes = _source(path, header, voxels, 0 if name else length), _axes(header)
    source = source.first(3, axes.index("S")) if "S" in axes else source
    image = Image(source, axes, files=tuple(map(str, dict.fromkeys([path, voxels]))))
    return _add_geometry(image, header)


def _source(path: Path, header: Header, voxels: Path, start: int) -> Source:
    code = _TYPES.get(header["type"].lower().removesuffix("_t").removesuffix(" int"))
    if code is None:
        raise GpumsError(f"{path} has the type {one_line(header['type'])}, which is not a number")
    shape, encoding = tuple(header["sizes"][::-1].tolist()), header["encoding"].lower()
    if encoding not in ("raw", "gzip", "gz"):
        return Source(str(path), shape, np.dtype(code), shape, partial(_read_whole, path))
    if (order := header.get("endian", "").lower()) not in ("little", "big") and code[1] != "1":
        raise GpumsError(f"{path} does not give its byte order: add the line endian: little")
    dtype = np.dtype(code).newbyteorder(">" if order == "big" else "<")
    with voxels.open("rb") as file:
        file.seek(start)
        for _ in range(header.get("lineskip", 0)):
            if not file.readline():
                break
        start = file.tell()
    skip = header.get("byteskip", 0)
    if encoding != "raw":
        if skip < 0:
            return Source(str(path), shape, dtype, shape, partial(_read_whole, path))
        return contiguous_source(voxels, skip, shape, dtype, start)
    size = math.prod(shape) * dtype.itemsize
    start = max(voxels.stat().st_size - size, start) if skip < 0 else start + skip
    refuse_spare_bytes(path, voxels, start + size, shape[-1])
    return contiguous_source(voxels, start, shape, dtype)


def _read_whole(path: Path, box: Box) -> np.ndarray:
    return np.asarray(_nrrd(path).read(str(path), index_order="C")[0][box])


def _directions(header: Header) -> list[np.ndarray | None]:
    """For each axis, fastest first, its step in space, if it has one."""
    rows = header.get("spacedirections", ())
    return [None if row is None or np.isnan(row).any() else row for row in rows]


def _axes(header: Header) -> str:
    sizes = header["sizes"]
    kinds = [kind.lower() for kind in header.get("kinds", ["none"] * len(sizes))]
    labels = axis_letters(header.get("labels", "?" * len(sizes)))
    directions = _directions(header)
    if not directions and "kinds" not in header and "spacings" not in header:
        return labels[::-1]
    letters, spatial = "", iter("XYZT")
    for axis, (kind, label, size) in enumerate(zip(kinds, labels, sizes, strict=True)):
        if directions[axis] is not None if directions else kind in _SPATIAL_KINDS:
            letter = next(spatial, "?")
        elif kind in ("rgb-color", "rgba-color") or (kind == "3-color" and size == 3):
            letter = "S"
        elif kind == "time" or label == "T":
            letter = "T"
        else:
            letter = "C"
        letters += "?" if letter in letters else letter
    return letters[::-1]


def _add_geometry(image: Image, header: Header) -> Image:
    if directions := [row[:3] for row in _directions(header) if row is not None][:3]:
        space, count = header.get("space", "").lower(), len(directions[0])
        signs = next((s for name, s in _SIGNS_TO_LPS.items() if space.startswith(name)), (1, 1, 1))
        origin = np.nan_to_num(header.get("spaceorigin", np.zeros(count))[:count])
        names = {name.strip() for name in header.get("spaceunits", ())[:count]} - {""}
        units = set(map(unit_name, names))
        if None in units or len(units) > 1:
            fault = f"its space units, {one_line(' '.join(sorted(names)))}, are not one length"
            return replace(image, calibration_fault=fault)
        flip = np.array(signs[:count])
        return place_in_lps(image, flip * directions, origin * flip, next(iter(units), None))
    axes = image.axes[::-1]
    spacing = dict(zip(axes, np.abs(header.get("spacings", ())), strict=False))
    named = zip(axes, map(unit_name, header.get("units", ())), strict=False)
    return replace(image, spacing=spacing, units={axis: unit for axis, unit in named if unit})
