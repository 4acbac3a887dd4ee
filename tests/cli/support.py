"""Phantoms and a way to run the command."""

import json
import shlex
from pathlib import Path

import numpy as np
import tifffile

from gpums.cli import main


def phantom(shape, levels=(40, 120, 200), seed=0, dtype=np.uint8):
    """An image of well-separated phases, and its true labels."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(len(levels), size=shape)
    image = np.array(levels)[truth] + rng.normal(0, 3, (*shape, *np.shape(levels)[1:]))
    return image.astype(dtype), (truth + 1).astype(np.uint8)


def save(path, image, axes=None, **metadata):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    axes = axes or "TCZYX"[-image.ndim :]
    photometric = "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite(
        path, image, ome=True, photometric=photometric, metadata={"axes": axes, **metadata}
    )


def contents(folder="."):
    """Every file under a folder, hidden ones too."""
    return {str(p): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


class Command:
    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, line, code=0):
        try:
            found = main(shlex.split(line))
        except SystemExit as stop:
            found = stop.code
        self.out, self.err = self.capsys.readouterr()
        assert found == code, self.err
        return self.out

    def json(self, line, code=0):
        return json.loads(self(line + " --json", code))

    def refuses(self, line, cause, code=1):
        """It fails with one line that names the cause, and changes no file."""
        before = contents()
        self(line, code)
        assert self.err.startswith("error: ")
        assert self.err.count("\n") == 1
        assert cause in self.err
        assert contents() == before
