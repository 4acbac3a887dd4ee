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
from gpums.backend.types import Cuts, Piece, Windows

BYTES = 1 << 32
SIDE = 1024
timed = partial(seconds, budget=0.5, wait=lambda: cupy.cuda.Device().synchronize())
segment = partial(gpums.segment, context=False)


def on_device(dtype: str, zeros: float = 0) -> Any:
    part = stack(dtype, (8, SIDE, SIDE))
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
    if image.dtype.kind == "f":
        ends = np.float32([[0], [16383]])
        ours = timed(partial(backend.histogram, piece, Windows(*ends, np.int32([0]), 1 << 14)))
        yield Row(f"{job}, finer bins", ours, "copy bandwidth", per_byte * image.nbytes, 0.8)
    out = cupy.empty(piece.values.shape, "u1")
    for count in (2, 15, 200):
        values = np.linspace(0, float(image[0].max()), count + 2)[None, 1:-1].astype(image.dtype)
        ours = timed(partial(backend.label, piece, Cuts(values, np.ones(1, "u1")), out))
        floor = per_byte * (image.nbytes + out.size)
        yield Row(f"{job}, labels by {count} cuts", ours, "copy bandwidth", floor, 0.8)


def whole_call(job: str, image: Any) -> Iterator[Row]:
    # The stack repeats its first eight slices, and so must its labels.
    result, part = segment(image), image[:8].get()
    expected = cupy.asarray(result.model.apply(part, device="cpu"))
    assert (result.labels.reshape(-1, *part.shape) == expected).all()
    counts = np.bincount(expected.get().ravel())[1:] * (len(image) // 8)
    np.testing.assert_array_equal(result.model.counts, counts)
    del result
    ours = timed(partial(segment, image))
    yield Row(f"{job}, with context", timed(partial(gpums.segment, image)), "without", ours)
    ways = [False] if image.dtype.kind == "f" else [False, True]
    theirs = min(timed(partial(cupy_pipeline, image, way)) for way in ways)
    yield Row(f"{job}, whole call", ours, "best CuPy pipeline", theirs, 2)
    if find_spec("cucim") and image.dtype != "uint16":  # there it takes a bin for each level
        yield Row(f"{job}, whole call", ours, "cuCIM", timed(partial(cucim_pipeline, image)), 2)


def streamed() -> Row:
    image = stack("uint16", (BYTES // (2 * SIDE**2), SIDE, SIDE))
    pinned, target = cupyx.empty_pinned(BYTES // 16, "u1"), cupy.empty(BYTES // 16, "u1")
    per_byte = timed(partial(target.set, pinned)) / pinned.nbytes
    ours = timed(partial(segment, image, device="cuda"))
    return Row("uint16 on the host, whole call", ours, "two uploads", per_byte * 2 * BYTES, 0.8)


def host_time() -> Iterator[Row]:
    """So few voxels leave only the time of the host and the round trips."""
    for dtype in ("uint8", "uint16", "float32"):
        image = cupy.asarray(stack(dtype, (1, 512, 512)))
        yield Row(f"512² {dtype}, whole call", timed(partial(segment, image)), "limit", 0.003, 1)


def rows() -> Iterator[Row]:
    yield from host_time()
    for dtype in ("uint8", "uint16", "float32"):
        for job, zeros in ((dtype, 0), (f"{dtype}, 90% zeros", 0.9)):
            image = on_device(dtype, zeros)
            yield from passes(job, image)
            yield from whole_call(job, image)
            del image
            cupy.get_default_memory_pool().free_all_blocks()
    yield streamed()
