"""A folder or glob of files, one a slice, as one stack."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from gpums.base.arrays import Box, Shape
from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.readers import skyscan
from gpums.io.readers.calibration import MISSING_SLICES
from gpums.io.readers.formats import open_file
from gpums.io.readers.incomplete import cut_short, stops_within_a_row, without_blank_tail
from gpums.io.readers.request import Request, reading, shape_text
from gpums.io.readers.slice_names import (
    Grid,
    fields_of,
    first_few,
    grid_of,
    name_pattern,
    natural_key,
    stacks_in,
)
from gpums.io.readers.source import Source, extent, flat_indices

_OTHER_WAYS = "; or name the axes that the files make with --axes, or give each file as an input"


def open_slices(name: Path, files: Sequence[Path], request: Request) -> Image:
    """Stack the files that `name`, a folder or a pattern, stands for."""
    files = sorted(files, key=natural_key)
    notes: tuple[str, ...] = ()
    if len(files) > 1:
        files, notes, request = _choose_stack(name, files, request)
    first = _with_own_file(open_file(files[0], request), files[0])
    if len(files) == 1:
        return without_blank_tail(first, request)
    if _lists_its_files(first, files):
        members = {Path(file).resolve() for file in first.files}
        if stranger := next((file for file in files if file.resolve() not in members), None):
            raise GpumsError(f"{name} holds several images, {files[0].name} and {stranger.name}")
        return first
    grid, plane = _arrange(name, files, request, len(first.axes)), first.data
    letters = "".join("?" if letter in first.axes else letter for letter in grid.letters)
    names, lead = tuple(map(str, grid.files)), grid.shape
    read = partial(_read, names, replace(request, voxels_only=True), lead, plane.shape, plane.dtype)
    image = replace(
        first,
        data=Source(
            str(name), lead + plane.shape, plane.dtype, (1,) * len(lead) + plane.grain, read
        ),
        axes=letters + first.axes,
        mask=None if first.mask is None else first.mask[(None,) * len(lead)],
        files=names,
        notes=first.notes + notes,
    )
    image = skyscan.calibrate(image, files[0], grid.step)
    if not grid.gaps:
        return image
    return replace(
        image,
        calibration_fault=image.calibration_fault or MISSING_SLICES,
        notes=(*image.notes, f"the slice numbers skip {grid.gaps}"),
    )


def _with_own_file(image: Image, path: Path) -> Image:
    return replace(image, files=image.files or (str(path),))


def _lists_its_files(first: Image, files: Sequence[Path]) -> bool:
    """Whether the first file says for itself how its fellows fit together, as in OME-TIFF."""
    return sum(Path(file).suffix == files[0].suffix for file in first.files) > 1


def _choose_stack(
    name: Path, files: list[Path], request: Request
) -> tuple[list[Path], tuple[str, ...], Request]:
    """Tell the numbered run from previews, masks and other samples in the same folder."""
    groups = defaultdict(list)
    for file in files:
        groups[name_pattern(file)].append(file)
    runs = [run for run in groups.values() if len(run) > 1]
    strays = [run[0] for run in groups.values() if len(run) == 1]
    if not runs or len(strays) >= max(map(len, runs)):  # the names follow no pattern
        return files, (), request
    stacks: dict[str, list[Path]] = {}
    for run in runs:
        first = _glance(run[0], request)
        if first and (_lists_its_files(first, run) or _names_fit(run, request, first)):
            stacks |= {name_pattern(Path(run[0].name)).replace("#", "*"): run}
        else:
            is_volume = first and sum(n > 4 for n in first.data.shape) > 2
            stacks |= stacks_in(run, bool(is_volume))
    chosen, *others = stacks.values()
    if others:
        listing = [(pattern, (len(stack),)) for pattern, stack in stacks.items()]
        chosen = [chosen, *others][request.choose(name, listing, _OTHER_WAYS)]
        request = replace(request, image=None)
    left_out = first_few([file.name for file in strays])
    return chosen, (f"left out, as not named like the slices: {left_out}",) * bool(strays), request


def _glance(path: Path, request: Request) -> Image | None:
    """A run's first file. A fault in it matters only if the run is chosen, and is raised then."""
    try:
        return _with_own_file(open_file(path, replace(request, voxels_only=True)), path)
    except GpumsError:
        return None


def _names_fit(run: list[Path], request: Request, first: Image) -> bool:
    """Whether --axes has a letter for each number in the names, or one for the whole run."""
    extra = request.axis_count - len(first.axes)
    return extra == len(fields_of(run)) or (extra == 1 and request.image is None)


def _arrange(name: Path, files: list[Path], request: Request, plane_ndim: int) -> Grid:
    is_run = len(set(map(name_pattern, files))) == 1
    if request.axis_count == plane_ndim + 1 and not (is_run and len(fields_of(files)) < 2):
        return Grid(files, (len(files),), "?")
    if not is_run or ((grid := grid_of(files)).is_doubtful and not request.axis_count):
        raise GpumsError(
            f"{name} holds images that are not numbered as slices, from {files[0].name} to "
            f"{files[-1].name}: give each as an input, or stack them with --axes ZYX, or as "
            "channels with --axes CYX"
        )
    return grid


def _read(
    files: tuple[str, ...], request: Request, lead: Shape, shape: Shape, dtype: np.dtype, box: Box
) -> np.ndarray:
    block = np.empty(extent(box), dtype.newbyteorder("="))
    indices, within = flat_indices(lead, box[: len(lead)]), box[len(lead) :]
    for index, out in zip(indices, block.reshape(-1, *extent(within)), strict=True):
        plane = (image := open_file(Path(files[index]), request)).data
        if (plane.shape, plane.dtype.newbyteorder("=")) != (shape, block.dtype):
            raise GpumsError(
                f"{files[index]} is {shape_text(plane.shape)} {plane.dtype.name}, and the first "
                f"slice, {Path(files[0]).name}, is {shape_text(shape)} {dtype.name}"
            )
        with reading(files[index]):
            out[...] = plane.read(within)
            if out.flat[-1] != plane.blank or not request.doubts(plane.blank):
                continue
            if out.shape != shape or image.axes not in ("YX", "YXS"):
                without_blank_tail(image, request)
            elif stops_within_a_row(out, plane.blank):
                raise cut_short(files[index], plane.blank)
    return block
