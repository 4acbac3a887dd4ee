"""What the microscope makers' formats share: named dimensions, read one frame at a time."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from gpums.base.arrays import Box
from gpums.io.image import AXES, Image
from gpums.io.readers.request import one_line
from gpums.io.readers.source import Source, extent

Place = dict[str, int]  # an index along each of some dimensions
ReadFrames = Callable[[Sequence[Place], Box], Iterable[np.ndarray]]  # the box of each frame


def separate_images(sizes: Mapping[str, int], words: Mapping[str, str]) -> dict[str, Place]:
    """A name for each index along the dimensions that are no axis of ours, such as positions."""
    others = [name for name in sizes if name not in AXES and sizes[name] > 1]
    indices = itertools.product(*(range(sizes[name]) for name in others))
    places = [dict(zip(others, index, strict=True)) for index in indices]
    return {" ".join(f"{words.get(d, d)} {n}" for d, n in place.items()): place for place in places}


def own_sizes(sizes: Mapping[str, int]) -> dict[str, int]:
    return {name: n for name, n in sizes.items() if name in "YX" or (name in AXES and n > 1)}


def framed_image(
    path: Path,
    sizes: Mapping[str, int],
    grain: Sequence[int],
    dtype: np.dtype,
    read_frames: ReadFrames,
    microns: Mapping[str, float],
    channel_names: Iterable[object],
) -> Image:
    """An image of `sizes`, whose last axes make a frame that can be read in parts of `grain`."""
    axes, lead = "".join(sizes), len(sizes) - len(grain)
    read = partial(_read, axes[:lead], read_frames, dtype)
    names = tuple(one_line(name or "") for name in channel_names)
    return Image(
        Source(str(path), tuple(sizes.values()), dtype, (1,) * lead + tuple(grain), read),
        axes,
        spacing={axis: float(f"{step:.12g}") for axis, step in microns.items()},
        units=dict.fromkeys(microns, "micrometer"),
        channel_names=names if all(names) and len(set(names)) == sizes.get("C") else (),
    )


def _read(lead: str, read_frames: ReadFrames, dtype: np.dtype, box: Box) -> np.ndarray:
    block, within = np.empty(extent(box), dtype), box[len(lead) :]
    indices = itertools.product(*(range(part.start, part.stop) for part in box[: len(lead)]))
    frames = read_frames([dict(zip(lead, index, strict=True)) for index in indices], within)
    for out, frame in zip(block.reshape(-1, *extent(within)), frames, strict=True):
        out[...] = frame
    return block
