"""Spellings that argparse would misread, put into the form `--option=value`."""

import re
from collections.abc import Sequence
from pathlib import Path

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"
_UNIT = r"([pnuµμmck]m|microns?|angstroms?|å)"
# What can follow a list's first word, as in `--merge 2 3`.
_LIST_ITEMS = {
    "--merge": r"[\d,]+",
    "--select": r"[\d,]+",
    "--shape": r"[\d,]+|[x×]",
    "--thresholds": rf"({_NUMBER},?)+",
    "--spacing": rf"(([zyx]=)?{_NUMBER}{_UNIT}?,?)+|{_UNIT}|[x×]",
}
_SINGLE = ("--channel", "--image", "--mask", "--ignore-value", "--model")
_TABLE_SUFFIXES = (".csv", ".json", ".tsv", ".txt", ".xls", ".xlsx")


def joined(words: Sequence[str], command: str) -> list[str]:
    """Raises ValueError where the words have two meanings, or one would be dropped."""
    if "" in words:  # an unset shell variable, which as a path would be this folder
        raise ValueError("an argument is empty")
    flags = [word.partition("=")[0] for word in words]
    if twice := next((flag for flag in _SINGLE if flags.count(flag) > 1), None):
        raise ValueError(f"{twice} can be given only once")
    # In `fit IN --json M.json`, the file is the model.
    only_model = command == "fit" and sum(word.lower().endswith(".json") for word in words) == 1
    result, rest = [], list(words[::-1])
    while rest:
        word, following = rest.pop(), rest[-1] if rest else "--"
        if word in ("--csv", "--json"):
            suffix = Path(following).suffix.lower()
            is_file = suffix in _TABLE_SUFFIXES and not (only_model and suffix == ".json")
            takes = following == "-" or (is_file and following[:2] != "--")
            word += f"={rest.pop() if takes else '-'}"
        elif word in (*_LIST_ITEMS, "--ignore-value") and following[:2] != "--":
            word += f"={_value(word, rest)}"  # which may start with a minus
        result.append(word)
    return result


def _value(flag: str, rest: list[str]) -> str:
    """Take an option's words off the end of `rest`."""
    items = [rest.pop()]
    while rest and flag in _LIST_ITEMS and re.fullmatch(_LIST_ITEMS[flag], rest[-1], re.I):
        if Path(word := rest.pop()).exists():
            raise ValueError(
                f"{word} could be a path or part of {flag}: write ./{word} for the path, "
                "or the values as one word"
            )
        items.append(word)
    return " ".join(items)


def check_strays(words: Sequence[str], paths: Sequence[str]) -> None:
    """In `IN OUT --channel A B`, B must not become the output folder, and OUT an input."""
    from gpums.io.write import read_record

    leading = next((n for n, word in enumerate(words) if word.startswith("--")), len(words))
    if not 2 <= leading < len(paths) or paths[-1].endswith("/") or Path(paths[-1]).is_dir():
        return
    last, stray = paths[leading - 1 : leading + 1]
    if read_record(Path(last)) or not (Path(last).exists() or re.search(r"[*?[]|://", last)):
        state = "holds labels" if Path(last).exists() else "does not exist"
        raise ValueError(f"{last} {state}: if it is the output, {stray} is a word too many")
