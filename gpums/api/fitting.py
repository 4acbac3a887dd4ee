"""From inputs to scans, and from scans to a model and its labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpums.api.cluster import on_cluster
from gpums.api.settings import Settings
from gpums.base.errors import GpumsError
from gpums.base.notes import note
from gpums.blocks.inputs import converted, voxels_of
from gpums.blocks.voxels import Voxels
from gpums.io.scan import AXIS_NAMES, Scan, Source, in_order, is_path, names_its_axes, open_scan
from gpums.model.model import Model
from gpums.stages.pipeline import fit_stages

_MAX_HELD_BYTES = 1 << 28  # past this, even small inputs stay on disk


def scan_of(source: Source, settings: Settings, lazy: bool = False) -> Scan:
    """The input as `settings` see it. What its file has to say is noted."""
    reading = settings.reading
    if settings.model and not names_its_axes(source) and reading.axes is None:
        reading = replace(reading, channel_axis=settings.model.channel_axis)
    scan = open_scan(source, reading, lazy or (is_path(source) and on_cluster()))
    for line in scan.image.notes:
        note(line)
    return scan


def open_scans(
    sources: Sequence[Source], masks: "Sequence[Source | None]", settings: Settings
) -> list[Scan]:
    """Scans with the same axes, once it is clear that they can share their fits."""
    scans, held = [], 0.0
    for source, mask in zip(sources, masks, strict=True):
        own = replace(settings, reading=replace(settings.reading, mask=mask))
        scans.append(scan_of(source, own, lazy=held > _MAX_HELD_BYTES))
        held += scans[-1].data.nbytes
    if not all(scan.is_named for scan in scans):
        if any(scan.is_named for scan in scans):
            raise GpumsError("some of the images name their axes and some do not: give axes=")
        return scans
    if any("S" not in scan.axes for scan in scans):
        scans = [scan.as_grey() for scan in scans]
    first, names = scans[0], AXIS_NAMES | {"S": "colour channels"}
    for scan in scans[1:]:
        for axis in "CS" + first.independent + first.linked + scan.linked:
            if (has := scan.sizes.get(axis, 1)) != (needs := first.sizes.get(axis, 1)):
                raise GpumsError(
                    f"{first.name} has {needs} {names[axis]} and {scan.name} has {has}, "
                    "so one model cannot fit both"
                )
        ours, theirs = first.image.channel_names, scan.image.channel_names
        if any(name in theirs and theirs.index(name) != ours.index(name) for name in ours):
            raise GpumsError(
                f"{first.name} and {scan.name} order their channels differently: "
                "fit one at a time with --channel NAME"
            )
    axes = in_order("".join(scan.axes for scan in scans))
    return [scan.aligned(axes) for scan in scans]


def fit_scans(scans: Sequence[Scan], settings: Settings) -> tuple[Model, list[Voxels]]:
    """One model for all the scans, and their voxels as its fits see them."""
    model, prepared = fit_uncounted(scans, settings)
    return model.counted(prepared), prepared


def fit_uncounted(scans: Sequence[Scan], settings: Settings) -> tuple[Model, list[Voxels]]:
    """`fit_scans`, for a caller that counts the voxels as it labels them."""
    if settings.model:
        raise GpumsError("a model is fitted already: use it with segment or model.apply")
    if len(scans) > 1 and len({scan.ignore_value for scan in scans}) > 1:
        scans = [scan.ignoring(None) for scan in scans]
    dtype = np.result_type(*{scan.data.dtype for scan in scans})
    sources = [_voxels(scan, dtype, settings) for scan in scans]
    if len({(source.fit_shape, source.channels) for source in sources}) > 1:
        raise GpumsError("the images differ in their channels, or in their length along per_axis")
    scan, first, options = scans[0], sources[0], settings.options_for(scans[0])
    steps, fits, prepared = fit_stages(sources, options)
    # One file's padding value may be another's data, so only a given one is kept.
    ignored = None if settings.reading.ignore_value is None else first.ignore
    model = Model(
        fits,
        first.fit_axes,
        first.fit_shape,
        -1 if first.channel_axis == first.image.ndim - 1 else first.channel_axis,
        None if ignored is None else ignored.item(),
        steps,
        axes=scan.axes if scan.is_named else None,
        channel_names=scan.image.channel_names,
    )
    if model.n_classes == 1 and options.n_classes is None:
        note("only one class was found; to split it anyway, set n_classes (--classes)")
    return model.merge_groups(settings.merge), prepared


def _voxels(scan: Scan, dtype: np.dtype, settings: Settings) -> Voxels:
    options, same = (
        settings.options_for(scan),
        scan.data.dtype.newbyteorder("=") == dtype.newbyteorder("="),
    )
    return voxels_of(
        scan.data if same else converted(scan.data, dtype),
        mask=scan.mask,
        ignore_value=options.ignore_value,
        fit_axes=options.fit_axes,
        channel_axis=options.channel_axis,
        device=options.device,
    )
