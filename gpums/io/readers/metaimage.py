"""MetaImage: an .mhd header beside its voxels, or both in an .mha file."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.readers.calibration import place_in_lps, unit_name
from gpums.io.readers.contiguous import contiguous_source
from gpums.io.readers.request import Request, one_line
from gpums.io.readers.text_header import (
    data_file,
    header_lines,
    lengths,
    numbers,
    refuse_spare_bytes,
)

ELEMENT_TYPES: dict[str, np.dtype] = {
    f"MET_{sign}{name}": np.dtype(f"<{kind}{size}")
    for name, size in {"CHAR": 1, "SHORT": 2, "INT": 4, "LONG": 4, "LONG_LONG": 8}.items()
    for sign, kind in (("", "i"), ("U", "u"))
} | {"MET_FLOAT": np.dtype("<f4"), "MET_DOUBLE": np.dtype("<f8")}
_SYNONYMS = {
    "position": "offset",
    "origin": "offset",
    "orientation": "transformmatrix",
    "rotation": "transformmatrix",
    "elementbyteordermsb": "binarydatabyteordermsb",
}


@dataclass(frozen=True)
class Header:
    fields: dict[str, str]  # by lower-case key
    length: int  # in bytes
    data_file: str
    shape: tuple[int, ...]  # in C order, without the channels
    channels: int
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.channels * self.dtype.itemsize


def read_header(path: Path) -> Header:
    fields, length = {}, 0
    for _, key, value, end in header_lines(path):
        fields[_SYNONYMS.get(key, key)], length = value, end
        if key == "elementdatafile":  # always the last
            break
    for key in ("NDims", "DimSize", "ElementType", "ElementDataFile"):
        if not fields.get(key.lower()):
            raise GpumsError(f"{path} is not a whole MetaImage header: it lacks {key} = ...")
    (count,) = lengths(path, "NDims", fields["ndims"], 1)
    shape = lengths(path, "DimSize", fields["dimsize"], count)[::-1]
    channels = fields.get("elementnumberofchannels", "1")
    dtype = ELEMENT_TYPES.get(fields["elementtype"].upper().removesuffix("_ARRAY"))
    if dtype is None:
        name = one_line(fields["elementtype"])
        raise GpumsError(f"{path} has the ElementType {name}, and not one such as MET_USHORT")
    return Header(
        fields,
        length,
        fields["elementdatafile"],
        shape,
        lengths(path, "ElementNumberOfChannels", channels, 1)[0],
        dtype.newbyteorder(">" if _is_true(fields.get("binarydatabyteordermsb", "")) else "<"),
    )


def _is_true(text: str) -> bool:
    return text[:1] in ("T", "t", "1")


def open_image(path: Path, request: Request) -> Image:
    header = read_header(path)
    fields, name, count = header.fields, header.data_file, len(header.shape)
    if name.upper().split()[:1] == ["LIST"] or "%" in name:
        raise GpumsError(
            f"{path} spreads its voxels over several files: give their pattern as the input, "
            "with --shape and --dtype of one, and --spacing"
        )
    if not _is_true(fields.get("binarydata", "True")):
        raise GpumsError(f"{path} holds its voxels as text: save it with BinaryData = True")
    voxels = path if name.upper() == "LOCAL" else data_file(path, name)
    start = int(numbers(path, "HeaderSize", fields.get("headersize", "0"), 1)[0])
    if start < 0:  # the voxels end the file
        start = max(voxels.stat().st_size - header.nbytes, 0)
    start = start or (header.length if voxels == path else 0)
    is_packed = _is_true(fields.get("compresseddata", ""))
    if voxels != path and not is_packed:
        refuse_spare_bytes(path, voxels, start + header.nbytes, header.shape[-1])
    shape, axes = header.shape, ("?" * count + "TZYX")[-count:]
    if header.channels > 1:
        is_colour = header.channels in (3, 4) and header.dtype == np.uint8
        shape, axes = (*shape, header.channels), axes + ("S" if is_colour else "C")
    stream = start if is_packed else None
    source = contiguous_source(voxels, 0 if is_packed else start, shape, header.dtype, stream)
    source = source.first(3, count) if "S" in axes else source
    image = Image(source, axes, files=tuple(map(str, dict.fromkeys([path, voxels]))))
    return _add_geometry(path, image, fields, count)


def _add_geometry(path: Path, image: Image, fields: dict[str, str], count: int) -> Image:
    def field(key: str, default: np.ndarray) -> np.ndarray:
        if key.lower() not in fields:
            return default
        return np.reshape(numbers(path, key, fields[key.lower()], default.size), default.shape)

    steps = field("ElementSpacing", field("ElementSize", np.ones(count)))
    directions = field("TransformMatrix", np.eye(count)) * steps[:, None]
    space, unit = min(count, 3), unit_name(fields.get("distanceunits"))
    image = place_in_lps(
        image, directions[:space, :space], field("Offset", np.zeros(count))[:space], unit
    )
    return replace(image, spacing=image.spacing | {"T": steps[3]}) if count > 3 else image
