"""Which functions and methods CuPy has, and with which parameters.

The emulation offers nothing else. `python -m tests.emulation.catalogue` rewrites catalogue.txt
from an installed CuPy.
"""

import inspect
import re
from pathlib import Path

import numpy as np

FILE = Path(__file__).with_name("catalogue.txt")


def load():
    """A map from a name such as "cupy.sum" to its parameters; "*" stands for any number."""
    rows = (line.split() for line in FILE.read_text().splitlines())
    return {name: parameters for name, *parameters in rows}


def _parameters(function):
    try:
        signature = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # Cython puts the signature in the docstring
        listed = re.match(r"[\w.]+\((.*?)\)", function.__doc__ or "")
        if not listed:
            return None
        names = [item.split("=")[0].split()[-1] for item in listed[1].split(",") if item]
        return [name.strip() for name in names if name != "*"]
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [stars.get(parameter.kind, "") + parameter.name for parameter in signature]


def describe_installed():
    """The same map, from the real CuPy."""
    import cupy
    import cupyx.scipy.ndimage
    import scipy.ndimage

    found = {}
    for prefix, theirs, ours in [
        ("cupy", cupy, np),
        ("cupy.ndarray", cupy.ndarray, np.ndarray),
        ("cupyx.scipy.ndimage", cupyx.scipy.ndimage, scipy.ndimage),
    ]:
        for name in sorted(set(dir(theirs)) & set(vars(ours))):
            member = getattr(theirs, name)
            if name.startswith("_") or inspect.ismodule(member) or inspect.isdatadescriptor(member):
                continue
            if member is getattr(ours, name) or isinstance(member, cupy.ufunc):
                found[f"{prefix}.{name}"] = []
            elif inspect.isroutine(member) and _parameters(member):
                found[f"{prefix}.{name}"] = _parameters(member)
    return found


if __name__ == "__main__":
    rows = ([name, *parameters] for name, parameters in describe_installed().items())
    FILE.write_text("".join(" ".join(row) + "\n" for row in rows))
