"""`measure`: labels of any kind in, `Objects` out."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from gpums.api.cluster import check_shared, on_cluster
from gpums.api.objects import Objects
from gpums.api.result import Result
from gpums.api.saving import Output
from gpums.api.selection import Selection, classes_by_channel, selected_classes, selection_parts
from gpums.api.targets import Inputs, check_side_target, make_room
from gpums.backend import check_device
from gpums.base.arrays import Array
from gpums.base.atomic import write_text
from gpums.base.errors import GpumsError
from gpums.base.notes import note, taking_notes, warn_of
from gpums.base.phases import phase as doing
from gpums.blocks.inputs import as_array
from gpums.blocks.runner import computed, is_lazy
from gpums.io.arrays import is_xarray
from gpums.io.image import Image, align_axes
from gpums.io.readers.calibration import override_spacing
from gpums.io.readers.request import shape_text
from gpums.io.readers.source import in_thick_chunks
from gpums.io.scan import GivenSpacing, Reading, Source, is_path, names_its_axes, open_scan
from gpums.io.write import Record, read_record
from gpums.stages.measure.components import connected_objects, with_holes_filled
from gpums.stages.measure.grid import Grid
from gpums.stages.measure.phase import AXES, Extent, Phase, Selector, extent_of
from gpums.stages.measure.split import split_objects

_MAX_NAMED_CLASSES = 32  # labels of unknown origin with more are likely grey values
_MAX_CLASSES = 1 << 16


def measure(
    result: "Result | Source",
    select: Selection,
    image: "Source | None" = None,
    *,
    min_size: float | None = None,
    fill_holes: bool = False,
    split: bool = False,
    connectivity: int = 1,
    spacing: GivenSpacing = None,
    axes: str | None = None,
    device: str = "auto",
) -> Objects:
    """Find the connected objects of some classes, in each time point and channel apart.

    Parameters
    ----------
    result
        What `segment` returned, or labels: an array, an `Image`, an xarray or a path. Label 0 is
        outside the sample, except in a mask, which holds only 0 and one other value.
    select
        A class, several, or "darkest", "brightest" or "foreground".
    image
        Grey values to measure in each object: an array of the labels' shape, or a path.
    min_size
        Leave out objects of fewer voxels, after filling and splitting. By default all stay,
        except that `split` leaves out crumbs, which `summary()` counts.
    fill_holes
        Add to each object what it encloses.
    split
        Cut touching objects apart at their necks.
    connectivity
        1 joins voxels that share a face, 2 also an edge, 3 also a corner.
    spacing
        The voxel size, in place of the input's. Text can have a unit: "2,0.5,0.5um".
    axes
        Letters from TCZYX that name the labels' axes. By default an array's end in TZYX.
    device
        "auto", "cpu", "cuda" or "cuda:N".

    Examples
    --------
    >>> measure(np.array([[2, 2, 1, 2], [1, 2, 1, 1]]), "brightest").table()["voxels"]
    array([3, 1])
    """
    check_device(device)
    if min_size is not None and not (isinstance(min_size, Real) and 0 <= min_size < math.inf):
        raise GpumsError(f"min_size must be a number of voxels, not {min_size!r}")
    with taking_notes() as notes, doing("finding objects"):
        labels = _labels_of(result, axes, spacing)
        grid, data = _grid_of(labels), align_axes(labels.data, labels.axes, AXES)
        if not isinstance(connectivity, Integral) or not 1 <= connectivity <= grid.ndim:
            raise GpumsError(f"connectivity must be from 1 to {grid.ndim}, not {connectivity!r}")
        greys, grey_files = ({}, ()) if image is None else _greys_of(image, labels)
        check_shared([*labels.files, *grey_files], None)
        phase = Phase(data, _selector_of(result, select, data, device), device)
        if fill_holes:
            phase = with_holes_filled(phase)
        least = None if min_size is None else max(math.ceil(min_size), 1)
        if split:
            numbering = split_objects(phase, int(connectivity), least, grid.sides)
        else:
            numbering = connected_objects(phase, int(connectivity), least or 1)
    warn_of(notes)
    settings = {
        "select": [part if isinstance(part, str) else int(part) for part in _parts(select)],
        "min_size": least,
        "fill_holes": bool(fill_holes),
        "split": bool(split),
        "connectivity": int(connectivity),
    }
    source = result if isinstance(result, Result) else None
    like = source.labels if source else result
    files = [*labels.files, *grey_files, *(source.files if source else ())]
    return Objects(
        *(numbering, labels, grid, greys, settings, notes, files),
        xarray=like if is_xarray(like) else None,
        backdrop=source.image if source and axes is None else None,
    )


def measure_file(
    labels: str,
    select: Selection,
    image: str | None = None,
    *,
    out: str | None = None,
    csv: str | None = None,
    json: str | None = None,
    report: str | None = None,
    extra: Sequence[str] = (),
    overwrite: bool = False,
    command: str = "",
    **options: Any,
) -> Objects:
    """`measure`, and save the results. Their names are checked before any work."""
    inputs = Inputs([labels, image])
    if out:
        Output(Path(out), inputs, overwrite)
    for name, suffixes in ((csv, (".csv",)), (json, (".json",)), (report, (".html", ".htm"))):
        if name:
            check_side_target(Path(name), suffixes, inputs, overwrite)
    for name in filter(None, (out, csv, json, report)):
        make_room(Path(name))
    objects = measure(labels, select, image, **options)
    objects.extra_columns(extra)
    if out:
        objects.save(out, overwrite=overwrite)
    if csv:
        objects.save_table(csv, extra, overwrite=overwrite)
    if json:
        write_text(json, objects.json())
    if report:
        objects.report(report, overwrite=overwrite, command=command)
    return objects


def _opened(source: Source, axes: str | None = None, spacing: GivenSpacing = None) -> Image:
    lazy = is_path(source) and on_cluster()
    scan = open_scan(source, Reading(axes=axes, spacing=spacing), lazy)
    for line in scan.image.notes:
        note(line)
    image = replace(scan.image, data=in_thick_chunks(scan.image.data, scan.image.axes))
    if scan.is_named or spacing is None or isinstance(spacing, str):
        return image
    steps = [step for step in np.ravel(np.array(spacing, object)) if step is not None]
    return override_spacing(replace(image, path="the labels"), steps)


def _labels_of(source: "Result | Source", axes: str | None, spacing: GivenSpacing) -> Image:
    """The labels with their calibration, and with axes from TCZYX."""
    if isinstance(source, Result):
        scan = source.scan
        data = align_axes(source.scan_labels, scan.axes.replace("S", ""), scan.label_axes)
        source = replace(scan.image, data=data, axes=scan.label_axes, mask=None, notes=())
    labels = _opened(source, axes, spacing)
    if np.ma.isMaskedArray(labels.data):
        labels = replace(labels, data=labels.data.filled(0))
    if labels.sizes.get("S", 1) > 1:
        raise GpumsError(f"{labels.path or 'this'} is a colour image: segment it, then measure")
    if not set("YX") <= set(labels.axes) <= {*AXES, "S"}:
        raise GpumsError(
            f"labels of shape {labels.data.shape} cannot be measured: they need two or three axes "
            'in space. Name any others, as in axes="TCZYX"'
        )
    if not labels.data.size:
        raise GpumsError(f"the labels are empty: their shape is {labels.data.shape}")
    return labels


def _grid_of(labels: Image) -> Grid:
    axes = "ZYX"[-len(labels.measured_axes) :]
    edges = np.diag([1.0 if labels.unsound else labels.spacing[axis] for axis in axes])
    if labels.sheared and labels.affine is not None and not labels.unsound:
        edges = labels.affine[:3, 2::-1].T
    if labels.unsound and (labels.calibration_fault or set(labels.spacing) - {"T"}):
        note(f"sizes are in voxels: {labels.unsound} (--spacing sets the voxel size)")
    return Grid(labels.measured_axes, tuple(map(tuple, edges.tolist())))


def _greys_of(source: Source, labels: Image) -> tuple[dict[str, Array], tuple[str, ...]]:
    """The image's channels with the labels' axes, by the end of their columns' names."""
    if names_its_axes(source):
        image = _opened(source)
    else:  # as in scikit-image, channels may follow the labels' axes
        array = as_array(source, "image")
        image = Image(array, (labels.axes + "S")[: array.ndim].ljust(array.ndim, "?"))
    if image.data.shape == labels.data.shape and set(image.axes) != set(labels.axes):
        image = replace(image, axes=labels.axes)
    sizes, own = dict.fromkeys(AXES, 1) | labels.sizes, dict.fromkeys(AXES, 1) | image.sizes
    extra = [axis for axis in own if own[axis] != sizes.get(axis, 1)]
    if extra not in ([], ["S"], ["C"] * (sizes["C"] == 1)):
        raise GpumsError(
            f"the image ({image.axes} {shape_text(image.data.shape)}) does not fit the labels "
            f"({labels.axes} {shape_text(labels.data.shape)})"
        )
    data: Array = image.data
    if not is_lazy(labels.data) and hasattr(data, "dask"):
        data = computed(data)
    if not extra:
        return {"": align_axes(data, image.axes, AXES)}, image.files
    before, rest = (slice(None),) * image.axes.index(extra[0]), image.axes.replace(extra[0], "")
    greys = {f"-{k}": align_axes(data[(*before, k)], rest, AXES) for k in range(own[extra[0]])}
    return greys, image.files


