"""Paths, Images and xarrays in Python: the command's axis rules, tables and files."""

import shlex
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from numpy.testing import assert_array_equal

import gpums
from gpums.cli import main
from tests.cli.support import contents, phantom, save
from tests.cli.test_axes import COLOURS, STAINS, two_stains

MICRONS = {"PhysicalSizeZ": 2.0, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def truth():
    image, labels = two_stains((3, 4, 16, 20))
    save("in.tif", image.transpose(2, 1, 0, 3, 4), "ZTCYX", Channel=STAINS, **MICRONS)
    return labels.transpose(2, 1, 0, 3, 4)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, ""),
        ({"per_axis": "T"}, "--per-time"),
        ({"per_axis": ["time", 0]}, "--per-slice"),
        ({"channel": "GFP", "merge": [1, 2]}, "--channel GFP --merge 1,2"),
        ({"channel_axis": "C"}, "--joint"),
        ({"thresholds": [60, 150]}, "--thresholds 60,150"),
    ],
)
def test_python_gives_what_the_command_gives(truth, options, flags, lazy):
    assert main(shlex.split(f"segment in.tif command.tif --csv t.csv {flags}")) == 0
    result = gpums.segment(gpums.read_image("in.tif", lazy=True) if lazy else "in.tif", **options)
    assert_array_equal(result.labels, tifffile.imread("command.tif"))
    table, printed = pd.DataFrame(result.table()), pd.read_csv("t.csv")
    assert list(table) == list(printed)[1:]
    for column in ("time", "class", "voxels", "share", "volume"):
        assert table[column].tolist() == pytest.approx(printed[column].tolist())
    result.save("python.tif")
    ours, theirs = gpums.read_image("python.tif"), gpums.read_image("command.tif")
    assert_array_equal(ours.data, theirs.data)
    assert (ours.axes, ours.voxel_size) == (theirs.axes, (0.5, "micrometer"))


def test_a_label_file_carries_a_model_that_meets_any_layout(truth):
    gpums.segment(Path("in.tif")).save("labels.ome.zarr")
    model = gpums.Model.load("labels.ome.zarr")
    assert_array_equal(model.apply("in.tif"), truth)
    assert_array_equal(gpums.segment("in.tif", model="labels.ome.zarr").labels, truth)
    assert_array_equal(model.recount(gpums.read_image("in.tif")).counts, model.counts)


def test_the_command_line_of_a_result_repeats_it(truth):
    result = gpums.segment("in.tif", 4, per_time=True, merge=[[1, 2]], ignore_value=-5)
    assert main(shlex.split(result.settings.command("in.tif", "again.npy"))[1:]) == 0
    assert_array_equal(np.load("again.npy"), result.labels)


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_a_plain_array_is_saved_with_its_model_and_spacing(wrap):
    image, truth = phantom((4, 20, 24))
    result = gpums.segment(wrap(image), spacing="2,0.5,0.5um", per_axis=0)
    assert_array_equal(result.table()["volume"], np.bincount(truth.ravel())[1:] / 2)
    result.save("out.zarr")
    result.report("r.html")
    assert gpums.read_image("out.zarr").voxel_size == (0.5, "micrometer")
    assert_array_equal(gpums.Model.load("out.zarr").apply(image), truth)
    assert "µm³" in Path("r.html").read_text("utf-8")


def test_plain_channels_and_colours_are_saved_and_tabulated():
    image, truth = two_stains((20, 24))
    result = gpums.segment(np.moveaxis(image, 0, -1), independent_axis=-1)
    assert result.table()["channel"].tolist() == [0, 0, 1, 1, 1]
    result.save("stains.tif")
    assert_array_equal(tifffile.imread("stains.tif"), truth)
    image, truth = phantom((20, 24), COLOURS)
    result = gpums.segment(np.moveaxis(image, -1, 0), channel_axis=0)
    assert pd.DataFrame(result.table())["mode"][0] == pytest.approx(COLOURS[0], abs=3)
    result.save("colours.png")
    assert_array_equal(gpums.read_image("colours.png").data, truth)


def test_labels_on_a_gpu_are_saved_and_counted(cuda):
    image, truth = phantom((4, 20, 24))
    result = gpums.segment(cuda.asarray(image), thresholds=[80, 160])
    result.save("out.npy")
    assert result.device == "cuda:0"
    assert_array_equal(np.load("out.npy"), truth)
    assert_array_equal(result.table()["voxels"], np.bincount(truth.ravel())[1:])


