"""What the user asked of a reader, and how a reader refuses."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from gpums.base.errors import GpumsError

_LISTED_IMAGES = 12
_is_reading = ContextVar("is_reading", default=False)
# These libraries log what they skip. We check for ourselves, and say it once.
_TALKATIVE = ("tifffile", "imagecodecs", "nibabel.global", "liffile")


@dataclass(frozen=True)
class Request:
    """The options that reach a format's reader."""

    image: str | None = None
    shape: str | Sequence[int] | None = None
    dtype: str | None = None
    ignore_value: float | None = None
    as_mask: bool = False
    axis_count: int = 0  # the length of --axes, if it is given
    voxels_only: bool = False  # the calibration is not needed

    def doubts(self, blank: float | None) -> bool:
        """Whether a run of this value, which zero bytes read as, may be damage."""
        return not self.as_mask and blank not in (None, self.ignore_value)

    def choose(
        self, path: Path | str, images: Sequence[tuple[str, Sequence[int]]], hint: str = ""
    ) -> int:
        """The index of the chosen image, from each one's name and shape."""
        names = [name.strip("/") for name, _ in images]
        if not names:
            raise GpumsError(f"{path} holds no image")
        if self.image is None and len(names) == 1:
            return 0
        choice = (self.image or "").strip("/")
        if choice and names.count(choice) == 1:
            return names.index(choice)
        having = [index for index, name in enumerate(names) if choice in name.split()]
        if len(having) == 1 and not choice.isdecimal():
            return having[0]
        # Where images are named by numbers, a position would be mistaken for a name.
        numbered = not any(name.isdecimal() for name in names)
        if numbered and choice.isdecimal() and int(choice) < len(names):
            return int(choice)
        listing = "; ".join(
            f"{f'{index}: ' if numbered else ''}{name} ({shape_text(shape)})".replace("  ", " ")
            for index, (name, shape) in enumerate(images[:_LISTED_IMAGES])
        )
        more = "; ..." if len(names) > _LISTED_IMAGES else ""
        cause = f"has no single image {choice!r}" if choice else f"holds {len(names)} images"
        raise GpumsError(one_line(f"{path} {cause}; choose with --image: {listing}{more}{hint}"))


def shape_text(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))


def one_line(text: object) -> str:
    """Text from a file or a library, safe to print on one line of a terminal."""
    return " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not _is_reading.get()


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turn whatever a decoder raises into one line that names the file."""
    for library in () if _is_reading.get() else _TALKATIVE:
        logging.getLogger(library).addFilter(_is_not_ours)
    token = _is_reading.set(True)
    try:
        yield
    except GpumsError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or one_line(error) or type(error).__name__
        name = getattr(error, "filename", None) or path
        hint = "" if isinstance(error, OSError | MemoryError) else "damaged or unsupported: "
        raise GpumsError(f"cannot read {name}: {hint}{cause[:300]}") from error
    finally:
        _is_reading.reset(token)


def require_bytes(path: Path, claimed: int, *, expansion: int = 1) -> None:
    """Refuse a header that claims more than its file can hold, before any allocation.

    `expansion` is the most that the file's compression can shrink data by.
    """
    size = path.stat().st_size
    if claimed > size * expansion:
        raise GpumsError(
            f"{path} is truncated or its header is wrong: "
            f"it claims {claimed:,} bytes, and the file has {size:,}"
        )
