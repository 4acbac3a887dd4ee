"""From the names of a folder's files to the stacks that they form, and the axes of each."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpums.base.errors import GpumsError
from gpums.io.readers.axes import MOST_CHANNELS
from gpums.io.readers.request import shape_text

_DIGITS = re.compile(r"([0-9]+)")
_CLOCK = r"[0-2]\d[-.:h][0-5]\d[-.:m][0-5]\d|[0-2]\d(?:_?[0-5]\d){2}"
_DATE = r"(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d"
# A time of day is one number, as is a decimal.
_NUMBER = re.compile(
    rf"((?:{_DATE}[-_ t]+(?:{_CLOCK})|\d\d[-.:h][0-5]\d[-.:m][0-5]\d)(?:[.,]\d+)?(?!\d)"
    r"|\d+(?:\.\d+(?![.\d]*\.\d)(?!\d))?)",
    re.ASCII,
)
_WORD = re.compile(r"([a-z]*)[-_ =]*$")
_OPERA = re.compile(r"r\d+c\d+f\d+p\d+")
_LETTERS = {
    word: letter
    for letter, words in {
        "Z": "z slice plane",
        "T": "t tp time sk",
        "C": "c ch chan channel w wl wave wavelength",
    }.items()
    for word in words.split()
}
_PLACES = ("pos", "position", "site", "field", "fov", "tile", "xy", "stage", "scene")
_SUBJECTS = ("sample", "specimen", "well", "subject", "sub", "patient", "mouse", "animal")
_SAME_SUFFIX = {".tiff": ".tif", ".jpeg": ".jpg"}
_LISTED = 5


@dataclass(frozen=True)
class Field:
    """A number that differs between the names of a run of files."""

    index: int  # among the parts of a name
    word: str  # the letters before it
    letter: str  # the axis that the word names, or "?"
    values: tuple[float, ...]  # one for each file
    is_whole: bool
    is_padded: bool

    @property
    def levels(self) -> list[float]:
        return sorted(set(self.values))

    @property
    def is_counter(self) -> bool:
        """Whether it counts slices or frames, by its looks alone."""
        return self.is_padded or not self.is_whole or len(self.levels) > MOST_CHANNELS

    @property
    def may_be_wavelengths(self) -> bool:
        levels = self.levels
        is_visible = (
            self.is_whole and not self.is_padded and levels[0] >= 300 and levels[-1] <= 1100
        )
        return is_visible and len(levels) > 1 and bool(np.diff(levels).min() >= 5)

    @property
    def is_doubtful(self) -> bool:
        """Whether it may be no count of slices: wavelengths, or several numbers run together."""
        if self.letter != "?" or not self.is_whole:
            return False
        levels = self.levels
        is_sparse = levels[-1] - levels[0] > 4 * len(levels) * np.diff(levels).min()
        return self.may_be_wavelengths or bool(is_sparse)

    def decides(self, other: "Field") -> bool:
        return len(set(zip(self.values, other.values, strict=True))) == len(self.levels)


@dataclass(frozen=True)
class Grid:
    """Files in C order over `shape`."""

    files: list[Path]
    shape: tuple[int, ...]
    letters: str
    gaps: str = ""  # the numbers that are skipped
    step: int = 1  # between the numbers along the last axis
    is_doubtful: bool = False


def natural_key(path: Path) -> tuple[list[str | int], str]:
    """Sort 2 before 10, in any letter case."""
    parts = _DIGITS.split(_plain_name(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def name_pattern(path: Path) -> str:
    """What the files of one numbered run have in common."""
    return _NUMBER.sub("#", _plain_name(path))


def _plain_name(path: Path) -> str:
    suffix = path.suffix.lower()
    return str(path).lower().removesuffix(suffix) + _SAME_SUFFIX.get(suffix, suffix)


def first_few(items: Sequence[str]) -> str:
    more = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more


def fields_of(run: Sequence[Path]) -> list[Field]:
    """The numbers that differ within a run, less those that only repeat what another says."""
    names = [_NUMBER.split(_plain_name(file)) for file in run]
    first, fields, taken = names[0], [], set()
    in_name = (
        len(first) - len(_NUMBER.findall(run[0].name.lower())) * 2
    )  # past the folders' numbers
    for index in reversed(range(1, len(first), 2)):
        texts = [name[index] for name in names]
        word = _WORD.search(first[index - 1])[1]  # type: ignore[index]
        is_whole = all(text.isdecimal() for text in texts)
        is_padded = any(len(text) > 2 and text[0] == "0" for text in texts)
        field = Field(index, word, "?", _values(texts), is_whole, is_padded)
        letter = _letter(field, first[index + 1], bool(_OPERA.search(run[0].name.lower())))
        # Well C01 and column c01 come before the channel.
        if letter not in taken and (index >= in_name or len(field.levels) > 1):
            field = replace(field, letter=letter)
            taken.add(letter)
        if len(field.levels) > 1:
            fields.append(field)
    kept: list[Field] = []
    for field in sorted(fields, key=lambda field: (field.letter == "?", not field.is_whole)):
        # Yokogawa numbers its actions, each of which takes one channel or several.
        repeats = (k.decides(field) and (k.letter == "C" or field.decides(k)) for k in kept)
        if field.letter != "?" or not any(repeats):
            kept.append(field)
    return sorted(kept, key=lambda field: field.index)


def _values(texts: list[str]) -> tuple[float, ...]:
    if all(text.isdecimal() for text in texts):
        return tuple(map(int, texts))
    parts = [text.partition(".") for text in texts]
    if not all(whole.isdecimal() and rest.isdecimal() == bool(dot) for whole, dot, rest in parts):
        ranks = {text: rank for rank, text in enumerate(sorted(set(texts)))}  # times of day
        return tuple(ranks[text] for text in texts)
    # Counting from 1.9 to 1.10 leaves a zero at the end, which no shortened decimal has.
    width = max(len(rest) for _, _, rest in parts)
    if any(len(rest) > 1 and rest[-1] == "0" for _, _, rest in parts):
        return tuple(float(f"{whole}.{rest.zfill(width)}") for whole, _, rest in parts)
    return tuple(map(float, texts))


def _letter(field: Field, text_after: str, is_opera: bool) -> str:
    levels, word = field.levels, field.word
    letter = "Z" if is_opera and word == "p" else _LETTERS.get(word)
    if letter and not (word in ("c", "w") and len(levels) > MOST_CHANNELS):
        return letter
    if not field.may_be_wavelengths:
        return "?"
    steps = np.diff(levels)
    are_lasers = (len(levels) == 2 and steps[0] >= 10) or bool((steps % steps.min()).any())
    return "C" if are_lasers or text_after.lstrip("_ ").startswith("nm") else "?"


def stacks_in(run: list[Path], are_volumes: bool) -> dict[str, list[Path]]:
    """Split a run by the numbers that tell samples, wells or fields apart. Each gets a pattern."""
    fields = fields_of(run)
    unnamed = [field for field in fields if field.letter == "?"]
    letters = {field.letter for field in fields} - {"?"}
    is_plate = bool(re.search(r"f\d+[a-z]\d+", run[0].name.lower()))  # Opera and Yokogawa

    def is_axis(field: Field) -> bool:
        if field is not unnamed[-1] or "Z" in letters or field.word in _PLACES or is_plate:
            return False
        if not field.is_whole:  # sample1.001 to sample2.999 is no run of decimals
            steps = np.diff(field.levels)
            return bool(steps.max() < 10 * np.median(steps))
        if letters:
            return field.is_counter and len(field.word) != 1
        return field.is_counter or not (field.word in _SUBJECTS or (are_volumes and field.word))

    apart = [field for field in unnamed if not is_axis(field)]
    groups = defaultdict(list)
    for number, file in enumerate(run):
        groups[tuple(field.values[number] for field in apart)].append(file)
    return {pattern_of(groups[key]): groups[key] for key in sorted(groups)}


def pattern_of(files: list[Path]) -> str:
    """The files' name, with * for each number that differs."""
    columns = zip(*(_DIGITS.split(file.name) for file in files), strict=False)
    return "".join(
        "*" if index % 2 and len(set(column)) > 1 else column[0]
        for index, column in enumerate(columns)
    )


