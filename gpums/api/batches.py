"""`segment_files` and `fit_files`: all that the commands do, from files to files."""

import json as json_module
import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

from gpums.api.cluster import on_cluster
from gpums.api.files import Job, Outcome, Run
from gpums.api.fitting import fit_scans, scan_of
from gpums.api.processes import process_count, process_map
from gpums.api.reports import REPORT_SUFFIXES
from gpums.api.result import Written
from gpums.api.selection import Selection, classes_by_channel, selection_parts
from gpums.api.settings import Settings
from gpums.api.targets import (
    Inputs,
    batch_targets,
    check_side_target,
    is_batch,
    make_room,
    without_own_labels,
)
from gpums.backend import select_backend
from gpums.base.atomic import write_text
from gpums.base.errors import EXPECTED_ERRORS, GpumsError
from gpums.base.notes import taking_notes
from gpums.base.phases import phase
from gpums.base.text import cause_of
from gpums.io.scan import is_path
from gpums.io.write import output_suffix
from gpums.model.model import Model
from gpums.report.tables import as_csv

PathLike: TypeAlias = str | os.PathLike[str]

_SMALL_FILE_BYTES = 1 << 23


def segment_files(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    format: str | None = None,
    select: Selection | None = None,
    values: str | None = None,
    overwrite: bool = False,
    skip_existing: bool = False,
    csv: PathLike | None = None,
    json: PathLike | None = None,
    report: PathLike | None = None,
    processes: bool = False,
    on_outcome: Callable[[Outcome], None] | None = None,
    command: str = "",
    **options: Any,
) -> list[Outcome]:
    """Label one file, or a batch of them into the folder `output`, as `gpums segment` does.

    Parameters
    ----------
    format, select, values, overwrite, skip_existing, csv, json, report
        As the command's options.
    processes
        Spread small files over a process for each core. Outside Linux, call this only under
        ``if __name__ == "__main__":``.
    on_outcome
        Is called with each input's outcome, as soon as there is one.
    command
        A line for the reports that says how to repeat the run.
    **options
        Those of `segment`.

    Returns
    -------
    list of dict
        For each input, its class table under "classes", its "model" and its "notes". In a batch,
        a file that fails has an "error" and stops no other.
    """
    if overwrite and skip_existing:
        raise GpumsError("--overwrite and --skip-existing do not go together")
    names, settings, folder = _names(inputs), Settings.of(**options), Path(output)
    if not on_cluster():
        select_backend(settings.options.device)
    batch = is_batch(names, os.fspath(output), format)
    sources = list(dict.fromkeys(names))
    sources = without_own_labels(sources, folder) if batch else sources
    targets = batch_targets(sources, folder, format) if batch else [folder]
    protected = Inputs([*sources, *settings.paths])
    written = Written(select, values)
    run = Run(settings, protected, written, overwrite, skip_existing, command, len(sources) > 1)
    _check_results(run, folder, csv, json, report)
    page = None if report is None else Path(report)
    jobs = [
        Job(source, target, _report_beside(target, page, folder) if page and sources[1:] else page)
        for source, target in zip(sources, targets, strict=True)
    ]
    outcomes = []
    for outcome in _run_batch(run, jobs, processes) if batch else map(run.segment, jobs):
        outcomes.append(outcome)
        if on_outcome:
            on_outcome(outcome)
    _write_results(outcomes, batch, csv, json)
    return outcomes


def fit_files(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    sample: bool = False,
    overwrite: bool = False,
    csv: PathLike | None = None,
    json: PathLike | None = None,
    report: PathLike | None = None,
    command: str = "",
    **options: Any,
) -> Outcome:
    """Save one model for one or many files, as `gpums fit` does. See `segment_files`."""
    sources, settings = list(dict.fromkeys(_names(inputs))), Settings.of(**options)
    run = Run(settings, Inputs([*sources, *settings.paths]), Written(), overwrite, command=command)
    _check_results(run, Path(output), csv, json, report)
    outcome = run.fit(sources, Path(output), None if report is None else Path(report), sample)
    _write_results([outcome], False, csv, json)
    return outcome


