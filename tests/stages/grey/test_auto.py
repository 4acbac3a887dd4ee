"""The histogram rule on images whose classes are known."""

import numpy as np
import pytest
from skimage import data

import gpums
from gpums.stages.grey.inliers import find_inliers
from tests.stages.grey.phantoms import (
    VOXELS,
    fit,
    fluorescence,
    lowest_recall,
    mixture,
    porous,
    segment,
    stored,
)

seeds = pytest.mark.parametrize("seed", range(3))


def assert_finds(image, truth, recall=0.97, **options):
    labels = segment(image, **options).labels
    assert labels.max() == truth.max()
    assert lowest_recall(labels, truth) >= recall


ONE_PHASE = {
    "constant": lambda rng: np.full(100, 7),
    "Gaussian": lambda rng: stored(rng.normal(900, 40, VOXELS)),
    "Gaussian floats": lambda rng: rng.normal(0, 1, VOXELS),
    "few voxels": lambda rng: stored(rng.normal(900, 40, 200)),
    "narrower than a level": lambda rng: stored(rng.normal(100.2, 0.4, VOXELS)),
    "on three levels": lambda rng: stored(rng.normal(100.2, 0.4, 30_000)),
    "on five levels": lambda rng: stored(rng.normal(100, 0.6, 30_000)),
    "a few scattered values": lambda rng: np.array([3, 8, 10, 13, 15, 19, 26]),
    "shot noise": lambda rng: rng.poisson(20, VOXELS),
    "rare photons": lambda rng: rng.poisson(0.3, VOXELS),
    "rare photons, stretched": lambda rng: rng.poisson(1, VOXELS) * 257,
    "uneven comb": lambda rng: stored(np.rint(rng.normal(30, 5, VOXELS)) * 2.5),
    "doubled levels": lambda rng: stored(np.rint(rng.normal(30, 5, VOXELS)) * 0.7),
    "Rayleigh": lambda rng: stored(rng.rayleigh(30, VOXELS)),
    "exponential": lambda rng: stored(rng.exponential(100, VOXELS)),
    "heavy tails": lambda rng: stored(3000 + 20 * rng.standard_t(3, VOXELS)),
    "shading": lambda rng: stored(rng.normal(np.linspace(500, 1500, VOXELS), 40)),
    "clipped at zero": lambda rng: stored(rng.normal(10, 20, VOXELS)),
    "clipped at both ends": lambda rng: stored(rng.normal(128, 70, VOXELS), "u1"),
    "hot pixels": lambda rng: np.append(stored(rng.normal(500, 20, 4096)), [4095] * 5),
}


@seeds
@pytest.mark.parametrize("name", ONE_PHASE)
def test_one_phase_is_one_class(name, seed):
    with pytest.warns(gpums.GpumsWarning, match="one class"):
        assert segment(ONE_PHASE[name](np.random.default_rng(seed))).labels.max() == 1


MIXTURES = {  # means, deviations, shares, least recall
    "2 equal": ([3000, 9000], 700, None, 0.99),
    "8 equal": (3000 + 6000 * np.arange(8), 700, None, 0.99),
    "16 equal": (1000 + 1000 * np.arange(16), 100, None, 0.99),
    "5 that overlap": (1000 + 350 * np.arange(5), 100, None, 0.9),
    "2 with barely a valley": ([1000, 1250], 100, None, 0.85),
    "2 close and a far one": ([1000, 1240, 9000], 60, [0.45, 0.45, 0.1], 0.96),
    "a shoulder that hardly bends": ([1400, 2000, 2250], 100, [1, 0.75, 0.25], 0.7),
    "unequal spreads": ([1000, 1600], [30, 200], None, 0.98),
    "a dense 0.5%": ([1000, 2000, 4500], 110, [0.3, 0.695, 0.005], 0.99),
    "pores of 0.1%": ([1000, 4000], 100, [0.001, 0.999], 0.99),
    "broad pores of 0.1%": ([1200, 4000], [400, 100], [0.001, 0.999], 0.98),
    "0.2% between two others": ([1000, 2000, 3000], 70, [0.5, 0.002, 0.498], 0.99),
    "narrower than a level": ([20, 200], 0.3, None, 1),
    "clipped at zero": ([-5, 120], 15, None, 0.99),
    "clipped at the top": ([40000, 63000], [1400, 1800], None, 0.99),
    "a narrow phase, a third saturated": ([64_000, 65_532], 7, None, 0.99),
    "a phase wholly saturated": ([5000, 13000, 90000], 1000, [0.5, 0.4, 0.1], 0.99),
    "two thirds padding": ([0, 20000, 22000], [0, 250, 250], [0.66, 0.14, 0.2], 0.99),
}


