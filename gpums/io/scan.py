"""Any input, with its mask, in the form that is segmented; and the rules for its axes.

One model spans Z and T, each channel (C) has its own, and colours (S) are fitted jointly.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from gpums.backend import backend_of
from gpums.base.arrays import Array
from gpums.base.errors import GpumsError
from gpums.blocks.inputs import as_array, as_mask, check_axis
from gpums.io.arrays import (
    image_of_xarray,
    is_xarray,
    letters_of,
    like_xarray,
    mask_by_name,
    name_axes,
)
from gpums.io.image import AXES, Image, align_axes
from gpums.io.read import read_image, read_mask
from gpums.io.readers.axes import axis_letters, override_axes
from gpums.io.readers.calibration import override_spacing
from gpums.io.readers.mask import fit_mask

if TYPE_CHECKING:
    from xarray import DataArray

AXIS_NAMES = {"T": "time points", "C": "channels", "Z": "slices", "Y": "rows", "X": "columns"}

Axis: TypeAlias = int | str
Source: TypeAlias = "Array | Image | str | os.PathLike[str]"
GivenSpacing: TypeAlias = str | float | Sequence[float | None] | None


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The options that say how an input is to be seen. `gpums.segment` describes them."""

    series: str | int | None = None
    axes: str | None = None
    spacing: GivenSpacing = None
    shape: str | Sequence[int] | None = None
    dtype: str | None = None
    channel: str | int | None = None
    joint: bool = False
    mask: "Source | None" = None
    ignore_value: float | None = None
    channel_axis: Axis | None = None
    independent_axis: Axis | None = None
    per_axis: Axis | Sequence[Axis] | None = None
    per_slice: bool = False
    per_time: bool = False

    @property
    def linked_axes(self) -> list[Axis]:
        given = self.per_axis
        if isinstance(given, str) and given.isupper() and set(given) <= set(AXES):
            return list(given)
        if isinstance(given, Sequence) and not isinstance(given, str):
            return list(given)
        return [] if given is None else [given]