def outcomes_as_json(outcomes: Sequence[Outcome], batch: bool) -> str:
    return json_module.dumps(outcomes if batch else outcomes[0], indent=1) + "\n"


def outcomes_as_csv(outcomes: Sequence[Outcome]) -> str:
    return as_csv({"file": o["input"]} | row for o in outcomes for row in o.get("classes", ()))


def _names(inputs: PathLike | Iterable[PathLike]) -> list[str]:
    names = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not names or not all(map(is_path, names)):
        raise GpumsError("the inputs must be one or more paths; for an array, use gpums.segment")
    return [os.fspath(name) for name in names]


def _check_results(
    run: Run, output: Path, csv: PathLike | None, json: PathLike | None, report: PathLike | None
) -> None:
    if json and Path(json).resolve() == output.resolve():
        raise GpumsError(f"--json needs another name than the output's, {output}")
    for name, suffixes in ((csv, (".csv",)), (json, (".json",)), (report, REPORT_SUFFIXES)):
        if name is not None:
            check_side_target(Path(name), suffixes, run.inputs, run.overwrite or run.skip_existing)
            make_room(Path(name))


def _write_results(
    outcomes: Sequence[Outcome], batch: bool, csv: PathLike | None, json: PathLike | None
) -> None:
    if json:
        write_text(json, outcomes_as_json(outcomes, batch))
    if csv:
        write_text(csv, outcomes_as_csv(outcomes))


def _report_beside(target: Path, report: Path, folder: Path) -> Path:
    """In a batch, R.html becomes R-NAME.html for each input, in the same tree as the labels."""
    inner = target.relative_to(folder)
    name = inner.name.removesuffix(f"_labels{output_suffix(target)}")
    return report.parent / inner.parent / f"{report.stem}-{name}{report.suffix}"


def _run_batch(run: Run, jobs: list[Job], processes: bool) -> Iterator[Outcome]:
    select, options = run.written.select, run.settings.options
    by_number = select is not None and not all(isinstance(p, str) for p in selection_parts(select))
    if by_number and len(jobs) > 1 and run.settings.finds_classes and not options.n_classes:
        jobs = _with_equal_classes(run, jobs)
    spread = processes and options.device in ("auto", "cpu") and not on_cluster()
    # CUDA does not survive a fork, and each process would take its own share of the GPU's memory.
    on_cpu = replace(run, settings=replace(run.settings, options=replace(options, device="cpu")))
    # A large file keeps every core busy by itself, and several at once would fill the memory.
    for small, group in groupby(jobs, lambda job: spread and _is_small(Path(job.source))):
        some = list(group)
        if small and process_count(len(some)) > 1:
            yield from process_map(partial(_attempt, on_cpu), some)
        else:
            yield from map(partial(_attempt, run), some)


def _with_equal_classes(run: Run, jobs: list[Job]) -> list[Job]:
    """The jobs with their models, if a class number means the same in all of them."""
    fitted, examples = [], dict[tuple[int, ...], str]()
    for job in jobs:
        # A bad file is reported when its turn comes.
        with suppress(*EXPECTED_ERRORS), taking_notes() as notes, phase(f"fitting {job.source}"):
            model, _ = fit_scans([scan_of(job.source, run.settings)], run.settings)
            examples.setdefault(tuple(classes_by_channel(model, model.fit_letters)), job.source)
            job = job if notes else job._replace(fitted=Model.from_dict(model.to_dict()))
        fitted.append(job)
        if len(examples) > 1:
            found = " and ".join(
                f"{name} has {'/'.join(map(str, k))}" for k, name in examples.items()
            )
            raise GpumsError(
                f"the number of classes differs ({found}), so a class number is unsafe: select "
                "darkest, brightest or foreground, or fix the classes with --classes or --model"
            )
    return fitted


def _is_small(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and path.stat().st_size <= _SMALL_FILE_BYTES
    return False


def _attempt(run: Run, job: Job) -> Outcome:
    try:
        run.check_owner(job)
        return run.segment(job)
    except EXPECTED_ERRORS as error:
        return {"input": job.source, "error": cause_of(error)}
    except Exception as error:  # our fault: show it in full, but finish the other files
        traceback.print_exc()
        return {"input": job.source, "error": repr(error)}
