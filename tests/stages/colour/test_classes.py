"""`segment(channel_axis=...)`: the classes that it finds."""

import warnings

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import data
from sklearn.metrics import adjusted_rand_score

import gpums
from gpums import GpumsError, GpumsWarning
from gpums.stages.colour import colours as colours_module

pytestmark = pytest.mark.filterwarnings("ignore:only one class")


def segment(image, *arguments, **options):
    return gpums.segment(image, *arguments, channel_axis=-1, **options)


def palette(phases, channels, rng, gap=45):
    """Colours at least `gap` apart, from dark to bright."""
    while True:
        colours = rng.uniform(30, 225, (phases, channels))
        if (np.linalg.norm(colours[:, None] - colours, axis=2) + gap * np.eye(phases)).min() >= gap:
            return colours[colours.mean(1).argsort()]


def phantom(colours, rng, shares=None, noise=5, size=96):
    truth = rng.choice(len(colours), (size, size), p=shares)
    image = np.asarray(colours, float)[truth]
    return image + rng.normal(0, noise, image.shape), truth


def agreement(a, b):
    return adjusted_rand_score(np.ravel(a), np.ravel(b))


def assert_found(result, truth, least=0.99):
    assert result.model.n_classes == len(np.unique(truth))
    assert agreement(result.labels, truth) > least


@pytest.mark.parametrize("channels", [2, 3, 8, 20])
@pytest.mark.parametrize("phases", [2, 3, 5, 8])
def test_the_default_finds_the_phases(phases, channels):
    rng = np.random.default_rng([phases, channels])
    colours = palette(phases, channels, rng)
    image, truth = phantom(colours, rng, rng.dirichlet(np.full(phases, 4)))
    result = segment(image.round().astype("u1"))
    assert_found(result, truth)
    assert result.model.thresholds is None
    assert (np.diff(result.model.modes.mean(1)) >= 0).all()
    found = [np.bincount(result.labels[truth == phase]).argmax() - 1 for phase in range(phases)]
    np.testing.assert_allclose(result.model.modes[found], colours, atol=3)
    np.testing.assert_array_equal(result.model.counts, np.bincount(result.labels.ravel())[1:])


SPOILERS = {
    "a far larger channel": lambda x, rng: x * [1, 1e4, 1],
    "a far larger channel of noise": lambda x, rng: np.dstack([x, rng.normal(0, 1e4, x.shape[:2])]),
    "a constant channel": lambda x, rng: np.dstack([x, np.full(x.shape[:2], 255)]),
    "a flickering last bit": lambda x, rng: np.dstack([x, rng.integers(0, 2, x.shape[:2])]).astype(
        "i2"
    ),
    "clipping": lambda x, rng: (1.5 * x - 64).round().clip(0, 255).astype("u1"),
    "shading": lambda x, rng: x * np.linspace(0.9, 1.1, len(x))[:, None],
    "shared noise": lambda x, rng: x + rng.normal(0, 8, (*x.shape[:2], 1)),
    "hot pixels": lambda x, rng: np.where(rng.random(x.shape) < 1e-4, 1e30, x).astype("f4"),
    "tiny values": lambda x, rng: x * 1e-200,
    "huge values": lambda x, rng: x * 1e300,
    "an offset": lambda x, rng: x.astype("i8") + 10**15,
    "half floats, big-endian": lambda x, rng: x.astype(">f2"),
}


@pytest.mark.parametrize("name", SPOILERS)
def test_the_phases_survive(name):
    rng = np.random.default_rng(1)
    image, truth = phantom(palette(5, 3, rng, gap=70), rng)
    assert_found(segment(SPOILERS[name](image, rng)), truth)


def test_a_channel_of_rare_last_bits_is_not_stretched_over_the_others():
    rng = np.random.default_rng(0)
    image, truth = phantom([[60, 60], [85, 60], [60, 85]], rng)
    bits = rng.random(truth.shape) < 0.02
    model = segment(np.dstack([image.round(), bits]).astype("u1"), 4).model
    assert model.modes[:, 2].max() < 0.5


