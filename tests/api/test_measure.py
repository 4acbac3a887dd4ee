"""What `measure` takes and refuses, and the summary of the phase."""

import csv
import pickle

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal, assert_equal

import gpums
from tests.stages.measure.test_objects import blobs


def cube_with_pores():
    """In a rim of label 0: a channel along Z with a neck, a closed pore and one open to the rim."""
    labels = np.zeros((30, 24, 24), "u1")
    labels[:, 2:-2, 2:-2] = 2
    labels[:14, 4:13, 4:13] = labels[16:, 4:13, 4:13] = labels[:, 8, 8] = 1
    labels[5:7, 16:18, 16:18] = labels[20, 18:22, 18] = 1
    return labels


@pytest.mark.parametrize("split", [False, True])
def test_the_summary_of_known_pores(split):
    labels = cube_with_pores()
    summary = gpums.measure(labels, "darkest", spacing="2um", split=split).summary()
    sample, channel = 30 * 20 * 20, 28 * 81 + 2
    assert (summary["count"], summary["crumbs"]) == ((2, 2) if split else (3, 0))
    assert (summary["volume"], summary["unit"]) == (8 * (channel + 12), "µm")
    assert summary["open_share"] == (channel + 4) / sample
    assert summary["closed_share"] == 8 / sample
    assert summary["percolates"] == {"Z": True, "Y": False, "X": False}
    assert_array_equal(summary["share_by_slice"]["Z"], (labels == 1).sum((1, 2)) / 400)
    assert summary["count_by_diameter"].sum() == summary["count"]
    largest = 2 * (6 / np.pi * channel / (1 + split)) ** (1 / 3)
    assert summary["d50_by_volume"] == pytest.approx(largest, rel=0.01)


def test_each_time_point_and_channel_is_measured_apart():
    labels = blobs((3, 2, 6, 14, 14))
    grey = np.random.default_rng(0).normal(size=labels.shape)
    objects = gpums.measure(labels, 3, grey, axes="TCZYX", split=True)
    table = objects.table("all")
    for time, channel in np.ndindex(3, 2):
        alone = gpums.measure(labels[time, channel] == 3, 1, grey[time, channel], split=True)
        rows = (table["time"] == time) & (table["channel"] == channel)
        assert_array_equal(objects.labels[time, channel], alone.labels)
        assert_equal({name: table[name][rows] for name in list(table)[2:]}, alone.table("all"))
        assert objects.summary()["open_share"][time, channel] == alone.summary()["open_share"]


def test_a_result_keeps_its_axes_and_voxel_size():
    truth = blobs((2, 12, 16))
    coords = {"x": np.arange(16) * 0.5, "y": np.arange(12) * 2.0}
    image = xr.DataArray(truth * 50, coords, ("t", "y", "x"))
    objects = gpums.measure(gpums.segment(image, thresholds=[75, 125]), "brightest")
    assert objects.labels.dims == image.dims
    assert_array_equal(objects.labels > 0, truth == 3)
    assert_array_equal(objects.table()["area"], objects.table()["voxels"])
    assert objects.table()["centroid-1"].max() < 8


@pytest.mark.parametrize(
    "select, classes",
    [("darkest", [1]), ("brightest", [3]), ("foreground", [2, 3]), ([1, "brightest"], [1, 3])],
)
def test_classes_by_name(select, classes):
    labels = blobs((20, 20), left_out=True)
    assert_array_equal(gpums.measure(labels, select).labels > 0, np.isin(labels, classes))


def test_a_costly_column_comes_when_it_is_looked_up():
    objects = gpums.measure(blobs((6, 9, 9)), 3)
    table = objects.table()
    assert "sphericity" not in table
    assert_array_equal(table["sphericity"], objects.table("all")["sphericity"])
    assert_equal(pickle.loads(pickle.dumps(table)), dict(table))
    with pytest.raises(KeyError):
        table["perimeter"]


@pytest.mark.parametrize("select", [2, []])
def test_an_empty_selection(select, tmp_path):
    objects = gpums.measure(np.array([[1, 3], [3, 1]]), select)
    assert len(objects) == len(objects.table()["voxels"]) == objects.summary()["share"] == 0
    objects.save_table(tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().count("\n") == 1
    objects.save(tmp_path / "o.tif")
    objects.report(tmp_path / "r.html")
    assert "0 objects" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    "labels, select, options, cause",
    [
        ([[1, 2.5]], 1, {}, "whole numbers"),
        ([[1, np.nan]], 1, {}, "whole numbers"),
        ([[1, -2]], 1, {}, "start at 0"),
        ([[1, 2]], 3, {}, "no class 3"),
        ([[0, 255]], 2, {}, "no class 2"),
        ([[1, 2]], "pores", {}, "select takes"),
        ([[40, 90]], 1, {}, "like grey values"),
        ([[0, 40, 90]], "darkest", {}, "like grey values"),
        ([1, 2], 1, {}, "two or three axes"),
        ([[1, 2]], 1, {"image": np.ones((3, 3))}, "does not fit"),
        ([[1, 2]], 1, {"connectivity": 3}, "from 1 to 2"),
        ([[1, 2]], 1, {"min_size": np.nan}, "number of voxels"),
    ],
)
def test_bad_input(labels, select, options, cause):
    with pytest.raises(gpums.GpumsError, match=cause):
        gpums.measure(np.array(labels), select, **options)


def test_a_files_own_words_stay_text(tmp_path):
    unit, name = '=1+1,"null"],[<b>', "<script>"
    sizes = {"spacing": {"Y": 1.0, "X": 1.0}, "units": {"Y": unit, "X": unit}}
    objects = gpums.measure(
        gpums.Image(blobs((2, 9, 9)), "CYX", channel_names=(name,) * 2, **sizes), 3
    )
    rows = list(csv.DictReader("".join(objects.csv()).splitlines()))
    assert [row["unit"] for row in rows] == ["'" + unit] * len(objects)
    assert_array_equal([float(row["centroid-0"]) for row in rows], objects.table()["centroid-0"])
    objects.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "&lt;script&gt;" in page and name not in page and "<b>" not in page


@pytest.mark.parametrize("fault, volume", [(None, 24), ("the slice steps are uneven", 8)])
def test_sheared_voxels_have_their_true_volume_or_none(fault, volume, recwarn):
    affine = np.array([[1, 0, 0, 0], [0, 1, 4, 0], [0, 0, 3, 0], [0, 0, 0, 1.0]])
    sizes = {"spacing": {"Z": 5.0, "Y": 1.0, "X": 1.0}, "units": dict.fromkeys("ZYX", "meter")}
    labels = gpums.Image(
        np.ones((2, 2, 2), bool), "ZYX", affine=affine, calibration_fault=fault, **sizes
    )
    assert gpums.measure(labels, 1).table()["volume"] == pytest.approx([volume])
    assert len(recwarn) == bool(fault)
