"""Options whose values may be several words or none, as in `--merge 2 3 IN OUT` and `--csv IN OUT`.

argparse hands such an option every word up to the next option. Those not its own are paths.
"""

import argparse
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

_TABLE_SUFFIXES = (".csv", ".json", ".tsv", ".txt", ".xls", ".xlsx")


class Word(str):
    """A word that knows its place in the command line."""

    place: int


def placed(words: Sequence[str]) -> list[str]:
    """The words with their places. A space keeps argparse from taking -5,80 for an option."""
    marked = [
        Word(" " * (word[:1] == "-" and word[1:2] in set("0123456789.")) + word) for word in words
    ]
    for place, word in enumerate(marked):
        word.place = place
    return list(marked)


def paths_of(arguments: argparse.Namespace) -> list[str]:
    """The positional words and those that options handed back, in the order of the line."""
    words = [*vars(arguments).pop("paths"), *vars(arguments).pop("handed_back", ())]
    return [str(word) for word in sorted(words, key=lambda word: word.place)]


def _hand_back(arguments: argparse.Namespace, words: Sequence[str]) -> None:
    vars(arguments).setdefault("handed_back", []).extend(words)


class Once(argparse.Action):
    """An option that must not be repeated, since one of its values would be dropped."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        arguments: argparse.Namespace,
        value: Any,
        flag: str | None = None,
    ) -> None:
        if getattr(arguments, self.dest) is not None:
            parser.error(f"{flag} can be given only once")
        setattr(arguments, self.dest, value)


class OptionalFile(argparse.Action):
    """`--csv T.csv` saves, and `--csv` alone prints. It takes `nargs="?"`."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        arguments: argparse.Namespace,
        word: Any,
        flag: str | None = None,
    ) -> None:
        if word not in (None, "-") and Path(word).suffix.lower() not in _TABLE_SUFFIXES:
            given_with_equals = not isinstance(word, Word)
            if not given_with_equals:
                _hand_back(arguments, [word])
                word = None
        setattr(arguments, self.dest, word or "-")


class ListOf(argparse.Action):
    """Takes its first word, and those after it that `fit`. Each repeat adds to the list.

    `convert` turns the words, joined by spaces, into items. Without it they stay one text.
    """

    def __init__(
        self,
        fits: Callable[[str], bool],
        convert: Callable[[str], list[Any]] | None = None,
        **keywords: Any,
    ) -> None:
        super().__init__(nargs="+", **keywords)
        self.fits, self.convert = fits, convert

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        arguments: argparse.Namespace,
        words: Any,
        flag: str | None = None,
    ) -> None:
        more = list(takewhile(self.fits, words[1:]))
        if both := next((word for word in more if Path(word).exists()), None):
            parser.error(
                f"{both} could be a path or part of {flag}: write ./{both} for the path, "
                "or the values as one word"
            )
        _hand_back(arguments, words[1 + len(more) :])
        text = " ".join([words[0], *more])
        try:
            value = (
                [*(getattr(arguments, self.dest) or ()), *self.convert(text)]
                if self.convert
                else text
            )
        except ValueError:
            parser.error(f"{flag} takes {self.metavar}, not {text.strip()}")
        setattr(arguments, self.dest, value)


def check_strays(words: Sequence[str], paths: Sequence[str]) -> None:
    """In `IN OUT --channel A B`, B must not become the output folder, and OUT an input."""
    from gpums.io.write import read_record

    leading = next((n for n, word in enumerate(words) if word.startswith("--")), len(words))
    if not 2 <= leading < len(paths) or paths[-1].endswith("/") or Path(paths[-1]).is_dir():
        return
    last, stray = paths[leading - 1 : leading + 1]
    is_pattern = "://" in last or any(mark in last for mark in "*?[")
    if read_record(Path(last)) or not (Path(last).exists() or is_pattern):
        state = "holds labels" if Path(last).exists() else "does not exist"
        raise ValueError(f"{last} {state}: if it is the output, {stray} is a word too many")