@dataclass(frozen=True)
class Scan:
    """`data` and `mask` have the axes `axes`.

    If the input names its axes, they are in the order of AXES whatever its own, so that a model
    can meet other layouts. A plain array stays as it is, and its letters only serve for output.
    """

    image: Image  # as the input has it; the labels get its order back
    axes: str
    data: Array
    mask: Array | None
    ignore_value: float | None
    linked: str = ""  # the axes along which thresholds may drift
    independent: str = ""  # the axis whose indices share nothing
    is_named: bool = True
    channel: tuple[str, ...] = ()  # the one that was picked: its name, if any, and its number
    xarray: "DataArray | None" = None
    dims: Mapping[str, object] = field(default_factory=dict)  # the xarray's, by letter

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.data.shape, strict=True))

    @property
    def name(self) -> str:
        return self.image.path or "the image"

    @property
    def label_axes(self) -> str:
        """Of the labels that users get."""
        return self.image.axes.replace("S", "")

    def position(self, axis: str) -> int | None:
        return self.axes.index(axis) if axis and axis in self.axes else None

    @property
    def steps_in_pixels(self) -> list[float | None]:
        """Each axis's step in units of the X step, so that a radius means the same in any file."""
        spacing, units = self.image.spacing, self.image.units

        def step(axis: str) -> float:
            comparable = {axis, "X"} <= spacing.keys() and units.get(axis) == units.get("X")
            return spacing[axis] / spacing["X"] if comparable else 1.0

        return [step(axis) if axis in "ZYX" else None for axis in self.axes]

    def restored(self, labels: Array) -> Array:
        """Labels of `data`, with the input's own axes."""
        if self.is_named:
            labels = align_axes(labels, self.axes.replace("S", ""), self.label_axes)
        if self.xarray is None:
            return labels
        return like_xarray(labels, self.xarray, [self.dims[axis] for axis in self.label_axes])

    def aligned(self, axes: str) -> "Scan":
        mask = None if self.mask is None else align_axes(self.mask, self.axes, axes)
        return replace(self, axes=axes, data=align_axes(self.data, self.axes, axes), mask=mask)

    def ignoring(self, value: float | None) -> "Scan":
        """With `value` as its `ignore_value`. The one that it had moves into the mask."""
        if self.ignore_value in (None, value):
            return replace(self, ignore_value=value)

        def shown() -> Array:
            kept = cast(np.ndarray, self.data) != self.ignore_value
            kept = kept.any(self.axes.index("S"), keepdims=True) if "S" in self.axes else kept
            return kept if self.mask is None else kept & self.mask

        return replace(self, ignore_value=value, mask=backend_of(self.data).call(shown))

    def as_grey(self) -> "Scan":
        """Without its colour axis, if it is a grey picture that was saved as RGB."""
        if not self.axes.endswith("S"):
            return self
        middle_row = self.data[tuple(length // 2 for length in self.data.shape[:-2])]
        if any((part != part[..., :1]).any() for part in (middle_row, self.data)):
            return self
        return self.aligned(self.axes.removesuffix("S"))

    def joined(self, axis: str = "C") -> "Scan":
        """With the indices along `axis` taken as the samples of one colour."""
        if axis not in self.axes or axis == "S":
            return self
        if "S" in self.axes:
            raise GpumsError(f"{self.name} has channels of RGB: pick one with --channel")
        image = self.image
        if "S" in image.axes:  # of length 1
            axes = image.axes.replace("S", "")
            image = replace(image, data=align_axes(image.data, image.axes, axes), axes=axes)
        renamed = replace(
            self,
            image=replace(image, axes=image.axes.replace(axis, "S")),
            axes=self.axes.replace(axis, "S"),
            independent=self.independent.replace(axis, ""),
        )
        return renamed.aligned(in_order(renamed.axes))


def in_order(axes: str) -> str:
    return "".join(axis for axis in AXES if axis in axes)


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def names_its_axes(source: object) -> bool:
    return is_path(source) or isinstance(source, Image) or is_xarray(source)


def open_scan(source: Source, reading: Reading, lazy: bool = False) -> Scan:
    """A path, an Image, an xarray or an array, seen as `reading` says."""
    if not is_path(source) and {reading.series, reading.dtype} != {None}:
        raise GpumsError("series, shape and dtype say how to read a file, so they need a path")
    if is_path(source):
        spacing = _spatial_steps(reading.spacing)
        how = {name: getattr(reading, name) for name in ("axes", "shape", "dtype", "ignore_value")}
        image = read_image(source, image=reading.series, spacing=spacing, lazy=lazy, **how)  # type: ignore[arg-type]
        return _named_scan(image, reading)
    if isinstance(source, Image):
        image = replace(source, data=_array(source.data))
        image = image if reading.axes is None else override_axes(image, reading.axes)
    elif is_xarray(source):
        known = letters_of(source.dims)
        image = image_of_xarray(source, _letters(source.ndim, known, reading, source.dims))
    else:
        data = _array(source)
        image = Image(data, _letters(data.ndim, {}, reading))
    named = names_its_axes(source) or reading.axes is not None
    xarray = source if is_xarray(source) else None
    if not named or not set("YX") <= set(image.axes) <= set(AXES):
        return _plain_scan(image, reading, xarray)
    if (spacing := _spatial_steps(reading.spacing)) is not None:
        image = override_spacing(image, spacing)
    return _named_scan(image, reading, xarray)


def _array(source: Source) -> Array:
    array = as_array(source, "image")
    return source if isinstance(source, np.ma.MaskedArray) else array


def _spatial_steps(spacing: GivenSpacing) -> str | list[float] | None:
    if spacing is None or isinstance(spacing, str):
        return spacing
    return [step for step in np.ravel(np.array(spacing, object)) if step is not None]


def _letters(
    ndim: int, known: dict[int, str], reading: Reading, dims: Sequence[object] = ()
) -> str:
    """Letters for an array's axes, from `axes`, their names, and the roles that they are given."""
    if reading.axes is not None:
        return override_axes(Image(np.empty((0,) * ndim), "?" * ndim), reading.axes).axes
    roles = {"S": ("channel_axis", reading.channel_axis)}
    roles["C"] = "independent_axis", reading.independent_axis
    for letter, (option, axis) in roles.items():
        axis = dims.index(axis) if axis in dims else axis
        if axis is not None and not isinstance(axis, str) and letter not in known.values():
            known.setdefault(check_axis(axis, ndim, option), letter)
    steps = reading.spacing
    if isinstance(steps, list | tuple) and len(steps) == ndim and "T" not in known.values():
        not_spatial = [a for a, step in enumerate(steps) if step is None and a not in known]
        known |= dict.fromkeys(not_spatial[:1], "T")
    return name_axes(ndim, known)


def _letter(axis: Axis | None, option: str, axes: str, dims: Sequence[object] | None) -> str:
    """The letter of an axis that is given by number, letter or name. `dims` is None if unnamed."""
    if axis is None:
        return ""
    if not isinstance(axis, str):
        return axes[check_axis(axis, len(axes), option)]
    if dims is None:
        raise GpumsError(
            f"{option} is {axis!r}, but the array's axes have no names: give the axis's number, "
            'or name them, as in axes="TYX"'
        )
    if axis in dims:
        return axes[dims.index(axis)]
    if (letter := "S" if axis.upper() == "S" else axis_letters([axis])) not in axes:
        names = ", ".join(map(str, dims or axes))
        raise GpumsError(f"{option} is {axis!r}, but the image's axes are {names}")
    return letter


def _roles(axes: str, reading: Reading, dims: Sequence[object] | None) -> tuple[str, str, str]:
    """The joint, independent and linked axes that the options name."""
    joint = _letter(reading.channel_axis, "channel_axis", axes, dims)
    independent = _letter(reading.independent_axis, "independent_axis", axes, dims)
    linked = "".join(_letter(axis, "per_axis", axes, dims) for axis in reading.linked_axes)
    if len(set(every := joint + independent + linked)) < len(every):
        raise GpumsError("per_axis, independent_axis and channel_axis must name different axes")
    drifting = "TZ" if reading.per_slice else "T" * reading.per_time
    return joint, independent, linked + "".join(a for a in drifting if a in axes and a not in every)


def _plain_scan(image: Image, reading: Reading, xarray: "DataArray | None") -> Scan:
    if reading.channel is not None or reading.joint:
        raise GpumsError('channel and joint need named axes: name them, as in axes="CYX"')
    dims = None if xarray is None else xarray.dims
    _, independent, linked = _roles(image.axes, reading, dims)
    if isinstance(reading.spacing, str):
        image = override_spacing(image, reading.spacing)
    elif isinstance(steps := _spatial_steps(reading.spacing), list):
        spatial = [axis for axis in image.axes if axis in "ZYX"]
        axes = image.axes if len(steps) == len(image.axes) else spatial
        pairs = zip(
            axes[::-1], (steps * len(axes) if len(steps) == 1 else steps)[::-1], strict=False
        )
        image = replace(image, spacing={a: step for a, step in pairs if a in spatial})
    mask = reading.mask
    if is_xarray(mask) and xarray is not None:
        mask = mask_by_name(mask, xarray)
    elif is_path(mask) or isinstance(mask, Image):
        mask = _mask_over(image, mask)
    inside = cast(Array | None, mask)
    return Scan(
        *(image, image.axes, image.data, inside, reading.ignore_value, linked, independent),
        is_named=False,
        xarray=xarray,
        dims=dict(zip(image.axes, dims or (), strict=False)),
    )


def _named_scan(image: Image, reading: Reading, xarray: "DataArray | None" = None) -> Scan:
    dims = () if xarray is None else xarray.dims
    joint, independent, linked = _roles(image.axes, reading, dims)
    by_letter, mask = dict(zip(image.axes, dims, strict=False)), reading.mask
    if is_xarray(mask) and xarray is not None:
        mask = Image(mask_by_name(mask, xarray), image.axes)
    picked: tuple[str, ...] = ()
    if (channel := reading.channel) is not None:
        known = [(name, str(index)) for index, name in enumerate(image.channel_names)]
        picked = next((pair for pair in known if str(channel) in pair), (str(channel),))
        image = image.select_channel(channel)
    inside = _mask_over(image, mask)
    if image.mask is not None:
        inside = image.mask if inside is None else inside & image.mask
    scan = Scan(
        *(image, image.axes, image.data, inside, image.padding, linked),
        channel=picked,
        xarray=xarray,
        dims=by_letter,
    )
    long = "".join(axis for axis, size in image.sizes.items() if size != 1)
    scan = scan.aligned(in_order(long + "YX")).joined(joint or "C" * reading.joint or "S")
    if "C" in scan.axes and "C" not in linked:
        if independent not in ("", "C"):
            raise GpumsError(
                "the channels are independent already, and only one axis can be: "
                "pick one with channel=, or use per_axis"
            )
        independent = "C"
    scan = replace(scan, independent=independent)
    return scan if reading.ignore_value is None else scan.ignoring(reading.ignore_value)


def _mask_over(image: Image, mask: "Source | None") -> Array | None:
    """A mask of any kind, with the image's axes."""
    if mask is None:
        return None
    if isinstance(mask, str | os.PathLike):
        return read_mask(mask, image)
    if not isinstance(mask, Image):
        data = as_mask(mask)
        known = letters_of(mask.dims) if is_xarray(mask) else {}
        mask = Image(data, "".join(known.get(axis, "?") for axis in range(data.ndim)))
    return fit_mask(mask, image)
