"""A VGStudio .vgi header and the .vol or .raw file beside it, as industrial CT scanners write."""

from __future__ import annotations

import math
from collections import defaultdict
from pathlib import Path

import numpy as np

from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.readers.calibration import unit_name
from gpums.io.readers.contiguous import contiguous_source
from gpums.io.readers.request import Request, one_line
from gpums.io.readers.text_header import (
    data_file,
    header_lines,
    lengths,
    numbers,
    refuse_spare_bytes,
)

_KINDS = {"unsigned integer": "u", "signed integer": "i", "integer": "i", "float": "f"}


def open_image(path: Path, request: Request) -> Image:
    sections: dict[str, dict[str, str]] = defaultdict(dict)
    for section, key, value, _ in header_lines(path):
        sections[section][key] = value

    def merged(*parts: str) -> dict[str, str]:
        chosen = [fields for name, fields in sections.items() if any(p in name for p in parts)]
        return {key: value for fields in chosen for key, value in fields.items()}

    if sum("[file" in name for name in sections) > 1:
        raise GpumsError(f"{path} lists several files: give one, or their pattern, as the input")
    volume, geometry = merged("[representation]", "[file"), merged("[geometry]")
    if missing := [key for key in ("size", "datatype", "bitsperelement") if key not in volume]:
        raise GpumsError(f"{path} is not a whole .vgi header: it lacks {missing[0]} = ...")
    kind = _KINDS.get(" ".join(volume["datatype"].lower().split()))
    (bits,) = lengths(path, "bitsperelement", volume["bitsperelement"], 1)
    if (
        kind is None
        or bits not in (8, 16, 32, 64)
        or volume.get("fileformat", "raw").lower() != "raw"
    ):
        stated = one_line(f"{volume.get('fileformat', '')} {volume['datatype']} of {bits} bits")
        raise GpumsError(f"{path} describes {stated}, and gpums reads raw integers and floats")
    order = ">" if "big" in volume.get("endian", "").lower() else "<"
    dtype = np.dtype(f"{order}{kind}{bits // 8}")
    shape = lengths(path, "size", volume["size"], 3)[::-1]
    # Both files are often renamed, and the name inside is not.
    twin = path.with_suffix(".vol")
    voxels = twin if twin.is_file() else data_file(path, volume.get("name", twin.name))
    start = int(numbers(path, "SkipHeader", volume.get("skipheader", "0"), 1)[0])
    refuse_spare_bytes(path, voxels, start + math.prod(shape) * dtype.itemsize, shape[-1])

    steps = numbers(path, "resolution", geometry.get("resolution", "1 1 1"), 3)
    unit = unit_name(geometry.get("unit"))
    is_stated = "resolution" in geometry and (unit or steps != [1, 1, 1])
    return Image(
        contiguous_source(voxels, start, shape, dtype),
        "ZYX",
        files=(str(path), str(voxels)),
        spacing=dict(zip("XYZ", steps, strict=True)) if is_stated else {},
        units=dict.fromkeys("XYZ", unit) if unit else {},
    )