@pytest.mark.parametrize("fill", [0, -3e38])
def test_padding_adds_one_class_even_where_it_is_most_of_the_image(fill):
    rng = np.random.default_rng(2)
    image, truth = phantom(palette(4, 3, rng) + 1000, rng)
    image[:70], truth[:70] = fill, 4
    result = segment(image.astype("f4"))
    assert_found(result, truth)
    np.testing.assert_allclose(result.model.modes[0], fill, rtol=1e-6)


@pytest.mark.parametrize("background", [0, 255])
def test_small_objects_on_a_flat_background_are_classes(background):
    colours = [[background] * 3, [60, 150, 100], [200, 50, 50]]
    image, truth = phantom(colours, np.random.default_rng(3), [0.998, 0.001, 0.001], 9, 400)
    image[truth == 0] = background
    assert_found(segment(image.astype("u1")), truth)


def test_a_phase_of_one_in_a_thousand_is_a_class():
    rng = np.random.default_rng(3)
    colours = [[100, 100, 100], [140, 80, 100], [90, 200, 160]]
    image, truth = phantom(colours, rng, [0.7, 0.001, 0.299], size=400)
    result = segment(image)
    np.testing.assert_allclose(result.model.counts, np.bincount(truth.ravel()), rtol=0.03)


def test_a_crowd_of_close_phases_is_told_apart_beside_a_far_one():
    rng = np.random.default_rng(4)
    corners = np.array(list(np.ndindex(2, 2, 2))) @ np.linalg.qr(rng.normal(size=(3, 3)))[0] * 30
    corners[-1] += 400
    image, truth = phantom(corners, rng, size=160)
    assert_found(segment(image), truth, 0.97)


def test_blurred_edges_are_no_class_and_bias_no_volume():
    rng = np.random.default_rng(5)
    truth = ndimage.gaussian_filter(rng.normal(size=(4, 160, 160)), (0, 8, 8)).argmax(0)
    image = ndimage.gaussian_filter(palette(4, 3, rng, gap=90)[truth], (1, 1, 0))
    result = segment(image + rng.normal(0, 5, image.shape))
    np.testing.assert_allclose(result.model.counts, np.bincount(truth.ravel()), rtol=0.05)


