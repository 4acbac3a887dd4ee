"""A folder or glob of files, one a slice, as one stack."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.readers.axes import MOST_CHANNELS
from gpums.io.readers.formats import open_file
from gpums.io.readers.request import Request, reading, shape_text
from gpums.io.readers.source import Region, Source, extent, flat_indices

_DIGITS = re.compile(r"([0-9]+)")
_FRACTION = re.compile(r"(?<=[0-9]\.)[0-9]+")
_AXIS_WORD = re.compile(r"(?<![a-z])(z|t|time|c|ch|channel)[-_ ]?$")
_SAME_SUFFIX = {".tiff": ".tif", ".jpeg": ".jpg"}
_LISTED = 5


def natural_key(path: Path) -> tuple[list[str | int], str]:
    """Sort 2 before 10, in any letter case."""
    parts = _DIGITS.split(_plain_name(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def _evenly_written(files: Sequence[Path]) -> dict[Path, Path]:
    """Each file's name with as many decimals as the others, so that 0.25 sorts before 0.5."""
    found = [_FRACTION.findall(file.name) for file in files]
    # Counting from 1.9 to 1.10 leaves a zero at the end, which no shortened decimal has.
    if any(len(digits) > 1 or re.search(".0$", "".join(digits)) for digits in found):
        return {file: file for file in files}
    width = max(len("".join(digits)) for digits in found)
    return {f: f.with_name(_FRACTION.sub(lambda n: n[0].ljust(width, "0"), f.name)) for f in files}


def name_pattern(path: Path) -> str:
    """What the files of one numbered run have in common."""
    return _DIGITS.sub("#", _plain_name(path))


def _plain_name(path: Path) -> str:
    suffix = path.suffix.lower()
    return str(path).lower().removesuffix(suffix) + _SAME_SUFFIX.get(suffix, suffix)


def open_slices(name: Path, files: Sequence[Path], request: Request) -> Image:
    """Stack the files that `name`, a folder or a pattern, stands for."""
    files = sorted(files, key=natural_key)
    if len(files) == 1:
        return _with_own_file(open_file(files[0], request), files[0])
    files, notes, request = _choose_series(name, files, request)
    names = _evenly_written(files)
    files.sort(key=lambda file: natural_key(names[file]))
    first = _with_own_file(open_file(files[0], request), files[0])
    if len(first.files) > 1:  # an OME-TIFF set says for itself how its files fit together
        members = {Path(file).resolve() for file in first.files}
        if stranger := next((file for file in files if file.resolve() not in members), None):
            raise GpumsError(f"{name} holds several images, {files[0].name} and {stranger.name}")
        return first
    lead, letters, gaps = _arrange([names[file] for file in files])
    letters = "".join("?" if letter in first.axes else letter for letter in letters)
    plane: Source = first.data
    read = partial(_read, tuple(map(str, files)), request, lead, plane.shape, plane.dtype)
    grain = (1,) * len(lead) + plane.grain
    return replace(
        first,
        data=Source(str(name), lead + plane.shape, plane.dtype, grain, read),
        axes=letters + first.axes,
        files=tuple(map(str, files)),
        calibration_fault=first.calibration_fault or ("slices are missing" if gaps else None),
        notes=first.notes + notes + gaps,
    )


def _with_own_file(image: Image, path: Path) -> Image:
    return replace(image, files=image.files or (str(path),))


def _choose_series(
    name: Path, files: list[Path], request: Request
) -> tuple[list[Path], tuple[str, ...], Request]:
    """Tell the numbered run from previews, masks and other runs in the same folder."""
    groups = defaultdict(list)
    for file in files:
        groups[name_pattern(file)].append(file)
    runs = [run for run in groups.values() if len(run) > 1]
    strays = [run[0] for run in groups.values() if len(run) == 1]
    if not runs or len(strays) >= max(map(len, runs)):  # the names follow no pattern
        note = f"its {len(files)} files were stacked as slices; for a batch, name each of them"
        return files, (note,), request
    chosen = runs[0]
    if len(runs) > 1:
        patterns = [(_DIGITS.sub("*", run[0].name), (len(run),)) for run in runs]
        chosen, request = runs[request.choose(name, patterns)], replace(request, image=None)
    left_out = _first_few([file.name for file in strays])
    notes = (f"left out, as not named like the slices: {left_out}",) if strays else ()
    return chosen, notes, request


def _arrange(files: list[Path]) -> tuple[tuple[int, ...], str, tuple[str, ...]]:
    """The shape and axes that the numbers in the names give, and a note of any gap."""
    keys = [natural_key(file)[0] for file in files]
    if any(key[::2] != keys[0][::2] for key in keys):
        return (len(files),), "?", ()
    for (before, key_before), (after, key_after) in pairwise(zip(files, keys, strict=True)):
        if key_before == key_after:
            raise GpumsError(f"{before} and {after.name} have the same slice number")
    fields = {
        place: values
        for place in range(1, len(keys[0]), 2)
        if len(values := sorted({int(key[place]) for key in keys})) > 1
    }
    letters = "".join(_axis_letter(str(keys[0][place - 1]), len(fields[place])) for place in fields)
    shape = tuple(map(len, fields.values()))
    if len(fields) > 1 and ("?" in letters or len(set(letters)) < len(letters)):
        named = "C" in letters or any(
            re.search("[a-z]", str(keys[0][at - 1])) for at in [*fields][1:]
        )
        if math.prod(shape) != len(files) or not named:  # dates, times or decimals
            return (len(files),), "?", ()
    elif math.prod(shape) != len(files):
        raise GpumsError(
            f"{files[0].parent} is missing files: the numbers along {letters} in their names make "
            f"{shape_text(shape)}, and there are {len(files)}"
        )
    gaps = [
        gap for letter, values in zip(letters, fields.values(), strict=True) if letter != "C"
        for gap in _gaps(values)
    ]  # fmt: skip
    return shape, letters, (f"the slice numbers skip {_first_few(gaps)}",) if gaps else ()


def _axis_letter(text_before: str, count: int) -> str:
    word = _AXIS_WORD.search(text_before)
    letter = word[1][0].upper() if word else "?"
    return "?" if letter == "C" and count > MOST_CHANNELS else letter


def _gaps(numbers: list[int]) -> list[str]:
    step = min(after - before for before, after in pairwise(numbers))
    missing = [(a + step, b - step) for a, b in pairwise(numbers) if b - a >= 2 * step]
    return [str(low) if low == high else f"{low} to {high}" for low, high in missing]


def _first_few(items: list[str]) -> str:
    more = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more


def _read(
    files: tuple[str, ...],
    request: Request,
    lead: tuple[int, ...],
    shape: tuple[int, ...],
    dtype: np.dtype,
    region: Region,
) -> np.ndarray:
    block = np.empty(extent(region), dtype.newbyteorder("="))
    indices, within = flat_indices(lead, region[: len(lead)]), region[len(lead) :]
    for index, out in zip(indices, block.reshape(-1, *extent(within)), strict=True):
        plane = open_file(Path(files[index]), request).data
        if (plane.shape, plane.dtype.newbyteorder("=")) != (shape, block.dtype):
            raise GpumsError(
                f"{files[index]} is {shape_text(plane.shape)} {plane.dtype.name}, and the first "
                f"slice, {Path(files[0]).name}, is {shape_text(shape)} {dtype.name}"
            )
        with reading(files[index]):
            out[...] = plane.read(within)
    return block
