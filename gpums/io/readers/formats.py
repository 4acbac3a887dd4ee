"""Which reader a file needs. Its first bytes decide, since names are often wrong."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Protocol, cast

from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.readers.gzipped import GZIP_MAGIC, partner, read_start
from gpums.io.readers.request import Request, reading

_HEAD_BYTES = 4096
# The reader, an offset and the bytes there. DICOM is first: its preamble can be a TIFF header.
_SIGNATURES = (
    ("dicom", 128, b"DICM"),
    ("tiff", 0, (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")),
    ("png", 0, b"\x89PNG\r\n\x1a\n"),
    ("npy", 0, b"\x93NUMPY"),
    ("hdf5", 0, b"\x89HDF\r\n\x1a\n"),
    ("hdf5", 512, b"\x89HDF\r\n\x1a\n"),
    ("nifti", 344, (b"n+1\0", b"ni1\0")),
    ("nifti", 4, (b"n+2\0", b"ni2\0")),
    ("mrc", 208, b"MAP"),
    ("czi", 0, b"ZISRAWFILE"),
    ("nd2", 0, b"\xda\xce\xbe\x0a"),
    ("nrrd", 0, b"NRRD000"),
    ("metaimage", 0, (b"ObjectType =", b"NDims =")),
    ("picture", 0, (b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"BM")),
)
SUFFIXES = {
    suffix: reader
    for reader, suffixes in {
        "tiff": ".tif .tiff .btf .tf8 .tf2 .lsm .stk .svs",
        "png": ".png",
        "picture": ".jpg .jpeg .bmp .gif",
        "npy": ".npy",
        "hdf5": ".h5 .hdf5 .hdf .he5 .nxs .mnc",
        "nifti": ".nii",
        "mrc": ".mrc .mrcs .map .rec .st .ali .ccp4",
        "dicom": ".dcm .dicom .ima",
        "nrrd": ".nrrd .nhdr",
        "metaimage": ".mha .mhd",
        "czi": ".czi",
        "nd2": ".nd2",
        "lif": ".lif",
        "vgi": ".vgi",
        "vti": ".vti",
        "raw": ".raw .bin .vol",
    }.items()
    for suffix in suffixes.split()
}
# Old MRC and DICOM files have no signature, and a text header can start with anything.
_UNSIGNED = ("mrc", "dicom", "raw", "metaimage", "vgi", "vti", "lif", "nd2")
VENDOR_SUFFIXES = (".lof", ".oib", ".oif", ".oir", ".vsi", ".ims", ".zvi", ".dm3", ".dm4")


class Reader(Protocol):
    """A format's module in `readers/`."""

    def open_image(self, path: Path, request: Request) -> Image:
        """Read the header. The Image has a Source as its data, and "?" for an unnamed axis."""


def suffix_of(path: Path) -> str:
    """The lower-case extension, under a .gz."""
    name = path.name.lower().removesuffix(".gz")
    return name[name.rfind(".") :] if "." in name else ""


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _signed_reader(head: bytes) -> str | None:
    return next((name for name, at, magic in _SIGNATURES if head.startswith(magic, at)), None)


def is_dicom(path: Path) -> bool:
    with reading(path):
        return SUFFIXES.get(suffix_of(path)) == "dicom" or _signed_reader(_head(path)) == "dicom"


def open_file(path: Path, request: Request) -> Image:
    """Open one file with the reader for its format."""
    with reading(path):
        is_raw = request.shape is not None or request.dtype is not None
        module = importlib.import_module(f"{__package__}.{'raw' if is_raw else _reader(path)}")
        return cast(Reader, module).open_image(path, request)


def _reader(path: Path) -> str:
    if not path.is_file():
        path.stat()
        raise GpumsError(f"{path} is not a regular file")
    head, suffix = _head(path), suffix_of(path)
    if not head:
        raise GpumsError(f"{path} is empty")
    if suffix == ".mnc" and head.startswith(b"CDF"):
        raise GpumsError(f"{path} is in MINC's first format: convert it with mincconvert -2")
    if suffix in VENDOR_SUFFIXES:
        raise GpumsError(
            f"{path} is in a vendor's format ({suffix[1:].upper()}): convert it to OME-TIFF with "
            "Fiji or bfconvert, or to OME-Zarr with bioformats2raw"
        )
    named = SUFFIXES.get(suffix)
    if suffix == ".img" and partner(path, ".hdr").exists():
        return "nifti"
    if head.startswith(GZIP_MAGIC) and named != "raw":
        inner = _signed_reader(read_start(path, _HEAD_BYTES)) or named
        if inner not in ("nifti", "mrc"):
            raise GpumsError(f"{path} is compressed with gzip: unpack it first")
        return inner
    if reader := _signed_reader(head) or (named if named in _UNSIGNED else None):
        return reader
    if named:
        raise GpumsError(f"{path} is damaged, or is not the {suffix} file that its name says")
    raise GpumsError(
        f"{path} is in no format that gpums reads (TIFF, PNG, JPEG, BMP, GIF, .npy, Zarr, HDF5, "
        "NIfTI, MRC, DICOM, NRRD, MetaImage, CZI, ND2, LIF); for headerless data, give "
        "--shape and --dtype"
    )
