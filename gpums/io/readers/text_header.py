"""Headers and logs that are lines of "key = value", as instruments write and people edit them."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from gpums.base.errors import GpumsError
from gpums.io.readers.request import one_line

_MOST_BYTES = 1 << 20


def header_lines(path: Path) -> Iterator[tuple[str, str, str, int]]:
    """Each line's section, key and value, and the offset of the line that follows it.

    Sections and keys are in lower case. A section is its {block} and its [name], if any.
    """
    with path.open("rb") as file:
        lines = file.read(_MOST_BYTES).splitlines(keepends=True)
    block, section, end = "", "", 0
    for raw in lines:
        end += len(raw)
        line = raw.decode("utf-8-sig", "replace").strip()
        key, equals, value = line.partition("=")
        if line.startswith("{"):
            block = section = line.lower()
        elif line.startswith("["):
            section = block + line.lower()
        elif equals and not line.startswith(("#", ";")):
            yield section, " ".join(key.lower().split()), value.strip().strip('"'), end


def numbers(path: Path, key: str, text: str, count: int) -> list[float]:
    """`count` numbers apart by spaces, each with a decimal point or a decimal comma."""
    words = [word.rstrip(",") for word in re.split("[#;]", text)[0].split()]
    if len(words) != count or not all(
        re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", word, re.I) for word in words
    ):
        expected = f"{count} numbers apart by spaces" if count > 1 else "a number"
        raise GpumsError(f"{path}: {key} should be {expected}, and is {one_line(text)[:80]!r}")
    return [float(word.replace(",", ".")) for word in words]


def lengths(path: Path, key: str, text: str, count: int) -> tuple[int, ...]:
    """`count` positive whole numbers."""
    values = numbers(path, key, text, count)
    if not all(value.is_integer() and value > 0 for value in values):
        raise GpumsError(f"{path}: {key} should be whole and positive, and is {one_line(text)!r}")
    return tuple(map(int, values))


def data_file(header: Path, name: str) -> Path:
    """The file that a header names. A folder on the machine that wrote it may be left off."""
    for path in (header.parent / name, header.parent / PureWindowsPath(name).name):
        if path.is_file():
            return path
    raise GpumsError(f"{header} needs {one_line(name)}, which is missing")


def refuse_spare_bytes(header: Path, voxels: Path, end: int, row: int) -> None:
    """Refuse a file that goes on for a row or more past `end`: its header has the wrong shape."""
    if (size := voxels.stat().st_size) - end >= max(row, 3):
        raise GpumsError(
            f"{header} describes {end:,} bytes, and {voxels.name} has {size:,}: "
            "check the header's shape, type and offset"
        )
