import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from skimage import data

import gpums as library
from tests.cli.support import phantom, save

MICRONS = {"PhysicalSizeZ": 2.0, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}


@pytest.fixture
def stack(gpums):
    image, truth = phantom((5, 24, 32))
    save("in.tif", image, **MICRONS)
    return image, truth


def test_labels_and_table(gpums, any_size, stack):
    image, truth = stack
    rows = gpums.json("segment in.tif out.tif")["classes"]
    assert_array_equal(tifffile.imread("out.tif"), truth)
    assert [row["voxels"] for row in rows] == np.bincount(truth.ravel())[1:].tolist()
    assert [row["volume"] for row in rows] == [row["voxels"] * 0.5 for row in rows]
    assert {row["unit"] for row in rows} == {"µm^3"}
    for row in rows:
        assert_array_equal((image >= row["low"]) & (image <= row["high"]), truth == row["class"])
    assert [row["mode"] for row in rows] == pytest.approx([40, 120, 200], abs=2)
    assert gpums.err == ""


def test_text_has_mode_range_and_share(gpums):
    np.save("in.npy", np.repeat(np.uint8([[10, 10, 10, 200]]), 50, 0))
    lines = gpums("segment in.npy out.npy --boundaries valleys").splitlines()
    assert lines[1].split() == ["class", "mode", "range", "voxels", "share", "share", "range"]
    assert lines[2].split()[:3] == ["1", "10", "10"]
    assert lines[3].split()[-6:] == ["200", "50", "25.00%", "25.00", "to", "25.00%"]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--classes 5", {"n_classes": 5}),
        ("--boundaries valleys --bandwidth 5", {"boundaries": "valleys", "bandwidth": 5}),
        (
            "--boundaries valleys --cca-start 40 --cca-step 2 --cca-threshold 0.9999",
            {"boundaries": "valleys", "bandwidth": library.CCA(start=40, step=2, threshold=0.9999)},
        ),
        ("--ignore-value 100", {"ignore_value": 100}),
        ("--background-radius 30 --objects bright", {"background_radius": 30, "objects": "bright"}),
        ("--spatial-radius 2", {"spatial_radius": 2}),
    ],
)
def test_options_mean_what_they_do_in_python(gpums, flags, options):
    image = data.coins()[:150, :200]
    Path("in.png").write_bytes(imagecodecs.png_encode(image.copy()))
    gpums(f"segment in.png {flags} out.npy")
    assert_array_equal(np.load("out.npy"), library.segment(image, **options).labels)


def test_radii_are_in_pixels_along_x(gpums, stack):
    model = gpums.json("segment in.tif out.tif --background-radius 8")["model"]
    assert model["preparation"][0]["spacing"] == [4, 1, 1]


def test_thresholds(gpums, any_size):
    image = np.arange(-600, 600, dtype=np.int16).reshape(30, 40)
    np.save("in.npy", image)
    rows = gpums.json("segment in.npy out.npy --thresholds -100,50.5")["classes"]
    assert_array_equal(np.load("out.npy"), 1 + (image > -100) + (image > 50.5))
    assert [row["voxels"] for row in rows] == [501, 150, 549]


@pytest.mark.parametrize(
    ("merges", "expected"),
    [
        ("--merge 2,3", [1, 2, 2, 3, 4]),
        ("--merge 1,2 --merge 4,5", [1, 1, 2, 3, 3]),
        ("--merge 3,4 --merge 2,3", [1, 2, 2, 2, 3]),
    ],
)
def test_merges_use_the_original_numbers(gpums, merges, expected):
    image, truth = phantom((60, 60), (20, 70, 120, 170, 220))
    np.save("in.npy", image)
    rows = gpums.json(f"segment in.npy out.npy --classes 5 {merges}")["classes"]
    labels = np.array([0, *expected])[truth]
    assert_array_equal(np.load("out.npy"), labels)
    assert [row["voxels"] for row in rows] == np.bincount(labels.ravel())[1:].tolist()


