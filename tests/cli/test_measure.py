"""`gpums measure` gives what Python gives."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpums as library
from gpums.io.readers import source
from tests.cli.support import save
from tests.stages.measure.test_objects import blobs

TRUTH = blobs((2, 12, 30, 30))


@pytest.fixture
def labelled(gpums):
    save("in.tif", TRUTH * 50, "TZYX")
    gpums("segment in.tif labels.tif --thresholds 75,125 --spacing 2,1,1um")


def test_every_output(gpums, any_size, labelled):
    printed = gpums(
        "measure labels.tif --select brightest --image in.tif --split --fill-holes --min-size 3 "
        "--csv t.csv --extra all --out o.ome.zarr --json s.json --report r.html"
    )
    options = {"split": True, "fill_holes": True, "min_size": 3, "spacing": "2,1,1um"}
    expected = library.measure(TRUTH, 3, TRUTH * 50, **options)
    assert printed == f"{expected}\n"
    table = pd.read_csv("t.csv")
    assert set(table.pop("unit")) == {"µm"}
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected.table("all")), check_dtype=False)
    saved = library.read_image("o.ome.zarr")
    assert_array_equal(saved.data, expected.labels)
    assert saved.spacing["Z"] == 2
    assert (
        json.loads(Path("s.json").read_text())["summary"] == json.loads(expected.json())["summary"]
    )
    assert Path("r.html").read_text("utf-8").count("<img") == 2


def test_a_mask_that_segment_selected(gpums, labelled):
    gpums("segment in.tif mask.tif --thresholds 75,125 --select darkest")
    voxels = gpums.json("measure mask.tif --select darkest")["summary"]["voxels"]
    assert voxels == np.sum(TRUTH == 1, (1, 2, 3)).tolist()
    gpums.refuses("measure mask.tif --select brightest", "only the selection darkest")
    gpums("segment in.tif part.tif --thresholds 125 --ignore-value 50 --select darkest")
    gpums.refuses("measure part.tif --select darkest", "segment without --select")


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--select 4 --csv t.csv", "no class 4"),
        ("--select 1 --csv t.csv --extra perimeter", "no extra column"),
        ("--select 1 --out labels.tif --overwrite", "is an input"),
        ("--select 1 --image in.tif --out in.tif --overwrite", "is an input"),
        ("--select 1 --csv t.csv --out o.png", "one plane"),
    ],
)
def test_refusals(gpums, labelled, options, cause):
    gpums.refuses(f"measure labels.tif {options}", cause)


def test_large_slices_are_read_in_thick_bands(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(source, "BLOCK_BYTES", 2 * 64 * 20)
    np.save(tmp_path / "labels.npy", labels := blobs((24, 64, 20)))
    objects = library.measure(tmp_path / "labels.npy", 3)
    assert objects.image.data.chunksize == (8, 16, 20)
    assert_array_equal(objects.labels, library.measure(labels, 3).labels)
