"""Label files in format version 1 open whole, and their models label as they did.

The release of that format made the files in version_1/. INPUT-*.EXT are the labels of INPUT.tif.
"""

from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import gpums
from gpums.io.write import read_record

FOLDER = Path(__file__).with_name("version_1")
LABELS = ["stack-plain.tif", "stack-slices.nii.gz", "stack-prepared.zarr", "stains-prepared.npy",
          "colour-prepared.png", "grey_rgb-plain.png"]  # fmt: skip


@pytest.mark.parametrize("name", LABELS)
def test_labels_and_table_are_repeated(name, tmp_path):
    stored, source = FOLDER / name, FOLDER / f"{name.partition('-')[0]}.tif"
    record = read_record(stored)
    assert record["model"]["version"] == 1
    gpums.Model.load(stored).save(tmp_path / "again.json")
    for model in (stored, tmp_path / "again.json"):
        result = gpums.segment(source, model=model)
        assert_array_equal(result.labels, gpums.read_image(stored).data)
        for column in ("voxels", "volume"):
            assert result.table()[column].tolist() == [row[column] for row in record["classes"]]