def test_saving_replaces_only_earlier_results_and_only_when_asked(truth):
    result = gpums.segment("in.tif")
    save("other.tif", truth[0, 0, 0])
    result.save("out.tif")
    result.report("r.html")
    before = contents()
    for name, overwrite in [("in.tif", True), ("other.tif", True), ("out.tif", False)]:
        with pytest.raises(gpums.GpumsError, match=name):
            result.save(name, overwrite=overwrite)
    for write, name in [(result.report, "r.html"), (result.model.save, "other.tif")]:
        with pytest.raises(gpums.GpumsError, match=name):
            write(name)
    assert contents() == before
    result.save("out.tif", overwrite=True, select="darkest")
    assert_array_equal(tifffile.imread("out.tif"), truth == 1)


def test_an_xarray_keeps_its_dimensions_and_coordinates():
    image, truth = two_stains((3, 20, 24))
    x = xr.Variable("x", np.arange(24) / 2, {"units": "um"})
    y = xr.Variable("y", np.arange(20) * 4.0, {"units": "um"})
    coords = {"channel": ["DAPI", "GFP"], "x": x, "y": y}
    array = xr.DataArray(image, coords, ["channel", "time", "y", "x"])
    expected = array.copy(data=truth).transpose("x", "time", "channel", "y")
    result = gpums.segment(array.transpose(*expected.dims), per_axis="time")
    xr.testing.assert_equal(result.labels, expected)
    xr.testing.assert_equal(result.model.apply(array), array.copy(data=truth))
    row = result.rows()[0]
    assert (row["channel_name"], row["volume"], row["unit"]) == ("DAPI", 2 * row["voxels"], "µm^2")


@pytest.mark.parametrize("dims", [("y", "x"), ("row", "col"), ("time", "place")])
def test_an_xarray_mask_is_matched_by_name_and_coordinate(dims):
    image, truth = phantom((24, 24))
    array = xr.DataArray(image, {dims[0]: np.arange(24)}, dims)
    inside = array.copy(data=np.tri(24, k=5, dtype=bool))
    assert_array_equal(gpums.segment(array, mask=inside[::-1].T).labels, truth * inside.data)
    with pytest.raises(gpums.GpumsError, match="other"):
        gpums.segment(array, mask=inside.rename({dims[1]: "other"}))
    with pytest.raises(gpums.GpumsError, match="different coordinates"):
        gpums.segment(array, mask=inside.assign_coords({dims[0]: np.arange(24) + 0.5}))


def test_an_array_masks_a_file(truth):
    inside = np.tri(16, 20, 8, bool)
    assert_array_equal(gpums.segment("in.tif", mask=inside).labels, truth * inside)


def test_axes_name_a_plain_array():
    image, truth = two_stains((20, 24))
    assert_array_equal(gpums.segment(image, axes="CYX").labels, truth)
    with pytest.raises(gpums.GpumsError, match="no names"):
        gpums.segment(image, per_axis="T")
    with pytest.raises(gpums.GpumsError, match="axes are C, Y, X"):
        gpums.segment(image, axes="CYX", per_axis="T")


def test_fit_many_takes_generators_and_paths():
    images = [phantom((20, 24), seed=seed)[0] for seed in range(3)]
    for number, image in enumerate(images):
        save(f"{number}.tif", image)
    counts = gpums.fit_many(images).counts
    assert_array_equal(gpums.fit_many(image for image in images).counts, counts)
    assert_array_equal(gpums.fit_many(Path().glob("*.tif")).counts, counts)


def test_a_batch_from_python(truth):
    outcomes = gpums.segment_files(["in.tif", "absent.tif"], "out", format="npy", csv="t.csv")
    assert_array_equal(np.load(outcomes[0]["output"]), truth)
    assert "absent.tif" in outcomes[1]["error"]
    assert pd.read_csv("t.csv")["voxels"].sum() == truth.size


def test_what_a_file_has_to_say_is_a_warning_and_a_note():
    np.save("in.npy", phantom((20, 24), COLOURS)[0])
    with pytest.warns(gpums.GpumsWarning, match="read as colour"):
        assert "read as colour" in gpums.segment("in.npy").notes[0]
