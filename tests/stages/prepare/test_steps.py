"""The steps give the same voxels however the image is held, and a model repeats them."""

import json
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import gpums
from gpums import GpumsError, Model
from gpums.blocks import lazy
from gpums.blocks.boxes import Reach
from gpums.blocks.inputs import voxels_of
from gpums.stages.options import Options
from gpums.stages.prepare import apply_steps, checked_voxel_size, grid, plan_steps
from gpums.stages.prepare.shading import envelope
from gpums.stages.saved import to_saved
from tests.stages.prepare.phantoms import blobs, noisy, shaded

BOTH = {"background_radius": 7, "spatial_radius": 2}


def prepared(image, mask=None, **options):
    options = Options(**options)
    voxels = voxels_of(
        image,
        mask=mask,
        ignore_value=options.ignore_value,
        fit_axes=options.fit_axes,
        channel_axis=options.channel_axis,
        device=options.device,
    )
    steps, (result,) = plan_steps([voxels], options, checked_voxel_size([voxels], options))
    return steps, result.image


@settings(max_examples=20)
@given(
    shape=st.sampled_from([(400,), (70, 90), (9, 30, 41)]),
    dtype=st.sampled_from(["u1", "f4", "i8"]),
    cuts=st.tuples(*[st.integers(1, 5)] * 3),
    radius=st.sampled_from([1, 2.5, 7, 30]),
    masked=st.sampled_from(["no", "fully", "by broadcast"]),
    keeps_grid=st.booleans(),
)
def test_chunks_tiles_and_order_change_nothing(shape, dtype, cuts, radius, masked, keeps_grid):
    image, mask = shaded(shape, dtype)[0], blobs(shape, 3, [0.2], 3) > 0
    mask = {"no": None, "fully": mask, "by broadcast": mask[:1]}[masked]
    options = {"background_radius": radius, "spatial_radius": 2, "ignore_value": 90}
    steps, expected = prepared(image, mask, **options)
    with pytest.MonkeyPatch.context() as patch:
        tile_shape = Reach.tile_shape
        patch.setattr(Reach, "tile_shape", lambda *a: tile_shape(*a[:3], image.size // 5))
        patch.setattr(grid, "_KEPT_BYTES", keeps_grid << 30)
        chunks = [-(-length // count) for length, count in zip(shape, cuts, strict=False)]
        for held in (np.asfortranarray(image), da.from_array(image, chunks)):
            found_steps, found = prepared(held, mask, **options)
            assert type(found) is type(held)
            assert found_steps == steps
            np.testing.assert_array_equal(found, expected)


def test_a_memory_map_is_prepared_lazily_in_bounded_blocks(tmp_path, monkeypatch):
    image = shaded((30, 60, 60), "u2")[0]
    np.save(tmp_path / "stack.npy", image)
    monkeypatch.setattr(lazy, "BLOCK_BYTES", 1 << 16)
    result = gpums.segment(np.load(tmp_path / "stack.npy", "r"), **BOTH)
    assert np.prod(result.labels.chunksize) <= 1 << 14
    np.testing.assert_array_equal(result.labels, gpums.segment(image, **BOTH).labels)


@pytest.mark.parametrize("black", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "f4", "i8"])
def test_shading_is_the_same_on_a_gpu(cuda, dtype, black):
    image, truth = shaded((20, 50, 50), dtype)
    image, mask = image * (truth.astype(dtype) if black else 1), blobs(image.shape, 3, [0.2], 3) > 0
    options = {"background_radius": 5, "ignore_value": 90}
    steps, expected = prepared(image, mask, **options)
    for held, device in [
        (image, "cuda"),
        (cuda.asarray(image), "auto"),
        (cuda.asarray(image), "cpu"),
    ]:
        found_steps, found = prepared(held, mask, device=device, **options)
        assert found_steps == steps
        assert type(found) is type(held)
        np.testing.assert_array_equal(cuda.asnumpy(found), expected)


def test_a_device_array_is_segmented_in_place(cuda):
    image = np.stack([shaded((40, 40), "f8", seed)[0] for seed in range(2)])
    labels = gpums.segment(cuda.asarray(image), independent_axis=0, **BOTH).labels
    np.testing.assert_array_equal(
        labels.get(), gpums.segment(image, independent_axis=0, **BOTH).labels
    )


def test_the_envelope_is_a_smoothed_opening():
    levels = noisy(np.zeros((60, 60)), 1)
    expected = ndimage.grey_opening(levels, (7, 5))
    for axis in (0, 1, 0, 1):
        expected = ndimage.correlate1d(expected, [0.25, 0.5, 0.25], axis)
    found = envelope(np, levels, (3, 2), (-np.inf, np.inf), 0)
    np.testing.assert_allclose(found[9:-9, 9:-9], expected[9:-9, 9:-9])


def test_the_envelope_follows_a_slope_to_the_border():
    levels = np.add.outer(3.0 * np.arange(20), -2.0 * np.arange(30))
    np.testing.assert_allclose(
        envelope(np, levels, (3, 3), (-np.inf, np.inf), 0), levels, atol=1e-9
    )


@pytest.mark.parametrize("options", [{"background_radius": 7}, {"spatial_radius": 2}, BOTH])
def test_left_out_voxels_neither_leak_nor_get_a_label(options):
    image, hidden = shaded((90, 90))[0], blobs((90, 90), 4, [0.8], 3) > 0
    expected = gpums.segment(image, mask=~hidden, **options).labels
    np.testing.assert_array_equal(expected == 0, hidden)
    for value, how in [
        (-1e30, {"mask": ~hidden}),
        (60.0, {"ignore_value": 60}),
        (np.nan, {}),
        (np.inf, {}),
    ]:
        labels = gpums.segment(np.where(hidden, value, image), **how, **options).labels
        np.testing.assert_array_equal(labels, expected)


def test_a_prepared_value_that_equals_ignore_value_keeps_its_label():
    image = shaded((90, 90), "u1")[0]
    common = np.bincount(prepared(image, **BOTH)[1].astype(int).ravel()).argmax()
    result = gpums.segment(image, ignore_value=common, **BOTH)
    np.testing.assert_array_equal(result.labels == 0, image == common)
    np.testing.assert_array_equal(result.model.apply(image), result.labels)


@pytest.mark.parametrize("how", [{"mask": np.zeros(9)}, {"ignore_value": 1}])
def test_nothing_usable_is_an_error(how):
    with pytest.raises(GpumsError, match="nothing to segment"):
        gpums.segment(np.ones((9, 9)), **how, **BOTH)


def test_a_constant_image_is_one_class():
    with pytest.warns(gpums.GpumsWarning, match="one class"):
        assert (gpums.segment(np.full((30, 30), 7), **BOTH).labels == 1).all()


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype("i8") - 2**62,
        lambda image: image.astype("u8") + np.uint64(2**64 - 256),
        lambda image: image.astype("u4") + np.uint32(2**32 - 256),
        lambda image: image.astype(">u2") * 257,
        lambda image: image.astype("f2"),
        lambda image: image.astype("f4") * 1e36,
        lambda image: image * 1e-300,
        lambda image: image * 1e300,
    ],
)
def test_any_type_and_range(convert):
    image, truth = shaded((90, 90), "u1")
    assert (gpums.segment(convert(image), **BOTH).labels == truth + 1).mean() > 0.998


def test_radii_are_in_the_units_of_spacing():
    image = shaded((12, 40, 40))[0]
    expected = prepared(image, spacing=(2, 1, 1), **BOTH)[1]
    scaled = prepared(image, spacing=(0.5, 0.25, 0.25), background_radius=1.75, spatial_radius=0.5)
    np.testing.assert_array_equal(scaled[1], expected)
    assert not np.allclose(prepared(image, **BOTH)[1], expected)


def test_time_is_not_smoothed_over():
    image = shaded((3, 8, 30, 30))[0]
    steps, found = prepared(image, spacing=(None, 1, 1, 1), **BOTH)
    np.testing.assert_allclose(found[1], apply_steps(steps, voxels_of(image[1])).image)


def test_each_independent_index_is_prepared_as_if_alone():
    bright, dark = shaded((80, 80))[0], 3000 - 10 * shaded((80, 80), seed=4)[0]
    result = gpums.segment(np.stack([bright, dark], 1), independent_axis=1, **BOTH)
    model = Model.from_dict(json.loads(json.dumps(result.model.to_dict())))
    for index, image in enumerate([bright, dark]):
        alone = gpums.segment(image, **BOTH)
        assert model[index].preparation == alone.model.preparation
        np.testing.assert_array_equal(result.labels[:, index], alone.labels)
        np.testing.assert_array_equal(model[index].apply(image), alone.labels)


def test_each_channel_has_its_own_background():
    image, truth = shaded((80, 80))
    colour = np.stack([image, 300 - shaded((80, 80))[0] / 2 + noisy(0 * image, 2, 7)], -1)
    result = gpums.segment(colour, channel_axis=-1, **BOTH)
    assert [step.objects for step in result.model.preparation[0].steps] == ["bright", "dark"]
    assert (result.labels == truth + 1).mean() > 0.998
    lazy = da.from_array(colour, (30, 50, 1))
    np.testing.assert_array_equal(result.model.apply(lazy), result.labels)
    with pytest.raises(GpumsError, match="but the image has 1"):
        result.model.apply(colour[..., :1])


def test_a_saved_model_repeats_the_preparation(tmp_path):
    image = shaded((90, 90), "u1")[0]
    result = gpums.segment(image, **BOTH)
    result.model.save(tmp_path / "model.json")
    model = Model.load(tmp_path / "model.json")
    assert model.preparation == result.model.preparation
    np.testing.assert_array_equal(model.apply(image), result.labels)
    other, truth = shaded((70, 130), "f4", seed=9)
    assert (model.apply(other[::-1]) == truth[::-1] + 1).mean() > 0.998
    stack = np.stack([other, other[::-1]])
    np.testing.assert_array_equal(model.apply(stack), [model.apply(plane) for plane in stack])


def test_steps_follow_another_voxel_size():
    image = shaded((60, 60))[0]
    steps, _ = prepared(image, spacing=2, background_radius=14, spatial_radius=4)
    halved = [replace(step, radius=2 * step.radius) for step in steps]
    found = apply_steps(steps, voxels_of(image), spacing=1).image
    np.testing.assert_array_equal(found, apply_steps(halved, voxels_of(image)).image)


def test_several_images_share_their_steps():
    images, truths = zip(shaded((60, 80)), shaded((70, 50), seed=2), strict=True)
    model = gpums.fit_many(images, background_radius=7)
    for image, truth in zip(images, truths, strict=True):
        assert (model.apply(image) == truth + 1).mean() > 0.99


SAVED = [
    {
        "kind": "background",
        "radius": 7.0,
        "spacing": [1.0, 1.0],
        "objects": "bright",
        "level": 65.0,
        "gain": 0.0125,
        "origin": 0,
        "lattice": [2.0, 100.0],
    },
    {
        "kind": "mean_shift_filter",
        "radius": 2.0,
        "spacing": [1.0, 1.0],
        "bandwidth": [8.0],
        "max_iter": 2,
        "keep_dtype": True,
        "origin": 0,
        "lattice": None,
    },
]


def test_the_saved_form_stays_readable():
    saved = {**Model.from_thresholds([105]).to_dict(), "preparation": SAVED}
    image, truth = shaded((90, 90), "u1")
    assert Model.from_dict(saved).to_dict() == saved
    assert (Model.from_dict(saved).apply(image) == truth + 1).mean() > 0.998


@pytest.mark.parametrize("value", ["x", [["x"]], np.nan])
@pytest.mark.parametrize(("step", "key"), [(s, k) for s in SAVED for k in s if k != "keep_dtype"])
def test_a_damaged_step_is_refused(step, key, value):
    saved = {**Model.from_thresholds([105]).to_dict(), "preparation": [{**step, key: value}]}
    with pytest.raises(GpumsError):
        Model.from_dict(saved)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"background_radius": 15, "spacing": 100}, "less than one voxel"),
        ({"background_radius": 15, "spacing": 1e-6}, "times the image"),
        ({"background_radius": 5, "spacing": (1, -1)}, "positive numbers"),
        ({"background_radius": 5, "per_axis": (0, 1)}, "needs a spatial axis"),
    ],
)
def test_radii_in_the_wrong_units_are_refused(options, cause):
    with pytest.raises(GpumsError, match=cause):
        gpums.segment(np.eye(30), **options)