@seeds
@pytest.mark.parametrize("name", MIXTURES)
def test_gaussian_phases(name, seed):
    *shape, recall = MIXTURES[name]
    image, truth = mixture(np.random.default_rng(seed), *shape)
    assert_finds(stored(image), truth, recall)
    assert_finds(stored(image), truth, recall, n_classes=int(truth.max()))


STORAGE = {
    "stretched to 16 bits": lambda grey: grey.astype("u2") * 257,
    "gamma 0.45": lambda grey: stored(255 * (grey / 255) ** 0.45, "u1"),
    "gamma 2.2 in 16 bits": lambda grey: stored(65535 * (grey / 255) ** 2.2),
    "across zero": lambda grey: (grey.astype("i2") - 128) * 250,
    "wide": lambda grey: (grey.astype("i4") - 128) * 15_000_000,
    "far from zero": lambda grey: grey.astype("i8") + 10**12,
    "tiny floats": lambda grey: (grey * 1e-8).astype("f4"),
    "huge floats": lambda grey: (grey - 128.0) * 1e306,
    "float16": lambda grey: grey.astype("f2"),
}


@pytest.mark.parametrize("name", STORAGE)
def test_storage_does_not_matter(name):
    image, truth = mixture(np.random.default_rng(0), [50, 115, 200], 8, [0.25, 0.45, 0.3])
    assert_finds(STORAGE[name](stored(image, "u1")), truth, 0.99)


@pytest.mark.parametrize(
    ("values", "shares"),
    [
        ([False, True], [0.9999, 0.0001]),
        ([0, 0.003], [0.9, 0.1]),
        ([-128, 127], None),
        ([0, 1, 2], [0.25, 0.45, 0.3]),
        ([0, 1, 2, 3, 4], None),
        ([0, 30, 200, 255], [0.9, 0.05, 0.04, 0.01]),
    ],
)
def test_each_value_of_a_label_image_is_a_class(values, shares):
    _, truth = mixture(np.random.default_rng(0), values, 0, shares)
    assert_finds(np.array(values)[truth - 1], truth, 1)


def test_stray_values_leave_a_label_image_as_it_is():
    image, truth = mixture(np.random.default_rng(0), [12, 151, 177], 0)
    image[:3], truth[:3] = [40, 140, 250], [1, 2, 3]
    assert_finds(image, truth, 1)


@seeds
@pytest.mark.parametrize("noise", [1.5, 30])
def test_a_few_noisy_voxels_on_a_flat_background_are_one_class(noise, seed):
    rng = np.random.default_rng(seed)
    image, truth = mixture(rng, [0, 1000], [0, noise], [0.9998, 0.0002], 200_000)
    assert_finds(stored(image), truth, 1)


@seeds
def test_a_few_voxels_that_scatter_widely_are_one_class(seed):
    rng = np.random.default_rng(seed)
    assert_finds(*mixture(rng, [1000, 4000], [600, 100], [0.002, 0.998], 10_000), 0.9)


@seeds
def test_many_phases_with_shallow_valleys_in_a_small_image(seed):
    rng = np.random.default_rng(seed)
    assert_finds(*mixture(rng, 100 * np.arange(10), 20, size=10_000), 0.9)


def test_the_spacing_of_nearly_noiseless_phases_is_not_that_of_their_peaks():
    image, truth = mixture(
        np.random.default_rng(1), [5.9, 11.6, 16.3], [0.6, 0.7, 0.4], [2, 4, 5], 17_000
    )
    assert_finds(stored(image), truth, 0.99)


