"""A model's fields to and from its JSON form."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from gpums.base.errors import GpumsError
from gpums.io.image import AXES
from gpums.io.write import output_suffix, read_record
from gpums.stages.pipeline import FITS, STEPS
from gpums.stages.saved import from_saved, to_saved

FORMAT = "gpums-model"
FORMAT_VERSION = 2

Saved: TypeAlias = dict[str, Any]


@dataclass
class _Schema:
    fit_axes: tuple[int, ...]
    fit_shape: tuple[int, ...]
    channel_axis: int | None
    ignore_value: int | float | None
    preparation: list[dict[str, Any]]
    fits: list[dict[str, Any]]
    axes: str | None = None
    channel_names: tuple[str, ...] = ()


def to_dict(fields: Mapping[str, object]) -> Saved:
    unnamed = () if fields["axes"] else ("axes", "channel_names")
    names = [name for name in _Schema.__annotations__ if name not in unnamed]
    return {"format": FORMAT, "version": FORMAT_VERSION} | {n: to_saved(fields[n]) for n in names}


def from_dict(saved: object) -> dict[str, Any]:
    """The fields of a `Model`, checked."""
    import msgspec

    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise GpumsError("it is not a gpums model: give what `gpums fit` saved, or a label file")
    if saved.get("version") not in range(1, FORMAT_VERSION + 1):
        raise GpumsError(
            f"it has format version {saved.get('version')!r}, and this gpums reads up to version "
            f"{FORMAT_VERSION}; upgrade gpums"
        )
    try:
        model = msgspec.convert(saved, _Schema)
    except msgspec.ValidationError as error:
        raise GpumsError(f"it is damaged: {error}") from error
    added = {"margins": None} if saved["version"] == 1 else {}
    fits = tuple(from_saved(added | fit, FITS) for fit in model.fits)
    filled = len(fits) == math.prod(model.fit_shape) and min(model.fit_shape, default=1) > 0
    if len({fit.kind for fit in fits}) != 1 or not filled:
        raise GpumsError(f"it is damaged: its fits do not fill the shape {model.fit_shape}")
    _check_axes(model)
    preparation = tuple(from_saved(step, STEPS) for step in model.preparation)
    return vars(model) | {"fits": fits, "preparation": preparation}


def _check_axes(model: _Schema) -> None:
    sound = len(set(model.fit_axes)) == len(model.fit_axes) == len(model.fit_shape)
    if (axes := model.axes) is not None:
        sound &= axes == "".join(axis for axis in AXES if axis in axes)
        sound &= all(0 <= axis < len(axes) for axis in model.fit_axes)
    if not sound:
        raise GpumsError(f"it is damaged: its fits do not lie along its axes {axes or ''}".strip())


def read(path: Path) -> object:
    """The saved model in a JSON file or a label file."""
    if output_suffix(path) and path.exists():
        return (read_record(path) or {}).get("model")
    return json.loads(path.read_bytes())
