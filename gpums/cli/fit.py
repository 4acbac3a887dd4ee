"""`gpums fit`: one model for one or many files."""

from argparse import Namespace

from gpums.api.batches import fit_files
from gpums.api.cluster import connect
from gpums.cli.keywords import keywords_of
from gpums.cli.results import print_results, show


def run(arguments: Namespace) -> int:
    keywords = keywords_of(arguments)
    with connect(arguments.scheduler, arguments.scheduler_file, arguments.connect_timeout):
        outcome = fit_files(arguments.inputs, arguments.output, **keywords)
    show(outcome, "", "", arguments)
    print_results([outcome], False, arguments)
    return 0
