"""`gpums fit`: one model for one or many files."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from gpums.base.errors import GpumsError
from gpums.cli import results
from gpums.cli.cluster import check_shared, connected
from gpums.cli.console import progress, say, taking_notes
from gpums.cli.models import fit_scans
from gpums.cli.sampling import sample_of
from gpums.cli.scan import AXIS_NAMES, Scan, class_options, in_order, linked_axes, open_scan
from gpums.cli.table import class_rows, fitted_counts
from gpums.cli.targets import Inputs, check_model_target, make_room
from gpums.model.model import Model

_MAX_HELD_BYTES = 1 << 28  # past this, even small inputs stay on disk


def run(arguments: Namespace) -> int:
    class_options(arguments)
    target, sources = Path(arguments.output), list(dict.fromkeys(arguments.inputs))
    inputs = Inputs([*sources, arguments.mask])
    check_model_target(target, inputs, arguments.overwrite)
    results.check_results(arguments, inputs)
    with connected(arguments), taking_notes() as notes:
        scans = _alike(_opened(sources, arguments), arguments)
        notes += [note for scan in scans for note in scan.image.notes]
        files = [file for scan in scans for file in scan.image.files]
        check_shared([*files, *filter(None, [arguments.mask])], None, arguments)
        make_room(target)
        parts = scans
        if arguments.sample:
            parts = [part for scan in scans for part in sample_of(scan, _fit_axes(arguments))]
        if len(parts) > len(scans):
            notes.append("the model and the counts come from a sample of the blocks")
        with progress("fitting"):
            named = fit_scans(parts, arguments)
        Model.from_dict(named.to_dict()).save(target)
        counts, axes = fitted_counts(named)
        # A sum over files or time points is no volume.
        measurable = len(parts) == 1 and ("T" in axes or "T" not in scans[0].axes)
        rows = class_rows(named, counts, axes, scans[0].image if measurable else None, True)
        if arguments.report:
            report = Path(arguments.report)
            results.save_report(report, scans[0], named, None, rows, notes, arguments)
    for note in notes:
        say(f"warning: {note}")
    name = sources[0] if len(sources) == 1 else f"{len(sources)} inputs"
    outcome = {"input": name, "output": str(target), "classes": rows, "model": named.to_dict()}
    outcome |= {"settings": results.settings_of(arguments), "notes": notes}
    results.show(outcome, f"{name} -> {target}", arguments)
    results.finish([outcome], False, arguments)
    return 0


def _opened(sources: Sequence[str], arguments: Namespace) -> list[Scan]:
    scans, held = [], 0
    for source in sources:
        scans.append(open_scan(source, arguments, lazy=held > _MAX_HELD_BYTES))
        held += scans[-1].data.nbytes
    return scans


def _fit_axes(arguments: Namespace) -> str:
    """The axes along which everything that is fitted together has the same length."""
    return "CS" + linked_axes(arguments)


def _alike(scans: Sequence[Scan], arguments: Namespace) -> list[Scan]:
    """The scans with the same axes, once it is clear that they can share their fits."""
    if any("S" not in scan.axes for scan in scans):
        scans = [scan.as_grey() for scan in scans]
    first, names = scans[0], AXIS_NAMES | {"S": "colour channels"}
    for scan in scans[1:]:
        for axis in _fit_axes(arguments):
            if (has := scan.sizes.get(axis, 1)) != (needs := first.sizes.get(axis, 1)):
                raise GpumsError(
                    f"{first.image.path} has {needs} {names[axis]} and {scan.image.path} has "
                    f"{has}, so one model cannot fit both"
                )
        ours, theirs = first.image.channel_names, scan.image.channel_names
        if any(name in theirs and theirs.index(name) != ours.index(name) for name in ours):
            raise GpumsError(
                f"{first.image.path} and {scan.image.path} order their channels differently: "
                "fit one at a time with --channel NAME"
            )
    axes = in_order("".join(scan.axes for scan in scans))
    return [scan.aligned(axes) for scan in scans]