def test_select(gpums, any_size, stack):
    assert len(gpums.json("segment in.tif out.tif --select 1,3")["classes"]) == 3
    assert_array_equal(tifffile.imread("out.tif"), stack[1] != 2)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [("darkest", [1], [1]), ("brightest", [3], [2]), ("foreground", [2, 3], [2])],
)
def test_select_by_name_follows_each_channels_classes(gpums, name, first, second):
    parts = phantom((24, 32)), phantom((24, 32), (50, 190), 1)
    save("in.tif", np.stack([part[0] for part in parts]), "CYX")
    gpums(f"segment in.tif out.npy --select {name}")
    expected = np.isin(parts[0][1], first), np.isin(parts[1][1], second)
    assert_array_equal(np.load("out.npy"), expected)


def test_thresholds_follow_a_filter(gpums, any_size):
    truth = np.repeat([[1, 2]], 40, 0).repeat(20, 1)
    image = np.random.default_rng(0).normal(100 * truth, 25).astype(np.float32)
    np.save("in.npy", image)
    rows = gpums.json("segment in.npy out.npy --thresholds 150 --spatial-radius 3")["classes"]
    labels = np.load("out.npy")
    assert_array_equal(labels, 1 + (library.mean_shift_filter(image, 3) > 150))
    assert np.sum(labels != truth) < np.sum(1 + (image > 150) != truth)
    assert [row["voxels"] for row in rows] == np.bincount(labels.ravel())[1:].tolist()


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_modes_of_each_channel(gpums, any_size, dtype):
    first, truth = phantom((24, 32), dtype=dtype)
    second, other = phantom((24, 32), (500, 900), 1, dtype)
    save("in.tif", np.stack([first, second]), "CYX")
    gpums("segment in.tif out.tif --values modes")
    written = tifffile.imread("out.tif")
    assert written.dtype == dtype
    assert np.abs(written[0] - np.array([0, 40, 120, 200])[truth]).max() < 3
    assert np.abs(written[1] - np.array([0, 500, 900])[other]).max() < 3


def test_mask(gpums, any_size, stack):
    inside = np.zeros((24, 32), np.uint8)
    inside[4:, :20] = 255
    save("mask.tif", inside)
    rows = gpums.json("segment in.tif out.tif --mask mask.tif")["classes"]
    assert_array_equal(tifffile.imread("out.tif"), stack[1] * (inside > 0))
    assert sum(row["voxels"] for row in rows) == 5 * 20 * 20


def test_one_class_is_said_in_one_line(gpums):
    np.save("in.npy", np.full((8, 8), 7))
    gpums("segment in.npy out.npy")
    assert gpums.err.startswith("warning: only one class")
    assert "--classes" in gpums.err
    assert gpums.err.count("\n") == 1


def test_no_volumes_without_a_z_step(gpums):
    save("in.tif", phantom((5, 24, 32))[0], PhysicalSizeX=0.5, PhysicalSizeY=0.5)
    assert gpums.json("segment in.tif a.tif")["classes"][0]["volume"] is None
    assert "no Z step" in gpums.err
    row = gpums.json("segment in.tif b.tif --spacing 4,1,1mm")["classes"][0]
    assert (row["volume"], row["unit"]) == (4 * row["voxels"], "mm^3")


def test_names_stay_text(gpums):
    names = ["=1+1", "<b>&amp;"]
    save("@in\x1b.tif", phantom((2, 24, 32))[0], "CYX", Channel={"Name": names})
    assert "\x1b" not in gpums("segment '@in\x1b.tif' out.tif --csv t.csv --report r.html")
    rows = list(csv.DictReader(io.StringIO(Path("t.csv").read_text("utf-8"))))
    assert (rows[0]["file"], rows[0]["channel_name"]) == ("'@in\\x1b.tif", "'=1+1")
    assert "<b>" not in Path("r.html").read_text("utf-8")
    assert gpums.json("segment out.tif again.npy --classes 2")["model"]["channel_names"] == names


def test_csv_prints_and_never_takes_an_image_for_its_file(gpums, stack):
    rows = list(csv.DictReader(io.StringIO(gpums("segment --csv in.tif out.tif"))))
    assert [int(row["voxels"]) for row in rows] == np.bincount(stack[1].ravel())[1:].tolist()


