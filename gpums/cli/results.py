"""Print outcomes, as the options ask for them."""

from argparse import Namespace
from collections.abc import Sequence

from gpums.api.batches import outcomes_as_csv, outcomes_as_json
from gpums.api.files import Outcome
from gpums.base.text import printable
from gpums.cli.console import put, say
from gpums.report.tables import as_text, surrounded_line


def show(outcome: Outcome, detail: str, prefix: str, arguments: Namespace) -> None:
    """The notes and, unless the results are printed for a program, the table."""
    for note in outcome["notes"]:
        say(f"warning: {prefix}{note}")
    if "-" not in (arguments.json, arguments.csv):
        heading = printable(f"{outcome['input']} -> {outcome['output']}{detail}")
        lines = [heading, *map(printable, outcome["decisions"]), as_text(outcome["classes"])]
        if around := outcome.get("surrounded"):
            lines.append(surrounded_line((around["label"], around["shares"])))
        put("\n".join(lines) + "\n")


def print_results(outcomes: Sequence[Outcome], batch: bool, arguments: Namespace) -> None:
    if arguments.json == "-":
        put(outcomes_as_json(outcomes, batch))
    if arguments.csv == "-":
        put(outcomes_as_csv(outcomes))