@pytest.mark.parametrize("noise", [0, 3])
@pytest.mark.parametrize("phases", [2, 5])
def test_the_even_mixtures_of_straight_edges_are_no_classes(phases, noise):
    rng = np.random.default_rng(phases)
    truth = (np.arange(150) // 30 % phases)[None].repeat(60, 0)
    image = ndimage.gaussian_filter(palette(phases, 3, rng, gap=90)[truth], (1, 1, 0))
    assert_found(segment(image + rng.normal(0, noise, image.shape)), truth, 0.95)


def test_small_phases_on_one_line_with_large_ones_are_classes():
    colours = np.outer(np.linspace(30, 240, 6), [1, 0.7, 0.5])
    shares = [0.4, 0.05, 0.08, 0.02, 0.15, 0.3]
    image, truth = phantom(colours, np.random.default_rng(0), shares, 4)
    assert_found(segment(image), truth)


def test_a_small_phase_between_two_others_is_a_class():
    colours = [[40, 40, 40], [100, 70, 40], [220, 130, 40], [40, 60, 220]]
    image, truth = phantom(colours, np.random.default_rng(0), [0.4, 0.02, 0.3, 0.28])
    assert_found(segment(image), truth)


@pytest.mark.parametrize("noise", [0, 0.6, 20])
@pytest.mark.parametrize("channels", [3, 8])
def test_one_colour_with_noise_is_one_class(noise, channels):
    image, _ = phantom([100 + 5 * np.arange(channels)], np.random.default_rng(6), noise=noise)
    with pytest.warns(GpumsWarning, match="one class"):
        assert (segment(image.round().astype("u1")).labels == 1).all()


@pytest.mark.parametrize("size", [6, 64])
@pytest.mark.parametrize("dtype", ["?", "u1", "f4"])
def test_each_flat_colour_is_a_class(dtype, size):
    image, truth = phantom(list(np.ndindex(2, 2, 2))[:4], np.random.default_rng(7), None, 0, size)
    assert_found(segment(image.astype(dtype)), truth)


@pytest.mark.parametrize(("dtype", "power"), [("f4", 30), ("f8", 300)])
@pytest.mark.parametrize("options", [{}, {"per_axis": 0}, {"boundaries": "valleys"}], ids=str)
def test_values_of_every_magnitude_overflow_nothing(dtype, power, options):
    rng = np.random.default_rng(0)
    for scale in (10.0**-power, 1e-9, 1.0):
        image = rng.integers(0, 3, (2, 40, 3)) * scale
        image[0, :4] = 10.0 ** rng.uniform(-power, power, (4, 3))
        assert segment(image.astype(dtype), **options).model.counts.sum() == 80


def test_a_sparse_cloud_proposes_no_class_for_each_point(monkeypatch):
    proposed, joined = [], colours_module.joined
    monkeypatch.setattr(
        colours_module, "joined", lambda *given: proposed.append(given[1].max()) or joined(*given)
    )
    assert segment(np.random.default_rng(0).random((180, 180, 8))).model.n_classes == 1
    assert max(proposed) < 100


def test_a_channel_that_is_the_sum_of_others_adds_no_class():
    image, truth = phantom([[0.2, 0.3], [0.7, 0.5]], np.random.default_rng(0), noise=0.02)
    assert_found(segment(np.dstack([image, image.sum(2)]) + 1e3), truth)


def test_a_small_phase_close_to_a_large_one_is_found_in_many_channels():
    colours = 100 + np.outer([0, 14, 0], np.ones(8)) + np.outer([0, 0, 200], np.arange(8) % 2)
    image, truth = phantom(colours, np.random.default_rng(0), [0.6, 0.002, 0.398], size=180)
    assert_found(segment(image), truth)


@pytest.mark.parametrize("seed", [0, 2])
def test_a_blurred_edge_is_shared_evenly_between_a_large_phase_and_a_small_one(seed):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(2, 180, 180)), (0, 7, 7))
    truth = np.select([field[0] > np.quantile(field[0], 0.88), field[1] > 0.05], [1, 2])
    colours = np.array([[60, 60, 60], [120, 60, 70], [60, 250, 200.0]])
    image = ndimage.gaussian_filter(colours[truth], (1.2, 1.2, 0))
    counts = segment(image + rng.normal(0, 3, image.shape)).model.counts
    np.testing.assert_allclose(counts, np.bincount(truth.ravel()), rtol=0.015)


@pytest.mark.parametrize("between", [[0.5], [0.22, 0.38]])
def test_small_phases_that_are_no_edge_stay_between_two_large_ones(between):
    ends = np.array([[40, 40, 200], [220, 130, 40]])
    colours = [*ends, [30, 230, 30], *(ends[0] + np.outer(between, ends[1] - ends[0]))]
    shares = np.array([30, 30, 30, *[3] * len(between)])
    image, truth = phantom(colours, np.random.default_rng(0), shares / shares.sum(), 3)
    assert_found(segment(image), truth)


def test_long_phases_side_by_side_are_not_cut_along_their_length():
    rng = np.random.default_rng(0)
    image, truth = phantom([[100, 100, 100], [112, 88, 100]], rng, noise=1.5)
    image += rng.normal(0, 40, (96, 96, 1))
    assert_found(segment(image), truth)
    assert_found(segment(image, 2), truth)


def test_n_classes_finds_phases_that_overlap():
    image, truth = phantom([[0, 0], [12, 0], [6, 10.4]], np.random.default_rng(0))
    assert agreement(segment(image, 3).labels, truth) > 0.48


