"""From what the user typed, a file, a folder, a pattern or a URL, to the reader for it."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable
from pathlib import Path

from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.readers.formats import SUFFIXES, VENDOR_SUFFIXES, is_dicom, open_file, suffix_of
from gpums.io.readers.incomplete import without_blank_tail
from gpums.io.readers.request import Request, reading
from gpums.io.readers.slice_names import name_pattern
from gpums.io.readers.slices import open_slices
from gpums.io.write import is_store

_URL = re.compile(r"[a-zA-Z][\w+.-]+(::.*)?://")
_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")
# A DICOM export nests patient, study and series.
_DICOM_DEPTH = 5


def open_input(name: str, request: Request) -> Image:
    """Open whatever `name` stands for, without reading its voxels."""
    with reading(name):
        if _URL.match(name):
            return _open_zarr(name, request)
        path = Path(name).expanduser().absolute()
        if path.name in _ZARR_MARKERS or path.name == "DICOMDIR":
            path = path.parent
        if path.is_dir():
            return _open_folder(path, request)
        if path.exists():
            return without_blank_tail(open_file(path, request), request)
        if holder := next((p for p in Path(name.replace(":/", "/")).parents if p.is_file()), None):
            raise GpumsError(f"{holder} is a file: choose an image within it with --image")
        if not glob.has_magic(name):
            raise GpumsError(f"{name} does not exist")
        matches = matching_paths(name)
        if len(matches) == 1 and matches[0].is_dir():
            return _open_folder(matches[0], request)
        if stack := _open_files(path, _visible_files(matches), request):
            return stack
        raise GpumsError(f"{name} does not exist, and matches no image file")


def matching_paths(pattern: str) -> list[Path]:
    """What a pattern such as scan/*.tif stands for. A URL or a plain name matches nothing."""
    if _URL.match(pattern) or not glob.has_magic(pattern):
        return []
    path = Path(pattern).expanduser().absolute()
    # Brackets in a folder that exists are part of its name.
    root = next(parent for parent in path.parents if parent.is_dir())
    return list(root.glob(_in_any_case(str(path.relative_to(root)))))


def _in_any_case(pattern: str) -> str:
    """Make *.tif match A.TIF too: a slice that a pattern misses is lost without a word."""
    return re.sub(
        r"\[[^]]*]|([a-zA-Z])",
        lambda found: f"[{found[0].lower()}{found[0].upper()}]" if found[1] else found[0],
        pattern,
    )


def holds_zarr(folder: Path) -> bool:
    """Whether a folder has the metadata of a Zarr array or group."""
    return any((folder / name).exists() for name in _ZARR_MARKERS)


def is_image_file(path: Path) -> bool:
    """Whether a file is named as an image is, and is not hidden."""
    suffix = suffix_of(path)
    return not path.name.startswith(".") and (suffix in SUFFIXES or suffix in VENDOR_SUFFIXES)


def _open_zarr(path: Path | str, request: Request) -> Image:
    from gpums.io.readers import zarr_store

    return zarr_store.open_image(path, request)


def _visible_files(paths: Iterable[Path]) -> list[Path]:
    # A broken link stays in, to be reported: skipping it would lose a slice.
    return [path for path in paths if not path.name.startswith(".") and not path.is_dir()]


def _open_folder(folder: Path, request: Request) -> Image:
    if is_store(folder) or holds_zarr(folder):
        return _open_zarr(folder, request)
    is_export = (folder / "DICOMDIR").exists()  # whose top holds a viewer and its pictures
    if not is_export and (image := _open_files(folder, _visible_files(folder.iterdir()), request)):
        return image
    nested = (path for depth in range(_DICOM_DEPTH) for path in folder.glob("*/" * depth + "*"))
    if dicoms := _dicom_files(_visible_files(nested)):
        return _open_dicoms(folder, dicoms, request)
    raise GpumsError(f"{folder} holds no image files")


def _open_files(name: Path, files: list[Path], request: Request) -> Image | None:
    """The stack that files make; None if none is an image."""
    if request.shape is None:  # otherwise a .bin or .raw file is a stray
        files = [file for file in files if SUFFIXES.get(suffix_of(file)) != "raw"]
    named = [f for f in files if is_image_file(f) and SUFFIXES.get(suffix_of(f)) != "dicom"]
    dicoms = _dicom_files(list(set(files) - set(named)))
    if dicoms and len(dicoms) >= len(named):
        return _open_dicoms(name, dicoms, request)
    return open_slices(name, named, request) if named else None


def _dicom_files(files: list[Path]) -> list[Path]:
    """DICOM files, and those named like them: one cut short must be reported, not skipped."""
    patterns = {name_pattern(file) for file in files if file.is_file() and is_dicom(file)}
    return [file for file in files if name_pattern(file) in patterns]


def _open_dicoms(name: Path, files: list[Path], request: Request) -> Image:
    from gpums.io.readers import dicom

    return dicom.open_series(name, files, request)
