"""The frames of DICOM files and their values, through pydicom."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from gpums.base.arrays import Box
from gpums.base.errors import GpumsError, import_extra
from gpums.io.image import Image
from gpums.io.labels import box_at
from gpums.io.readers.dicom_mosaic import mosaic_slices, private_value
from gpums.io.readers.incomplete import cut_short, stops_within_a_row
from gpums.io.readers.request import Request, one_line, reading, require_bytes
from gpums.io.readers.source import Source, extent, flat_indices
from gpums.io.readers.values import MIN_IS_WHITE_NOTE, apply_palette, invert, scale, scaled_dtype

if TYPE_CHECKING:
    from pydicom import Dataset

_MOST_EXPANSION = 100_000
_DEFERRED_BYTES = 1024
_GE_PARTS: dict[object, str] = dict(enumerate(("MAGNITUDE", "PHASE", "REAL", "IMAGINARY")))


@dataclass(frozen=True)
class Frame:
    """What one frame's header says. Lengths are in millimetres, along the patient's axes."""

    path: Path
    index: int
    series: str
    description: str
    instance: str
    number: int
    echo: float
    time: int
    is_cine: bool
    is_packed: bool
    shape: tuple[int, ...]
    dtype: np.dtype
    bits: int
    photometric: str
    scaling: tuple[float, float]
    padding: tuple[int, int] | None
    position: tuple[float, ...] | None
    orientation: tuple[float, ...] | None
    pixel_spacing: tuple[float, ...] | None
    slice_step: float
    kind: tuple[str, ...]  # such as magnitude or phase, in the maker's words
    corner: tuple[int, int] = (0, 0)  # within a mosaic


def _pydicom(path: Path) -> ModuleType:
    return import_extra("pydicom", "dicom", f"reading {path}")


def read_frames(path: Path) -> list[Frame]:
    """The frames of a file; none for a report or a DICOMDIR."""
    with reading(path):
        header = _pydicom(path).dcmread(path, stop_before_pixels=True, force=True)
        if not header.get("Rows"):
            kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
            if kind and (kind.is_private or (kind.name != kind and "Image" not in kind.name)):
                return []
            raise GpumsError(f"{path} is truncated, or is not a DICOM image")
        count = int(header.get("NumberOfFrames") or 1)
        syntax = header.file_meta.get("TransferSyntaxUID")
        is_packed = syntax is not None and (syntax.is_compressed or syntax.is_deflated)
        size = count * header.Rows * header.Columns * header.BitsAllocated // 8
        require_bytes(path, max(size, count), expansion=_MOST_EXPANSION if is_packed else 1)
        frames = [_frame(path, header, index, count, is_packed) for index in range(count)]
        return mosaic_slices(frames[0], header) if "MOSAIC" in frames[0].kind else frames


def _frame(path: Path, header: Dataset, index: int, count: int, is_packed: bool) -> Frame:
    groups = [
        *header.get("PerFrameFunctionalGroupsSequence", ())[index : index + 1],
        *header.get("SharedFunctionalGroupsSequence", ()),
    ]

    def find(sequence: str, keyword: str) -> Any:
        """An attribute, which an enhanced file keeps by frame and an older one at the top."""
        holders = [item for group in groups for item in group.get(sequence, ())]
        values = (holder.get(keyword) for holder in (*holders, header))
        return next((value for value in values if value not in (None, "")), None)

    def numbers(sequence: str, keyword: str, length: int) -> tuple[float, ...] | None:
        values = find(sequence, keyword)
        return tuple(map(float, values)) if np.size(values) == length else None

    orientation = numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)
    is_placed = count == 1 or "PerFrameFunctionalGroupsSequence" in header
    pad, pad_limit = header.get("PixelPaddingValue"), header.get("PixelPaddingRangeLimit")
    dtype = _pydicom(path).pixels.utils.pixel_dtype(_with_syntax(header)).newbyteorder("=")
    # Vendors write a negative padding value as unsigned, and the reverse.
    pads = [int(np.array(n).astype(dtype)) for n in (pad, pad_limit) if isinstance(n, int)]
    title = f"series {header.get('SeriesNumber') or ''} {header.get('SeriesDescription') or ''}"
    samples = header.get("SamplesPerPixel", 1)
    spacing = numbers("PixelMeasuresSequence", "PixelSpacing", 2)
    kind = find("MRImageFrameTypeSequence", "FrameType") or header.get("ImageType") or ()
    part = find("MRImageFrameTypeSequence", "ComplexImageComponent")
    part = part or _GE_PARTS.get(private_value(header, 0x43, "GEMS_PARM_01", 0x2F), "")
    return Frame(
        path=path,
        index=index,
        series=str(header.get("SeriesInstanceUID")),
        description=one_line(title),
        instance=str(header.get("SOPInstanceUID") or path),
        number=int(header.get("InstanceNumber") or 0),
        echo=float(find("MREchoSequence", "EffectiveEchoTime") or header.get("EchoTime") or 0),
        time=int(header.get("TemporalPositionIdentifier") or 0),
        is_cine="FrameTime" in header or "FrameTimeVector" in header,
        is_packed=is_packed,
        shape=(header.Rows, header.Columns, *([samples] if samples > 1 else [])),
        dtype=dtype,
        bits=header.get("BitsStored") or header.BitsAllocated,
        photometric=header.get("PhotometricInterpretation", ""),
        scaling=(
            float(find("PixelValueTransformationSequence", "RescaleSlope") or 1),
            float(find("PixelValueTransformationSequence", "RescaleIntercept") or 0),
        ),
        padding=(min(pads), max(pads)) if pads else None,
        position=numbers("PlanePositionSequence", "ImagePositionPatient", 3) if is_placed else None,
        orientation=orientation if orientation and any(orientation) else None,
        pixel_spacing=spacing if spacing and all(0 < n < math.inf for n in spacing) else None,
        slice_step=abs(float(find("PixelMeasuresSequence", "SpacingBetweenSlices") or 0)),
        kind=(*([kind] if isinstance(kind, str) else kind), part),
    )


def _with_syntax(dataset: Dataset) -> Dataset:
    """A file without a preamble does not state its encoding, though pydicom has found it."""
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit, _ = dataset.original_encoding
        syntax = "1.2.840.10008.1.2" + ("" if is_implicit else ".1")
        dataset.file_meta.add_new("TransferSyntaxUID", "UI", syntax)
    return dataset


def frame_source(name: Path, frames: list[Frame], lead: dict[str, int], request: Request) -> Image:
    """Frames in C order over the axes `lead`, rescaled, with one value for all padding."""
    first = frames[0]
    inverted = first.photometric == "MONOCHROME1" and not request.as_mask
    dtype = scaled_dtype(first.dtype, first.bits, list({frame.scaling for frame in frames}))
    fill = math.nan
    padded = next((frame for frame in frames if frame.padding), None)
    if padded and padded.padding and dtype.kind != "f":
        stored = np.array(padded.padding[:1], first.dtype)
        fill = _intensities(stored, padded, inverted, dtype).item()
    shape = (*lead.values(), *first.shape)
    read = partial(_read, frames, tuple(lead.values()), inverted, dtype, fill, request)
    is_one_run = not (first.is_packed or inverted) and first.path == frames[-1].path
    blank = first.scaling[1] if is_one_run and lead else None
    source = Source(str(name), shape, dtype, (1,) * len(lead) + first.shape, read, blank=blank)
    axes = "".join(lead) + "YXS"[: len(first.shape)]
    if first.photometric == "PALETTE COLOR":
        source, axes = apply_palette(source, axes, _palette(first), request)
    notes = (MIN_IS_WHITE_NOTE,) if inverted else ()
    return Image(source, axes, padding=None if math.isnan(fill) else fill, notes=notes)


def _palette(frame: Frame) -> np.ndarray:
    pydicom = _pydicom(frame.path)
    header = pydicom.dcmread(frame.path, stop_before_pixels=True, force=True)
    indices = np.arange(1 << frame.bits).astype(frame.dtype)
    return np.asarray(pydicom.pixels.apply_color_lut(indices, header)[:, :3])


def _intensities(stored: np.ndarray, frame: Frame, inverted: bool, dtype: np.dtype) -> np.ndarray:
    values = invert(stored, bits=frame.bits) if inverted else stored
    return scale(values, slope=frame.scaling[0], intercept=frame.scaling[1], dtype=dtype)


def _read(
    frames: list[Frame],
    lead: tuple[int, ...],
    inverted: bool,
    dtype: np.dtype,
    fill: float,
    request: Request,
    region: Box,
) -> np.ndarray:
    block = np.empty(extent(region), dtype)
    within = region[len(lead) :]
    planes = iter(block.reshape(-1, *extent(within)))
    wanted = (frames[index] for index in flat_indices(lead, region[: len(lead)]))
    for path, group in groupby(wanted, lambda frame: frame.path):
        in_file = list(group)
        with reading(path):
            for frame, pixels in _decode(path, in_file):
                blank = frame.scaling[1]
                if not frame.is_packed and request.doubts(blank) and stops_within_a_row(pixels, 0):
                    raise cut_short(path, blank)
                stored, out = pixels[box_at(frame.corner, frame.shape)][within], next(planes)
                out[...] = _intensities(stored, frame, inverted, dtype)
                if frame.padding:
                    out[(stored >= frame.padding[0]) & (stored <= frame.padding[1])] = fill
    return block


def _decode(path: Path, frames: list[Frame]) -> Iterator[tuple[Frame, np.ndarray]]:
    from gpums.io.readers import dicom_codecs

    pydicom = _pydicom(path)
    dataset = pydicom.dcmread(path, force=True, defer_size=_DEFERRED_BYTES)
    syntax = _with_syntax(dataset).file_meta.TransferSyntaxUID
    dicom_codecs.register(syntax)
    # From a path pydicom reads only the frames asked for, but it cannot inflate a whole file.
    in_parts = int(dataset.get("NumberOfFrames") or 1) > 1 and not syntax.is_deflated
    groups = [list(group) for _, group in groupby(frames, lambda frame: frame.index)]
    indices = [group[0].index for group in groups]
    decoded = pydicom.pixels.iter_pixels(path if in_parts else dataset, indices=indices)
    for group, pixels in zip(groups, decoded, strict=True):
        yield from ((frame, pixels) for frame in group)
