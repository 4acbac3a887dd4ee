"""Seeking in a gzip stream, so that a large .nii.gz or .map.gz is read block by block."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np

GZIP_MAGIC = b"\x1f\x8b"
DEFLATE_EXPANSION = 1032
CHECKPOINT_BYTES = 8 << 20
_STEP_BYTES = 1 << 18
_GZIP_WINDOW = 32 + zlib.MAX_WBITS  # accepts zlib's header too


def gzip_start(path: Path) -> int | None:
    """Where a gzipped file's stream starts, which is 0; None for another file."""
    with path.open("rb") as file:
        return 0 if file.read(2) == GZIP_MAGIC else None


def partner(path: Path, suffix: str) -> Path:
    """The file of the same name with another suffix. Either of the two may be gzipped."""
    is_zipped = path.suffix.lower() == ".gz"
    plain = path.with_suffix("") if is_zipped else path
    plain = plain.with_suffix(suffix.upper() if plain.suffix.isupper() else suffix)
    choices = [plain, plain.with_name(plain.name + ".gz")][:: -1 if is_zipped else 1]
    return next(filter(Path.exists, choices), choices[0])


def read_start(path: Path, count: int) -> bytes:
    """The first bytes of a file that may be gzipped."""
    with (open if gzip_start(path) is None else gzip.open)(path, "rb") as file:
        return bytes(file.read(count))


class _Inflater(Protocol):
    """What `zlib.decompressobj` returns."""

    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    @property
    def unconsumed_tail(self) -> bytes: ...
    def copy(self) -> _Inflater: ...
    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...


class GzipIndex:
    """The inflater's state at intervals, noted by whichever thread passes first.

    Without it every block would inflate the file from its start. The stream begins at the byte
    `start`, and the voxels end at the inflated byte `end`.
    """

    def __init__(self, path: Path, start: int, end: int) -> None:
        self.path, self.start, self.end = path, start, end
        # By interval: the position in the inflated data, that in the file, and the state.
        self.checkpoints: dict[int, tuple[int, int, _Inflater]] = {
            0: (0, start, zlib.decompressobj(_GZIP_WINDOW))
        }

    def __reduce__(self) -> tuple[type, tuple[Path, int, int]]:
        return GzipIndex, (self.path, self.start, self.end)  # zlib's state cannot be pickled

    @contextmanager
    def open(self) -> Iterator[_Cursor]:
        with self.path.open("rb") as file:
            cursor = _Cursor(self, file)
            yield cursor
            # The checksum follows the last voxel.
            while cursor.position >= self.end and not cursor.inflater.eof:
                cursor.inflate(_STEP_BYTES)


class _Cursor:
    def __init__(self, index: GzipIndex, file: BinaryIO) -> None:
        self.checkpoints, self.file = index.checkpoints, file
        self._resume(0)

    def _resume(self, interval: int) -> None:
        self.position, file_position, inflater = self.checkpoints[interval]
        self.inflater, self.pending = inflater.copy(), b""
        self.file.seek(file_position)

    def seek(self, target: int) -> None:
        interval = min(target // CHECKPOINT_BYTES, len(self.checkpoints) - 1)
        if not interval * CHECKPOINT_BYTES <= self.position <= target:
            self._resume(interval)
        while self.position < target:
            self.inflate(target - self.position)

    def readinto(self, out: np.ndarray) -> int:
        done = 0
        while done < out.size:
            piece = np.frombuffer(self.inflate(out.size - done), np.uint8)
            out[done : done + piece.size] = piece
            done += piece.size
        return done

    def inflate(self, limit: int) -> bytes:
        """Up to `limit` further bytes, stopping at each checkpoint."""
        if self.inflater.eof:  # bgzip and others write many members
            self.inflater = zlib.decompressobj(_GZIP_WINDOW)
        data = self.pending or self.file.read(_STEP_BYTES)
        if not data:
            raise OSError("the file is truncated")
        room = CHECKPOINT_BYTES - self.position % CHECKPOINT_BYTES
        piece: bytes = self.inflater.decompress(data, min(limit, room))
        self.position += len(piece)
        ended = self.inflater.eof
        self.pending = self.inflater.unused_data if ended else self.inflater.unconsumed_tail
        if len(piece) == room:
            state = zlib.decompressobj(_GZIP_WINDOW) if ended else self.inflater.copy()
            checkpoint = (self.position, self.file.tell() - len(self.pending), state)
            self.checkpoints.setdefault(self.position // CHECKPOINT_BYTES, checkpoint)
        return piece
