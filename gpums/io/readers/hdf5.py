"""HDF5 datasets, through h5py."""

from __future__ import annotations

import json
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpums.base.arrays import Box
from gpums.base.errors import GpumsError, import_extra
from gpums.io.image import Image
from gpums.io.labels import box_at
from gpums.io.readers import minc
from gpums.io.readers.axes import axis_letters
from gpums.io.readers.contiguous import contiguous_source
from gpums.io.readers.incomplete import spread, with_unwritten
from gpums.io.readers.request import Request
from gpums.io.readers.source import Source

if TYPE_CHECKING:
    import h5py


def _open(path: Path) -> h5py.File:
    return import_extra("h5py", "hdf5", f"reading {path}").File(path, "r")


def open_image(path: Path, request: Request) -> Image:
    with _open(path) as file:
        is_minc = request.image is None and minc.VOXELS in file
        dataset = file[minc.VOXELS] if is_minc else _choose(path, file, request)
        holder = Path(dataset.file.filename).absolute()  # another file, behind an external link
        if not (dataset.is_virtual or dataset.external or dataset.id.get_storage_size()):
            raise GpumsError(f"{path} is incomplete: nothing was written to {dataset.name}")
        parts = _virtual_parts(holder, dataset) if dataset.is_virtual else []
        if (offset := dataset.id.get_offset()) is not None and _is_plain(dataset):
            # Reading the bytes ourselves avoids h5py's lock, which lets one thread in at a time.
            source = contiguous_source(holder, offset, dataset.shape, dataset.dtype)
        else:
            grain = dataset.chunks or (1,) * dataset.ndim
            read = partial(_read, holder, dataset.name)
            source = Source(str(path), dataset.shape, dataset.dtype, grain, read)
        files = tuple(map(str, dict.fromkeys([path, holder, *parts])))
        image = Image(source, _axes(dataset), files=files)
        if dataset.chunks and not (request.as_mask or "gpums" in dataset.attrs):
            image = _check_chunks(image, dataset)
        return minc.interpret(image, dataset) if is_minc else _calibrate(image, dataset)


def _check_chunks(image: Image, dataset: h5py.Dataset) -> Image:
    """HDF5 reads a chunk that was never written as the fill value."""
    grid = [-(-length // step) for length, step in zip(dataset.shape, dataset.chunks, strict=True)]
    total, count = math.prod(grid), dataset.id.get_num_chunks()
    if count >= total:
        is_checked = dataset.compression == "gzip"  # others store what they cannot shrink as it is
        return image if is_checked else replace(image, data=replace(image.data, blank=0))
    numbers = spread(range(count))
    written = [box_at(dataset.id.get_chunk_info(n).chunk_offset, dataset.chunks) for n in numbers]
    fill = dataset.fillvalue.item()
    image = replace(image, data=replace(image.data, blank=fill))
    return with_unwritten(image, fill, written, f"{total - count} of {total} chunks are not stored")


def _calibrate(image: Image, dataset: h5py.Dataset) -> Image:
    if "gpums" in dataset.attrs:
        spacing, units, origin = (
            dict(zip(image.axes, dataset.attrs[name], strict=True))
            for name in ("spacing", "units", "origin")
        )
        return replace(image, spacing=spacing, units=units, origin=origin)
    # Fiji's HDF5 plug-in and ilastik write this.
    steps = np.ravel(dataset.attrs.get("element_size_um", ())).tolist()
    spacing = dict(zip("XYZ", steps[::-1], strict=False))
    return replace(image, spacing=spacing, units=dict.fromkeys(spacing, "micrometer"))


def _choose(path: Path, file: h5py.File, request: Request) -> h5py.Dataset:
    if request.image and _is_image(file.get(request.image)):
        return file[request.image]
    names: list[str] = []
    file.visit_links(names.append)
    datasets: dict[h5py.Dataset, tuple[str, tuple[int, ...]]] = {}
    for name in names:
        if _is_image(node := file.get(name)):
            datasets.setdefault(node, (name, node.shape))  # NeXus links to its data twice
    return list(datasets)[request.choose(path, list(datasets.values()))]


def _is_image(node: h5py.HLObject) -> bool:
    return getattr(node, "ndim", 0) >= 2 and node.dtype.kind in "biufc"


def _is_plain(dataset: h5py.Dataset) -> bool:
    """Whether the bytes are as NumPy would have them, with no unused bits."""
    stored = dataset.id.get_type()
    return (
        dataset.dtype.kind in "iu" and stored.get_precision() == 8 * dataset.dtype.itemsize
    ) or (dataset.dtype.kind == "f" and stored.get_size() == dataset.dtype.itemsize)


def _virtual_parts(holder: Path, dataset: h5py.Dataset) -> list[Path]:
    """The files behind a virtual dataset. HDF5 would read a missing one as zeros."""
    names = {part.file_name for part in dataset.virtual_sources()} - {"."}
    parts = [holder.parent / name for name in sorted(names) if "%" not in name]
    if missing := next((part for part in parts if not part.exists()), None):
        raise GpumsError(f"{holder} is incomplete: its data are in {missing}, which is missing")
    return parts


def _axes(dataset: h5py.Dataset) -> str:
    if "axistags" in dataset.attrs:  # ilastik's
        names = [axis["key"] for axis in json.loads(dataset.attrs["axistags"])["axes"]]
        if len(names) == dataset.ndim:
            return axis_letters(names)
    return axis_letters(dimension.label for dimension in dataset.dims)


def _read(path: Path, name: str, region: Box) -> np.ndarray:
    with _open(path) as file:
        return np.asarray(file[name][region])
