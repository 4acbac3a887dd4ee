"""What `measure` returns."""

import io
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gpums.api.saving import Output, on_host
from gpums.api.targets import Inputs, check_side_target, input_id, make_room
from gpums.base.arrays import Array
from gpums.base.atomic import replacing, write_text
from gpums.base.errors import GpumsError
from gpums.base.phases import phase
from gpums.base.version import __version__
from gpums.io.arrays import like_xarray
from gpums.io.image import Image, align_axes
from gpums.io.labels import Labels
from gpums.io.writers.units import SYMBOLS
from gpums.report.object_tables import Summary, as_json, csv_lines, summary_text
from gpums.stages.measure.grid import Grid
from gpums.stages.measure.numbering import Numbering
from gpums.stages.measure.phase import AXES
from gpums.stages.measure.properties import Geometry, axis_lengths, geometry_of, intensities
from gpums.stages.measure.summary import names_of, summarise
from gpums.stages.measure.surface import surface_areas

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataArray

    from gpums.report.objects import ObjectScene

PathLike = str | os.PathLike[str]


@dataclass(eq=False, repr=False)
class Objects:
    """The objects of one phase. Each result is worked out when it is first asked for.

    Examples
    --------
    >>> import gpums
    >>> objects = gpums.measure(np.array([[2, 2, 1, 2], [1, 2, 1, 1]]), 2)
    >>> len(objects), objects.summary()["share"]
    (2, 0.5)
    >>> objects.labels
    array([[1, 1, 0, 2],
           [0, 1, 0, 0]], dtype=uint32)
    """

    numbering: Numbering
    image: Image  # the class labels, with their axes and voxel size
    grid: Grid
    greys: dict[str, Array]
    settings: dict[str, object]
    notes: list[str]
    files: list[str]
    xarray: "DataArray | None" = field(default=None, kw_only=True)
    backdrop: Image | None = field(default=None, kw_only=True)  # for pictures

    def __len__(self) -> int:
        return len(self.numbering)

    def __repr__(self) -> str:
        return f"Objects({len(self):,} in {self.image.axes} {self.image.data.shape})"

    def __str__(self) -> str:
        return summary_text(self._summary)

    @cached_property
    def labels(self) -> Array:
        """Each object's number, from 1 in each time point and channel, where the input lives."""
        labels = align_axes(self._numbers, AXES, self.image.axes)
        return labels if self.xarray is None else like_xarray(labels, self.xarray, self.xarray.dims)

    @property
    def unit(self) -> str | None:
        """Of length. None if sizes are in voxels, or in a spacing that has no unit."""
        unit = None if self.image.unsound else self.image.units.get("X")
        return SYMBOLS.get(unit, unit)

    def headline(self) -> str:
        """The count, and the unit of the table's lengths."""
        return f"{len(self):,} object{'s' * (len(self) != 1)} · lengths in {self._unit_name}"

    def table(self, extra: str | Sequence[str] = ()) -> dict[str, np.ndarray]:
        """A dict of columns with a row for each object.

        `extra` adds costly columns by name, or "all": `surface_area` and `sphericity` (in a plane,
        `perimeter` and `circularity`), and `axis_major_length` and the other axes. Looking one up
        by its name also adds it.
        """
        wanted, grid = self.extra_columns(extra), self.grid
        # What needs working memory comes first, while there are few columns.
        greys, geometry = self._intensities, self._geometry
        lengths = {n: self._axes[k] for k, n in enumerate(self._axis_names) if n in wanted}
        starts, counts = self.numbering.frame_rows[:-1], np.diff(self.numbering.frame_rows)
        places = np.indices(self.numbering.phase.shape[:2]).reshape(2, -1)
        along = zip(("time", "channel"), places, strict=True)
        columns = {name: np.repeat(at, counts) for name, at in along if at.any()}
        size, surface, roundness = names_of(grid)
        corners = [
            *(geometry.low[p] for p in grid.positions),
            *(geometry.high[p] for p in grid.positions),
        ]
        columns |= {
            "label": np.arange(1, len(self) + 1) - np.repeat(starts, counts),
            "voxels": _view(geometry.voxels),
            size: geometry.voxels * grid.size,
            "equivalent_diameter_area": (diameters := grid.diameters(geometry.voxels)),
            **{f"centroid-{k}": _view(geometry.centroids[p]) for k, p in enumerate(grid.positions)},
            **{f"bbox-{k}": _view(corner) for k, corner in enumerate(corners)},
            "touches_border": _view(geometry.touches_border),
        }
        for name in wanted:
            if name == surface:
                columns[name] = _view(self._areas)
            elif name == roundness:
                ratio = math.pi * diameters ** (grid.ndim - 1) / self._areas
                columns[name] = ratio if grid.ndim == 3 else ratio**2
            else:
                columns[name] = _view(lengths[name])
        columns |= {name: _view(column) for name, column in greys.items()}
        return _Table(columns, self)

    def extra_columns(self, extra: str | Sequence[str]) -> list[str]:
        """The columns that `extra` names."""
        known = [*names_of(self.grid)[1:], *self._axis_names]
        names = [extra] if isinstance(extra, str) else list(extra)
        if strangers := [name for name in names if name not in (*known, "all")]:
            raise GpumsError(
                f"there is no extra column {strangers[0]!r} in {self.grid.ndim}-D: choose from "
                f"{', '.join(known)} or all"
            )
        return [name for name in known if name in names or "all" in names]

    def summary(self) -> dict[str, Any]:
        """The phase as a whole: count, share, surface, percolation and size distribution.

        With several time points or channels, each value is an array that has those axes first.
        """
        frames = tuple(n for n in self.numbering.phase.shape[:2] if n > 1)

        def shaped(value: Any) -> Any:
            if isinstance(value, dict):
                return {axis: shaped(along) for axis, along in value.items()}
            value = value.reshape(frames + value.shape[1:]).copy()
            return value if value.ndim else value.item()

        values = self._summary.values
        found = {k: v.copy() if k == "diameter_bins" else shaped(v) for k, v in values.items()}
        return found | {"unit": self.unit}

    def json(self) -> str:
        """`summary()` and the settings as JSON, with null for NaN."""
        content = {"format": "gpums-objects", "input": self.image.path, "settings": self.settings}
        content |= {"notes": self.notes, "summary": self.summary()}
        return as_json(content)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write `labels` with the input's calibration, in the format that the name ends in.

        `overwrite` replaces what gpums wrote, and nothing else.
        """
        output, most = Output(Path(path), self._inputs, overwrite), self._most
        dtype = np.dtype(np.uint16 if most < 1 << 16 else np.uint32)
        output.writer.check(self.image.sizes, dtype)
        axes = self.image.axes.replace("S", "")
        data = on_host(align_axes(self._numbers, AXES, axes)).astype(dtype, copy=False)
        record = {
            "format": "gpums-labels",
            "version": __version__,
            "input": Path(self.image.path).name,
            "input_id": input_id(self.image.path) if self.image.path else None,
            "objects": len(self),
            "settings": self.settings,
            "no_volumes": self.image.unsound,
            "sheared": self.image.sheared,
        }
        with output.opened({}, self.files, restart=True), phase(f"writing {path}"):
            output.write(Labels(data, axes, self.image, most), lambda: record)

    def save_table(
        self, path: PathLike, extra: str | Sequence[str] = (), *, overwrite: bool = False
    ) -> None:
        """Write `table(extra)` as CSV."""
        self._make_room(path, (".csv",), overwrite)
        with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            file.writelines(self.csv(extra))

    def csv(self, extra: str | Sequence[str] = ()) -> Iterator[str]:
        """`table(extra)` as CSV, with the unit of length: the header, then many lines at a time."""
        return csv_lines(self.table(extra), {"unit": self.unit})

    def report(self, path: PathLike, *, overwrite: bool = False, command: str = "") -> None:
        """Write one HTML page with the summary, its plots and the largest objects."""
        from gpums.report.objects import object_sections
        from gpums.report.page import page

        self._make_room(path, (".html", ".htm"), overwrite)
        title, sections = self.image.path or "Objects", object_sections(self._scene())
        write_text(path, page(title, self.headline(), self.notes, sections, self.settings, command))

    def plot(self) -> "Figure":
        """A slice with the objects, their sizes, and the phase's share slice by slice."""
        from gpums.report.objects import plot_objects

        return plot_objects(self._scene())

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.plot().savefig(picture, format="png")
        return picture.getvalue()

    def _scene(self) -> "ObjectScene":
        from gpums.report.objects import ObjectScene

        grey = next(iter(self.greys.values()), self.numbering.phase.labels)
        if self.backdrop and not self.greys:
            grey = align_axes(self.backdrop.data, self.backdrop.axes, AXES)
        return ObjectScene(self._numbers, grey, self.grid.sides, self._summary, self.table())

    def _make_room(self, path: PathLike, suffixes: tuple[str, ...], overwrite: bool) -> None:
        check_side_target(Path(path), suffixes, self._inputs, overwrite)
        make_room(Path(path))

    @property
    def _inputs(self) -> Inputs:
        return Inputs([self.image.path, *self.files])

    @property
    def _unit_name(self) -> str:
        return self.unit or ("unit" if self.image.voxel_size else "px")

    @property
    def _most(self) -> int:
        return int(np.diff(self.numbering.frame_rows).max())

    @property
    def _axis_names(self) -> list[str]:
        kinds = ("major", "intermediate", "minor") if self.grid.ndim == 3 else ("major", "minor")
        return [f"axis_{kind}_length" for kind in kinds]

    @cached_property
    def _numbers(self) -> Array:
        with phase("numbering objects"):
            return self.numbering.labels()

    @cached_property
    def _geometry(self) -> Geometry:
        with phase("measuring objects"):
            return geometry_of(self.numbering, self.grid)

    @cached_property
    def _areas(self) -> np.ndarray:
        with phase("measuring surfaces"):
            return surface_areas(self.numbering, self._numbers, self.grid)

    @cached_property
    def _axes(self) -> np.ndarray:
        with phase("measuring axes"):
            return axis_lengths(self.numbering, self._geometry, self.grid)

    @cached_property
    def _intensities(self) -> dict[str, np.ndarray]:
        with phase("measuring grey values"):
            return {
                f"intensity_{name}{suffix}": column
                for suffix, grey in self.greys.items()
                for name, column in intensities(self.numbering, grey).items()
            }

    @cached_property
    def _summary(self) -> Summary:
        geometry, any_dropped = self._geometry, self.settings["min_size"] not in (None, 1)
        rejoin = cast(int, self.settings["connectivity"]) if self.settings["split"] else 0
        with phase("measuring the phase"):
            values = summarise(self.numbering, geometry, self.grid, any_dropped, rejoin)
        frames = self.numbering.phase.shape[:2]
        return Summary(values, frames, self.image.channel_names, self._unit_name)


class _Table(dict[str, np.ndarray]):
    """Works out a costly column when it is looked up."""

    def __init__(self, columns: dict[str, np.ndarray], objects: Objects) -> None:
        super().__init__(columns)
        self._objects = objects

    def __missing__(self, name: str) -> np.ndarray:
        if name not in self._objects.extra_columns("all"):
            raise KeyError(name)
        return self.setdefault(name, self._objects.table(name)[name])

    def __reduce__(self) -> tuple[type, tuple[dict[str, np.ndarray]]]:
        return dict, (dict(self),)


def _view(column: np.ndarray) -> np.ndarray:
    """Read-only, since later calls share its memory."""
    view = column.view()
    view.flags.writeable = False
    return view
