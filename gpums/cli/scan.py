"""An input as the command works on it, and what its axes mean for the fit."""

from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpums.base.errors import GpumsError
from gpums.cli.cluster import on_cluster
from gpums.io.image import AXES, Image, align_axes
from gpums.io.read import read_image, read_mask
from gpums.method.bandwidth import CCA
from gpums.stages.options import Options

AXIS_NAMES = {"T": "time points", "C": "channels", "Z": "slices", "Y": "rows", "X": "columns"}


@dataclass(frozen=True)
class Scan:
    """`data` and `mask` have the axes `axes`, in one order whatever the file's."""

    image: Image  # as the file has it; the labels get its order back
    axes: str
    data: Any
    mask: Any
    ignore_value: float | None
    channel: tuple[str, ...] = ()  # the one that was picked: its name, if any, and its number

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.data.shape, strict=True))

    def aligned(self, axes: str) -> "Scan":
        mask = None if self.mask is None else align_axes(self.mask, self.axes, axes)
        return replace(self, axes=axes, data=align_axes(self.data, self.axes, axes), mask=mask)

    def ignoring(self, value: float | None) -> "Scan":
        """With `value` as its `ignore_value`. The one that it had moves into the mask."""
        if self.ignore_value in (None, value):
            return replace(self, ignore_value=value)
        mask = self.data != self.ignore_value
        if "S" in self.axes:
            mask = mask.any(self.axes.index("S"), keepdims=True)
        return replace(
            self, ignore_value=value, mask=mask if self.mask is None else mask & self.mask
        )

    def as_grey(self) -> "Scan":
        """Without its colour axis, if it is a grey picture in memory that was saved as RGB."""
        data = self.data
        if (
            "S" not in self.axes
            or not isinstance(data, np.ndarray)
            or (data != data[..., :1]).any()
        ):
            return self
        return self.aligned(self.axes.removesuffix("S"))

    def joined(self) -> "Scan":
        """With its channels taken as the samples of one colour."""
        if "C" not in self.axes:
            return self
        if "S" in self.axes:
            raise GpumsError(f"{self.image.path} has channels of RGB: pick one with --channel")
        image = self.image
        if "S" in image.axes:  # of length 1
            axes = image.axes.replace("S", "")
            image = replace(image, data=align_axes(image.data, image.axes, axes), axes=axes)
        image = replace(image, axes=image.axes.replace("C", "S"))
        renamed = replace(self, image=image, axes=self.axes.replace("C", "S"))
        return renamed.aligned(in_order(renamed.axes))


def in_order(axes: str) -> str:
    return "".join(axis for axis in AXES if axis in axes)


def open_scan(path: str, arguments: Namespace, lazy: bool = False) -> Scan:
    image = read_image(
        path,
        image=arguments.image,
        axes=arguments.axes,
        spacing=arguments.spacing,
        shape=arguments.shape,
        dtype=arguments.dtype,
        lazy=lazy or on_cluster(arguments),
    )
    picked: tuple[str, ...] = ()
    if (channel := arguments.channel) is not None:
        known = [(name, str(index)) for index, name in enumerate(image.channel_names)]
        picked = next((pair for pair in known if channel in pair), (channel,))
        image = image.select_channel(channel)
    mask = None if arguments.mask is None else read_mask(arguments.mask, image)
    long = "".join(axis for axis, size in image.sizes.items() if size != 1)
    scan = Scan(image, image.axes, image.data, mask, image.padding, picked)
    scan = scan.aligned(in_order(long + "YX"))
    scan = scan.joined() if arguments.joint else scan
    return scan if arguments.ignore_value is None else scan.ignoring(arguments.ignore_value)


def linked_axes(arguments: Namespace) -> str:
    """The axes along which thresholds may drift."""
    return "TZ" if arguments.per_slice else "T" if arguments.per_time else ""


def fit_options(scan: Scan, arguments: Namespace) -> dict[str, Any]:
    """One model spans Z and T, each channel has its own, and colours are fitted jointly."""
    linked = linked_axes(arguments)
    positions = {axis: position for position, axis in enumerate(scan.axes)}
    return class_options(arguments) | {
        "ignore_value": scan.ignore_value,
        "channel_axis": positions.get("S"),
        "independent_axis": positions.get("C"),
        "per_axis": [positions[axis] for axis in linked if axis in positions] or None,
        "spacing": _in_pixels(scan),
    }


def class_options(arguments: Namespace) -> dict[str, Any]:
    """The options that do not depend on the input, checked."""
    sweep = {name: getattr(arguments, f"cca_{name}") for name in ("start", "step", "threshold")}
    sweep = {name: value for name, value in sweep.items() if value is not None}
    if sweep and arguments.bandwidth is not None:
        raise GpumsError("--bandwidth takes the place of CCA, so drop it or the --cca options")
    if arguments.objects and arguments.background_radius is None:
        raise GpumsError("--objects describes the shading, so it needs --background-radius")
    options = {
        "n_classes": arguments.classes,
        "bandwidth": CCA(**sweep) if arguments.bandwidth is None else arguments.bandwidth,
        "boundaries": arguments.boundaries or "auto",
        "background_radius": arguments.background_radius,
        "objects": arguments.objects or "auto",
        "spatial_radius": arguments.spatial_radius,
        "device": arguments.device,
    }
    Options(**options)
    return options


def _in_pixels(scan: Scan) -> list[float | None]:
    """Each axis's step in units of the X step, so that a radius means the same in any file."""
    image = scan.image

    def step(axis: str) -> float:
        known = {axis, "X"} <= image.spacing.keys()
        comparable = known and image.units.get(axis) == image.units.get("X")
        return image.spacing[axis] / image.spacing["X"] if comparable else 1.0

    return [step(axis) if axis in "ZYX" else None for axis in scan.axes]
