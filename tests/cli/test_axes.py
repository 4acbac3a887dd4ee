"""What the axes mean for a fit, and how a saved model meets other files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import gpums as library
from gpums.io.read import read_image
from gpums.io.readers import source
from tests.cli.support import phantom, save

COLOURS = ((20, 30, 40), (200, 40, 40), (60, 220, 200))
STAINS = {"Name": ["DAPI", "GFP"]}


def two_stains(shape, seed=0):
    """Channels first. They share no grey level and differ in their number of classes."""
    parts = phantom(shape, (30, 90), seed), phantom(shape, (130, 180, 230), seed + 1)
    return np.stack([part[0] for part in parts]), np.stack([part[1] for part in parts])


@pytest.mark.parametrize("axes", ["CTZYX", "TCZYX", "ZTCYX"])
def test_each_channel_has_a_model_over_z_and_t(gpums, any_size, axes):
    image, truth = two_stains((3, 4, 16, 20))
    order = ["CTZYX".index(axis) for axis in axes]
    save("in.tif", image.transpose(order), axes, Channel=STAINS)
    found = gpums.json("segment in.tif out.tif")
    assert_array_equal(tifffile.imread("out.tif"), truth.transpose(order))
    assert len(found["model"]["fits"]) == 2
    assert len(found["classes"]) == 3 * (2 + 3)
    for row in found["classes"]:
        assert row["channel_name"] == STAINS["Name"][row["channel"]]
        assert row["voxels"] == np.sum(truth[row["channel"], row["time"]] == row["class"])


@pytest.mark.parametrize(
    ("flag", "fit_shape"), [("--per-time", [2, 3]), ("--per-slice", [2, 3, 4])]
)
def test_separate_fits(gpums, any_size, flag, fit_shape):
    image, truth = two_stains((3, 4, 16, 20))
    save("in.tif", image + np.uint8([0, 4, 8])[:, None, None, None], "CTZYX")
    found = gpums.json(f"segment in.tif out.npy {flag}")
    assert found["model"]["fit_shape"] == fit_shape
    assert_array_equal(np.load("out.npy"), truth)
    for row in found["classes"]:
        assert row["voxels"] == np.sum(truth[row["channel"], row["time"]] == row["class"])
    darkest = [row["mode"] for row in found["classes"] if (row["channel"], row["class"]) == (0, 1)]
    assert darkest == pytest.approx([30, 34, 38], abs=1.5)


def test_colour_is_joint(gpums, any_size):
    image, truth = phantom((40, 48), COLOURS)
    save("rgb.tif", image, "YXS")
    save("channels.tif", image.transpose(2, 0, 1), "CYX")
    gpums("segment rgb.tif a.npy")
    gpums("segment channels.tif b.npy --joint")
    gpums("segment channels.tif c.npy --model a.npy")
    for name in "abc":
        assert_array_equal(np.load(f"{name}.npy"), truth)
    gpums("segment rgb.tif modes.tif --values modes")
    assert np.abs(tifffile.imread("modes.tif") - np.array(COLOURS)[truth - 1]).max() < 6


def test_overrides_of_the_file(gpums):
    image, truth = two_stains((24, 32))
    save("in.tif", image, "ZYX")
    gpums("segment in.tif a.npy --axes CYX --channel 1")
    assert_array_equal(np.load("a.npy"), truth[1])
    image.astype(">u2").tofile("in.raw")
    gpums("segment in.raw b.npy --shape 2,24,32 --dtype >u2 --axes CYX")
    assert_array_equal(np.load("b.npy"), truth)


def test_one_model_for_files_of_other_shapes(gpums, any_size):
    save("a.tif", phantom((4, 20, 24), (40, 120))[0])
    save("b.tif", phantom((30, 18), (120, 200), dtype=np.uint16)[0])
    rows = gpums.json("fit a.tif b.tif m.json")["classes"]
    assert sum(row["voxels"] for row in rows) == 4 * 20 * 24 + 30 * 18
    image, truth = phantom((2, 3, 16, 16), seed=5)
    save("c.tif", image, "TZYX")
    rows = gpums.json("segment c.tif out.tif --model m.json")["classes"]
    assert_array_equal(tifffile.imread("out.tif"), truth)
    counts = [np.bincount(frame.ravel())[1:] for frame in truth]
    assert [row["voxels"] for row in rows] == np.ravel(counts).tolist()
    assert_array_equal(library.Model.load("m.json").apply(image), truth)


def test_fit_report(gpums, any_size):
    save("a.tif", phantom((4, 20, 24))[0])
    gpums("fit a.tif m.json --report r.html")
    assert "data:image/png" in Path("r.html").read_text("utf-8")


def test_channels_are_matched_by_axis_and_name(gpums):
    save("a.tif", two_stains((3, 20, 24))[0], "CZYX", Channel=STAINS)
    gpums("fit a.tif m.json")
    image, truth = two_stains((5, 16, 18), seed=7)
    save("b.tif", image[::-1].swapaxes(0, 1), "TCYX", Channel={"Name": ["GFP", "DAPI"]})
    gpums("segment b.tif all.npy --model m.json")
    assert_array_equal(np.load("all.npy"), truth[::-1].swapaxes(0, 1))
    for channel in ("GFP", "0"):
        gpums(f"segment b.tif {channel}.npy --model m.json --channel {channel}")
        assert_array_equal(np.load(f"{channel}.npy"), truth[1])
    gpums.refuses("fit a.tif b.tif both.json", "order their channels differently")


def test_a_preparation_keeps_time_apart_from_depth(gpums):
    image = phantom((4, 30, 30), (100, 112))[0]
    save("z.tif", image, "ZYX")
    save("t.tif", image, "TYX")
    gpums("fit z.tif m.json --spatial-radius 2 --classes 2")
    gpums("segment t.tif out.npy --model m.json")
    model = library.Model.load("m.json")
    assert_array_equal(np.load("out.npy"), [model.apply(frame[None])[0] for frame in image])


def test_a_model_saved_in_python(gpums):
    image, truth = phantom((4, 20, 24))
    library.fit(image, per_axis=0).save("m.json")
    save("in.tif", image)
    gpums("segment in.tif out.npy --model m.json")
    assert_array_equal(np.load("out.npy"), truth)


@pytest.mark.parametrize(
    ("fitted", "applied", "cause"),
    [
        ("ZYX --per-slice", "YX", "each of 3 slices"),
        ("TYX --per-time", "ZYX", "each of 3 time points"),
        ("CYX", "ZYX", "each of 3 channels"),
        ("YX", "CYX", "--channel"),
        ("YX", "YXS", "in colour"),
        ("YXS", "YX", "3 channels together"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(gpums, fitted, applied, cause):
    axes, *flags = fitted.split()
    for name, letters in (("a.tif", axes), ("b.tif", applied)):
        shape = [30 if letter in "YX" else 3 for letter in letters.replace("S", "")]
        save(name, phantom(shape, COLOURS if "S" in letters else (40, 200))[0], letters)
    gpums(f"fit a.tif m.json {' '.join(flags)}")
    gpums.refuses("segment b.tif out.tif --model m.json", cause)


def test_data_far_from_the_model_warns(gpums):
    np.save("a.npy", phantom((30, 30))[0])
    np.save("b.npy", phantom((30, 30), (9000, 20000), dtype=np.uint16)[0])
    gpums("fit a.npy m.json")
    gpums("segment b.npy out.npy --model m.json")
    assert gpums.err.startswith("warning: ")
    assert "far outside" in gpums.err


def test_fit_on_a_sample_reads_a_part(gpums, monkeypatch):
    monkeypatch.setattr(source, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(source, "BLOCK_BYTES", 20 * 24)
    image, truth = two_stains((64, 20, 24))
    save("in.tif", image, "CZYX")
    save("mask.tif", np.ones((20, 24), np.uint8))
    model = gpums.json("fit in.tif m.json --sample --mask mask.tif")["model"]
    assert "sample" in gpums.err
    assert [sum(fit["counts"]) for fit in model["fits"]] == [16 * 20 * 24] * 2
    assert_array_equal(library.Model.load("m.json").apply(image), truth)


def test_padding_is_left_out_beside_an_ignored_value(gpums, any_size, monkeypatch):
    def padded(path, **options):
        return replace(read_image(path, **options), padding={"a.npy": 1, "b.npy": 2}[path])

    monkeypatch.setattr("gpums.io.scan.read_image", padded)
    image, truth = phantom((30, 30))
    image[0], truth[:2] = 0, 0
    for name, padding in (("a.npy", 1), ("b.npy", 2)):
        image[1] = padding
        np.save(name, image)
    rows = gpums.json("fit a.npy b.npy both.json")["classes"]
    assert sum(row["voxels"] for row in rows) == 2 * 29 * 30
    gpums("segment a.npy a_out.npy --ignore-value 0")
    gpums("segment b.npy b_out.npy --model a_out.npy")
    assert_array_equal([np.load("a_out.npy"), np.load("b_out.npy")], [truth, truth])


def test_grey_saved_as_rgb_meets_grey_classes(gpums):
    image, truth = phantom((20, 24))
    save("grey.tif", image)
    save("rgb.tif", np.stack([image] * 3, -1), "YXS")
    gpums("fit grey.tif rgb.tif m.json")
    for classes in ("--model m.json", "--thresholds 80,160"):
        gpums(f"segment rgb.tif out.npy --overwrite --report r.html {classes}")
        assert_array_equal(np.load("out.npy"), truth)


@pytest.mark.parametrize("applied", ["grey.tif", "rgb.tif"])
def test_a_model_of_grey_saved_as_rgb_meets_both_forms(gpums, any_size, applied):
    image, truth = phantom((20, 24), (40, 200))
    save("grey.tif", image)
    save("rgb.tif", np.stack([image] * 3, -1), "YXS")
    gpums("segment rgb.tif first.npy")
    gpums(f"segment {applied} out.npy --model first.npy")
    assert_array_equal(np.load("out.npy"), truth)
