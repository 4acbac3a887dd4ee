"""The formats that labels can be written in."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpums.base.errors import GpumsError

Record = dict[str, Any]  # the model, settings and class table, which travel with the labels
Describe = Callable[[], Record]  # to be called after the last block, when the counts are known

# Each module has `check(sizes, dtype)`, `write(path, labels, describe)` and `read_record(path)`.
_WRITERS = {
    ".ome.tiff": "tiff",
    ".ome.tif": "tiff",
    ".tiff": "tiff",
    ".tif": "tiff",
    ".ome.zarr": "omezarr",
    ".zarr": "omezarr",
    ".nii.gz": "nifti",
    ".nii": "nifti",
    ".png": "png",
    ".npy": "npy",
}
SUFFIXES = tuple(_WRITERS)


def output_suffix(path: Path) -> str | None:
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)


def is_store(path: Path) -> bool:
    return path.name.lower().endswith(".zarr")


def written_paths(target: Path) -> tuple[Path, ...]:
    """Every path that writing `target` makes or replaces: raw voxels come with a header file."""
    partner = {".raw": ".mhd", ".mhd": ".raw"}.get(target.suffix.lower())
    return (target, target.with_suffix(partner)) if partner else (target,)


def writer_for(path: Path) -> Any:
    if (suffix := output_suffix(path)) is None:
        raise GpumsError(
            f"cannot tell a format from the name {path}: end it in .tif, .zarr, .nii.gz, .nii, "
            ".png or .npy, or in / for a folder"
        )
    return importlib.import_module(f"gpums.io.writers.{_WRITERS[suffix]}")


def read_record(path: Path) -> Record | None:
    """What gpums stored with the labels at `path`, or None if it did not write them."""
    try:
        record = writer_for(path).read_record(path)
    except Exception:  # each library has its own errors for what is not its format
        return None
    return record if isinstance(record, dict) and record.get("format") == "gpums-labels" else None
