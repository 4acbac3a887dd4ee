"""Reading a box from TIFF pages, by decoding only the strips or tiles that it touches."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from tifffile import TiffFile, TiffFrame, TiffPage, TiffPageSeries

from gpums.base.arrays import Box
from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.labels import box_at
from gpums.io.readers.contiguous import read_box
from gpums.io.readers.incomplete import spread, with_unwritten
from gpums.io.readers.request import reading, require_bytes, shape_text
from gpums.io.readers.source import Source, extent, flat_indices

# Zstandard on a blank image, the best case of any TIFF codec, stays well below this.
_MOST_EXPANSION = 100_000


@dataclass
class _Layout:
    """How the pages that share a key page are cut up and encoded."""

    path: Path
    key_offset: int
    stored_dtype: np.dtype
    segment: tuple[int, ...]
    fill: float

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return _Layout, (self.path, self.key_offset, self.stored_dtype, self.segment, self.fill)

    @cached_property
    def decode(self) -> Callable[..., Any]:
        # tifffile's decoder is a closure, which each process has to make for itself.
        with TiffFile(self.path) as file:
            page = file.pages.first
            if page.offset != self.key_offset:
                file.filehandle.seek(self.key_offset)
                page = TiffPage(file, 0)
            return partial(page.decode, jpegheader=page.jpegheader)


@dataclass(frozen=True)
class _Page:
    """Where a page's segments lie. Without `counts`, it is one uncompressed run."""

    layout: _Layout
    offsets: np.ndarray
    counts: np.ndarray | None
    jpeg_tables: bytes | None


def paged_image(path: Path, series: TiffPageSeries, shape: tuple[int, ...]) -> Image:
    """A series as an array of `shape`, which ends in a page's five axes."""
    expected = math.prod(shape[:-5])
    found: list[TiffPage | TiffFrame] = []
    with suppress(IndexError):
        found.extend(filter(lambda page: page is not None, islice(series, expected)))  # type: ignore[arg-type]
    if len(found) < expected:
        cause = "lacks some of its files" if series.kind == "ome" else "is truncated"
        raise GpumsError(
            f"{path} {cause} or has a wrong header: it has {len(found):,} of {expected:,} planes"
        )
    layouts: dict[tuple[str, int], _Layout] = {}
    pages = [_locate(page, series.keyframe, layouts) for page in found]
    segments = [page.layout.segment for page in pages if page.counts is not None]
    grain = (1,) * (len(shape) - 5) + max(segments, default=(1,) * 5, key=math.prod)
    read = partial(_read, pages, shape, series.dtype)
    blank = 0 if series.keyframe.compression == 1 else None
    source = Source(str(path), shape, series.dtype, grain, read, blank=blank)
    files = tuple(dict.fromkeys(str(layout.path) for layout in layouts.values()))
    return _with_sparse_tiles(Image(source, "?" * len(shape), files=files), pages)


def _with_sparse_tiles(image: Image, pages: list[_Page]) -> Image:
    """A sparse file leaves out the tiles that were never written."""
    source = image.data
    for number, page in enumerate(pages):
        if page.counts is not None and not page.counts.all():
            grid = _grid(source.shape, source.grain)
            indices = spread((number * len(page.counts) + np.flatnonzero(page.counts)).tolist())
            starts = np.transpose(np.unravel_index(indices, grid)) * source.grain
            written = [box_at(start, source.grain) for start in starts.tolist()]
            return with_unwritten(image, page.layout.fill, written, "some tiles are not stored")
    return image


