"""`gpums segment`: one file, or a batch."""

import traceback
from argparse import Namespace
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path

from gpums.backend import select_backend
from gpums.base.errors import GpumsError
from gpums.cli import results
from gpums.cli.arguments import FITTING, given
from gpums.cli.cluster import connected, on_cluster
from gpums.cli.console import EXPECTED_ERRORS, cause_of, say, say_error
from gpums.cli.job import model_id, outcome_of, segment_file
from gpums.cli.models import NamedModel, given_model
from gpums.cli.processes import process_map
from gpums.cli.results import Outcome
from gpums.cli.scan import class_options
from gpums.cli.targets import (
    Inputs,
    batch_targets,
    check_side_target,
    input_id,
    is_batch,
    without_own_labels,
)
from gpums.io.write import output_suffix, read_record

Job = tuple[str, Path, Path | None]  # an input, its labels and its report

_SMALL_FILE_BYTES = 1 << 23


def run(arguments: Namespace) -> int:
    _check_options(arguments)
    batch = is_batch(arguments)
    sources = list(dict.fromkeys(arguments.inputs))
    output = Path(arguments.output)
    if batch:
        sources = without_own_labels(sources, output)
    targets = batch_targets(sources, output, arguments.format) if batch else [output]
    inputs = Inputs([*sources, arguments.mask, arguments.model])
    results.check_results(arguments, inputs)
    model = given_model(arguments)
    model = model and model.merged(arguments.merge)
    reports: list[Path | None] = [arguments.report and Path(arguments.report)] * len(sources)
    if arguments.report and len(sources) > 1:
        reports = [_report_beside(target, Path(arguments.report), output) for target in targets]
    jobs = list(zip(sources, targets, reports, strict=True))
    with connected(arguments):
        if batch:
            outcomes = _run_batch(jobs, model, inputs, arguments)
        else:
            earlier = arguments.skip_existing and _done_earlier(jobs[0], model, arguments)
            outcomes = [earlier or _run_one(*jobs[0], model, inputs, arguments)]
            _show(outcomes[0], "", arguments)
    results.finish(outcomes, batch, arguments)
    if failures := sum("error" in outcome for outcome in outcomes):
        say_error(f"{failures} of {len(outcomes)} inputs failed")
    return 1 if failures else 0


def _check_options(arguments: Namespace) -> None:
    exclusive = [("model", "thresholds"), ("overwrite", "skip_existing")]
    exclusive += [(ready, name) for ready in ("model", "thresholds") for name in FITTING]
    exclusive += [("select", "values")] * (arguments.values == "modes")
    for pair in exclusive:
        if len(flags := list(given(arguments, pair))) == 2:
            raise GpumsError(f"{flags[0]} and {flags[1]} do not go together")
    class_options(arguments)
    if not on_cluster(arguments):
        select_backend(arguments.device)


def _report_beside(target: Path, report: Path, folder: Path) -> Path:
    """In a batch, R.html becomes R-NAME.html for each input, in the same tree as the labels."""
    inner = target.relative_to(folder)
    name = inner.name.removesuffix(f"_labels{output_suffix(target)}")
    return report.parent / inner.parent / f"{report.stem}-{name}{report.suffix}"


def _done_earlier(job: Job, model: NamedModel | None, arguments: Namespace) -> Outcome | None:
    """The outcome of an output to skip. Another input's labels are neither skipped nor replaced."""
    source, target, _ = job
    if not (record := target.exists() and read_record(target)):
        return None
    if record["input_id"] != input_id(source):
        raise GpumsError(f"{target} was made from another input than {source}: move or delete it")
    if not arguments.skip_existing:
        return None
    same = record["settings"] == results.settings_of(arguments)
    same = same and record.get("model_id") == model_id(model)
    notes = (
        []
        if same
        else [f"{target} is left as it is, though it has other settings or another model"]
    )
    return outcome_of(source, target, record) | {"notes": notes, "skipped": True}


def _run_one(
    source: str,
    target: Path,
    report: Path | None,
    model: NamedModel | None,
    inputs: Inputs,
    arguments: Namespace,
) -> Outcome:
    if report:
        may_replace = arguments.overwrite or arguments.skip_existing
        check_side_target(report, results.REPORT_SUFFIXES, inputs, may_replace)
        report.parent.mkdir(parents=True, exist_ok=True)
    return segment_file(source, target, report, model, inputs, arguments)


def _run_batch(
    jobs: list[Job], model: NamedModel | None, inputs: Inputs, arguments: Namespace
) -> list[Outcome]:
    attempt = partial(_attempt, model, inputs, arguments)
    on_own_cores = arguments.device in ("auto", "cpu") and not on_cluster(arguments)
    outcomes = []
    # A large file keeps every core busy by itself, and several at once would fill the memory.
    for small, group in groupby(jobs, lambda job: on_own_cores and _is_small(Path(job[0]))):
        for outcome in (process_map if small else map)(attempt, list(group)):
            _show(outcome, f"{outcome['input']}: ", arguments)
            outcomes.append(outcome)
    return outcomes


def _is_small(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and path.stat().st_size <= _SMALL_FILE_BYTES
    return False


def _attempt(model: NamedModel | None, inputs: Inputs, arguments: Namespace, job: Job) -> Outcome:
    try:
        outcome = _done_earlier(job, model, arguments) or _run_one(*job, model, inputs, arguments)
    except EXPECTED_ERRORS as error:
        return {"input": job[0], "error": cause_of(error)}
    except Exception as error:  # our fault: show it in full, but finish the other files
        traceback.print_exc()
        return {"input": job[0], "error": repr(error)}
    return outcome if arguments.json else outcome | {"model": None}


def _show(outcome: Outcome, prefix: str, arguments: Namespace) -> None:
    if message := outcome.get("error"):
        say_error(message if outcome["input"] in message else prefix + message)
        return
    for note in outcome["notes"]:
        say(f"warning: {prefix}{note}")
    shape = " x ".join(map(str, outcome["shape"]))
    skipped = ", done earlier" * outcome.get("skipped", False)
    heading = f"{outcome['input']} -> {outcome['output']} ({outcome['axes']} {shape}{skipped})"
    results.show(outcome, heading, arguments)
