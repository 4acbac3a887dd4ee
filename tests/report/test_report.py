import base64
import io
import sys
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import dask.array as da
import numpy as np
import pytest
from PIL import Image

import gpums
from gpums.report import sample
from gpums.report.figure import compose, picture_rows
from gpums.report.page import render_report
from gpums.report.sample import Scene
from gpums.report.style import class_colours


def phases(shape, dtype="u2", noise=3):
    """Values near 50, and near 150 in the last third of X."""
    values = np.random.default_rng(0).normal(50, noise, shape)
    values[..., 2 * shape[-1] // 3 :] += 100
    return values.astype(dtype)


def panels(result):
    """The axes of the drawn figure, by title."""
    figure = result.plot()
    figure.draw_without_rendering()
    return {axes.get_title("left"): axes for axes in figure.axes}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.sources = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


class CountingArray:
    """An endless stack, dark in the first half of Z, that counts the bytes read from it."""

    dtype = np.dtype("u1")

    def __init__(self, shape):
        self.shape, self.ndim, self.read = shape, len(shape), []

    def __getitem__(self, index):
        z, y, x = (range(size)[part] for size, part in zip(self.shape, index, strict=True))
        block = np.empty((len(z), len(y), len(x)), "u1")
        block[...] = np.where(np.array(z) < self.shape[0] // 2, 10, 200)[:, None, None]
        self.read.append(block.nbytes)
        return block


@pytest.mark.parametrize("boundaries", ["auto", "valleys"])
def test_the_sweep_is_a_curve_that_goes_on_past_its_choice(boundaries):
    result = gpums.segment(phases((20, 30)), boundaries=boundaries)
    curve, choice = panels(result)["Bandwidth sweep"].lines
    assert list(choice.get_xdata()) == [result.model.gamma]
    assert list(curve.get_xdata()) == list(np.arange(5, result.model.gamma + 16, 5))


def test_volume_shows_three_planes_and_the_true_shares():
    image = phases((6, 20, 30))
    image[4:] = 150
    result = gpums.segment(image, n_classes=2)
    found = panels(result)
    assert {"XY, Z = 3", "XZ, Y = 10", "YZ, X = 15", "Bandwidth sweep"} <= found.keys()
    dark, bright = (line.get_ydata() for line in found["Class shares along Z"].lines)
    np.testing.assert_allclose(bright, [1 / 3] * 4 + [1, 1])
    np.testing.assert_allclose(dark, 1 - bright)

    histogram = found["Histogram"]
    areas = [
        np.sum(bars.get_data().values - bars.get_data().baseline) for bars in histogram.patches
    ]
    np.testing.assert_allclose(areas, result.model.counts, atol=1)
    modes, boundaries = histogram.collections
    np.testing.assert_allclose(modes.get_offsets()[:, 0], result.model.modes)
    assert boundaries.get_segments()[0][0, 0] == result.model.thresholds[0]


def test_labels_have_the_colours_of_their_classes_and_masked_voxels_none():
    image = phases((20, 30))
    result = gpums.segment(image, n_classes=2, mask=np.arange(20)[:, None] > 4)
    drawn = panels(result)["Labels"].images[0].get_array()
    np.testing.assert_allclose(drawn / 255, class_colours(2)[result.labels], atol=0.002)
    assert (drawn[:5] == 255).all()


@pytest.mark.parametrize(
    ("shape", "options", "title"),
    [
        ((300,), {}, "Values by class"),
        ((1, 1, 20, 30), {}, "Labels"),
        ((3, 4, 10, 30), {}, "Class shares along T, Z = 2"),
        ((2, 3, 4, 10, 30), {}, "XY, axis 0 = 1, T = 1, Z = 2"),
        ((5, 20, 30), {"per_axis": 0}, "Where each class starts, along Z"),
        ((20, 30), {"per_axis": 0}, "Histogram, Y = 10"),
        ((3, 20, 30), {"channel_axis": 0}, "Voxels and modes"),
        ((4, 2, 20, 30), {"channel_axis": 1}, "Class shares along Z"),
        ((5, 300), {"channel_axis": 0}, "Values by class"),
        ((20, 30), {"bandwidth": 5}, "Histogram"),
        ((40, 30), {"spatial_radius": 2}, "Labels"),
        ((40, 30), {"background_radius": 12}, "Labels"),
        ((20, 30), {"n_classes": 12}, "Labels"),
    ],
)
def test_every_kind_of_result_is_drawn(shape, options, title):
    assert title in panels(gpums.segment(phases(shape), **{"n_classes": 2, **options}))


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((5, 7), "u1"),
        np.eye(6, dtype=bool),
        phases((20, 30), "i8") + 2**51,
        phases((20, 30), "f8") * 1e-30,
        phases((20, 30), "f8") * 1e290,
        phases((20, 30), "f8") + 1e12,
        phases((20, 30), ">f2"),
        np.where(np.eye(20, 30), [np.nan, np.inf, -np.inf] * 10, phases((20, 30), "f4")),
    ],
    ids=["constant", "bool", "wide", "tiny", "huge", "offset", "half", "not finite"],
)
@pytest.mark.filterwarnings("ignore:only one class")
def test_every_class_shows_in_the_histogram_whatever_the_values(image):
    result = gpums.segment(image, boundaries="valleys")
    found = panels(result)
    assert len(found["Histogram"].patches) == result.model.n_classes
    low, high = found["Histogram"].get_xlim()
    peaks = found["Histogram"].collections[0].get_offsets()[:, 0]
    assert low < peaks.min() and peaks.max() < high
    assert np.ptp(peaks) >= (high - low) / 2 * (len(peaks) > 1)
    assert (np.ptp(found["Image"].images[0].get_array()) == 255) == (len(peaks) > 1)


