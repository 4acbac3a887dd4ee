"""Line a model up with an image by the names of their axes and channels."""

from dataclasses import replace
from typing import TYPE_CHECKING

from gpums.base.errors import GpumsError
from gpums.io.scan import AXIS_NAMES, Scan, in_order
from gpums.stages.prepare.rgb_to_grey import Grey

if TYPE_CHECKING:
    from gpums.model.model import Model


def match(model: "Model", scan: Scan) -> tuple["Model", Scan]:
    """The model and the scan, both with the same axes; or an error that says how they differ."""
    if not scan.is_named:
        return model, scan
    path = scan.name
    if model.preparation and isinstance(model.preparation[0], Grey):
        # It was fitted on grey that was saved as RGB, so it is a model of grey levels.
        axes = model.axes and model.axes.removesuffix("S")
        if "S" not in scan.axes and model.channel_axis == -1:
            model = replace(model, preparation=model.preparation[1:], channel_axis=None, axes=axes)
    scan = scan.as_grey() if model.channel_axis is None else scan
    if model.axes is None:  # made in Python, on an array in the file's own order
        own = "".join(axis for axis in scan.image.axes if axis in scan.axes)
        if max(model.fit_axes, default=0) >= len(own):
            raise GpumsError(f"the model has fits along more axes than {path} has ({own})")
        if model.channel_axis is not None and "S" not in own:
            own = own.replace("C", "S")
        model = replace(model, axes=own)
    if scan.channel and "C" in model.fit_letters and "C" not in scan.axes:
        model = _one_channel(model, scan.channel)
    if model.channel_axis is not None:
        scan = scan if "S" in scan.axes else scan.joined()
        has, needs = scan.sizes.get("S", 1), model.fits[0].modes.shape[-1]
        if model.thresholds is None and has != needs:
            raise GpumsError(f"the model is for {needs} channels together, and {path} has {has}")
    elif "S" in scan.axes:
        raise GpumsError(f"{path} is in colour and the classes are grey: pick one with --channel")
    elif "C" in scan.axes and "C" not in model.fit_letters and model.fits[0].dtype:
        raise GpumsError(
            f"{path} has {scan.sizes['C']} channels and the model has one: pick it with --channel"
        )
    for axis, needs in zip(model.fit_letters, model.fit_shape, strict=True):
        if (has := scan.sizes.get(axis, 1)) != needs:
            raise GpumsError(
                f"the model has a fit for each of {needs} {AXIS_NAMES[axis]}, and {path} has {has}"
            )
    if "C" in model.fit_letters or (model.channel_axis is not None and model.channel_names):
        model = _in_channel_order(model, scan)
    if model.ignore_value is not None and scan.ignore_value is not None:
        scan = scan.ignoring(model.ignore_value)
    return _on_axes(model, scan)


def _one_channel(model: "Model", picked: tuple[str, ...]) -> "Model":
    """By name where the model and the file share it, or else by number."""
    numbers = [str(index) for index in range(len(model))]
    known = [*model.channel_names[: len(numbers)], *numbers]
    found = next((known.index(name) for name in picked if name in known), None)
    if found is None or model.fit_letters[0] != "C":
        raise GpumsError(f"the model has no channel {picked[0]}, only {', '.join(known)}")
    return model[found % len(numbers)]


def _in_channel_order(model: "Model", scan: Scan) -> "Model":
    """A stain keeps its fit when another file has the channels in another order."""
    ours, theirs = model.channel_names, scan.image.channel_names
    if all(
        theirs[index : index + 1] == (name,) for index, name in enumerate(ours) if name in theirs
    ):
        return model
    permuted = sorted(ours) == sorted(set(theirs))
    if not permuted or model.preparation or model.fit_letters[:1] != "C":
        raise GpumsError(
            f"the model's channels are {', '.join(ours)}, and {scan.name} has {', '.join(theirs)}"
        )
    fits = tuple(fit for name in theirs for fit in model[ours.index(name)].fits)
    return replace(model, fits=fits, channel_names=theirs)


def _on_axes(model: "Model", scan: Scan) -> tuple["Model", Scan]:
    # A preparation lines up with the last axes, so it must find all its own, or T could pass for Z.
    spatial = "".join(axis for axis in model.axes or "" if axis in "TZYX")
    scan = scan.aligned(in_order(scan.axes + spatial)) if model.uses_neighbours else scan
    model = replace(
        model,
        fit_axes=tuple(scan.axes.index(axis) for axis in model.fit_letters),
        channel_axis=-1 if "S" in scan.axes else None,
        axes=scan.axes,
    )
    return model, scan
