"""Histograms of whole images, against the voxels themselves."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpums
from gpums.backend import to_host
from gpums.blocks.voxels import Voxels
from gpums.stages.grey.count import summarise
from tests.images import three_phases

IMAGE, TRUTH = three_phases()
EVERY_FLOAT16 = np.arange(1 << 16, dtype="u2").view("f2").reshape(256, 256)
EVERY_FLOAT16.view("u2")[np.isnan(EVERY_FLOAT16)] |= 0x200  # NumPy warns of signalling NaNs


def assert_counts(histogram, values):
    low, high, counts = histogram
    values = np.sort(values, None)
    assert (high[:-1] < low[1:]).all() and counts.sum() == len(values)
    inside = values.searchsorted(high, "right") - values.searchsorted(low)
    np.testing.assert_array_equal(counts, inside)


@given(
    dtype=st.sampled_from(["u4", "i4", "u8", "i8", "f4", "f8"]),
    rows=st.lists(st.tuples(st.floats(0, 1), st.floats(-1, 1)), min_size=2, max_size=4),
)
def test_each_fit_is_counted_in_its_own_range(dtype, rows):
    bits = 8 * np.dtype(dtype).itemsize - 2
    image = np.array(
        [
            IMAGE[0] / 128 * 2 ** (width * bits) + np.sign(start) * 2 ** abs(start * bits)
            for width, start in rows
        ]
    )
    image = (np.abs(image) if dtype[0] == "u" else image).astype(dtype)
    for histogram, values in zip(summarise([Voxels(image, fit_axes=(0,))]), image, strict=True):
        assert_counts(histogram, values)


@pytest.mark.parametrize("dtype", ["u4", "i4", "u8", "i8", "f4"])
def test_channels_of_very_different_range(device, dtype):
    image = IMAGE.astype(dtype)
    channels = np.stack([image, image * 100_000, image + 10_000_000, image * 0])
    labels = gpums.segment(channels, independent_axis=0, context=False, device=device).labels
    np.testing.assert_array_equal(labels, [TRUTH, TRUTH, TRUTH, TRUTH > 0])


@pytest.mark.parametrize("ignore", [None, 0, -1.5])
@pytest.mark.parametrize(
    "layout",
    [np.asarray, lambda a: a.astype(">f2"), lambda a: a.T[::-1], lambda a: da.from_array(a, 100)],
)
def test_every_float16_is_counted_and_labelled(device, layout, ignore):
    image = layout(EVERY_FLOAT16)
    exact = np.asarray(image).astype(float)
    usable = np.isfinite(exact) & (exact != ignore)
    stored = None if ignore is None else np.float32(ignore)
    (histogram,) = summarise([Voxels(image, ignore=stored, device=device)])
    assert_counts(histogram, exact[usable])

    thresholds = [-1e9, -2.0001, -1e-9, 0, 1e-9, 3, 65503, 1e9]
    result = gpums.segment(
        image, thresholds=thresholds, ignore_value=ignore, context=False, device=device
    )
    expected = usable * (1 + (exact[..., None] > thresholds).sum(-1))
    np.testing.assert_array_equal(to_host(result.labels), expected)
