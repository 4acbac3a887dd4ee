"""MRC and CCP4 maps, with the header through mrcfile."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from gpums.base.errors import import_extra
from gpums.io.image import Image
from gpums.io.readers.contiguous import contiguous_source
from gpums.io.readers.gzipped import gzip_start, read_start
from gpums.io.readers.request import Request

_HEADER_BYTES = 1024
_IMOD_STAMP, _IMOD_STAMP_OFFSET = 1146047817, 152


def open_image(path: Path, request: Request) -> Image:
    mrcfile = import_extra("mrcfile", "mrc", f"reading {path}")
    header = _parse_header(read_start(path, _HEADER_BYTES), mrcfile.dtypes.HEADER_DTYPE)
    shape = mrcfile.utils.data_shape_from_header(header)
    dtype = mrcfile.utils.data_dtype_from_header(header)
    stamp, flags = np.frombuffer(header.tobytes(), header.dtype["nx"], 2, _IMOD_STAMP_OFFSET)
    is_imod = stamp == _IMOD_STAMP
    # Mode 0 is signed by the standard, and unsigned in what IMOD wrote for many years.
    if dtype == np.int8 and (not flags & 1 if is_imod else header.dmin >= 0 and header.dmax > 127):
        dtype = np.dtype(np.uint8)
    offset = _HEADER_BYTES + int(header.nsymbt)
    source = contiguous_source(path, offset, shape, dtype, gzip_start(path))
    if dtype == np.int8 and request.as_mask and header.dmin != -128:
        source = source.map(_is_neither_zero)
    elif dtype == np.int8 and (is_imod or request.as_mask):
        source = source.map(_as_imod_shows)

    order = [int(header.maps), int(header.mapr), int(header.mapc)]
    stored = "".join("XYZ"[n - 1] for n in order) if sorted(order) == [1, 2, 3] else "ZYX"
    axes = ("T" + stored)[-len(shape) :] if len(shape) > 2 else "YX"
    cells = (header.mx, header.my, header.mz)
    spacing = {
        axis: float(f"{length / count:.7g}")
        for axis, length, count in zip("XYZ", header.cella.item(), map(int, cells), strict=True)
        if count > 0 and length > 0
    }
    if set(spacing.values()) <= {1.0}:  # the default of a file that nobody calibrated
        return Image(source, axes)
    starts = dict(zip(stored, (header.nzstart, header.nystart, header.nxstart), strict=True))
    origin = dict(zip("XYZ", header.origin.item(), strict=True))
    if not any(origin.values()):
        origin = {axis: int(starts[axis]) * step for axis, step in spacing.items()}
    image = Image(
        source, axes, spacing=spacing, units=dict.fromkeys(spacing, "angstrom"), origin=origin
    )
    angles = np.array(header.cellb.item())
    if len(spacing) == 3 and (angles != 90).any() and ((angles > 0) & (angles < 180)).all():
        return replace(image, affine=_oblique_affine(image, np.radians(angles)))
    return image


def _parse_header(block: bytes, fields: np.dtype) -> np.recarray:
    """Many microscopes leave out the byte-order stamp, but the small numbers give it away."""
    header = np.frombuffer(block, fields.newbyteorder("<")).reshape(()).view(np.recarray)
    is_swapped = max(header.mode, header.mapc) > 0xFFFF
    return header.view(fields.newbyteorder(">")).view(np.recarray) if is_swapped else header


def _as_imod_shows(values: np.ndarray) -> np.ndarray:
    """IMOD's bytes run from 0 to 255, and it takes 128 off to store them as signed."""
    return values.view(np.uint8) ^ np.uint8(128)


def _is_neither_zero(values: np.ndarray) -> np.ndarray:
    """For a mask whose header does not show whether its zero is IMOD's."""
    return np.asarray((values != 0) & (values != -128))


def _oblique_affine(image: Image, angles: np.ndarray) -> np.ndarray:
    """A crystal's cell, whose volume is less than the product of its sides."""
    alpha, beta, gamma = np.cos(angles)
    directions = np.linalg.cholesky([[1, gamma, beta], [gamma, 1, alpha], [beta, alpha, 1]]).T
    affine = np.eye(4)
    affine[:3, :3] = directions * [image.spacing[axis] for axis in "XYZ"]
    affine[:3, 3] = directions @ [image.origin[axis] for axis in "XYZ"]
    return affine