def _parts(select: Selection) -> list[int | str]:
    return selection_parts(int(select) if isinstance(select, bool | np.bool_) else select)


def _selector_of(
    source: "Result | Source", select: Selection, labels: Array, device: str
) -> Selector:
    parts, channels = _parts(select), labels.shape[1]
    record = read_record(Path(source)) if isinstance(source, str | os.PathLike) else None
    if isinstance(source, Result):
        extent = Extent(classes_by_channel(source.model, source.fit_letters), False)
    elif record:
        extent, parts = _recorded_extent(record, parts, str(source))
    else:
        extent = extent_of(labels, device)
        by_number = extent.least <= 1 and not any(isinstance(part, str) for part in parts)
        most = _MAX_CLASSES if by_number else _MAX_NAMED_CLASSES
        if not extent.is_mask and max(extent.tops) > most:
            raise GpumsError(
                f"these labels go up to {max(extent.tops):,}, like grey values: segment the image "
                f"first{', or select classes by number' * (extent.least <= 1)}"
            )
    top = max(*extent.tops, 1)
    if extent.is_mask:
        return Selector((_mask_values(parts, top),) * channels, True)
    tops = extent.tops if len(extent.tops) == channels else [top] * channels
    return Selector(tuple(_ranges(selected_classes(parts, top, own)) for own in tops))


