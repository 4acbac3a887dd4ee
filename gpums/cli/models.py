"""A model that knows its axes by name, so that it can meet files of other layouts."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpums.api.segmentation import fit_many, segment
from gpums.base.errors import GpumsError
from gpums.cli.scan import AXIS_NAMES, Scan, fit_options, in_order
from gpums.io.image import AXES
from gpums.model.model import Model


@dataclass(frozen=True)
class NamedModel:
    model: Model
    axes: str | None = None  # None if it was not made by the command
    channel_names: tuple[str, ...] = ()

    @property
    def fit_letters(self) -> str:
        return "".join((self.axes or "")[axis] for axis in self.model.fit_axes)

    def to_dict(self) -> dict[str, Any]:
        """`Model.from_dict` reads it too."""
        return self.model.to_dict() | {"axes": self.axes, "channel_names": self.channel_names}

    @classmethod
    def from_dict(cls, saved: Any) -> "NamedModel":
        model = replace(Model.from_dict(saved), axes=None, channel_names=())
        axes, names = saved.get("axes"), saved.get("channel_names") or []
        known = axes is None or (isinstance(axes, str) and axes == in_order(axes))
        if not known or not all(0 <= axis < len(axes or AXES) for axis in model.fit_axes):
            raise GpumsError(f"it is damaged: its fits do not lie along its axes {axes!r}")
        return cls(model, axes, tuple(map(str, names)) if isinstance(names, list) else ())

    def merged(self, groups: Sequence[Sequence[int]] | None) -> "NamedModel":
        """Every group has the numbers from before any merge."""
        model, now = self.model, {label: label for label in range(1, self.model.n_classes + 1)}
        for group in groups or ():
            self.model.merge(*group)  # so that a complaint has the user's numbers
            first, *gone = sorted({now[label] for label in group})
            model = model.merge(first, *gone) if gone else model
            now = {
                label: first if at in gone else at - sum(other < at for other in gone)
                for label, at in now.items()
            }
        return replace(self, model=model)


def given_model(arguments: Namespace) -> NamedModel | None:
    if arguments.thresholds is not None:
        return NamedModel(Model.from_thresholds(arguments.thresholds))
    if arguments.model is None:
        return None
    return NamedModel.from_dict(Model.load(arguments.model).to_dict())


def fit_scans(scans: Sequence[Scan], arguments: Namespace) -> NamedModel:
    """One model for scans that have the same axes."""
    if len({scan.ignore_value for scan in scans}) > 1:
        scans = [scan.ignoring(None) for scan in scans]
    images, masks = [scan.data for scan in scans], [scan.mask for scan in scans]
    model = fit_many(images, masks=masks, **fit_options(scans[0], arguments))
    return _named(model, scans[0], arguments)


def segment_scan(scan: Scan, arguments: Namespace) -> tuple[NamedModel, Any]:
    """A scan's own model, and its labels."""
    result = segment(scan.data, mask=scan.mask, **fit_options(scan, arguments))
    named = _named(result.model, scan, arguments)
    return named, label_scan(named, scan, arguments.device) if arguments.merge else result.labels


def label_scan(named: NamedModel, scan: Scan, device: str) -> Any:
    """The labels of a scan that has the model's axes."""
    padding = scan.ignore_value
    return named.model.apply(scan.data, mask=scan.mask, ignore_value=padding, device=device)


def _named(model: Model, scan: Scan, arguments: Namespace) -> NamedModel:
    if arguments.ignore_value is None:  # one file's padding value may be another's data
        model = replace(model, ignore_value=None)
    return NamedModel(model, scan.axes, scan.image.channel_names).merged(arguments.merge)