def test_a_single_pixel_is_a_class():
    assert segment(np.array([[1, 2, 3]])).labels.tolist() == [1]


def tinted_page(rng):
    """Faint ink that is a shoulder on the paper's peak, and no mode."""
    ink = rng.random((150, 150)) < 0.1
    grey = 200 - ink * rng.gamma(4, 12, ink.shape) + rng.normal(0, 6, ink.shape)
    page = grey[..., None] * [1, 0.95, 0.8] + rng.normal(0, 1, (*ink.shape, 3))
    return page.round().clip(0, 255).astype("u1"), ink


@pytest.mark.parametrize("stamped", [False, True])
def test_near_grey_colours_do_as_well_as_grey(stamped):
    rng = np.random.default_rng(8)
    page, ink = tinted_page(rng)
    grey = gpums.segment(page.mean(2).round().astype("u1")).labels
    if stamped:
        page[:2] = rng.normal([190, 60, 70], 4, page[:2].shape)
    result = segment(page)
    assert result.model.n_classes == 2 + stamped
    assert agreement(result.labels[2:], ink[2:]) > agreement(grey[2:], ink[2:]) - 0.03 > 0.5


@pytest.mark.parametrize("count", [1, 2, 4, 7, 300])
@pytest.mark.parametrize("kind", ["phases", "page"])
def test_n_classes_gives_that_many(kind, count):
    rng = np.random.default_rng(9)
    image, truth = (
        phantom(palette(4, 3, rng), rng, size=60) if kind == "phases" else tinted_page(rng)
    )
    labels = segment(image[:60, :60], count).labels
    assert np.unique(labels).tolist() == list(range(1, count + 1))
    assert labels.dtype == ("u2" if count > 255 else "u1")
    if kind == "phases" and count < 300:  # whole phases are joined, or single ones are cut
        assert len(np.unique(labels * 4 + truth)) == max(count, 4)


def test_n_classes_reaches_every_colour_and_no_further():
    image = np.zeros((50, 50, 3), "u1")
    image[0, :3] = np.eye(3) * 200
    assert sorted(segment(image, 4).model.counts) == [1, 1, 1, 2497]
    with pytest.raises(GpumsError, match="only 4 distinct colours"):
        segment(image, 5)


def test_colours_too_close_to_cut_are_an_error_and_no_endless_search():
    image = np.array([[0, 0], [1e-250, 0], [0, 1e-250], [1, 1], [1, 2.0]])
    with pytest.raises(GpumsError, match="cannot make 5 classes"):
        segment(image, 5)


def test_a_given_bandwidth_sets_the_detail():
    image, _ = phantom([[0, 0, 0], [30, 0, 0], [0, 200, 0]], np.random.default_rng(10), noise=2)
    models = [segment(image, bandwidth=sigma).model for sigma in (5, 30, 300)]
    assert [model.n_classes for model in models] == [3, 2, 1]
    assert (models[0].bandwidth, models[0].gamma) == (pytest.approx(5), None)


def test_valleys_is_mean_shift_on_the_pixels():
    image = data.astronaut()[::8, ::8]
    result = segment(image, boundaries="valleys")
    centres, labels = gpums.mean_shift(image.reshape(-1, 3), exact=True)
    assert result.model.bandwidth == pytest.approx(gpums.estimate_bandwidth(image.reshape(-1, 3)))
    np.testing.assert_allclose(result.model.modes, centres[centres.mean(1).argsort()], atol=0.2)
    assert agreement(result.labels, labels) > 0.99


def test_a_photograph_keeps_its_main_colours_apart():
    labels = segment(data.astronaut()).labels
    suit, helmet, wall = labels[350, 60], labels[420, 400], labels[30, 330]
    assert helmet < suit < wall


