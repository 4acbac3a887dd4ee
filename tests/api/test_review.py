import dask.array as da
import numpy as np
import pytest
import tifffile

import gpums
from gpums.api.origin import origin_of
from gpums.api.outlines import polygon_mask
from gpums.api.review import Review
from tests.scenes import assert_repeats, phases

STACK = phases((12, 48, 56))
CHANNELS = np.stack([STACK, STACK[::-1] // 2], 1)
FADING = (phases((64, 64))[None] * np.linspace(1, 0.6, 6)[:, None, None]).astype("u1")
SHADED = (phases((160, 160), 14) * np.linspace(0.5, 1, 160)).astype("u1")
COLOUR = np.stack([STACK[0], STACK[0] // 2, 255 - STACK[5]], -1)
DISC = gpums.Image(np.hypot(*np.ogrid[-24:24, -28:28]) < 22, "YX")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reviews(data, axes, lazy=False, **options):
    tifffile.imwrite("my scan.ome.tif", data, metadata={"axes": axes}, photometric=None)
    shown = da.from_array(data, 16) if lazy else data
    return list(Review.stages(origin_of(shown, "my scan.ome.tif", colour="S" in axes), **options))


def check_command(review):
    review.save_needed_files(".")
    labels = review.labels()[0]
    assert_repeats(review.command(), labels, review.scan.label_axes)
    np.testing.assert_array_equal(review.result().labels, labels)
    np.testing.assert_array_equal(labels[1], np.asarray(labels)[1])
    counted = np.bincount(np.asarray(labels).ravel(), minlength=review.model.n_classes + 1)
    table = review.result().table()
    assert np.bincount(table["class"], table["voxels"])[1:].tolist() == counted[1:].tolist()


@pytest.mark.parametrize(
    ("data", "axes", "options"),
    [
        (STACK, "ZYX", {}),
        (STACK, "ZYX", {"context": False, "n_classes": 4}),
        (STACK, "ZYX", {"mask": DISC, "lazy": True}),
        (phases((12, 48, 56), 30), "ZYX", {"n_classes": 3}),
        (SHADED, "YX", {"n_classes": 3}),
        (SHADED, "YX", {"n_classes": 3, "background_radius": 30, "spatial_radius": 2}),
        (CHANNELS, "ZCYX", {}),
        (FADING, "TYX", {"per_time": True}),
        (COLOUR, "YXS", {"n_classes": 3}),
    ],
)
def test_the_command_gives_the_labels_after_each_correction(data, axes, options):
    review = reviews(data, axes, **options)[-1]
    check_command(review)
    if (thresholds := review.bars({}).thresholds) is not None:
        moved = review.moved(1, thresholds[0] - 25, {})
        assert (np.asarray(moved.labels()[0]) != np.asarray(review.labels()[0])).any()
        check_command(review := moved)
    check_command(review.merged([2, 3], {}))


def test_a_correction_changes_only_the_channel_in_view():
    review = reviews(CHANNELS, "ZCYX")[-1]
    before = np.asarray(review.labels()[0])
    for changed in (review.moved(1, 30, {"C": 1}), review.merged([1, 2], {"C": 1})):
        assert (np.asarray(changed.labels()[0]) != before).any((0, 2, 3)).tolist() == [False, True]


def test_drifting_boundaries_move_together():
    review = reviews(FADING, "TYX", per_time=True)[-1]
    moved = review.moved(2, review.model.thresholds[3, 1] + 5, {"T": 3})
    np.testing.assert_allclose(moved.model.thresholds - review.model.thresholds, [[0, 5]] * 6)


def test_a_boundary_stops_at_its_neighbour():
    review = reviews(STACK, "ZYX", context=False)[-1]
    model = review.moved(1, 250, {}).model
    assert model.thresholds.tolist() == [review.model.thresholds[1]] * 2
    assert model.counts.tolist() == [review.model.counts[:2].sum(), 0, review.model.counts[2]]


def test_a_preview_comes_first_and_has_a_command_of_its_own(monkeypatch):
    monkeypatch.setattr("gpums.blocks.slicing._SMALL_CHUNK_BYTES", 1)
    preview, final = reviews(phases((32, 64, 64)), "ZYX", lazy=True)
    assert preview.is_preview and not final.is_preview
    assert preview.model.counts.sum() < final.model.counts.sum() == 32 * 64 * 64
    check_command(preview)
    assert final.command().endswith("labels.ome.zarr'")


def test_the_bars_hold_the_voxels_that_the_thresholds_divide():
    review = reviews(STACK, "ZYX", context=False)[-1]
    edges, counts, thresholds, _ = review.bars({})
    below = counts[edges[1:] - 0.5 <= thresholds[0]].sum()
    assert below == pytest.approx((np.asarray(review.labels()[0]) == 1).sum(), abs=3)


def test_a_file_stands_for_a_layer_only_if_it_holds_the_same_voxels():
    sizes = {"PhysicalSizeZ": 2, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}
    tifffile.imwrite("a.ome.tif", CHANNELS, metadata={"axes": "ZCYX", **sizes})
    image, reading = origin_of(CHANNELS[:, 1], "a.ome.tif")
    assert (image.path, image.axes, reading.channel) == ("a.ome.tif", "ZYX", 1)
    assert image.voxel_size == (0.5, "micrometer")
    assert origin_of(CHANNELS[:, :, ::-1], "a.ome.tif").image.path == ""
    assert origin_of(CHANNELS, "gone.tif").image.path == ""
    assert origin_of(CHANNELS, "a.ome.tif", "tcyx").reading.axes == "TCYX"


@pytest.mark.parametrize(
    ("steps", "spacing"),
    [
        ([(1, "pixel")] * 3, None),
        ([(2, "pixel"), (1, "pixel"), (-1, "pixel")], "z=2,y=1,x=1"),
        (
            [(2, "micrometer"), (500, "nanometer"), (500, "nanometer")],
            "z=2000,y=500,x=500nanometer",
        ),
    ],
)
def test_the_viewers_scale_becomes_the_spacing(steps, spacing):
    assert origin_of(STACK, steps=dict(enumerate(steps))).reading.spacing == spacing


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((9, 9), "YX"), ((2, 9, 9), "CYX"), ((7, 2, 9, 9), "ZCYX"), ((5, 6, 9, 9), "TZYX")],
)
def test_unnamed_axes_are_guessed(shape, axes):
    assert origin_of(np.zeros(shape)).image.axes == axes


def test_a_large_mask_is_drawn_lazily(monkeypatch):
    polygons = [np.array([[3, -5], [3, 30], [25, 30], [25, -5]])]
    whole = polygon_mask(polygons, (40, 50))
    monkeypatch.setattr("gpums.api.outlines._TILE", 16)
    np.testing.assert_array_equal(polygon_mask(polygons, (40, 50)).compute(), whole)
    assert whole[3:26, :31].all() and whole.sum() == 23 * 31
