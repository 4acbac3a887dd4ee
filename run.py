"""Run a module in an environment of the checkout's own, which the first call builds in .venv.

python run.py gpums demo
python run.py pytest
python run.py benchmarks
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
EXTRAS = {"pytest": "test", "benchmarks": "bench", "ruff": "lint", "mypy": "lint,test"}


def install(extras: str) -> None:
    """Install the checkout, unless these extras are there from the same pyproject.toml."""
    stamp = ENVIRONMENT / f"installed-{extras}.toml"
    project = (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == project:
        return
    print(f"Installing gpums[{extras}] into {ENVIRONMENT}", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}[{extras}]"]
    if subprocess.call(pip):
        sys.exit("The installation failed; pip's message is above.")
    stamp.write_bytes(project)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    install(EXTRAS.get(sys.argv[1], "formats"))
    sys.exit(subprocess.call([PYTHON, "-m", *sys.argv[1:]]))
