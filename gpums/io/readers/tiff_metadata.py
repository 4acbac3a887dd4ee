"""Voxel size and channel names from OME-XML, ImageJ's header or plain TIFF tags."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from tifffile import RESUNIT, TiffFile, TiffPage, TiffPageSeries

from gpums.base.errors import GpumsError
from gpums.io.image import Image
from gpums.io.readers.calibration import METERS, unit_name
from gpums.io.readers.request import one_line

# By axis, a step and its unit: "" for a step in arbitrary units, None for one that means nothing.
Steps = dict[str, tuple[float, str | None]]

_FINEST_PRINT_DPI = 1200
# Converters turn these into a "pixel size" in any unit.
_SCREEN_DPIS, _PRINT_DPIS = (72, 96), (150, 300, 600)
_RESOLUTION_UNITS: dict[int, str] = {
    RESUNIT.INCH: "inch",
    RESUNIT.CENTIMETER: "centimeter",
    RESUNIT.MILLIMETER: "millimeter",
    RESUNIT.MICROMETER: "micrometer",
}


def shared_description(path: Path, file: TiffFile) -> str | None:
    """The OME-XML of a set of files, where this one only points to the file that holds it."""
    if "BinaryOnly" not in (file.ome_metadata or ""):
        return None
    pointer = ElementTree.fromstring(file.ome_metadata or "").find("{*}BinaryOnly")
    if pointer is None:
        return None
    holder = path.with_name(Path(pointer.attrib["MetadataFile"]).name)
    if not holder.is_file():
        raise GpumsError(f"{path} is one file of a set, whose description in {holder} is missing")
    if holder.suffix.lower() in (".ome", ".xml"):
        root = ElementTree.parse(holder).getroot()
    else:
        with TiffFile(holder) as other:
            root = ElementTree.fromstring(other.ome_metadata or "")
    # tifffile takes the file with the document's own UUID to be the one that it has open.
    root.set("UUID", ElementTree.fromstring(file.ome_metadata or "").get("UUID", ""))
    return ElementTree.tostring(root, encoding="unicode")


def describe(image: Image, file: TiffFile, series: TiffPageSeries) -> Image:
    """Add what the file says of its voxels' size and its channels."""
    page, origin, header = series.keyframe, {}, file.imagej_metadata or {}
    is_stated = True
    if (pixels := _ome_pixels(file, series)) is not None:
        steps = _ome_steps(pixels)
        names = tuple(one_line(c.get("Name", "")) for c in pixels.iterfind("{*}Channel"))
        if all(names) and len(names) == image.sizes.get("C"):
            image = replace(image, channel_names=names)
    elif "unit" in header:
        steps = _imagej_steps(header, page)
        origin = {a: -_number(header.get(f"{a.lower()}origin", 0)) * steps[a][0] for a in steps}
    elif lsm := file.lsm_metadata:
        steps = {axis: (lsm[f"VoxelSize{axis}"] * 1e6, "micrometer") for axis in "ZYX"}
    else:
        steps, is_stated = _tag_steps(page, _RESOLUTION_UNITS.get(page.resolutionunit)), False
    step, unit = steps.get("X", (0, None))
    lacks_z_step = "Z" in steps and "spacing" not in header
    if unit in METERS and step > 0:
        dpi = METERS["inch"] / (step * METERS[unit])
        # A converter gives no Z step, and keeps more digits than a person who types 42.3 µm.
        is_converted = not steps.get("Z", (0,))[0] > 0 and any(
            math.isclose(dpi, usual, rel_tol=2e-4)
            for usual in _SCREEN_DPIS + _PRINT_DPIS * (pixels is None)
        )
        if is_converted or (dpi < _FINEST_PRINT_DPI + 1 and (unit == "inch" or not is_stated)):
            steps = {axis: steps[axis] for axis in steps.keys() & {"T"}}
            fault = f"the file gives a print resolution ({dpi:.4g} dpi), not a voxel size"
            image = replace(image, calibration_fault=fault)
        elif series.kind == "imagej" and lacks_z_step and {"Z", "?"} & set(image.axes):
            steps["Z"] = (1.0, steps["Z"][1])
            note = f"the Z step is 1 {steps['Z'][1]}, as ImageJ takes it where none is stated"
            image = replace(image, notes=(*image.notes, f"{note}; see --spacing"))
    return replace(
        image,
        spacing={axis: step for axis, (step, unit) in steps.items() if unit is not None},
        units={axis: unit for axis, (_, unit) in steps.items() if unit},
        origin=origin,
    )


def _number(value: str | float | None) -> float:
    try:
        return float(value or 0)
    except ValueError:
        return math.nan


def _ome_pixels(file: TiffFile, series: TiffPageSeries) -> ElementTree.Element | None:
    if series.kind != "ome":
        return None
    images = ElementTree.fromstring(file.ome_metadata or "").findall("{*}Image")
    if len(images) == len(file.series):
        index = next(i for i, other in enumerate(file.series) if other is series)
        return images[index].find("{*}Pixels")
    return next((i.find("{*}Pixels") for i in images if i.get("Name") == series.name), None)


def _ome_steps(pixels: ElementTree.Element) -> Steps:
    keys = {axis: (f"PhysicalSize{axis}", "µm") for axis in "ZYX"} | {"T": ("TimeIncrement", "s")}
    steps: Steps = {}
    for axis, (key, default_unit) in keys.items():
        unit = pixels.get(f"{key}Unit", default_unit)
        steps[axis] = _number(pixels.get(key)), "" if unit == "reference frame" else unit_name(unit)
    return steps


def _imagej_steps(header: dict[str, str | float], page: TiffPage) -> Steps:
    steps = _tag_steps(page, unit_name(header["unit"]))
    if "Y" in steps and "yunit" in header:
        steps["Y"] = (steps["Y"][0], unit_name(header["yunit"]))
    return steps | {
        "Z": (_number(header.get("spacing")), unit_name(header.get("zunit", header["unit"]))),
        "T": (_number(header.get("finterval")), unit_name(header.get("tunit", "s"))),
    }


def _tag_steps(page: TiffPage, unit: str | None) -> Steps:
    ratios = {axis: page.tags.valueof(f"{axis}Resolution") for axis in "YX"}
    return {
        axis: (ratio[1] / ratio[0], unit)
        for axis, ratio in ratios.items()
        if isinstance(ratio, tuple) and ratio[0]
    }
