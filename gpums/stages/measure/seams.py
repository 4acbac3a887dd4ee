"""The faces of two neighbouring blocks in; out, the pairs of their pieces that touch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpums.backend import to_host
from gpums.backend.runs import Runs, neighbours
from gpums.base.arrays import Box, MemoryArray, Shape

Seam = tuple[Shape, Shape]  # where it starts, and the step across it: the same from both sides


class Face(NamedTuple):
    """The runs on one side of a seam, in rows with a gap between them so that none wraps round."""

    starts: np.ndarray
    stops: np.ndarray
    pieces: np.ndarray
    width: int
    spare: int  # along how many of the face's axes a neighbour may lie to one side

    @classmethod
    def of(cls, runs: Runs, pieces: MemoryArray, spare: int) -> "Face":
        starts, stops = to_host(runs.starts), to_host(runs.stops)
        gaps = starts // runs.shape[-1] * 2
        return cls(starts + gaps, stops + gaps, to_host(pieces), runs.shape[-1] + 2, spare)


def seams_of(box: Box, shape: Shape, connectivity: int) -> Iterator[tuple[Seam, Shape]]:
    """A block's seams with its neighbours in the frame, each with the step that leads there."""
    for step in map(tuple, neighbours(connectivity, shape[2:]).tolist()):
        pairs = list(zip(box, (0, 0, *step), strict=True))
        at = tuple(part.stop if way > 0 else part.start for part, way in pairs)
        if all(not way or 0 < a < n for (_, way), a, n in zip(pairs, at, shape, strict=True)):
            yield (at, max(step, tuple(-way for way in step))), step


def touching(one: Face, other: Face) -> np.ndarray:
    """Each distinct pair of a piece of `one` and a piece of `other`."""
    keys = []
    for down in (-1, 0, 1) if one.spare else (0,):
        shift, slack = down * one.width, min(one.spare - abs(down), 1)
        first = other.stops.searchsorted(one.starts + (shift - slack), "right")
        counts = other.starts.searchsorted(one.stops + (shift + slack)) - first
        theirs = np.arange(counts.sum()) + np.repeat(first + counts - counts.cumsum(), counts)
        keys.append(np.repeat(one.pieces.astype(np.int64), counts) << 32 | other.pieces[theirs])
    ordered = np.sort(np.concatenate(keys))
    return np.stack(np.divmod(ordered[np.diff(ordered, prepend=-1) > 0], 1 << 32), 1)
