"""Layouts and types that have a faster way of their own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import gpums
from gpums.backend import select_backend
from gpums.backend.cpu import device as cpu_device
from gpums.backend.cuda import device as cuda_device
from gpums.blocks.voxels import usable
from tests.images import three_phases


@pytest.fixture(autouse=True)
def compiled_loops(monkeypatch):
    monkeypatch.setattr(cpu_device, "repays_numba", lambda _: True)


@given(
    dtype=st.sampled_from(["?", "u1", ">i2", "f4", "f8"]),
    shape=st.tuples(st.integers(1, 40), st.integers(1, 40), st.integers(2, 70)),
    index=st.sampled_from([..., np.s_[::-1, ::-1], np.s_[:, ::2], np.s_[..., 1:], np.s_[..., ::2]]),
)
def test_a_transposed_array_is_copied_value_for_value(dtype, shape, index):
    values = np.random.default_rng(0).integers(-99, 99, shape).astype(dtype)
    view = values[index].transpose(2, 0, 1)
    copy = select_backend("cpu").asarray(view)
    assert copy.flags.c_contiguous
    assert_array_equal(copy, view)


@pytest.mark.parametrize("per_axis", [2, (0, 2)])
@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_strips_of_the_last_axis_give_the_fits_of_whole_slices(
    monkeypatch, device, dtype, per_axis
):
    image = three_phases((2, 300, 19))[0].astype(dtype)
    mask = np.arange(300)[:, None] > 9
    slices = image.transpose(2, 0, 1).copy().transpose(1, 2, 0)
    expected = gpums.segment(slices, 3, per_axis=per_axis, mask=mask, context=False)
    monkeypatch.setattr("gpums.blocks.runner._STRIP_VOXELS", 128)
    monkeypatch.setattr(cpu_device, "_COPY_BYTES", 700)
    monkeypatch.setattr(cuda_device, "_STAGING_BYTES", 700)
    found = gpums.segment(image, 3, per_axis=per_axis, mask=mask, context=False, device=device)
    assert found.model.to_dict() == expected.model.to_dict()
    assert_array_equal(found.labels, expected.labels)


def test_every_finite_float16_is_usable():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert_array_equal(usable(np, halves, None, None, ()), np.isfinite(halves))
