"""Siemens mosaics, in which the slices of a volume lie side by side in one DICOM frame."""

from __future__ import annotations

import math
import struct
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np

from gpums.base.errors import GpumsError

if TYPE_CHECKING:
    from pydicom import Dataset

    from gpums.io.readers.dicom_frames import Frame

_CSA_TAG_BYTES, _CSA_ITEM = 84, struct.Struct("<4i")


def mosaic_slices(frame: Frame, header: Dataset) -> list[Frame]:
    """A frame for each slice, with its corner in the mosaic and its place in the patient."""
    csa = private_value(header, 0x29, "SIEMENS CSA HEADER", 0x10)
    csa = csa if isinstance(csa, bytes) else b""
    stated = private_value(header, 0x19, "SIEMENS MR HEADER", 0x0A)
    if isinstance(stated, bytes):  # where the file does not give the element's type
        stated = int.from_bytes(stated, "little")
    count = int(stated or sum(_csa_numbers(csa, b"NumberOfImagesInMosaic", 1)))
    side = math.ceil(math.sqrt(count))
    if not count or frame.shape[0] % side or frame.shape[1] % side:
        raise GpumsError(
            f"{frame.path} is a Siemens mosaic that does not say how many slices it has: "
            "convert the original files to NIfTI with dcm2niix"
        )
    height, width = frame.shape[0] // side, frame.shape[1] // side
    slices = [
        replace(frame, shape=(height, width), corner=(n // side * height, n % side * width))
        for n in range(count)
    ]
    step = frame.slice_step or float(header.get("SliceThickness") or 0)
    if not (frame.position and frame.orientation and frame.pixel_spacing and step):
        return [replace(part, position=None, slice_step=step) for part in slices]
    across, down = np.reshape(frame.orientation, (2, 3))
    normal = np.cross(across, down)
    if (stated_normal := _csa_numbers(csa, b"SliceNormalVector", 3)) and normal @ stated_normal < 0:
        normal = -normal
    # The stated corner is that of a slice as large as the mosaic, with the first one's centre.
    margins = np.multiply(frame.pixel_spacing, (height, width)) * (side - 1) / 2
    first = frame.position + margins @ [down, across]
    return [
        replace(part, position=tuple(first + n * step * normal)) for n, part in enumerate(slices)
    ]


def private_value(header: Dataset, group: int, creator: str, offset: int) -> bytes | int | None:
    """A maker's own element. pydicom's `private_block` would sort the whole header to find it."""
    blocks = takewhile(lambda block: (group, block) in header, range(0x10, 0x100))
    tags = [(group, n << 8 | offset) for n in blocks if header[group, n].value == creator]
    return next((header[tag].value for tag in tags if tag in header), None)


def _csa_numbers(csa: bytes, name: bytes, count: int) -> list[float]:
    """The first values of an entry of Siemens's own header; none if it lacks them."""
    at, values = csa.find(name + b"\0"), []
    if not csa.startswith(b"SV10") or at < 0 or struct.unpack_from("<i", csa, at + 76)[0] < count:
        return []
    at += _CSA_TAG_BYTES
    for _ in range(count):
        length, at = _CSA_ITEM.unpack_from(csa, at)[1], at + _CSA_ITEM.size
        values.append(float(csa[at : at + length].partition(b"\0")[0] or 0))
        at += -(-length // 4) * 4
    return values
