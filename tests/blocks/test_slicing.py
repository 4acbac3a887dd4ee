from functools import partial

import dask.array as da
import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import basic_indices
from scipy import ndimage

from gpums.blocks.boxes import Input, relative
from gpums.blocks.runner import Blocks
from gpums.blocks.slicing import Sliceable, box_of, in_blocks

IMAGE = np.random.default_rng(0).integers(0, 999, (24, 20, 22))


def dilated(array, seen):
    def tile(backend, box, part):
        seen.append(box)
        return ndimage.maximum_filter(part.values, 3)[relative(box, part.box)]

    return Blocks([Input(array, (1, 1, 1))]).map(tile, array.dtype)


def dilated_twice(seen):
    result = dilated(dilated(da.from_array(IMAGE, (12, 7, 22)), seen), seen)
    return Sliceable.of(result, partial(box_of, result))


@given(basic_indices(IMAGE.shape, allow_newaxis=True))
def test_any_index_gives_what_the_whole_has_there(index):
    whole = ndimage.maximum_filter(IMAGE, 5)
    np.testing.assert_array_equal(np.asarray(dilated_twice([])[index]), whole[index], strict=True)


def test_a_plane_costs_the_plane_and_its_halo():
    seen = []
    dilated_twice(seen)[11].compute()
    assert [box[0] for box in seen] == [slice(10, 13), slice(11, 12)]


def test_an_array_in_memory_is_not_copied():
    image = np.zeros((4, 5))
    blocks = in_blocks(image)
    image[1] = 7
    assert blocks.sum().compute() == 35
