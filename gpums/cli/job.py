"""From one input to one file of labels."""

import glob
import os
from argparse import Namespace
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpums.base.errors import GpumsError
from gpums.base.version import __version__
from gpums.cli.cluster import check_shared
from gpums.cli.console import progress, taking_notes
from gpums.cli.models import NamedModel, label_scan, match, segment_scan
from gpums.cli.results import Outcome, save_report, settings_of
from gpums.cli.scan import Scan, open_scan
from gpums.cli.table import TABLE_AXES, class_rows, fitted_counts
from gpums.cli.targets import Inputs, check_labels_target, digest, input_id, make_room
from gpums.cli.values import mode_dtype, with_values
from gpums.io.image import align_axes
from gpums.io.labels import Labels
from gpums.io.write import Record, is_store, writer_for
from gpums.io.writers.partial_store import StoreDraft, open_draft


def segment_file(
    source: str,
    target: Path,
    report: Path | None,
    given: NamedModel | None,
    inputs: Inputs,
    arguments: Namespace,
) -> Outcome:
    check_labels_target(target, inputs, arguments.overwrite)
    with taking_notes() as notes:
        scan = open_scan(source, arguments)
        notes += scan.image.notes
        files = (*scan.image.files, *filter(None, [arguments.mask]))
        Inputs(files).protect(target)
        record: Record = {"model_id": model_id(given)}
        if given:
            given, scan = match(given, scan)
        writer = writer_for(target)
        _check_format(writer, scan, arguments)
        make_room(target)
        check_shared(files, target if is_store(target) else None, arguments)
        with (
            open_draft(target, _fingerprint(files, given, arguments), arguments.overwrite)
            if is_store(target)
            else nullcontext()
        ) as draft:
            with progress(f"fitting {source}"):
                named, data = _segmented(scan, given, draft, arguments)
            labels = _for_writing(data, named, scan, given is None, arguments)

            def describe() -> Record:
                check_labels_target(target, inputs, arguments.overwrite)  # it may be hours later
                record.update(_record(source, named, labels, given is None, arguments))
                return record

            with progress(f"writing {target}"):
                _write(writer, draft or target, target, labels, describe)
        if scan.image.unsound and (scan.image.spacing or scan.image.calibration_fault):
            notes.append(f"no volumes: {scan.image.unsound} (--spacing sets the voxel size)")
        if report:
            shown = data if isinstance(data, np.ndarray) else None
            save_report(report, scan, named, shown, record["classes"], notes, arguments)
    return outcome_of(source, target, record) | {"notes": notes}


def model_id(given: NamedModel | None) -> str | None:
    """Tells models apart that were saved under the same name."""
    return digest(given.to_dict()) if given else None


def outcome_of(source: str, target: Path, record: Record) -> Outcome:
    kept = ("axes", "shape", "classes", "no_volumes", "settings", "model")
    return {"input": source, "output": str(target)} | {key: record.get(key) for key in kept}


def _write(writer: Any, destination: Any, target: Path, labels: Labels, describe: Any) -> None:
    try:
        writer.write(destination, labels, describe)
    except OSError as error:
        raise GpumsError(f"cannot write {target}: {error.strerror or error}") from error


def _check_format(writer: Any, scan: Scan, arguments: Namespace) -> None:
    """Refuse a format that cannot hold the result, before any work."""
    if arguments.values == "modes":
        writer.check(scan.sizes, mode_dtype(scan.data.dtype))
    else:
        sizes = {axis: size for axis, size in scan.sizes.items() if axis != "S"}
        writer.check(sizes, np.dtype("u1"))


def _segmented(
    scan: Scan, given: NamedModel | None, draft: StoreDraft | None, arguments: Namespace
) -> tuple[NamedModel, Any]:
    if saved := draft and draft.recall("model"):
        given = NamedModel.from_dict(saved)
    if given:
        return given, label_scan(given, scan, arguments.device)
    named, data = segment_scan(scan, arguments)
    if draft:
        draft.keep("model", named.to_dict())
    return named, data


def _for_writing(
    data: Any, named: NamedModel, scan: Scan, own: bool, arguments: Namespace
) -> Labels:
    axes = scan.image.axes.replace("S", "")
    data = align_axes(data, scan.axes.replace("S", ""), axes)
    labels = Labels(data, axes, scan.image, named.model.n_classes)
    rows = "".join(axis for axis in TABLE_AXES if scan.sizes.get(axis, 1) > 1)
    if not own or fitted_counts(named)[1] != rows:
        counts = np.zeros((*(scan.sizes[axis] for axis in rows), labels.n_classes + 1), np.int64)
        labels = replace(labels, counts=counts, count_axes=rows)
    return with_values(labels, named, scan.data.dtype, arguments)


def _record(
    source: str, named: NamedModel, labels: Labels, own: bool, arguments: Namespace
) -> Record:
    counts, axes = fitted_counts(named)
    if labels.counts is not None:
        counts, axes = labels.counts[..., 1:], labels.count_axes
    return {
        "format": "gpums-labels",
        "version": __version__,
        "input": Path(source).name,
        "input_id": input_id(source),
        "axes": labels.axes,
        "shape": list(labels.data.shape),
        "settings": settings_of(arguments),
        "classes": class_rows(named, counts, axes, labels.image, own),
        "no_volumes": labels.image.unsound,
        "sheared": labels.image.sheared,
        "model": named.to_dict(),
    }


def _fingerprint(
    files: Iterable[str], given: NamedModel | None, arguments: Namespace
) -> dict[str, str]:
    """What must be the same for one run to finish another's work."""
    states = []
    for name in files:
        inside = [Path(folder, file) for folder, _, names in os.walk(name) for file in names]
        matches = [Path(match) for match in glob.glob(name)]  # noqa: PTH207  (a mask's pattern)
        for path in sorted(inside or matches) or [Path(name)]:
            status = path.stat() if path.exists() else None  # a URL has none
            states.append([str(path), status and [status.st_size, status.st_mtime_ns]])
    return {
        "input": digest(states),
        "settings": digest([settings_of(arguments), model_id(given)]),
        "gpums version": __version__,
    }