def _recorded_extent(
    record: Record, parts: list[int | str], name: str
) -> tuple[Extent, list[int | str]]:
    """From what gpums stored with the labels, and the selection in their terms."""
    settings = record.get("settings") or {}
    if "objects" in record or settings.get("values") == "modes":
        held = "numbered objects" if "objects" in record else "grey values"
        raise GpumsError(f"{name} holds {held}, not classes: measure the plain labels")
    if written := settings.get("select"):
        if parts not in (written, [1], ["foreground"]):
            raise GpumsError(
                f"{name} holds only the selection {','.join(map(str, written))}: select that, or 1"
            )
        if sum(row["voxels"] for row in record["classes"]) < math.prod(record["shape"]):
            raise GpumsError(
                f"in {name}, 0 is both the other classes and what was left out, so shares would be "
                "wrong: segment without --select, and measure those labels"
            )
        return Extent([1], True), [1]
    tops = {row["channel"]: row["class"] for row in record["classes"]}
    return Extent(list(tops.values()), False), parts


def _mask_values(parts: list[int | str], value: int) -> tuple[tuple[int, int], ...]:
    """In a mask 0 is the darkest class, and the other value is also class 1."""
    meanings = {0: 0, "darkest": 0} | dict.fromkeys((1, value, "brightest", "foreground"), 1)
    if strangers := [part for part in parts if part not in meanings]:
        raise GpumsError(
            f"there is no class {strangers[0]} to select: the labels are a mask of 0 and {value}"
        )
    return tuple((kind, kind) for kind in {meanings[part] for part in parts})


def _ranges(chosen: np.ndarray) -> tuple[tuple[int, int], ...]:
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).tolist()
    return tuple((first, stop - 1) for first, stop in zip(edges[::2], edges[1::2], strict=True))
