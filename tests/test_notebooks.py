"""The notebooks run from top to bottom, and are kept without their outputs."""

from pathlib import Path

import nbformat
import numpy as np
import pytest
import tifffile
from nbclient import NotebookClient
from skimage import data

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def run(notebook, folder):
    """The kinds of output that the cells gave."""
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if "GpumsWarning" in output.get("text", "")]
    return [kind for output in outputs for kind in output.get("data", [])]


@pytest.fixture(autouse=True)
def plain_kernel(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("MPLBACKEND", raising=False)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_kept_clean_and_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    assert "image/png" in run(notebook, tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_papers_notebook_takes_a_folder(tmp_path):
    small = data.camera()[::20, ::20]
    tifffile.imwrite(tmp_path / "flat.tif", small)
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([0 * small] * 2 + [small] * 3))
    notebook = nbformat.read(ROOT / "notebooks" / "2-the-paper.ipynb", 4)
    notebook.cells[1].source += f"\nFOLDER = {str(tmp_path)!r}"
    assert run(notebook, tmp_path).count("image/png") == 2