def test_a_model_refuses_voxels_larger_than_its_radius():
    image = shaded((60, 60))[0]
    with pytest.raises(GpumsError, match="reaches no neighbour"):
        gpums.fit(image, background_radius=7).apply(image, spacing=10)


def test_a_lazy_stack_is_read_a_bounded_number_of_times():
    reads = []
    image = da.from_array(shaded((40, 40, 40), "u2")[0], (10, -1, -1))
    counted = image.map_blocks(lambda block: reads.append(1) or block, meta=image._meta)
    gpums.segment(counted, background_radius=7).labels.compute()
    assert len(reads) <= 6 * image.npartitions  # corners, two samples, grid, histogram, labels


def test_grey_stored_as_rgb_is_prepared_as_grey():
    image = shaded((60, 60), "u1")[0]
    rgb, spacing = np.stack([image] * 3), (None, 1, 2)
    result = gpums.segment(rgb, channel_axis=0, spacing=spacing, **BOTH)
    expected = gpums.segment(image, spacing=(1, 2), **BOTH).labels
    np.testing.assert_array_equal(result.labels, expected)
    model = Model.from_dict(result.model.to_dict())
    np.testing.assert_array_equal(model.apply(rgb, spacing=spacing), expected)


@pytest.mark.parametrize("options", [{"background_radius": 7}, {"spatial_radius": 2}, BOTH])
@pytest.mark.parametrize(("dtype", "step", "start"), [("u2", 257, 0), ("f4", 2 / 255, -1)])
def test_stretched_values_stay_on_their_lattice(device, options, dtype, step, start):
    image = shaded((90, 90), "u1")[0]
    found = prepared(image.astype(dtype) * step + start, device=device, **options)[1]
    levels = (found - start) / step
    np.testing.assert_allclose(levels, np.rint(levels), atol=0.01)
    assert len(np.unique(found)) == len(np.unique(np.rint(levels)))
    assert np.abs(levels - prepared(image, **options)[1]).mean() < 0.5


def test_device_blocks_stay_on_the_device(cuda):
    image = shaded((30, 30))[0]
    blocks = da.from_array(image, 15).map_blocks(cuda.asarray, meta=cuda.empty((0, 0)))
    found = prepared(blocks, **BOTH)[1].blocks[0, 0].compute()
    np.testing.assert_allclose(found.get(), prepared(image, **BOTH)[1][:15, :15])


@pytest.mark.parametrize("dtype", ["i1", "u8", "i8", "f2", "f4", "f8"])
@given(seed=st.integers(0, 999), shape=st.lists(st.integers(2, 12), min_size=1, max_size=3))
@settings(max_examples=15)
def test_any_bit_pattern_is_prepared_without_a_warning(dtype, seed, shape):
    image = np.random.default_rng(seed).integers(0, 256, (*shape, 8), "u1").view(dtype)[..., 0]
    steps, found = prepared(image, background_radius=3, spatial_radius=1)
    assert not np.isfinite(found[~np.isfinite(image)]).any()
    json.dumps(to_saved(steps), allow_nan=False)
