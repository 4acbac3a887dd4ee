"""`within="sample"` keeps the sample with its pores, however the image is held."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist

import gpums
from gpums import GpumsError, Model
from gpums.blocks.inputs import voxels_of
from gpums.stages.prepare.envelope.cells import FULL, cell_shape, masked
from gpums.stages.prepare.envelope.closing import _distance_transform
from tests.stages.prepare.phantoms import blobs, noisy

Z, Y, X = np.ogrid[-0.25:0.25:24j, -1:1:96j, -1:1:96j]
RADIUS = np.hypot(Y, X) + 0 * Z
SHAPES = {
    "cylinder": RADIUS < 0.85,
    "tilted": np.hypot(Y - 0.3 * Z, X - 0.5 * Z) < 0.75,
    "turned box": (abs(X + 0.3 * Y) < 0.75) & (abs(Y - 0.3 * X) < 0.65) & (Z < 1),
    "bracket": (abs(X) < 0.9) & (abs(Y) < 0.9) & ((X < 0.1) | (Y < 0.1)) & (Z < 1),
    "wider than the view": RADIUS < 1.1,
    "top surface": Y + 0.1 * X + 0 * Z > -0.5,
}


def scan(sample, porosity=0.2, around=0.0, seed=0):
    """A blurred and noisy scan, and its pores."""
    pores = (blobs(sample.shape, 2, [porosity], seed) == 0) & sample
    image = ndimage.gaussian_filter(np.where(sample, 1.0 - pores, around), 0.6)
    return (5000 + 2000 * noisy(image, 0.08, seed + 1)).astype(np.uint16), pores


def inside(image, **options):
    return np.asarray(gpums.segment(image, within="sample", **options).labels) > 0


def assert_is_the_sample(found, sample, pores):
    assert found[sample].mean() > 0.9
    assert abs((pores | ~sample)[found].mean() - pores[sample].mean()) < 0.01


@pytest.mark.parametrize("porosity", [0.02, 0.25, 0.7])
@pytest.mark.parametrize("name", SHAPES)
def test_the_envelope_holds_the_open_pores_and_no_air(name, porosity):
    image, pores = scan(SHAPES[name], porosity)
    assert_is_the_sample(inside(image, thresholds=[6000]), SHAPES[name], pores)


@pytest.mark.parametrize(
    "around",
    [
        pytest.param(0.5 * (RADIUS < 0.92), id="a light tube"),
        pytest.param(1.0 * (RADIUS < 0.92), id="a tube as dense as the grains"),
        pytest.param(0.8 * (abs(RADIUS - 0.88) < 0.08), id="a tube with a gap"),
        pytest.param(np.where(RADIUS < 0.95, 0, -2.5), id="padding"),
        pytest.param(2.0, id="a bright background"),
    ],
)
def test_a_holder_is_left_out(around):
    image, pores = scan(sample := RADIUS < 0.66, 0.4, around)
    image[np.less(around, 0) & (RADIUS > 0)] = 0
    assert_is_the_sample(inside(image, thresholds=[6000]), sample, pores)


@pytest.mark.parametrize("offset", [0, 20_000], ids=["dark air", "bright air"])
def test_padding_that_is_one_voxel_thin_at_the_sides(offset):
    image, pores = scan(sample := SHAPES["cylinder"])
    image = (image - 4000 + offset) * (RADIUS < 1)
    assert_is_the_sample(inside(image, thresholds=[2000 + offset]), sample, pores)


def test_a_pipe_is_the_sample_and_not_a_holder():
    image, _ = scan(wall := abs(RADIUS - 0.7) < 0.2, 0)
    assert inside(image, thresholds=[6000])[wall].mean() > 0.95


def test_the_classes_are_fitted_inside_and_counted_there():
    image, pores = scan(sample := RADIUS < 0.66, around=0.5 * (RADIUS < 0.92))
    result = gpums.segment(image, within="sample")
    assert result.table()["voxels"].tolist() == np.bincount(result.labels.ravel())[1:].tolist()
    porosity = pores[sample].mean()
    assert result.table()["share"] == pytest.approx([porosity, 1 - porosity], abs=0.01)


@pytest.mark.parametrize("porosity", [0.005, 0.2, 0.7])
@pytest.mark.parametrize("view", [RADIUS < 9, RADIUS < 1], ids=["box", "disc"])
def test_a_sample_that_fills_the_view_is_left_whole(porosity, view):
    image, _ = scan(RADIUS < 9, porosity)
    np.testing.assert_array_equal(inside(image, thresholds=[6000], mask=view), view)


def test_pores_finer_than_the_cells():
    sample = np.hypot(*np.ogrid[-1:1:1500j, -1:1:1500j]) < 0.8
    pores = (np.random.default_rng(0).random(sample.shape) < 0.6) & sample
    found = inside(noisy(1.0 * (sample & ~pores), 0.1), thresholds=[0.5])
    assert_is_the_sample(found, sample, pores)


def test_a_model_finds_each_scans_own_envelope(tmp_path):
    first, _ = scan(SHAPES["cylinder"])
    result = gpums.segment(first, within="sample")
    assert "surrounds the sample" in " ".join(result.model.decisions)
    result.model.save(tmp_path / "model.json")
    model = Model.load(tmp_path / "model.json")
    np.testing.assert_array_equal(model.apply(first), result.labels)
    second, pores = scan(sample := SHAPES["turned box"], seed=5)
    assert_is_the_sample(model.apply(second) > 0, sample, pores)


def test_chunks_and_memory_order_do_not_matter(tmp_path):
    image = scan(SHAPES["tilted"])[0] * np.float32(0.37)
    np.save(tmp_path / "a.npy", image)
    options = {"mask": X > -0.5, "thresholds": [2200]}
    expected = inside(image, **options)
    assert not expected[..., :24].any()
    held = da.from_array(image, (7, 50, 33)), np.asfortranarray(image)
    for other in (*held, np.load(tmp_path / "a.npy", mmap_mode="r")):
        np.testing.assert_array_equal(inside(other, **options), expected)


def test_a_device_array_gets_the_same_labels(cuda):
    image = scan(SHAPES["tilted"][10:16])[0]
    options = {"within": "sample", "context": False, "ignore_value": 5000}
    labels = gpums.segment(cuda.asarray(image), **options).labels
    assert isinstance(labels, cuda.ndarray)
    np.testing.assert_array_equal(cuda.asnumpy(labels), gpums.segment(image, **options).labels)


def test_time_points_and_stains_are_apart_and_slices_are_not():
    frames = np.array([scan(SHAPES[name])[0][12] for name in ("cylinder", "bracket", "tilted")])
    each = [inside(frame) for frame in frames]
    for options in ({"axes": "TYX"}, {"axes": "TYX", "per_axis": "T"}, {"axes": "CYX"}):
        np.testing.assert_array_equal(inside(frames, **options), each)
    np.testing.assert_array_equal(inside(frames, spacing=[None, 1, 1]), each)
    stack = scan(SHAPES["tilted"])[0]
    np.testing.assert_array_equal(inside(stack, axes="ZYX", per_axis="Z"), inside(stack))


def test_colours_share_one_envelope():
    grey = scan(SHAPES["cylinder"])[0][12]
    np.testing.assert_array_equal(inside(grey[..., None] * [1, 2, 3], axes="YXS"), inside(grey))


@settings(max_examples=25)
@given(
    st.lists(st.integers(2, 14), min_size=2, max_size=4),
    st.sampled_from([0, 1, 1e-300, 1e308]),
    st.floats(0, 1),
)
def test_any_small_image_keeps_some_voxels(shape, scale, share):
    rng = np.random.default_rng(0)
    image = np.where(rng.random(shape) < share, rng.random(shape), 0) * scale
    assert inside(image, thresholds=[0.5]).any()


def test_bad_input_says_what_to_do():
    with pytest.raises(GpumsError, match="give a mask"):
        gpums.segment(np.eye(9), within=np.eye(9))
    with pytest.raises(GpumsError, match="two or three spatial axes"):
        gpums.segment(np.arange(99), within="sample")
    with pytest.raises(GpumsError, match="nothing to segment"):
        gpums.segment(np.full((9, 9), np.nan), within="sample")


@pytest.mark.parametrize("shape", [(4000,) * 3, (20_000, 300, 300), (3, 9000, 9000)])
def test_the_cells_are_bounded(shape):
    assert np.prod(cell_shape(shape, (0, 1, 2))) < 600_000


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 20)), min_size=2, max_size=3))
def test_the_mask_is_the_interpolated_cover(sizes):
    cells, shape = zip(*((count, count + more) for count, more in sizes), strict=True)
    cover = np.random.default_rng(0).integers(FULL + 1, size=cells, dtype="u1")
    found = masked(voxels_of(np.zeros(shape, "u1")), cover).mask
    places = [(np.arange(n) + 0.5) * c / n - 0.5 for c, n in zip(cells, shape, strict=True)]
    padded = np.pad(cover.astype(float), 1, "reflect", reflect_type="odd")
    level = ndimage.map_coordinates(padded, np.add(np.meshgrid(*places, indexing="ij"), 1), order=1)
    sure = abs(level - 0.65 * FULL) > 0.01
    np.testing.assert_array_equal(found[sure], (level > 0.65 * FULL)[sure])


def test_the_distance_transform_is_the_least_over_all_sources():
    rng = np.random.default_rng(0)
    sources, targets = ([rng.normal(0, 3, n).astype("f4") for n in ns] for ns in [(3, 4, 5)] * 2)
    costs = np.where(rng.random((3, 4, 5)) < 0.5, np.inf, rng.normal(0, 5, (3, 4, 5)))
    points = [
        np.stack(np.meshgrid(*at, indexing="ij"), -1).reshape(-1, 3) for at in (targets, sources)
    ]
    expected = (cdist(*points, "sqeuclidean") + costs.ravel()).min(1)
    found = _distance_transform(costs.astype("f4"), sources, targets)
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-4)