@pytest.mark.parametrize("name", ["astronaut", "rocket", "immunohistochemistry"])
def test_a_photograph_has_as_many_classes_whichever_pixels_are_sampled(name):
    photo = getattr(data, name)()
    edits = photo, photo[::-1], photo[1:], photo[:, ::-1]
    assert len({gpums.fit(each, channel_axis=-1).n_classes for each in edits}) == 1


def test_close_phases_are_told_apart_beside_a_far_one():
    colours = [[60, 60, 60], [75, 75, 70], [200, 40, 150]]
    image, truth = phantom(colours, np.random.default_rng(0), [0.4, 0.2, 0.4])
    assert_found(segment(image), truth, 0.95)


@pytest.mark.parametrize("dither", [Image.Dither.NONE, Image.Dither.FLOYDSTEINBERG])
@pytest.mark.parametrize("palette", [Image.Palette.WEB, Image.Palette.ADAPTIVE])
def test_a_palettes_entries_are_no_classes(palette, dither):
    saved = Image.fromarray(data.astronaut()).convert("P", palette=palette, dither=dither)
    assert 2 <= segment(np.array(saved.convert("RGB"))).model.n_classes <= 10


def test_flat_colours_stay_apart_beside_stray_pixels():
    rng = np.random.default_rng(0)
    image, truth = phantom(palette(14, 3, rng), rng, noise=0)
    image[0, :8] = rng.uniform(0, 255, (8, 3))
    assert_found(segment(image), truth)


def test_an_unseen_colour_goes_to_the_nearest_class():
    rng = np.random.default_rng(11)
    model = segment(phantom(palette(5, 3, rng), rng)[0]).model
    colours = rng.uniform(0, 255, (2000, 3))
    distances = np.linalg.norm(colours[:, None] - model.modes, axis=2)
    clear = np.sort(distances)[:, 0] < 0.9 * np.sort(distances)[:, 1]
    with warnings.catch_warnings(action="ignore", category=GpumsWarning):
        np.testing.assert_array_equal(model.apply(colours)[clear], distances.argmin(1)[clear] + 1)


@pytest.mark.parametrize("frames", [3, 20, 70])
@pytest.mark.parametrize("count", [None, 4])
def test_per_axis_follows_bleaching_phases(frames, count):
    rng = np.random.default_rng(12)
    colours = np.array([[40, 40, 40], [200, 50, 50], [60, 220, 80], [190, 200, 220]])
    shares = [[1, 0, 0, 0], [0.5, 0.5, 0, 0], *[None] * (frames - 1)]
    gains = [1, *np.linspace(1, 0.55, frames)]
    made = [phantom(colours * g, rng, s, 3, 40) for g, s in zip(gains, shares, strict=True)]
    stack, truth = map(np.array, zip(*made, strict=True))
    stack[-2] = stack[-2] if frames == 3 else np.nan
    result = segment(stack, count, per_axis=0)
    np.testing.assert_array_equal(result.labels, (truth + 1) * np.isfinite(stack[..., 0]))
    np.testing.assert_allclose(result.model[-1].modes, colours * 0.55, atol=1.5)


def test_per_axis_follows_near_grey_phases():
    rng = np.random.default_rng(14)
    colours = np.outer([40, 130, 220], [1, 0.9, 0.7])
    made = [phantom(colours * gain, rng, None, 3, 50) for gain in np.linspace(1, 0.6, 9)]
    stack, truth = map(np.array, zip(*made, strict=True))
    stack[4] = np.nan
    labels = segment(stack, per_axis=0).labels
    np.testing.assert_array_equal(labels, (truth + 1) * np.isfinite(stack[..., 0]))


def test_independent_axis_shares_nothing():
    rng = np.random.default_rng(13)
    stack = np.array([phantom(palette(k, 3, rng), rng, size=40)[0] * k for k in (2, 5)])
    for labels, image in zip(segment(stack, independent_axis=0).labels, stack, strict=True):
        np.testing.assert_array_equal(labels, segment(image).labels)