def grid_of(files: list[Path]) -> Grid:
    """The axes that the numbers in the names give. Every combination must have its one file."""
    fields = fields_of(files)
    places: dict[tuple[float, ...], Path] = {}
    for number, file in enumerate(files):
        if (twin := places.setdefault(tuple(f.values[number] for f in fields), file)) is not file:
            raise GpumsError(f"{twin} and {file.name} have the same slice number")
    shape, letters = tuple(len(f.levels) for f in fields), "".join(f.letter for f in fields)
    if math.prod(shape) != len(files):
        absent = next(p for p in itertools.product(*(f.levels for f in fields)) if p not in places)
        which = " and ".join(f"{f.word}{n:g}" for f, n in zip(fields, absent, strict=True))
        raise GpumsError(
            f"{files[0].parent} is missing files, such as that for {which}: the numbers in their "
            f"names make {shape_text(shape)}, and there are {len(files)}. Restore them, or give a "
            "pattern that matches a full set"
        )
    counted = [field.levels for field in fields if field.is_whole and field.letter != "C"]
    gaps = first_few([gap for levels in counted for gap in _gaps(levels)])
    step = int(np.diff(counted[-1]).min()) if counted else 1
    ordered = [places[place] for place in sorted(places)]
    return Grid(ordered, shape, letters, gaps, step, any(field.is_doubtful for field in fields))


def _gaps(numbers: list[float]) -> list[str]:
    pairs = list(itertools.pairwise(numbers))
    step = min(after - before for before, after in pairs)
    missing = [(a + step, b - step) for a, b in pairs if b - a >= 2 * step]
    return [str(low) if low == high else f"{low} to {high}" for low, high in missing]
