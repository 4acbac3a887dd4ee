"""A stage to and from plain JSON values. Its dataclass fields are its schema."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from typing import TypeVar, get_args

import numpy as np

from gpums.base.errors import GpumsError
from gpums.stages.stage import Stage

NOT_SAVED = {"saved": False}  # as a field's metadata

Loaded = TypeVar("Loaded", bound=Stage)


def _saved_names(value: object) -> list[str]:
    assert is_dataclass(value)
    return [field.name for field in fields(value) if field.metadata.get("saved", True)]


def to_saved(value: object) -> object:
    """A stage, or one of its fields, as lists, dicts and numbers. NaN in an array becomes None."""
    if isinstance(value, np.ndarray):
        return [to_saved(row) for row in value] if value.ndim > 1 else _without_nan(value.tolist())
    if isinstance(value, tuple):
        return list(map(to_saved, value))
    if not is_dataclass(value):
        return value
    value = value.completed() if isinstance(value, Stage) else value
    saved = {name: to_saved(getattr(value, name)) for name in _saved_names(value)}
    return {"kind": value.kind, **saved} if isinstance(value, Stage) else saved


def _without_nan(numbers: list[float]) -> list[float | None]:
    return [number if number == number else None for number in numbers]


def from_saved(saved: object, kinds: Mapping[str, type[Loaded]]) -> Loaded:
    """The stage that `to_saved` gave this for, with every field present and of its type."""
    import msgspec  # writing needs none of it, and most runs only write

    if not isinstance(saved, dict) or (kind := str(saved.get("kind"))) not in kinds:
        found = saved.get("kind") if isinstance(saved, dict) else saved
        raise GpumsError(f"it is damaged: {found!r} is not one of the kinds {', '.join(kinds)}")
    try:
        # A default must not stand in for a lost entry: it would change the labels in silence.
        entries = {name: saved[name] for name in _saved_names(kinds[kind])}
        return msgspec.convert(entries, kinds[kind], dec_hook=partial(_nested, kinds)).checked()
    except KeyError as error:
        raise GpumsError(f"it is damaged: its {kind} entry lacks {error}") from error
    except (msgspec.ValidationError, GpumsError) as error:
        cause = str(error).removeprefix("it is damaged: ")
        raise GpumsError(f"it is damaged: in its {kind} entry, {cause}") from error


def _nested(kinds: Mapping[str, type[Loaded]], annotation: type, saved: object) -> object:
    """The fields that msgspec does not know: stages, `NDArray[dtype]`, and bare arrays."""
    if annotation is np.ndarray:  # of Python numbers, which `checked` gives a dtype
        return np.array(saved, object)
    if not get_args(annotation):
        return from_saved(saved, kinds)
    (dtype,) = get_args(get_args(annotation)[1])
    array = np.array(saved, object)
    allowed = (int, float, type(None)) if np.dtype(dtype).kind == "f" else (int,)
    if not array.ndim or not all(type(number) in allowed for number in array.flat):
        raise ValueError(f"expected an array of {np.dtype(dtype)}")
    try:
        return array.astype(dtype)
    except OverflowError as error:
        raise ValueError(error) from error
