"""The package as users install it."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def site(tmp_path):
    """A folder with the wheel's content."""
    builders = pytest.importorskip("hatchling.builders.wheel")
    (wheel,) = builders.WheelBuilder(str(ROOT)).build(
        directory=str(tmp_path), versions=["standard"]
    )
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    return tmp_path / "site"


def test_napari_finds_the_plugin_in_a_wheel_and_gpums_never_imports_qt(site):
    pytest.importorskip("npe2")
    script = """
import sys, gpums, gpums.cli, gpums.api.review
gpums.segment([[1, 9]])
assert not {"qtpy", "PyQt6", "PySide6", "napari"} & sys.modules.keys()
import npe2
manifest = npe2.PluginManifest.from_distribution("gpums")
print(manifest.name, manifest.contributions.widgets[0].display_name, gpums.__file__)
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=site, text=True)
    assert output.startswith(f"gpums Segment {site.resolve()}")


def test_a_wheel_finds_its_kernels_outside_the_checkout(site, tmp_path):
    script = (
        "from gpums.backend.cuda import kernel, levels; levels.LABEL.source; print(kernel.FOLDER)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=site, text=True)
    folder = Path(output.strip())
    assert folder.is_relative_to(tmp_path.resolve())
    assert {path.name for path in folder.iterdir()} == {p.name for p in ROOT.glob("kernels/*")}
