"""`gpums segment`: one file, or a batch."""

from argparse import Namespace
from functools import partial

from gpums.api.batches import segment_files
from gpums.api.cluster import connect
from gpums.api.files import Outcome
from gpums.api.targets import is_batch
from gpums.cli.console import say_error
from gpums.cli.keywords import keywords_of
from gpums.cli.results import print_results, show


def run(arguments: Namespace) -> int:
    keywords = keywords_of(arguments)
    batch = is_batch(arguments.inputs, arguments.output, arguments.format)
    with connect(arguments.scheduler, arguments.scheduler_file, arguments.connect_timeout):
        outcomes = segment_files(
            arguments.inputs,
            arguments.output,
            processes=True,
            on_outcome=partial(_show, arguments, batch),
            **keywords,
        )
    print_results(outcomes, batch, arguments)
    if failures := sum("error" in outcome for outcome in outcomes):
        say_error(f"{failures} of {len(outcomes)} inputs failed")
    return 1 if failures else 0


def _show(arguments: Namespace, batch: bool, outcome: Outcome) -> None:
    prefix = f"{outcome['input']}: " * batch
    if message := outcome.get("error"):
        say_error(message if outcome["input"] in message else prefix + message)
        return
    shape = " x ".join(map(str, outcome["shape"]))
    skipped = ", done earlier" * outcome.get("skipped", False)
    show(outcome, f" ({outcome['axes']} {shape}{skipped})", prefix, arguments)
