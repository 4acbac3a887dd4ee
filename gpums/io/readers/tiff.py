"""TIFF in all its forms. tifffile finds the images; this module decides what they mean."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.readers import imagej, sem, tiff_metadata
from gpums.io.readers.contiguous import contiguous_source
from gpums.io.readers.request import Request
from gpums.io.readers.source import Source
from gpums.io.readers.tiff_pages import paged_image
from gpums.io.readers.values import MIN_IS_WHITE_NOTE, apply_palette, invert

_PREVIEW_NAMES = ("thumbnail", "label", "macro", "overview", "label image", "macro image")
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.APERIO_JP2000_YCBC)
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)
_PHOTOMETRIC_TAG, _NODATA_TAG = 262, 42113


def open_image(path: Path, request: Request) -> Image:
    with _open(path) as file:
        images = _images(path, file)
        series = images[request.choose(path, [(s.name, s.shape) for s in images])]
        image = _interpret(path, _stored_image(path, series), series.keyframe, request)
        if request.voxels_only:
            return image
        image = tiff_metadata.describe(image, file, series)
        return sem.describe(image, file) or image


@contextmanager
def _open(path: Path) -> Iterator[TiffFile]:
    with TiffFile(path) as file:
        if not file.pages:
            raise GpumsError(f"{path} is truncated: it ends before its first image")
        description = tiff_metadata.shared_description(path, file)
        if description is None:
            yield file
            return
    with TiffFile(path, omexml=description) as file:
        yield file


def _images(path: Path, file: TiffFile) -> list[TiffPageSeries]:
    """The file's images, without previews and pyramid levels, and known to be whole."""
    first = file.pages.first
    if _ends_in_zeros(file):
        raise GpumsError(
            f"{path} is incomplete: it ends in zeros, as after an interrupted copy; copy it again"
        )
    images = file.series
    is_imagej_stack = images[0].kind == "imagej" and images[0].dataoffset is not None
    if not is_imagej_stack and _has_broken_chain(file):  # ImageJ lists its pages after the data
        raise GpumsError(f"{path} is truncated: it ends after {len(file.pages)} of its pages")
    claimed = (file.imagej_metadata or {}).get("images", 1) if images[0].kind != "ome" else 1
    if (file.imagej_metadata or {}).get("channels") == first.samplesperpixel:
        claimed //= first.samplesperpixel
    if images[0].kind in ("imagej", "shaped"):
        count = images[0].size // max(first.size, 1)
        claimed = max(claimed, count)
    else:
        count = len(file.pages)
    if claimed > 1 and _is_extracted_page(file):
        return [TiffPageSeries([first], kind="generic")]
    if count > 1 and images[0].kind in ("generic", "uniform"):
        claimed = max(claimed, *np.ravel(first.tags.valueof("PageNumber", 0))[-1:])
    if claimed > count:
        raise GpumsError(f"{path} is truncated: its header claims {claimed:,} images")
    kept = [series for series in images if not _is_preview(series)] or images
    return _join_pages(kept)


def _ends_in_zeros(file: TiffFile) -> bool:
    """Whether the file ends in zeros that cover a page's tags, or the first page's description."""
    handle, first = file.filehandle, file.pages.first

    def zeros_at(offset: int, count: int) -> bool:
        handle.seek(max(offset, 0))
        return handle.read(count) == bytes(count)

    ends_in_pixels = sum(first.dataoffsets[-1:] + first.databytecounts[-1:]) == handle.size
    if ends_in_pixels or not zeros_at(handle.size - 4, 4):
        return False
    # No tag has the code 0, and no page is without tags.
    last, pointer = file.pages[-1], file.pages.next_page_offset or 0
    if zeros_at(pointer - file.tiff.tagsize, 4) or zeros_at(last.offset, file.tiff.tagnosize):
        return True
    text, written = first.tags.get("ImageDescription"), first.description
    is_cut = not written or ("<OME" in written and not first.is_ome)
    return bool(
        text and is_cut and text.count > 256 and text.valueoffset + text.count >= handle.size
    )


def _has_broken_chain(file: TiffFile) -> bool:
    """Whether the last page points to a further one, which tifffile would pass over."""
    if file.is_scanimage and not file.is_bigtiff:  # its chain breaks at 2 GB by design
        return False
    file.filehandle.seek(file.pages.next_page_offset or 0)
    pointer = file.filehandle.read(file.tiff.offsetsize)
    if len(pointer) < file.tiff.offsetsize:
        return True
    return bool(struct.unpack(file.tiff.offsetformat, pointer)[0])


def _is_extracted_page(file: TiffFile) -> bool:
    """Whether this is one page that a tool copied out of a stack, description and all."""
    page = file.pages.first
    end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)))
    ends_here = end == file.filehandle.size or 0 <= page.offset - end < 2
    return ends_here and not file.pages.is_multipage


def _is_preview(series: TiffPageSeries) -> bool:
    page = series.keyframe
    return page.is_reduced or page.is_mask or series.name.lower() in _PREVIEW_NAMES


