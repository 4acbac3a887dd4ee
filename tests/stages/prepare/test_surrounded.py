"""A class that surrounds the sample is told, with the shares inside, and no other is."""

import dask.array as da
import numpy as np
import pytest
import tifffile

import gpums
from gpums.cli import main
from gpums.stages.prepare.envelope.surrounded import surrounded
from tests.stages.prepare.phantoms import blobs

Z, Y, X = np.ogrid[-1:1:30j, -1:1:150j, -1:1:150j]
RADIUS = np.hypot(Y, X) + 0 * Z
PORES = blobs(RADIUS.shape, 3, [0.2], 0) == 0
CORE = np.where(PORES | (RADIUS > 0.7), 1, 2).astype("u1")
POROSITY = PORES[RADIUS <= 0.7].mean()


@pytest.mark.parametrize(
    "labels",
    [
        pytest.param(CORE, id="air"),
        pytest.param(CORE * (RADIUS < 1), id="padding with label 0"),
        pytest.param(np.where(RADIUS < 1, CORE, 3), id="padding with a class"),
        pytest.param(np.where(abs(RADIUS - 0.8) < 0.1, 3, CORE), id="a tube"),
    ],
)
def test_the_shares_are_those_inside(labels):
    found = surrounded(labels[:, ::2, ::2], 3)
    assert found.shares == pytest.approx([POROSITY, 1 - POROSITY, 0], abs=0.015)


@pytest.mark.parametrize(
    "labels",
    [
        pytest.param(1 + ~PORES, id="a sample that fills the view"),
        pytest.param(1 + (blobs(RADIUS.shape, 2, [0.03], 0) == 0) * (RADIUS < 0.8), id="cells"),
        pytest.param(2 - (abs(RADIUS - 0.5) < 0.05), id="a crack"),
        pytest.param(1 + (blobs(RADIUS.shape, 3, [0.45, 0.55], 0) == 1), id="a foam"),
        pytest.param(1 + (RADIUS < 0.5), id="a solid rod"),
        pytest.param(np.zeros((20, 20), int), id="nothing"),
    ],
)
def test_nothing_is_told_of(labels):
    assert surrounded(labels, 2) is None


def test_chunks_do_not_matter():
    expected = gpums.segment(CORE, thresholds=[1]).surrounded()
    assert expected.label == 1
    lazy = da.from_array(CORE, (7, 41, 64))
    assert gpums.segment(lazy, thresholds=[1]).surrounded() == expected


def test_the_command_and_the_report_give_the_line(tmp_path, capsys):
    tifffile.imwrite(scan := tmp_path / "scan.tif", CORE, imagej=True, metadata={"axes": "ZYX"})
    words = ["segment", str(scan), str(tmp_path / "out.zarr"), "--report", str(tmp_path / "r.html")]
    assert main(words) == 0
    line = capsys.readouterr().out.splitlines()[-1]
    assert line.startswith("class 1 surrounds the sample, which is about ")
    assert float(line.split("about ")[1].split("%")[0]) == pytest.approx(100 * POROSITY, abs=1.5)
    assert line in (tmp_path / "r.html").read_text()
    assert main([*words, "--overwrite", "--within", "sample"]) == 0
    assert "--within" not in capsys.readouterr().out