def match(named: NamedModel, scan: Scan) -> tuple[NamedModel, Scan]:
    """The model and the scan, both with the same axes; or an error that says how they differ."""
    path, model = scan.image.path, named.model
    scan = scan.as_grey() if model.channel_axis is None else scan
    if named.axes is None:  # made in Python, on an array in the file's own order
        own = "".join(axis for axis in scan.image.axes if axis in scan.axes)
        if max(model.fit_axes, default=0) >= len(own):
            raise GpumsError(f"the model has fits along more axes than {path} has ({own})")
        if model.channel_axis is not None and "S" not in own:
            own = own.replace("C", "S")
        named = replace(named, axes=own)
    if scan.channel and "C" in named.fit_letters and "C" not in scan.axes:
        named = _one_channel(named, scan.channel)
    if model.channel_axis is not None:
        scan = scan if "S" in scan.axes else scan.joined()
        if (has := scan.sizes.get("S", 1)) != (needs := model.fits[0].modes.shape[-1]):
            raise GpumsError(f"the model is for {needs} channels together, and {path} has {has}")
    elif "S" in scan.axes:
        raise GpumsError(f"{path} is in colour and the classes are grey: pick one with --channel")
    elif "C" in scan.axes and "C" not in named.fit_letters and model.fits[0].dtype:
        raise GpumsError(
            f"{path} has {scan.sizes['C']} channels and the model has one: pick it with --channel"
        )
    for axis, needs in zip(named.fit_letters, named.model.fit_shape, strict=True):
        if (has := scan.sizes.get(axis, 1)) != needs:
            raise GpumsError(
                f"the model has a fit for each of {needs} {AXIS_NAMES[axis]}, and {path} has {has}"
            )
    if "C" in named.fit_letters or (model.channel_axis is not None and named.channel_names):
        named = _in_channel_order(named, scan)
    if model.ignore_value is not None and scan.ignore_value is not None:
        scan = scan.ignoring(model.ignore_value)
    return _on_axes(named, scan)


def _one_channel(named: NamedModel, picked: tuple[str, ...]) -> NamedModel:
    """By name where the model and the file share it, or else by number."""
    numbers = [str(index) for index in range(len(named.model))]
    known = [*named.channel_names[: len(numbers)], *numbers]
    found = next((known.index(name) for name in picked if name in known), None)
    if found is None or named.fit_letters[0] != "C":
        raise GpumsError(f"the model has no channel {picked[0]}, only {', '.join(known)}")
    return NamedModel(named.model[found % len(numbers)], (named.axes or "").replace("C", ""))


def _in_channel_order(named: NamedModel, scan: Scan) -> NamedModel:
    """A stain keeps its fit when another file has the channels in another order."""
    ours, theirs, model = named.channel_names, scan.image.channel_names, named.model
    if all(
        theirs[index : index + 1] == (name,) for index, name in enumerate(ours) if name in theirs
    ):
        return named
    permuted = sorted(ours) == sorted(set(theirs))
    if not permuted or model.preparation or named.fit_letters[:1] != "C":
        raise GpumsError(
            f"the model's channels are {', '.join(ours)}, and {scan.image.path} has "
            f"{', '.join(theirs)}"
        )
    fits = tuple(fit for name in theirs for fit in model[ours.index(name)].fits)
    return NamedModel(replace(model, fits=fits), named.axes, theirs)


def _on_axes(named: NamedModel, scan: Scan) -> tuple[NamedModel, Scan]:
    # A preparation lines up with the last axes, so it must find all its own, or T could pass for Z.
    spatial = "".join(axis for axis in named.axes or "" if axis in "TZYX")
    scan = scan.aligned(in_order(scan.axes + spatial)) if named.model.preparation else scan
    model = replace(
        named.model,
        fit_axes=tuple(scan.axes.index(axis) for axis in named.fit_letters),
        channel_axis=-1 if "S" in scan.axes else None,
    )
    return replace(named, model=model, axes=scan.axes), scan


def fits_by_axis(named: NamedModel) -> np.ndarray:
    """The fits, indexed by `named.fit_letters`."""
    fits = np.empty(len(named.model.fits), object)
    fits[:] = named.model.fits
    return fits.reshape(named.model.fit_shape)