def test_integers_past_float_precision_are_drawn_from_an_origin():
    result = gpums.segment(phases((20, 30), "i8") + 2**62, boundaries="valleys")
    histogram = panels(result)["Histogram"]
    assert histogram.get_xlabel().startswith("value − 46116860184273")
    assert len(histogram.patches) == 2


def test_a_blank_middle_slice_is_drawn():
    image = phases((3, 20, 30), "f4")
    image[1] = np.nan
    shares = panels(gpums.segment(image, n_classes=2, per_axis=0))["Class shares along Z"]
    np.testing.assert_allclose(shares.lines[1].get_ydata(), [1 / 3, np.nan, 1 / 3])


def test_gpu_result_copies_only_the_shown_voxels(emulator, cuda, monkeypatch):
    monkeypatch.setattr(sample, "_PROFILE_SIDE", 4)
    image = cuda.asarray(phases((40, 40, 60)))
    result = gpums.segment(image, boundaries="valleys")
    emulator.downloads.clear()
    assert "Class shares along Z" in panels(result)
    assert 0 < sum(emulator.downloads) < image.nbytes / 4


def test_threads_draw_the_same_picture_without_pyplot(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    image = phases((20, 300))
    image[1:, 190:] = 50  # a small class, for the logarithmic axis
    result = gpums.segment(image, n_classes=2)
    with ThreadPoolExecutor(3) as pool:
        pictures = set(pool.map(gpums.Result._repr_png_, [result] * 3))
    assert len(pictures) == 1


def test_page_is_self_contained_and_text_stays_text():
    evil = '</title></pre><script>alert("$\\frac$")</script>&amp;'
    image = phases((2, 20, 30))
    html = render_report(
        image,
        gpums.fit(image, n_classes=2, independent_axis=0),
        axes="CYX",
        channel_names=[evil, "GFP"],
        title=evil,
        table=[{"class": 1, evil: evil}, {"class": evil, evil: "\udcff"}],
        settings={evil: evil},
        command=evil,
        notes=[evil],
    )
    page = Page(html.encode().decode())
    assert "script" not in page.tags
    assert page.text.count(evil) == 9
    assert {f"Channel 0: {evil}", "Channel 1: GFP"} <= set(page.text)
    assert len(page.sources) == 4
    for source in page.sources:
        Image.open(io.BytesIO(base64.b64decode(source.removeprefix("data:image/png;base64,"))))


@pytest.mark.parametrize("chunks", [(1, 1024, 1024), (64, 64, 64), (8, 256, 256), (2048, 16, 16)])
def test_a_huge_stack_is_sampled(monkeypatch, chunks):
    monkeypatch.setattr(sample, "READ_BYTES", 1 << 23)
    source = CountingArray((2048, 1024, 1024))
    image = da.from_array(source, chunks, name=False, meta=np.empty((0, 0, 0), "u1"))
    planes, (stack,) = Scene.of(image, gpums.Model.from_thresholds([100])).read()
    assert sum(source.read) <= 4 * sample.READ_BYTES
    z = np.array(stack.box["Z"])
    assert z[0] < 256 and z[-1] >= 2048 - 256 and len(z) >= 6
    np.testing.assert_array_equal(stack.labels.max((1, 2)), 1 + (z >= 1024))
    assert all(cut.labels.size >= 1024 for cut in planes)
    assert planes[1].cropped == (planes[1].labels.shape[1] < 512)


@pytest.mark.parametrize("options", [{}, {"per_axis": 0}, {"spatial_radius": 1}])
def test_a_loaded_model_on_a_lazy_image_shows_the_real_labels(options):
    image = phases((6, 20, 30), noise=25)
    result = gpums.segment(image, n_classes=2, **options)
    model = gpums.Model.from_dict(result.model.to_dict())
    planes, _ = Scene.of(da.from_array(image, (2, 7, 11)), model).read()
    expected = [result.labels[3], result.labels[:, 10], result.labels[:, :, 15]]
    for cut, labels in zip(planes, expected, strict=True):
        np.testing.assert_array_equal(cut.labels, labels)
    assert len(Page(render_report(image, model)).sources) == 3


def test_planes_are_in_proportion_and_time_is_not_depth():
    image, model = phases((10, 20, 30)), gpums.Model.from_thresholds([100])
    volume = Scene.of(image, model, axes="ZYX", spacing={"Z": 3, "Y": 0.5, "X": 0.5})
    figure = compose(picture_rows(volume))
    assert [axes.get_box_aspect() for axes in figure.axes[:3]] == pytest.approx([2 / 3, 2, 3])
    planes, stacks = Scene.of(image, model, axes="TYX").read()
    assert [list(cut.box) for cut in planes + stacks] == [["Y", "X"], ["T", "Y", "X"]]