def test_tiny_images():
    assert segment(np.array([10, 11, 12, 200, 201, 203])).labels.tolist() == [1] * 3 + [2] * 3
    pairs = np.array([1145, 1159, 1470, 1473, 1609, 1627])
    assert_finds(pairs, np.array([1, 1, 2, 2, 3, 3]), 1)
    image, truth = mixture(np.random.default_rng(0), [600, 1800, 3000], 80, size=64)
    assert_finds(stored(image), truth, 1)


@seeds
@pytest.mark.parametrize(
    ("porosity", "grain", "blur", "noise"),
    [(0.3, 6, 1, 150), (0.1, 6, 1, 150), (0.1, 6, 1.5, 30), (0.1, 3, 1, 150), (0.3, 6, 1, 0)],
)
def test_blurred_edges_make_no_class_and_no_bias(porosity, grain, blur, noise, seed):
    image, _ = porous(np.random.default_rng(seed), porosity, grain, blur, noise)
    counts = fit(image).counts
    assert len(counts) == 2
    assert counts[0] / image.size == pytest.approx(porosity, rel=0.05)


@seeds
@pytest.mark.parametrize("share", [0.02, 0.08, 0.2])
def test_sparse_objects_of_any_brightness_are_one_class(share, seed):
    rng = np.random.default_rng(seed)
    assert_finds(*fluorescence(rng, share, lambda n: 60 + rng.gamma(2, 250, n)), 0.9)
    assert_finds(*fluorescence(rng, share, lambda n: rng.lognormal(6, 0.7, n)), 0.9)


def test_strays_between_far_phases_do_not_hide_close_ones():
    image, truth = mixture(np.random.default_rng(0), [1000, 1200, 1e6], 20)
    image[:3], truth[:3] = [5e4, 7e4, 9e4], 2
    assert_finds(image, truth, 1)


def test_a_speck_of_debris_does_not_hide_a_shoulder():
    rng = np.random.default_rng(0)
    image, truth = fluorescence(rng, 0.2, lambda n: rng.uniform(0, 800, n))
    image[:100], truth[:100] = rng.normal(1300, 10, 100), 3
    assert_finds(image, truth, 0.5)


def test_a_shoulder_beside_a_second_phase_is_a_class():
    """Air, soft tissue and bone, in Hounsfield units."""
    rng = np.random.default_rng(0)
    image, truth = mixture(rng, [-1000, 30, 0], [10, 25, 0], [0.5, 0.38, 0.12])
    image[truth == 3] = rng.triangular(100, 100, 1900, np.sum(truth == 3))
    air, bone = fit(stored(image, "i2")).thresholds
    assert -900 < air < -100
    assert 130 < bone < 500


@pytest.mark.parametrize(
    ("name", "expected"), [("coins", [105]), ("text", [98]), ("page", [105, 190])]
)
def test_images_with_one_mode_still_split(name, expected):
    """The page has ink, shaded paper and lit paper."""
    found = fit(getattr(data, name)()).thresholds
    assert found == pytest.approx(expected, abs=17)


def test_a_flat_topped_phase_that_ends_abruptly_keeps_its_neighbour():
    assert fit(data.coins()[:256, :256]).n_classes == 2


@seeds
@pytest.mark.parametrize(("scale", "dark", "bright"), [(25, 0.3, 8), (16, 1, 12), (1, 0.2, 9)])
def test_photon_counts_are_noise_however_they_are_scaled(scale, dark, bright, seed):
    rng = np.random.default_rng(seed)
    lit = rng.random(VOXELS) < 0.2
    assert_finds(stored(scale * rng.poisson(np.where(lit, bright, dark)), "u1"), lit + 1, 0.9)


@pytest.mark.parametrize("smear", [0, 3])
@pytest.mark.parametrize("ceiling", [600, 900])
def test_saturation_does_not_raise_the_threshold(ceiling, smear):
    rng = np.random.default_rng(0)
    image, truth = fluorescence(rng, 0.1, lambda n: 40 + rng.exponential(200, n))
    image = stored(np.minimum(image, ceiling - np.abs(rng.normal(0, smear, VOXELS))))
    assert_finds(image, truth, 0.75)