def _join_pages(images: list[TiffPageSeries]) -> list[TiffPageSeries]:
    """Make one stack of like pages that were appended, or compressed, one by one."""
    page = images[0].keyframe
    if len(images) == 1 or not all(
        (series.kind == "generic" or (series.kind == "shaped" and len(series) == 1))
        and not (series.name or series.is_truncated)
        and (series.keyframe.shaped, series.dtype) == (page.shaped, page.dtype)
        and series.keyframe.photometric == page.photometric
        for series in images
    ):
        return images
    pages = sorted((p for series in images for p in series if p), key=lambda p: p.treeindex)
    shape, axes = (len(pages), *page.shape), "I" + page.axes
    return [TiffPageSeries(pages, shape, page.dtype, axes, kind="generic")]


def _stored_image(path: Path, series: TiffPageSeries) -> Image:
    """The numbers as stored, with the axes of length 1 dropped but for Y and X."""
    page = series.keyframe
    if page.dtype is None or not page.size:
        raise GpumsError(f"{path} has no pixels, or pixels of a type that cannot be read")
    named = [(a, n) for a, n in zip(series.axes, series.shape, strict=True) if n != 1]
    within = [length for length in page.shaped if length != 1]
    between = named[: len(named) - len(within)]
    if [length for _, length in named[len(between) :]] != within:
        between, named = [("Q", series.size // page.size)], []
    shape = (*(length for _, length in between), *page.shaped)
    # Zeiss and MetaMorph files keep channels where others keep colours.
    has_channels = any(axis == "C" for axis, _ in named[len(between) :])
    sample = "C" if has_channels or imagej.is_composite(page) else "S"
    if page.shaped[0] > 1 and series.kind == "shaped" and '"axes"' not in page.description:
        sample = "Q"  # tifffile itself saves an array of 3 or 4 slices as colour planes
    letters = [axis for axis, _ in between] + [sample, "Z", "Y", "X", sample]

    if series.dataoffset is not None and not series.is_multifile and _is_whole(series):
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        holder = page.parent.filehandle.path
        source = contiguous_source(Path(holder), series.dataoffset, shape, dtype)
        image = Image(source, "", files=(holder,))
    else:
        image = paged_image(path, series, shape)
    kept = [axis for axis, n in enumerate(shape) if n != 1 or axis - len(shape) in (-3, -2)]
    letters = [letters[axis] for axis in kept]
    outer = "".join(a if a in "TCZS" and letters.count(a) == 1 else "?" for a in letters)
    last = len(kept) - (page.shaped[-1] > 1)
    axes = outer[: last - 2] + "YX" + outer[last:]
    notes = image.notes
    if sample == "Q" and page.photometric == PHOTOMETRIC.RGB:
        notes += (f"its {page.shaped[0]} planes were not read as colour; see --axes",)
    return replace(image, data=image.data.keep_axes(kept), axes=axes, notes=notes)


def _is_whole(series: TiffPageSeries) -> bool:
    """Whether an uncompressed page has the bytes that its size asks for."""
    return sum(series.keyframe.databytecounts) >= series.keyframe.nbytes


def _interpret(path: Path, image: Image, page: TiffPage, request: Request) -> Image:
    """Drop alpha, and apply the photometric interpretation."""
    source, axes, notes = image.data, image.axes, image.notes
    photometric = page.photometric if _PHOTOMETRIC_TAG in page.tags else PHOTOMETRIC.MINISBLACK
    if "S" in axes:
        source, axes = _without_alpha(path, source, axes, page, photometric)
    padding = _no_data_value(page) if image.padding is None else image.padding
    header = {} if "S" in axes else page.parent.imagej_metadata or {}
    if measured := imagej.calibrated(source, header, request.as_mask):
        source, padding = measured, None
    elif photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and "C" not in axes:
        source, axes = apply_palette(source, axes, page.colormap.T, request)
    elif photometric == PHOTOMETRIC.MINISWHITE and not request.as_mask:
        # Not for masks: ImageJ and tifffile mark theirs min-is-white, and mean nonzero as inside.
        source = source.map(partial(invert, bits=page.bitspersample))
        notes, padding = (*notes, MIN_IS_WHITE_NOTE), None
    return replace(image, data=source, axes=axes, notes=notes, padding=padding)


def _no_data_value(page: TiffPage) -> float | None:
    """GeoTIFF's. tifffile gives 0 where there is none, or one that the pixels cannot hold."""
    if page.nodata or str(page.tags.valueof(_NODATA_TAG)).strip() in ("0", "0.0"):
        return None if math.isnan(page.nodata) else page.nodata
    return None


def _without_alpha(
    path: Path, source: Source, axes: str, page: TiffPage, photometric: int
) -> tuple[Source, str]:
    axis = axes.index("S")
    if photometric == PHOTOMETRIC.RGB or (
        photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG
    ):
        return source.first(min(3, source.shape[axis]), axis), axes
    if photometric not in _GREY:
        space = "CMYK" if photometric == PHOTOMETRIC.SEPARATED else PHOTOMETRIC(photometric).name
        raise GpumsError(f"{path} holds {space} colours: save it as RGB or grey")
    count = source.shape[axis] - sum(extra in _ALPHA for extra in page.extrasamples[-1:])
    source = source.first(count, axis)
    if count > 1:
        return source, axes.replace("S", "?" if "C" in axes else "C")
    return source.keep_axes([a for a in range(len(axes)) if a != axis]), axes.replace("S", "")
