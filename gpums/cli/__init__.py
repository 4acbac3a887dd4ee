"""The `gpums` command."""

import atexit
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from gpums.base.errors import EXPECTED_ERRORS
from gpums.cli.arguments import parse
from gpums.cli.console import plain_warnings, progress, say_error


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    arguments = parse(sys.argv[1:] if argv is None else list(argv))
    if argv is None:
        _take_over_process()
    try:
        with plain_warnings(), progress():
            code = importlib.import_module(f"gpums.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # as in `gpums ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except EXPECTED_ERRORS as error:
        say_error(error)
        return 1
    except KeyboardInterrupt:
        say_error("interrupted")
        return 130


def _take_over_process() -> None:
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # tidies up
    # Searching the objects that Dask and Numba import, also on exit, would take a tenth of a run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