def _locate(
    page: TiffPage | TiffFrame, first: TiffPage, layouts: dict[tuple[str, int], _Layout]
) -> _Page:
    key, handle = cast(TiffPage, page.keyframe), page.parent.filehandle
    identity = (handle.path, key.hash)
    if identity not in layouts:
        if (key.shaped, key.dtype) != (first.shaped, first.dtype):
            raise GpumsError(
                f"{handle.path} has a page of {shape_text(key.shape)} {key.dtype} in a stack of "
                f"{shape_text(first.shape)} {first.dtype}"
            )
        tile = (key.tiledepth, key.tilelength, key.tilewidth)
        strip = (1, min(key.rowsperstrip, key.imagelength), key.imagewidth)
        segment = (1, *(tile if key.is_tiled else strip), key.shaped[-1])
        dtype = np.dtype(key.dtype).newbyteorder(page.parent.byteorder)
        layouts[identity] = _Layout(Path(handle.path), key.offset, dtype, segment, key.nodata)
    layout = layouts[identity]
    offsets, counts = np.array(page.dataoffsets, np.int64), np.array(page.databytecounts, np.int64)
    needed = math.prod(_grid(key.shaped, layout.segment))
    is_run = key.is_final and (offsets[1:] == offsets[:-1] + counts[:-1]).all()
    if is_run and counts.sum() == key.nbytes:
        offsets, counts, needed = offsets[:1], counts.sum(keepdims=True), 1
    else:
        is_run = False
    if min(len(offsets), len(counts)) < needed or not counts.any():
        raise GpumsError(
            f"{layout.path} is truncated or its header is wrong: "
            f"a page of {shape_text(key.shape)} has too few strips or tiles"
        )
    end = int((offsets[:needed] + counts[:needed]).max())
    if end > handle.size:
        require_bytes(layout.path, end)
    largest = math.prod(layout.segment) * key.bitspersample // 8
    if largest > handle.size:
        require_bytes(
            layout.path, largest, expansion=1 if key.compression == 1 else _MOST_EXPANSION
        )
    return _Page(layout, offsets, None if is_run else counts, page.jpegtables)


def _grid(shape: tuple[int, ...], segment: tuple[int, ...]) -> list[int]:
    return [-(-length // step) for length, step in zip(shape, segment, strict=True)]


def _read(pages: list[_Page], shape: tuple[int, ...], dtype: np.dtype, region: Box) -> np.ndarray:
    block = np.empty(extent(region), dtype)
    wanted = (pages[index] for index in flat_indices(shape[:-5], region[:-5]))
    planes = zip(wanted, block.reshape(-1, *block.shape[-5:]), strict=True)
    for path, group in groupby(planes, lambda pair: pair[0].layout.path):
        with reading(path), path.open("rb") as file:
            for page, out in group:
                if page.counts is not None:
                    _decode_box(file, page, page.counts, shape[-5:], region[-5:], out)
                    continue
                read_box(file, int(page.offsets[0]), shape[-5:], region[-5:], out)
                if not page.layout.stored_dtype.isnative:
                    out.byteswap(inplace=True)
    return block


def _decode_box(
    file: BinaryIO,
    page: _Page,
    counts: np.ndarray,
    shape: tuple[int, ...],
    region: Box,
    out: np.ndarray,
) -> None:
    layout = page.layout
    touched = tuple(
        slice(part.start // step, -(-part.stop // step))
        for part, step in zip(region, layout.segment, strict=True)
    )
    indices = flat_indices(_grid(shape, layout.segment), touched)
    encoded = _segments(file, page.offsets[indices].tolist(), counts[indices].tolist())
    for index, data in zip(indices, encoded, strict=True):
        pixels, corner, size = layout.decode(data, index, jpegtables=page.jpeg_tables)
        inside, target = [], [corner[0] - region[0].start]
        for start, length, part in zip(corner[1:], size, region[1:], strict=True):
            low, high = max(start, part.start), min(start + length, part.stop)
            inside.append(slice(low - start, high - start))
            target.append(slice(low - part.start, high - part.start))
        out[tuple(target)] = layout.fill if pixels is None else pixels[tuple(inside)]


def _segments(file: BinaryIO, offsets: list[int], counts: list[int]) -> Iterator[bytes | None]:
    """The bytes of each segment; None for one that a sparse file leaves out."""
    for offset, count in zip(offsets, counts, strict=True):
        if not (offset and count):
            yield None
            continue
        file.seek(offset)
        data = file.read(count)
        if len(data) < count:
            raise OSError("the file is truncated")
        yield data
