"""Run the tests with each dependency at its lower bound, in .venv-lowest.

python tests/lowest_bounds.py [pytest's arguments]
"""

import re
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv-lowest"
TOOLS = ("bench", "lint", "test")  # extras that users do not install


def lowest_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = (some for name, some in project["optional-dependencies"].items() if name not in TOOLS)
    needed = project["dependencies"] + [one for some in extras for one in some]
    bounds = (re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", one) for one in needed)
    return [f"{bound[1]}=={bound[2]}" for bound in bounds if bound]


if __name__ == "__main__":
    venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
    constraints = ENVIRONMENT / "constraints.txt"
    constraints.write_text("\n".join(lowest_versions()))
    python = ENVIRONMENT / "bin/python"
    install = ["pip", "install", "--quiet", "--constraint", constraints, "-e", ".[test,cuda13]"]
    for command in (install, ["pytest", *sys.argv[1:]]):
        if status := subprocess.call([python, "-m", *command], cwd=ROOT):
            sys.exit(status)
