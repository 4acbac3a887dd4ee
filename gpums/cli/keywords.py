"""The command's options as the keywords of the Python interface, which has the same names."""

from argparse import Namespace
from typing import Any

from gpums.base.errors import GpumsError
from gpums.method.bandwidth import CCA

_FOR_THE_COMMAND = ("command", "inputs", "output", "scheduler", "scheduler_file", "connect_timeout")


def keywords_of(arguments: Namespace) -> dict[str, Any]:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    keywords = {name: value for name, value in given.items() if name not in _FOR_THE_COMMAND}
    keywords["command"] = keywords.pop("line")
    if sweep := {name[4:]: keywords.pop(name) for name in given if name.startswith("cca_")}:
        if "bandwidth" in given:
            raise GpumsError("--bandwidth takes the place of CCA, so drop it or the --cca options")
        keywords["bandwidth"] = CCA(**sweep)
    if "objects" in given and "background_radius" not in given:
        raise GpumsError("--objects describes the shading, so it needs --background-radius")
    printed = [name for name in ("json", "csv") if given.get(name) == "-"]
    if len(printed) == 2:
        raise GpumsError("--json and --csv would both print: give --csv a file, such as table.csv")
    return {name: value for name, value in keywords.items() if name not in printed}
