"""A DICOM series as a volume: which frames belong together, their order and their geometry."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from gpums.base.errors import GpumsError
from gpums.io.image import FLIP_RAS_LPS, Image
from gpums.io.readers.dicom_frames import Frame, frame_source, read_frames
from gpums.io.readers.request import Request, one_line, shape_text
from gpums.io.readers.slice_names import natural_key

_SAME_PLACE_MM = 1e-3
_SAME_DIRECTION = 1e-3
_KINDS = {"M": "magnitude", "P": "phase", "R": "real", "I": "imaginary"}
# Positions are rounded in the file, so even steps differ a little.
_EVEN_STEPS, _ROUNDING_MM = 0.01, 0.011


def open_image(path: Path, request: Request) -> Image:
    return open_series(path, [path], request)


def open_series(name: Path, files: Sequence[Path], request: Request) -> Image:
    """The chosen series among DICOM files."""
    stacks = _group([frame for f in sorted(files, key=natural_key) for frame in read_frames(f)])
    listing = [(stack[0].description, (len(stack), *stack[0].shape)) for stack in stacks]
    frames = stacks[request.choose(name, listing)]
    first = frames[0]
    if odd := next((f for f in frames if (f.shape, f.dtype) != (first.shape, first.dtype)), None):
        raise GpumsError(
            f"{odd.path} is {shape_text(odd.shape)} {odd.dtype}, and {first.path.name} of the "
            f"same series is {shape_text(first.shape)} {first.dtype}"
        )
    places = _sort_by_place(name, frames)
    repeats = len(places[0])
    times = set(Counter(frame.echo for frame in places[0]).values())  # of each echo
    echoes = repeats // min(times) if len(times) == 1 else 1
    lead = {"C": echoes, "T": repeats // echoes, "Z": len(places)}
    lead = {axis: length for axis, length in lead.items() if length > 1}
    ordered = [place[repeat] for repeat in range(repeats) for place in places]
    image = frame_source(name, ordered, lead, request)
    image = replace(image, files=tuple(dict.fromkeys(str(frame.path) for frame in ordered)))
    return _add_geometry(image, [place[0] for place in places])


def _group(frames: list[Frame]) -> list[list[Frame]]:
    """Split by series, and by orientation, since a scout often shares its series."""
    stacks: dict[str, list[list[Frame]]] = defaultdict(list)
    # Copies of a file count once.
    for frame in {
        (f.instance, f.number, f.position, f.index, f.corner): f for f in frames
    }.values():
        known = stacks[frame.series]
        stack = next((stack for stack in known if _are_parallel(stack[0], frame)), None)
        if stack is None:
            known.append([frame])
        else:
            stack.append(frame)
    return [part for known in stacks.values() for stack in known for part in _by_kind(stack)]


def _by_kind(stack: list[Frame]) -> list[list[Frame]]:
    """Magnitude and phase, or water and fat, are separate images of the same places."""
    kinds = defaultdict(list)
    for frame in stack:
        kinds[frame.kind].append(frame)
    if len({(f.kind, f.position) for f in stack}) == len({f.position for f in stack}):
        return [stack]
    shared = set.intersection(*map(set, kinds))
    names = [[_KINDS.get(word, word).lower() for word in k if word not in shared] for k in kinds]
    return [
        [
            replace(frame, description=one_line(" ".join([frame.description, *name])))
            for frame in part
        ]
        for name, part in zip(map(dict.fromkeys, names), kinds.values(), strict=True)
    ]


def _are_parallel(a: Frame, b: Frame) -> bool:
    if a.orientation is None or b.orientation is None:
        return a.orientation is b.orientation
    pairs = zip(a.orientation, b.orientation, strict=True)
    return all(abs(one - other) < _SAME_DIRECTION for one, other in pairs)


def _normal(orientation: Sequence[float]) -> np.ndarray:
    normal = np.cross(orientation[:3], orientation[3:])
    return normal / np.linalg.norm(normal)


def _sort_by_place(name: Path, frames: list[Frame]) -> list[list[Frame]]:
    """For each place along the slices' normal, its frames in the order of acquisition."""
    frames = sorted(frames, key=lambda frame: (frame.echo, frame.time, frame.number, frame.index))
    orientation = frames[0].orientation
    if orientation is None or any(frame.position is None for frame in frames):
        return [frames] if frames[0].is_cine else [[frame] for frame in frames]
    depths = np.array([frame.position for frame in frames]) @ _normal(orientation)
    order = np.argsort(depths, kind="stable")
    breaks = np.flatnonzero(np.diff(depths[order]) > _SAME_PLACE_MM) + 1
    places = [[frames[index] for index in sorted(group)] for group in np.split(order, breaks)]
    for one, other in pairwise(places):
        if len(one) != len(other):
            crowded = max(one, other, key=len)
            raise GpumsError(
                f"{name} has more slices at some positions than at others: "
                f"{crowded[0].path.name} and {crowded[1].path.name} lie at the same one"
            )
    return places


def _add_geometry(image: Image, slices: list[Frame]) -> Image:
    first = slices[0]
    if first.pixel_spacing is None or not all(frame.pixel_spacing for frame in slices):
        return replace(image, calibration_fault="its PixelSpacing is missing or zero")
    spacing = dict(zip("YX", first.pixel_spacing, strict=True))
    ratios = np.divide([frame.pixel_spacing or () for frame in slices], first.pixel_spacing).T
    if not np.allclose(ratios, 1, 1e-4):
        scales = dict(zip("YX", map(tuple, ratios.tolist()), strict=True))
        note = "its slices differ in pixel size; the labels' geometry has that of the first"
        image = replace(image, slice_scales=scales, notes=(*image.notes, note))
    units = dict.fromkeys("ZYX", "millimeter")
    if first.orientation is None or any(frame.position is None for frame in slices):
        return replace(image, spacing=spacing | {"Z": first.slice_step}, units=units)
    normal = _normal(first.orientation)
    positions = np.array([frame.position for frame in slices])
    steps = np.diff(depths := positions @ normal)
    # With a tilted gantry the slices shear; the step along the normal is what gives volumes.
    advance = (positions[-1] - positions[0]) / len(steps) if len(steps) else normal
    spacing["Z"] = round(float(advance @ normal), 9)
    affine = np.eye(4)
    affine[:3, 0] = np.multiply(first.orientation[:3], spacing["X"])
    affine[:3, 1] = np.multiply(first.orientation[3:], spacing["Y"])
    affine[:3, 2], affine[:3, 3] = advance, positions[0]
    image = replace(image, spacing=spacing, units=units, affine=FLIP_RAS_LPS @ affine)
    if len(steps) and np.ptp(steps) > max(_EVEN_STEPS * steps.min(), _ROUNDING_MM):
        # Each slice reaches halfway to its neighbours.
        scales = image.slice_scales | {"Z": tuple((np.gradient(depths) / spacing["Z"]).tolist())}
        note = (
            f"the slice steps are uneven, from {steps.min():.3g} to {steps.max():.3g} mm: volumes "
            "are summed slice by slice, and the labels' geometry has the mean step; see --spacing"
        )
        return replace(image, slice_scales=scales, notes=(*image.notes, note))
    return image
