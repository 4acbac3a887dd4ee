"""Dask, Zarr and memory-mapped input."""

import tracemalloc

import dask
import numpy as np
import pytest
from dask.callbacks import Callback
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import minimum_filter

import gpums
from gpums.blocks import lazy
from gpums.blocks.boxes import Input, relative
from gpums.blocks.runner import Blocks
from tests.images import three_phases

da = pytest.importorskip("dask.array")
zarr = pytest.importorskip("zarr")

IMAGE, TRUTH = three_phases()
NOISY = IMAGE + np.random.default_rng(0).normal(0, 7, IMAGE.shape)


@settings(max_examples=25)
@given(
    chunks=st.tuples(st.integers(2, 6), st.integers(11, 40), st.integers(17, 50)),
    dtype=st.sampled_from(["i2", "i8", "f4", ">f8"]),
    per_axis=st.sampled_from([None, 0, (2, 0)]),
    mask=st.sampled_from([None, np.arange(50) > 4, da.from_array(IMAGE != 60, 25)]),
)
def test_labels_do_not_depend_on_chunking(chunks, dtype, per_axis, mask):
    image = (NOISY * (10**9 if dtype == "i8" else 1)).astype(dtype)
    whole = gpums.segment(image, 3, per_axis=per_axis, mask=mask)
    lazy = gpums.segment(da.from_array(image, chunks), 3, per_axis=per_axis, mask=mask)
    assert isinstance(lazy.labels, da.Array)
    assert lazy.model.to_dict() == whole.model.to_dict()
    np.testing.assert_array_equal(lazy.labels, whole.labels)


def test_blocks_choose_their_device(device):
    labels = gpums.segment(da.from_array(IMAGE, (4, 25, 50)), device=device).labels
    np.testing.assert_array_equal(labels, TRUTH)


@pytest.mark.parametrize("named", [{}, {"axes": "ZYX"}])
def test_a_masked_dask_array_keeps_its_mask(named):
    image = da.ma.masked_where(da.from_array(TRUTH == 3, 25), da.from_array(IMAGE, 25))
    result = gpums.segment(image, mask=np.broadcast_to(np.arange(50) > 4, (40, 50)), **named)
    expected = TRUTH % 3 * (np.arange(50) > 4)
    np.testing.assert_array_equal(result.labels, expected)
    assert result.table()["voxels"].tolist() == np.bincount(expected.ravel())[1:].tolist()
    np.testing.assert_array_equal(result.model.apply(image), TRUTH % 3)


def test_masked_blocks_that_dask_takes_for_plain_ones_are_refused():
    image = da.from_array(IMAGE, 25)
    image = image.map_blocks(np.ma.masked_greater, IMAGE[TRUTH == 2].max(), meta=IMAGE[:0, :0, :0])
    with pytest.raises(gpums.GpumsError, match=r"ma\.masked_array"):
        gpums.segment(image)
    np.testing.assert_array_equal(gpums.segment(da.ma.masked_array(image)).labels, TRUTH % 3)


@pytest.mark.parametrize("named", [{}, {"axes": "ZYX"}])
@pytest.mark.parametrize("lazy", [np.asanyarray, da.from_array])
@pytest.mark.parametrize(
    "mask", [np.where(TRUTH == 3, np.nan, 0.5), np.ma.masked_equal(TRUTH, 3)], ids=["NaN", "masked"]
)
def test_nan_and_masked_entries_of_a_mask_are_outside(mask, lazy, named):
    for image in (IMAGE, lazy(IMAGE)):
        labels = gpums.segment(image, mask=lazy(mask), **named).labels
        np.testing.assert_array_equal(labels, TRUTH % 3)


def test_empty_chunks():
    image = da.from_array(IMAGE, ((2, 0, 4), (40,), (50,)))
    np.testing.assert_array_equal(gpums.segment(image).labels, TRUTH)


def test_chunks_of_unknown_size_are_refused():
    image = da.from_array(IMAGE)
    with pytest.raises(gpums.GpumsError, match="compute_chunk_sizes"):
        gpums.segment(image[image > 0])


def test_zarr(tmp_path):
    stored = zarr.create_array(tmp_path / "a.zarr", data=IMAGE, chunks=(2, 16, 16))
    labels = gpums.segment(stored).labels
    assert isinstance(labels, da.Array)
    np.testing.assert_array_equal(labels, TRUTH)


def test_a_memory_map_is_never_loaded_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("gpums.blocks.lazy.BLOCK_BYTES", 1 << 20)
    np.save(tmp_path / "a.npy", np.tile(IMAGE, (8000, 1, 1)))
    image = np.load(tmp_path / "a.npy", mmap_mode="r")
    gpums.segment(image).labels.max().compute()
    tracemalloc.start()
    result = gpums.segment(image)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.nbytes / 2
    np.testing.assert_array_equal(result.labels[-6:], TRUTH)


def test_counts_past_32_bits():
    block = np.zeros((1, 1 << 25), "u1")
    block[0, ::1024] = 200
    image = da.broadcast_to(da.from_array(block, -1), (130, 1 << 25), chunks=block.shape)
    counts = gpums.fit(image).counts
    assert counts.tolist() == [130 * (2**25 - 2**15), 130 * 2**15]
    assert counts[0] > 2**32


def test_applying_to_lazy_data_far_outside_the_range_warns():
    with pytest.warns(gpums.GpumsWarning, match="far outside"):
        gpums.fit(IMAGE).apply(da.from_array(IMAGE * 100.0, 20))


def test_few_chunks_wait_for_their_halos(monkeypatch):
    monkeypatch.setattr(lazy, "_WAITING_BYTES", 2 * 16**3)
    values = np.random.default_rng(0).integers(256, size=(96, 96, 96), dtype="u1")
    array = da.from_array(Stored(values), 16, meta=values[:0], name=False)
    held, found = [], np.zeros_like(values)

    def note_memory(key, result, graph, state, worker):
        held.append(sum(getattr(each, "nbytes", 0) for each in state["cache"].values()))

    def darkest(backend, box, part):
        return minimum_filter(part.values, 3)[relative(box, part.box)]

    with Callback(posttask=note_memory), dask.config.set(num_workers=1):
        Blocks([Input(array, (1, 1, 1))], block_shape=(8, 16, 16)).each(darkest, found.__setitem__)
    np.testing.assert_array_equal(found, minimum_filter(values, 3))
    assert max(held) < 12 * 16**3  # a layer has 36 chunks


class Stored:
    def __init__(self, values):
        self.values, self.shape, self.dtype, self.ndim = values, values.shape, values.dtype, 3

    def __getitem__(self, box):
        return self.values[box].copy()