@pytest.mark.parametrize("fill", [990, 1000, 1100])
def test_a_fill_value_within_a_phase_does_not_split_it(fill):
    image, truth = mixture(np.random.default_rng(0), [1000, fill, 3000], [100, 0, 100], [5, 2, 3])
    assert_finds(stored(image), 1 + (truth == 3), 1)


def test_given_classes_finds_objects_too_rare_for_the_default():
    image, truth = mixture(np.random.default_rng(0), [500, 900], 20, [0.9998, 0.0002])
    assert_finds(stored(image), truth, 1, n_classes=2)


@seeds
@pytest.mark.parametrize("count", [2, 3, 4, 5])
@pytest.mark.parametrize("gap", [200, 250])
def test_given_classes_separate_phases_that_show_no_valley(count, gap, seed):
    means = 1000 + gap * np.arange(count)
    image, _ = mixture(np.random.default_rng(seed), means, 100)
    found = fit(stored(image), n_classes=count).thresholds
    np.testing.assert_allclose(found, means[:-1] + gap / 2, atol=40)


def test_given_classes_cut_at_the_foot_of_a_shoulder_and_not_through_its_phase():
    means, deviations = [1400, 2000, 2200], [100, 100, 300]
    image, _ = mixture(np.random.default_rng(0), means, deviations, [1, 0.9, 0.1])
    assert fit(stored(image), n_classes=3).thresholds == pytest.approx([1700, 2300], abs=60)


def test_a_faint_skirt_beside_one_of_two_phases_is_no_class():
    rng = np.random.default_rng(0)
    image, truth = mixture(rng, [1000, 1240], 60)
    image[:2000] += (truth[:2000] == 2) * rng.exponential(150, 2000)
    assert_finds(stored(image), truth, 0.95)


@pytest.mark.parametrize(("voxels", "gap", "beside"), [(6000, 3, 1), (100, 5, 20)])
def test_padding_is_known_by_its_weight_or_by_the_gap(voxels, gap, beside):
    levels, counts = np.arange(60.0), beside + 30 * np.minimum(np.arange(60) // 3, 9)
    assert find_inliers(np.r_[-gap, levels], np.r_[voxels, counts], 0).padding == (-gap,)


def test_a_gap_that_chance_explains_is_no_padding():
    levels = [90, *range(93, 160)]
    counts = [12, *np.ceil(300 * np.exp(-(((np.arange(93, 160) - 126) / 14) ** 2))).astype(int)]
    assert not find_inliers(np.array(levels, float), np.array(counts), 0).padding


def test_given_classes_go_to_large_phases_before_a_small_far_one():
    image, truth = mixture(np.random.default_rng(0), [100, 300, 1e30], 20, [0.5, 0.499, 0.001])
    assert_finds(image, truth, 0.99)
    assert_finds(image, truth.clip(max=2), 0.99, n_classes=2)


@pytest.mark.filterwarnings("ignore::gpums.GpumsWarning")
def test_a_wider_bandwidth_gives_fewer_classes():
    image, _ = mixture(np.random.default_rng(0), [1000, 1500, 9000], 60, [0.4, 0.4, 0.2])
    models = [fit(stored(image), bandwidth=sigma) for sigma in (50, 600, 20000)]
    assert [len(model.modes) for model in models] == [3, 2, 1]
    assert [(model.bandwidth, model.gamma) for model in models[:1]] == [(50, None)]


def test_the_reported_bandwidth_is_that_of_the_sweep():
    model = fit(data.camera())
    assert model.gamma == 10
    assert model.bandwidth == pytest.approx(16.4675, abs=0.05)


@pytest.mark.parametrize("share", [1e-4, 0.01, 0.1])
@pytest.mark.parametrize("noise", [1.5, 4])
@pytest.mark.parametrize("channels", [None, 3])
def test_interpolated_voxels_among_rounded_ones_make_no_classes(channels, noise, share):
    rng = np.random.default_rng(0)
    truth = rng.random((300, 300)) < 0.3
    image = rng.normal(np.array([[60, 70, 80], [160, 60, 130]])[1 * truth], noise).round()
    image += (rng.random(image.shape) < share) * rng.uniform(-0.5, 0.5, image.shape)
    result = segment(image if channels else image[..., 0], channel_axis=channels and -1)
    np.testing.assert_array_equal(result.labels, truth + 1)
