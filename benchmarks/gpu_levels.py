"""Grey levels on the GPU, 4 GB at a time.

A pass is set against the time that moving its bytes takes at the measured copy bandwidth.
"""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import cupy
import cupyx
import numpy as np
from skimage.filters import threshold_multiotsu

import gpums
from benchmarks.harness import Row, seconds
from benchmarks.stacks import stack
from gpums.backend import select_backend
from gpums.backend.types import Cuts, Piece

BYTES = 1 << 32
timed = partial(seconds, budget=0.5, wait=lambda: cupy.cuda.Device().synchronize())


def on_device(dtype: str, zeros: float = 0) -> Any:
    part = stack(dtype, (8, 1024, 1024))
    part *= np.random.default_rng(0).random(part.shape) >= zeros
    return cupy.tile(cupy.asarray(part), (BYTES // part.nbytes, 1, 1))


def by_comparisons(image: Any, thresholds: np.ndarray) -> Any:
    return _two_cuts(image, *thresholds.astype(image.dtype))


_two_cuts = cupy.ElementwiseKernel("T x, T a, T b", "uint8 y", "y = 1 + (x > a) + (x > b)")


def cupy_pipeline(image: Any, by_bincount: bool) -> Any:
    """Histogram in slabs that CUB can index, multi-Otsu on 256 bins, and one labelling kernel."""
    top = float(image.max()) + 1
    slabs = cupy.array_split(image.ravel(), 8)
    if by_bincount:
        width = -(-int(top) // 256)
        counts = sum(cupy.bincount(slab, minlength=256 * width) for slab in slabs)
        counts, top = counts.reshape(256, width).sum(1), 256 * width
    else:
        counts = sum(cupy.histogram(slab, 256, (0, top))[0] for slab in slabs)
    histogram = counts.get() / image.size, np.arange(256) * top / 256
    return by_comparisons(image, threshold_multiotsu(hist=histogram))


def cucim_pipeline(image: Any) -> Any:
    from cucim.skimage.filters import threshold_multiotsu as on_gpu

    return by_comparisons(image, on_gpu(image).get())


def passes(job: str, image: Any) -> Iterator[Row]:
    backend = select_backend("cuda")
    target = cupy.empty_like(image)
    per_byte = timed(partial(cupy.copyto, target, image)) / (2 * image.nbytes)
    del target
    piece = Piece(image.reshape(1, -1), None, None, np.arange(1))
    ours = timed(partial(backend.histogram, piece, None))
    yield Row(f"{job}, histogram", ours, "copy bandwidth", per_byte * image.nbytes, 0.8)
    out = cupy.empty(piece.values.shape, "u1")
    cuts = Cuts(np.array([[80, 170]], image.dtype), np.ones(1, "u1"))
    ours = timed(partial(backend.label, piece, cuts, out))
    yield Row(f"{job}, labels", ours, "copy bandwidth", per_byte * (image.nbytes + out.size), 0.8)


def whole_call(job: str, image: Any) -> Iterator[Row]:
    ours = timed(partial(gpums.segment, image))
    ways = [False] if image.dtype.kind == "f" else [False, True]
    theirs = min(timed(partial(cupy_pipeline, image, way)) for way in ways)
    yield Row(f"{job}, whole call", ours, "best CuPy pipeline", theirs, 2)
    if find_spec("cucim") and image.dtype != "uint16":  # there it takes a bin for each level
        yield Row(f"{job}, whole call", ours, "cuCIM", timed(partial(cucim_pipeline, image)), 2)


def streamed() -> Row:
    image = stack("uint16", (BYTES >> 21, 1024, 1024))
    pinned, target = cupyx.empty_pinned(1 << 28, "u1"), cupy.empty(1 << 28, "u1")
    per_byte = timed(partial(target.set, pinned)) / pinned.nbytes
    ours = timed(partial(gpums.segment, image, device="cuda"))
    return Row("uint16 on the host, whole call", ours, "two uploads", per_byte * 2 * BYTES, 0.8)


def rows() -> Iterator[Row]:
    for dtype in ("uint8", "uint16", "float32"):
        for job, zeros in ((dtype, 0), (f"{dtype}, 90% zeros", 0.9)):
            image = on_device(dtype, zeros)
            yield from passes(job, image)
            yield from whole_call(job, image)
            del image
            cupy.get_default_memory_pool().free_all_blocks()
    yield streamed()