def test_report(gpums, any_size, stack):
    gpums("segment in.tif out.tif --report r.html --classes 3")
    page = Path("r.html").read_text("utf-8")
    assert "gpums segment in.tif out.tif --report r.html --classes 3" in page
    assert f"{np.sum(stack[1] == 2) * 0.5:g} µm³" in page
    assert "data:image/png" in page


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("absent.tif out.tif", "absent.tif"),
        ("in.tif out.jpg", "cannot tell a format"),
        ("in.tif out.png", "one plane"),
        ("in.tif s3://bucket/out.zarr", "file system"),
        ("in.tif in.tif/out.tif", "in.tif"),
        ("in.tif out.tif --classes 0", "n_classes"),
        ("in.tif out.tif --bandwidth nan", "bandwidth"),
        ("in.tif out.tif --bandwidth 3 --cca-step 2", "--bandwidth"),
        ("in.tif out.tif --thresholds 9,3", "ascending"),
        ("in.tif out.tif --thresholds 9 --classes 2", "--thresholds and --classes"),
        ("in.tif out.tif --thresholds 9 --values modes", "no modes"),
        ("in.tif out.tif --merge 1,7", "1 to 3"),
        ("in.tif out.zarr --select 4", "no class 4"),
        ("in.tif out.tif --channel 2", "no channel 2"),
        ("in.tif out.tif --objects dark", "--background-radius"),
        ("in.tif out.tif --device tpu", "device"),
        ("in.tif out.tif --model in.tif", "not a gpums model"),
        ("in.tif out.tif --report in2.tif", ".html"),
        ("in.tif out.tif --json --csv", "both print"),
        ("nan.npy out.zarr", "NaN"),
        ("complex.npy out.tif", "complex"),
        ("empty.npy out.tif", "empty.npy"),
        ("cut.tif out.tif", "cut.tif"),
        ("in.tif out.tif --mask nan.npy", "does not fit"),
    ],
)
def test_bad_input_gets_one_line(gpums, stack, line, cause):
    np.save("nan.npy", np.full((4, 4), np.nan))
    np.save("complex.npy", np.ones((4, 4), complex))
    np.save("empty.npy", np.ones((0, 4)))
    Path("cut.tif").write_bytes(Path("in.tif").read_bytes()[:2000])
    gpums.refuses(f"segment {line}", cause)


@pytest.mark.parametrize("line", ["segment in.tif", "segment a b --classes x", "segment a b --no"])
def test_bad_grammar_gets_one_line(gpums, line):
    gpums.refuses(line, "--help", code=2)


def test_a_program_fault_is_not_hidden(gpums, stack, monkeypatch):
    monkeypatch.setattr("gpums.api.result.fit_uncounted", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        gpums("segment in.tif out.tif")


def test_on_a_gpu(gpums, cuda, any_size, stack):
    assert gpums.json("segment in.tif out.tif --device cuda")["device"] == "cuda:0"
    assert_array_equal(tifffile.imread("out.tif"), stack[1])


def test_demo_runs_twice(gpums):
    gpums("demo")
    gpums("demo")
    labels = tifffile.imread("gpums-demo/labels.tif")
    assert_array_equal(labels, library.segment(data.coins()).labels)
    Path("gpums-demo/coins.png").write_text("mine")
    gpums.refuses("demo", "another folder")


def test_doctor_without_a_gpu(gpums, monkeypatch):
    monkeypatch.setattr("gpums.cli.doctor.why_unusable", lambda: "the driver is away")
    assert "self-check passed" in gpums("doctor")
    assert "the driver is away" in gpums.out


def test_doctor_checks_the_gpu(gpums, emulator, monkeypatch):
    assert gpums("doctor").count("passed, ") == 5
    assert emulator.launches
    monkeypatch.setattr("gpums.backend.Cuda.label", lambda self, piece, cuts, out: out.fill(1))
    assert "8-bit: FAILED" in gpums("doctor", code=1)


@pytest.mark.parametrize("line", ["--help", "segment in.png out.png", "segment in.tif out.zarr"])
def test_small_jobs_load_no_heavy_library(gpums, stack, line):
    Path("in.png").write_bytes(imagecodecs.png_encode(data.camera()))
    script = (
        "import atexit, json, runpy, sys\n"
        "atexit.register(lambda: print(json.dumps(list(sys.modules))))\n"
        "runpy.run_module('gpums', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", script, *line.split()], capture_output=True)
    assert done.returncode == 0, done.stderr
    heavy = {"numba", "dask", "zarr", "scipy", "cupy", "matplotlib", "rich"}
    assert not heavy & set(json.loads(done.stdout.splitlines()[-1]))
