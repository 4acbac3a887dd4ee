"""The spellings that users guess: each is understood or refused, and none is misread."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from tests.cli.support import phantom, save


@pytest.fixture
def truth(gpums):
    image, labels = phantom((6, 20, 24))
    save("in.tif", image)
    image.tofile("in.raw")
    return labels


@pytest.mark.parametrize(
    "spacing",
    ["2 0.5 .5 um", "2um 0.5um 0.5um", "2x0.5x0.5um", "2 x 0.5 x 0.5 µm", "'2, 0.5, 0.5 um'",
     "x=0.5 y=0.5 z=2um", "'2 0.5 5e-1 microns'"],
)  # fmt: skip
def test_spacing(gpums, truth, spacing):
    for line in (f"in.tif a.tif --spacing {spacing}", f"--spacing {spacing} in.tif b.tif"):
        row = gpums.json(f"segment {line}")["classes"][0]
        assert (row["volume"], row["unit"]) == (0.5 * np.sum(truth == 1), "µm^3")


@pytest.mark.parametrize(
    ("words", "written"),
    [
        ("in.tif out.tif --merge 2 3", [1, 2, 2]),
        ("--merge 1, 2 in.tif out.tif", [1, 1, 2]),
        ("in.tif out.tif --n-classes 3 --select 1 3", [1, 0, 1]),
        ("in.tif out.tif --select 2 --select 3", [0, 1, 1]),
        ("in.tif out.tif --thresholds -5 80 160.5", [2, 3, 4]),
        ("in.tif --thresholds 80 out.tif --thresholds 160", [1, 2, 3]),
        ("in.raw out.tif --shape 6 20 24 --dtype uint8", [1, 2, 3]),
        ("in.raw out.tif --shape 6x20x24 --dtype uint8", [1, 2, 3]),
    ],
)
def test_lists(gpums, truth, words, written):
    gpums(f"segment {words}")
    assert_array_equal(tifffile.imread("out.tif"), np.array(written)[truth - 1])


def test_json_is_printed_or_saved(gpums, truth):
    printed = json.loads(gpums("segment --json in.tif out.tif"))
    gpums("segment in.tif out.tif --overwrite --json out.json --csv")
    assert json.loads(Path("out.json").read_bytes()) == printed
    assert gpums.out.startswith("file,")
    gpums.refuses("segment in.tif new.tif --json out.json", "--overwrite")


def test_json_does_not_take_the_model_of_a_fit(gpums, truth):
    printed = json.loads(gpums("fit in.tif --json m.json"))
    assert json.loads(Path("m.json").read_bytes()) == printed["model"]
    gpums.refuses("fit in.tif m.json --json m.json --overwrite", "another name")


def test_format_as_a_suffix(gpums, truth):
    gpums("segment in.tif --format .TIFF results")
    assert_array_equal(tifffile.imread("results/in_labels.tif"), truth)


@pytest.mark.parametrize(
    ("words", "cause", "code"),
    [
        ("in.tif out.tif --csv table", "table is a word too many", 2),
        ("in.tif out.tif --csv table.txt", "ends in .csv", 1),
        ("in.tif out.tif --channel DAPI GFP", "GFP is a word too many", 2),
        ("in.tif done.tif --overwrite --classes 2 4", "4 is a word too many", 2),
        ("in.tif out.tif --ignore-value 0 --ignore-value=255", "only once", 2),
        ("in.tif out.tif --mask in.tif --mask done.tif", "only once", 2),
        ("in.tif out.tif --select 2 3", "a path or part of --select", 2),
        ("in.tif out.tif --mask ''", "empty", 2),
        ("in.tif done.tif stack.tif", "quote the pattern", 1),
        ("in.tif/data out.tif", "--image", 1),
    ],
)
def test_what_would_be_misread_is_refused(gpums, truth, words, cause, code):
    gpums("segment in.tif done.tif")
    Path("3").mkdir()
    gpums.refuses(f"segment {words}", cause, code)
