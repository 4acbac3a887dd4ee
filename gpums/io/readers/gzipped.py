"""Seeking in a gzip stream, so that a large .nii.gz or .map.gz is read block by block."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

GZIP_MAGIC = b"\x1f\x8b"
DEFLATE_EXPANSION = 1032
CHECKPOINT_BYTES = 8 << 20
_STEP_BYTES = 1 << 18
_GZIP_WINDOW = 16 + zlib.MAX_WBITS


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == GZIP_MAGIC


def read_start(path: Path, count: int) -> bytes:
    """The first bytes of a file that may be gzipped."""
    with (gzip.open if is_gzipped(path) else open)(path, "rb") as file:
        return bytes(file.read(count))


class GzipIndex:
    """The inflater's state at intervals, noted by whichever thread passes first.

    Without it every block would inflate the file from its start. `end` is where the voxels end.
    """

    def __init__(self, path: Path, end: int) -> None:
        self.path, self.end = path, end
        # By interval: the position in the inflated data, that in the file, and the state.
        self.checkpoints: dict[int, tuple[int, int, Any]] = {
            0: (0, 0, zlib.decompressobj(_GZIP_WINDOW))
        }

    def __reduce__(self) -> tuple[type, tuple[Path, int]]:
        return GzipIndex, (self.path, self.end)  # zlib's state cannot be pickled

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
