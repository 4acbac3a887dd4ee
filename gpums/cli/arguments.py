"""The command's grammar. It is argparse, because start-up is most of a small image's time."""

import argparse
import shlex
from collections.abc import Callable
from typing import Any, NoReturn

from gpums.base.text import printable
from gpums.base.version import __version__
from gpums.cli.list_options import ListOf, Once, OptionalFile, check_strays, paths_of, placed

FORMATS = (
    "ome.tif",
    "tif",
    "ome.zarr",
    "zarr",
    "nii.gz",
    "nii",
    "png",
    "npy",
    "nrrd",
    "mha",
    "mhd",
    "raw",
    "vti",
    "h5",
)
_EXAMPLES = {"segment": "scan.tif labels.tif", "fit": "scan.tif model.json"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)} (see {self.prog} --help)\n")


def _number(text: str) -> float:
    """Whole numbers stay exact, which matters for 64-bit voxels."""
    return int(text) if text.strip().lstrip("+-").isdecimal() else float(text)


def _items(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: [kind(part) for part in text.replace(",", " ").split() or [text]]


def _is_numbers(word: str) -> bool:
    return not word.strip(" 0123456789.,+-ex×") and any(c.isdigit() or c in "x×" for c in word)


def _is_step(word: str) -> bool:
    from gpums.io.readers.calibration import unit_name

    unit = word.lower().lstrip("0123456789.,+-e×xyz=").rstrip(",")
    return not unit or unit_name(unit) is not None


def _class(word: str) -> int | str:
    return word.lower() if word.isalpha() else int(word)


def _is_classes(word: str) -> bool:
    from gpums.api.selection import CLASS_NAMES

    return all(part.isdecimal() or part in ("", *CLASS_NAMES) for part in word.split(","))


def _extension(text: str) -> str:
    return text.lower().lstrip(".").replace("tiff", "tif")


_number.__name__ = "number"
SELECT: dict[str, Any] = {
    "action": ListOf,
    "fits": _is_classes,
    "convert": _items(_class),
    "metavar": "K[,L]",
}
SPACING: dict[str, Any] = {"action": ListOf, "fits": _is_step, "metavar": "Z,Y,X"}


def parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="gpums",
        description="Split images and very large stacks into intensity classes.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"gpums {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    summaries = {
        "segment": (_segment, "label an image, a stack or a batch of them"),
        "fit": (_fit, "find one model for one or many files, and write no labels"),
        "measure": (_measure, "count and measure the objects of a class, such as pores or nuclei"),
        "demo": (_demo, "segment a sample image; needs no download"),
        "doctor": (None, "list the devices, and check each GPU against the CPU"),
    }
    for name, (fill, summary) in summaries.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if fill and words[:1] == [name]:
            fill(command)
            arguments = _parse_command(command, name, words[1:])
            arguments.command, arguments.line = name, shlex.join(["gpums", *words])
            return arguments
    return parser.parse_args(words or ["--help"])


def _parse_command(
    parser: argparse.ArgumentParser, name: str, words: list[str]
) -> argparse.Namespace:
    if "" in words:  # an unset shell variable, which as a path would be this folder
        parser.error("an argument is empty")
    # Unlike the top parser, this allows options between the inputs and the output.
    arguments = parser.parse_intermixed_args(placed(words))
    if "paths" not in arguments:
        return arguments
    paths = paths_of(arguments)
    saves_json = arguments.json not in (None, "-")
    if name == "fit" and saves_json and not any(path.lower().endswith(".json") for path in paths):
        paths, arguments.json = [*paths, arguments.json], "-"  # `fit IN --json M.json`
    if len(paths) < 2:
        parser.error(f"give an input and an output, such as {_EXAMPLES[name]}")
    try:
        check_strays(words, paths)
    except ValueError as error:
        parser.error(str(error))
    *arguments.inputs, arguments.output = paths
    return arguments


def _segment(parser: argparse.ArgumentParser) -> None:
    parser.usage = "gpums segment IN OUT [options]\n       gpums segment IN... OUTDIR [options]"
    _paths(parser, ".tif, .zarr, .nii.gz, .png, .npy, .nrrd, .mha, .raw, .vti or .h5; or a folder")
    add = _classes(parser)
    add(
        "--model",
        action=Once,
        metavar="M.json",
        help="use the classes from `gpums fit`, or of earlier labels",
    )
    add(
        "--thresholds",
        action=ListOf,
        fits=_is_numbers,
        convert=_items(_number),
        metavar="A,B",
        help="split at these values; a voxel on a threshold is in the lower class",
    )
    _preparation(parser)
    _reading(parser)
    add = _results(parser)
    add(
        "--select",
        **SELECT,
        help="write 1 in these classes, 0 elsewhere: numbers, darkest, brightest or foreground",
    )
    add(
        "--values",
        choices=("labels", "modes"),
        help="write each voxel's label, or its class's mode",
    )
    add(
        "--format",
        type=_extension,
        choices=FORMATS,
        metavar="EXT",
        help="of a batch's outputs, such as png or zarr",
    )
    add("--skip-existing", action="store_true", help="go on with a batch: leave finished outputs")
    _running(parser)


def _fit(parser: argparse.ArgumentParser) -> None:
    parser.usage = "gpums fit IN... M.json [options]"
    _paths(parser, "the model, for `gpums segment --model`")
    add = _classes(parser)
    add("--sample", action="store_true", help="fit on 16 blocks of each large input, as a preview")
    _preparation(parser)
    _reading(parser)
    _results(parser)
    _running(parser)


def _measure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "gpums measure LABELS --select K [options]"
    parser.add_argument("labels", metavar="LABELS", help="from `gpums segment`, or a mask")
    add = parser.add_argument_group("objects").add_argument
    add(
        "--select",
        action="extend",
        type=_items(_class),
        required=True,
        metavar="K[,L]",
        help="the classes to measure: numbers, darkest, brightest or foreground",
    )
    add("--min-size", type=float, metavar="N", help="leave out objects of fewer voxels")
    add("--fill-holes", action="store_true", help="add to each object what it encloses")
    add("--split", action="store_true", help="cut touching objects apart")
    add("--connectivity", type=int, metavar="C", help="join by faces (1), edges (2) or corners (3)")
    add = parser.add_argument_group("reading").add_argument
    add("--image", action=Once, metavar="IN", help="also measure this image's grey values")
    add("--axes", metavar="ZYX", help="override the axes: T, C, Z, Y and X")
    add("--spacing", metavar="Z,Y,X", help="override the voxel size, such as 2,0.5,0.5um")
    add = parser.add_argument_group("results").add_argument
    printed: dict[str, Any] = {"nargs": "?", "const": "-"}
    add("--csv", **printed, metavar="T.csv", help="a row for each object: print or save")
    add(
        "--extra",
        action="extend",
        type=_items(str),
        metavar="A,B",
        help="costly columns, such as surface_area, sphericity, axis_major_length, or all",
    )
    add("--json", **printed, metavar="S.json", help="the summary as JSON: print or save")
    add("--out", metavar="OBJECTS", help="save an image with a number for each object")
    add("--report", metavar="R.html", help="save a page with the summary and its plots")
    add("--overwrite", action="store_true", help="replace what gpums wrote; never an image")
    _running(parser)


def _demo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", default="gpums-demo", help="for the results (default: gpums-demo)"
    )
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")


def _paths(parser: argparse.ArgumentParser, output: str) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="IN... OUT",
        help="IN is an image file or Zarr store; a folder or a quoted pattern is one stack of "
        f"slices. OUT is {output}",
    )


