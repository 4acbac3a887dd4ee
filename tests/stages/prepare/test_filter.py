"""`mean_shift_filter` against a literal evaluation, on both backends."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpums import GpumsError, mean_shift_filter
from gpums.stages.prepare.noise import noise_level
from tests.stages.prepare.phantoms import blobs, noisy


def literal(image, radius, bandwidth, max_iter, spacing=None, mask=True):
    """One voxel at a time, over every voxel. The last axis of `image` holds the channels."""
    shape = image.shape[:-1]
    spacing = np.array(spacing or [1] * len(shape))
    usable = np.isfinite(image).all(-1) & mask
    places, values = np.argwhere(usable), image[usable].astype(float)
    reach, result = np.floor(radius / spacing), image.astype(float)
    for home, value in zip(places, values, strict=True):
        place = home
        for _ in range(max_iter):
            near = (((places - place) * spacing) ** 2).sum(1) <= radius**2
            near &= (((values - value) / bandwidth) ** 2).sum(1) <= 1
            if not near.any():
                break
            step = values[near].mean(0) - value
            goal = np.clip(
                place + np.rint((places[near] - place).mean(0)), home - reach, home + reach
            )
            settled = (goal == place).all() and np.linalg.norm(step / bandwidth) <= 0.01
            place, value = goal, value + step
            if settled:
                break
        result[tuple(home)] = value
    return result


def scene(shape, channels=1, seed=0):
    phases = blobs(shape, 2, [0.4, 0.7], seed)[..., None] * (30.0 + np.arange(channels))
    return noisy(phases + 40, 8, seed)


@pytest.mark.parametrize(
    ("shape", "channels", "radius", "spacing"),
    [
        ((90,), 1, 20, None),
        ((13, 37), 1, 2.5, None),
        ((20, 21), 3, 9, None),
        ((9, 11), 2, 1, None),
        ((9, 11), 4, 2, (0.5, 1)),
        ((9, 11), 7, 3, None),
        ((7, 10, 35), 1, 2, None),
        ((6, 9, 10), 3, 3, (2, 1, 1.5)),
        ((4, 9, 10), 1, 2, (5, 1, 1)),
        ((5, 6, 7), 1, 7, None),  # too wide for shared memory
        ((4, 5, 6), 5, 5, None),
        ((3, 20), 1, 2, (1e-9, 1)),
        ((5, 5), 1200, 1, None),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_equals_the_literal_filter(device, shape, channels, radius, spacing, dtype):
    image, bandwidth = scene(shape, channels).astype(dtype), 20 * channels**0.5
    options = {"channel_axis": -1, "max_iter": 6, "spacing": spacing, "device": device}
    found = mean_shift_filter(image, radius, bandwidth, **options)
    expected = literal(image, radius, bandwidth, 6, spacing)
    assert found.dtype == dtype
    assert np.abs(expected - image).mean() > 2
    # In float32, rounding may put a neighbour on the other side of the bandwidth.
    assert np.isclose(found, expected, 0, 1e-3).mean() >= (0.995 if dtype == "f4" else 1)


def test_both_kinds_of_kernel_are_used(emulator):
    for radius in (1, 7):
        mean_shift_filter(scene((6, 6, 6))[..., 0], radius, 20, device="cuda")
    assert emulator.launched("mean_shift_filter") == [
        "mean_shift_filter<double, 1, true>",
        "mean_shift_filter<double, 1, false>",
    ]


@settings(max_examples=25)
@given(
    shape=st.lists(st.integers(2, 7), min_size=1, max_size=3),
    radius=st.floats(1, 4),
    max_iter=st.integers(1, 9),
    seed=st.integers(0, 99),
)
def test_left_out_voxels_stay_and_pull_nothing(device, shape, radius, max_iter, seed):
    image, rng = scene(shape, 3, seed), np.random.default_rng(seed)
    image[rng.random(image.shape) < 0.05] = rng.choice([np.nan, np.inf, -np.inf])
    mask, widths = rng.random(shape) < 0.8, np.array([25, 40, 300])
    found = mean_shift_filter(
        image, radius, widths, channel_axis=-1, max_iter=max_iter, mask=mask, device=device
    )
    np.testing.assert_allclose(found, literal(image, radius, widths, max_iter, mask=mask))


@pytest.mark.parametrize("dtype", ["u1", "i1", ">u2", "i2", "u4", "i4", "u8", "i8", "f2", ">f4"])
def test_every_dtype_is_kept(device, dtype):
    image = scene((12, 14)).clip(0, 127).astype(dtype)
    found = mean_shift_filter(image[..., 0], 2, 20.3, device=device)
    assert found.dtype == np.dtype(dtype).newbyteorder("=")
    np.testing.assert_allclose(found, literal(image, 2, 20.3, 2)[..., 0], atol=0.501)


def test_a_wide_bandwidth_is_a_majority_vote_on_booleans(device):
    image = np.arange(81).reshape(9, 9) % 20 == 0
    assert not mean_shift_filter(image, 2, 5, device=device).any()
    assert mean_shift_filter(~image, 2, 5, device=device).all()


@pytest.mark.parametrize(
    "origin", [np.int64(-(2**62)), np.uint64(2**64 - 300), np.int32(2**31 - 300)]
)
@pytest.mark.parametrize("bandwidth", [None, 20])
def test_wide_integers_far_from_zero(device, origin, bandwidth):
    image = scene((12, 14))[..., 0].astype(origin.dtype)
    expected = mean_shift_filter(image, 2, bandwidth) + origin
    found = mean_shift_filter(image + origin, 2, bandwidth, device=device)
    assert (found == expected).mean() > 0.98  # halves may round the other way


@pytest.mark.parametrize(("dtype", "power"), [("f4", -90), ("f4", 118), ("f8", -900), ("f8", 1000)])
def test_the_scale_of_floats_does_not_matter(device, dtype, power):
    image = scene((12, 14))[..., 0].astype(dtype)
    found = mean_shift_filter(np.ldexp(image, power), 2, device=device)
    np.testing.assert_allclose(np.ldexp(found, -power), mean_shift_filter(image, 2), rtol=1e-5)


def test_a_device_array_stays_there(cuda):
    image = scene((6, 12, 14))[..., 0].T
    for device in ("auto", "cpu"):
        found = mean_shift_filter(cuda.asarray(image), 2, mask=image > 30, device=device)
        np.testing.assert_allclose(found.get(), mean_shift_filter(image, 2, mask=image > 30))


def test_axes_may_come_in_any_order(device):
    image = scene((3, 8, 9), 2)
    expected = [mean_shift_filter(frame, 2, 25, channel_axis=-1) for frame in image]
    for order in itertools.permutations(range(4)):
        spacing = [[None, 1, 1, None][axis] for axis in order]
        options = {"channel_axis": order.index(3), "spacing": spacing, "device": device}
        found = mean_shift_filter(image.transpose(order), 2, 25, **options)
        np.testing.assert_allclose(found, np.transpose(expected, order))


def test_an_image_without_noise_is_unchanged():
    image = blobs((64, 64), 3, [0.3, 0.6])
    np.testing.assert_array_equal(mean_shift_filter(image, 3), image)


def test_each_channel_gets_its_own_bandwidth():
    image = noisy(np.zeros((64, 64, 3)), 1) * [1, 1e4, 0]
    found = mean_shift_filter(image, 3, channel_axis=-1)
    assert (found.std((0, 1)) <= 0.4 * image.std((0, 1))).all()


def test_noise_is_measured_past_edges_and_padding():
    patches = noisy(np.zeros((900, 8, 8)), 5)
    assert noise_level(patches) == pytest.approx(5, rel=0.02)
    patches[:600], patches[600:700, 4:], patches[700:, 0] = 0, patches[600:700, 4:] + 1000, np.nan
    assert noise_level(patches) == pytest.approx(5, rel=0.12)


def test_noise_is_found_inside_a_small_mask():
    image, mask = np.zeros((150, 150, 150), "f4"), np.zeros((150, 150, 150), bool)
    mask[:5, :5, :5] = True
    image[mask] = noisy(image[mask], 1)
    assert mean_shift_filter(image, 2, mask=mask)[mask].std() < 0.5


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ((9, 9), {"spatial_radius": 0}, "positive number"),
        ((9, 9), {"spatial_radius": np.nan}, "positive number"),
        ((9, 9), {"spatial_radius": 0.5}, "less than one voxel"),
        ((9, 9), {"spatial_radius": 1e300}, "times the image"),
        ((30, 30, 30), {"spatial_radius": 20}, "in each window"),
        ((9, 9), {"bandwidth": -1}, "bandwidth must"),
        ((9, 9), {"bandwidth": [1, 2]}, "bandwidth must"),
        ((9, 9), {"bandwidth": "auto"}, "bandwidth must"),
        ((9, 9), {"max_iter": 0}, "max_iter"),
        ((9, 9), {"max_iter": 2.5}, "max_iter"),
        ((9, 9), {"spacing": (1, 1, 1)}, "3 values"),
        ((9, 9), {"spacing": (1, 0)}, "positive numbers or None"),
        ((9, 9), {"spacing": "1,1"}, "positive numbers or None"),
        ((9, 9), {"spacing": (None, None)}, "needs a spatial axis"),
        ((3, 3, 3, 3), {}, "4 spatial axes"),
    ],
)
def test_bad_options_are_refused(shape, options, cause):
    with pytest.raises(GpumsError, match=cause):
        mean_shift_filter(np.zeros(shape), **{"spatial_radius": 2, **options})
