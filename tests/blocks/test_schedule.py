"""Block-wise passes on the local schedulers."""

import weakref

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpums
from gpums.io.image import Image
from gpums.io.labels import Labels, for_each_block
from tests.cli.support import phantom


@pytest.mark.parametrize("scheduler", ["threads", "sync"])
def test_outcomes_do_not_pile_up(scheduler):
    seen, most_alive = {}, 0

    def receive(start, outcome):
        nonlocal most_alive
        seen[start] = weakref.ref(outcome)
        most_alive = max(most_alive, sum(ref() is not None for ref in seen.values()))

    with dask.config.set(scheduler=scheduler, num_workers=2):
        for_each_block(
            da.ones(600, chunks=2), (2,), lambda block, start: block + 1, receive, skip={(4,)}
        )
    assert sorted(seen) == [(start,) for start in range(0, 600, 2) if start != 4]
    assert most_alive < 20


def test_blocks_on_a_gpu_stay_there(cuda):
    image, truth = phantom((4, 16, 16))
    blocks = da.from_array(image, (2, 16, 16))
    on_gpu = blocks.map_blocks(cuda.asarray, meta=cuda.empty((0, 0, 0), np.uint8))
    labels = gpums.segment(on_gpu).labels
    assert isinstance(labels._meta, cuda.ndarray)
    found = labels.map_blocks(lambda block: block.get(), meta=blocks._meta)
    assert_array_equal(found.compute(), truth)


def test_counts_pass_32_bits():
    counts = np.zeros(2, np.int64)
    data = np.ones((2, 4), np.uint8)
    labels = Labels(data, "YX", Image(data, "YX"), 1, counts=counts)
    labels.each_block((1, 4), lambda *_: None, None, done={(0, 0): [[[], [0, 2**32 - 1]]]})
    assert counts.tolist() == [0, 2**32 + 3]
