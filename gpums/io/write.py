"""The formats that labels can be written in, and the record that travels with them."""

import importlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

import numpy as np

from gpums.base.errors import GpumsError
from gpums.io.labels import Labels

if TYPE_CHECKING:
    from gpums.io.writers.partial_store import StoreDraft

Record = dict[str, Any]  # as JSON: the model, settings and class table
Describe = Callable[[], Record]  # to be called after the last block, when the counts are known
Destination = TypeVar("Destination", contravariant=True)


class Writer(Protocol[Destination]):
    """A module in `writers/`. Zarr's writes to a `StoreDraft`, and the others to a path."""

    def check(self, sizes: dict[str, int], dtype: np.dtype) -> None:
        """Refuse axes or a type that the format cannot hold."""

    def write(self, destination: Destination, labels: Labels, describe: Describe, /) -> None:
        """Write block by block. The output gets its name only when it is whole."""

    def record_text(self, path: Path) -> str | bytes:
        """What an existing file of any content has in the record's place; empty if nothing."""


_WRITERS = {
    suffix: writer
    for writer, suffixes in {
        "tiff": ".ome.tiff .ome.tif .tiff .tif",
        "omezarr": ".ome.zarr .zarr",
        "nifti": ".nii.gz .nii",
        "png": ".png",
        "npy": ".npy",
        "nrrd": ".nrrd",
        "metaimage": ".mha .mhd .raw",
        "vti": ".vti",
        "hdf5": ".h5 .hdf5",
    }.items()
    for suffix in suffixes.split()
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


def writer_for(path: Path) -> "Writer[Path | StoreDraft]":
    if (suffix := output_suffix(path)) is None:
        raise GpumsError(
            f"cannot tell a format from the name {path}: end it in .tif, .zarr, .nii.gz, .nii, "
            ".png, .npy, .nrrd, .mha, .mhd, .raw, .vti or .h5, or in / for a folder"
        )
    module = importlib.import_module(f"gpums.io.writers.{_WRITERS[suffix]}")
    return cast("Writer[Path | StoreDraft]", module)


def read_record(path: str | Path) -> Record | None:
    """What gpums stored with the labels at `path`, or None if it did not write them whole."""
    path = Path(path)
    if not output_suffix(path) or not (path.is_dir() if is_store(path) else path.is_file()):
        return None
    text = writer_for(path).record_text(path)
    try:
        record = json.loads(text or "null")
    except ValueError:  # another program's text
        return None
    return record if isinstance(record, dict) and record.get("format") == "gpums-labels" else None