def _classes(parser: argparse.ArgumentParser) -> Callable[..., Any]:
    add = parser.add_argument_group("classes").add_argument
    add(
        "--classes",
        "--n-classes",
        dest="n_classes",
        type=int,
        metavar="K",
        help="how many; by default the data decide",
    )
    add(
        "--merge",
        action=ListOf,
        fits=_is_numbers,
        convert=lambda text: [_items(int)(text)],
        metavar="K,L",
        help="join these classes; may be repeated, with the numbers from before any merge",
    )
    add(
        "--no-context",
        dest="context",
        action="store_const",
        const=False,
        help="use the histogram alone, not the neighbourhood",
    )
    add("--per-slice", action="store_true", help="thresholds of its own for each plane")
    add("--per-time", action="store_true", help="thresholds of its own for each time point")
    add("--joint", action="store_true", help="segment the channels together, as RGB is")
    add("--boundaries", choices=("auto", "valleys"), help="valleys: a class for each density mode")
    add("--bandwidth", type=float, metavar="S", help="the kernel's sigma in grey values, not CCA's")
    add("--cca-start", type=float, metavar="G", help="the first gamma that CCA tries (5)")
    add("--cca-step", type=float, metavar="G", help="the step between gammas (5)")
    add("--cca-threshold", type=float, metavar="R", help="the correlation that ends CCA (0.97)")
    return add


def _preparation(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "preparation",
        "Radii are in pixels along X. Along Y and Z they span the same distance.",
    ).add_argument
    add("--within", choices=("sample",), help="label 0 for the air, tube or resin around it")
    add("--background-radius", type=float, metavar="R", help="remove shading wider than this")
    add("--objects", choices=("auto", "bright", "dark"), help="what stands out from that shading")
    add("--spatial-radius", type=float, metavar="R", help="denoise with the mean-shift filter")


def _reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading").add_argument
    add("--mask", action=Once, metavar="FILE", help="use only the voxels where this image is not 0")
    add(
        "--ignore-value",
        action=Once,
        type=_number,
        metavar="V",
        help="leave out voxels of this value",
    )
    add("--channel", action=Once, metavar="C", help="only this channel: a name, or a number from 0")
    add(
        "--image",
        dest="series",
        action=Once,
        metavar="I",
        help="which image of a container: a name, or a number from 0",
    )
    add("--axes", metavar="ZYX", help="override the axes: T, C, Z, Y, X, and S for colour")
    add("--spacing", **SPACING, help="override the voxel size, such as 2,0.5,0.5um")
    add(
        "--shape", action=ListOf, fits=_is_numbers, metavar="Z,Y,X", help="of a headerless raw file"
    )
    add("--dtype", metavar="TYPE", help="of a headerless raw file, such as uint16 or '>u2'")


def _results(parser: argparse.ArgumentParser) -> Callable[..., Any]:
    add = parser.add_argument_group("results").add_argument
    add(
        "--json",
        action=OptionalFile,
        nargs="?",
        metavar="R.json",
        help="the table and model as JSON: print or save",
    )
    add(
        "--csv",
        action=OptionalFile,
        nargs="?",
        metavar="T.csv",
        help="the class table as CSV: print or save",
    )
    add("--report", metavar="R.html", help="save a page with the histogram, overlays and table")
    add("--overwrite", action="store_true", help="replace what gpums wrote; never an image")
    return add


def _running(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("running").add_argument
    add("--device", default="auto", metavar="D", help="auto, cpu, cuda or cuda:N")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    add("--scheduler-file", metavar="FILE", help="run on the Dask cluster that wrote this file")
    add(
        "--connect-timeout",
        type=float,
        default=5,
        metavar="SECONDS",
        help="how long to wait for the scheduler (5); its first worker gets 6 times as long",
    )
