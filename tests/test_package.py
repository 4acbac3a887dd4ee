"""The package as users install it."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_a_wheel_finds_its_kernels_outside_the_checkout(tmp_path):
    builders = pytest.importorskip("hatchling.builders.wheel")
    (wheel,) = builders.WheelBuilder(str(ROOT)).build(
        directory=str(tmp_path), versions=["standard"]
    )
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    script = (
        "from gpums.backend.cuda import kernel, levels; levels.LABEL.source; print(kernel.FOLDER)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path / "site", text=True
    )
    folder = Path(output.strip())
    assert folder.is_relative_to(tmp_path.resolve())
    assert {path.name for path in folder.iterdir()} == {p.name for p in ROOT.glob("kernels/*")}
