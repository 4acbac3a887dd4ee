"""The package as users install it, and the direction of its imports."""

import ast
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"errors", "atomic"},
    {"backend"},
    {"method"},
    {"execution", "options", "provenance"},
    {"levels"},
    {"channels"},
    {"prepare"},
    {"model", "points", "filtering"},
    {"report", "estimator"},
    {"result"},
    {"segmentation", "io"},
    {"cli"},
    {"__init__", "__main__"},
]


def imported_parts(path):
    tree = ast.parse(path.read_text("utf-8"))
    for_types = [node for node in tree.body if isinstance(node, ast.If)]
    skipped = {id(node) for block in for_types for node in ast.walk(block)}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and id(node) not in skipped:
            package, _, rest = node.module.partition(".")
            if package == "gpums" and rest:
                yield rest.partition(".")[0]


def test_imports_point_one_way():
    height = {part: index for index, layer in enumerate(LAYERS) for part in layer}
    upwards = []
    for path in (ROOT / "gpums").rglob("*.py"):
        own = path.relative_to(ROOT / "gpums").parts[0].removesuffix(".py")
        upwards += [(path.name, p) for p in imported_parts(path) if height[p] > height[own]]
    assert upwards == []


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
