"""Every dtype, layout and option, by the histogram alone, against one copy of the array."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness import Row, seconds
from benchmarks.levels import segment
from benchmarks.stacks import stack

SHAPE = (75, 900, 1001)


def against_a_copy(job: str, image: np.ndarray, **options: object) -> Row:
    ours = seconds(partial(segment, image, context=False, **options), 0.5)
    return Row(job, ours, "`ndarray.copy`", seconds(partial(image.copy, "K"), 0.3))


def rows() -> Iterator[Row]:
    image = stack("uint16", SHAPE)
    yield against_a_copy("75×900×1001 uint16", image)
    yield against_a_copy("bool", image > 7000)
    for dtype in ("int16", ">u2", "int32", "int64", "float16", "float32", "float64"):
        yield against_a_copy(dtype, image.astype(dtype))
    yield against_a_copy("uint16, Fortran order", np.asfortranarray(image))
    yield against_a_copy("uint16, cropped view", image[:, 10:-10, 10:-10])
    yield against_a_copy("uint16, 90% zeros", image * (np.arange(SHAPE[1]) < 90)[:, None])
    yield against_a_copy("uint16, 3-D mask", image, mask=image % 7 > 0)
    yield against_a_copy("uint16, 2-D mask", image, mask=image[0] % 7 > 0)
    yield against_a_copy("uint16, `ignore_value`", image, ignore_value=2000)
    yield against_a_copy("uint16, `per_axis=0`", image, per_axis=0)
    yield against_a_copy("uint16, `per_axis=-1`", image, per_axis=-1)
    yield against_a_copy('uint16, `boundaries="valleys"`', image, boundaries="valleys")
    for classes in (10, 100):
        yield against_a_copy(f"uint16, {classes} classes", image, n_classes=classes)
    yield against_a_copy("float32, 100 classes", image.astype("f4"), n_classes=100)
