"""`gpums measure`: the objects of some classes in a label file."""

from argparse import Namespace

from gpums.api.cluster import connect
from gpums.api.measuring import measure_file
from gpums.cli.console import put
from gpums.cli.keywords import keywords_of


def run(arguments: Namespace) -> int:
    keywords = keywords_of(arguments)
    with connect(arguments.scheduler, arguments.scheduler_file, arguments.connect_timeout):
        objects = measure_file(**keywords)
        if arguments.csv == "-":
            for lines in objects.csv(arguments.extra or ()):
                put(lines)
        else:
            put(objects.json() if arguments.json == "-" else f"{objects}\n")
    return 0
