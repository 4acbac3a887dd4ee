"""All the options of a job: checked, fitted to a scan, and written down for its record."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np

from gpums.base.errors import GpumsError
from gpums.io.scan import Reading, Scan, is_path
from gpums.method.bandwidth import CCA
from gpums.model.model import Model
from gpums.stages.options import Options

_READING = {field.name: field.default for field in fields(Reading)}
_FITTING = {field.name: field.default for field in fields(Options) if field.name not in _READING}
_FLAGS = {"n_classes": "classes", "series": "image"}
# Given classes leave nothing for these to decide. Thresholds can follow a preparation.
_OF_THE_RULE = ("classes", "boundaries", "bandwidth", "cca-start", "cca-step", "cca-threshold")
_OF_THE_AXES = ("per-slice", "per-time", "per-axis", "independent-axis")
_OF_THE_STEPS = ("background-radius", "objects", "spatial-radius", "within")


@dataclass(frozen=True)
class Settings:
    """Make it with `Settings.of`, from the keywords of `gpums.segment`."""

    reading: Reading
    options: Options  # without what depends on the image's axes
    model: Model | None = None
    model_path: str | None = None
    merge: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def of(
        cls,
        *,
        model: Model | str | os.PathLike[str] | None = None,
        merge: Sequence[int] | Sequence[Sequence[int]] | None = None,
        **keywords: Any,
    ) -> Self:
        reading = Reading(**{name: keywords.pop(name) for name in keywords.keys() & _READING})
        options = Options(**keywords)
        groups: Any = merge or ()
        groups = tuple(
            map(tuple, [groups] if groups and isinstance(groups[0], Integral) else groups)
        )
        if model is None and options.thresholds is None:
            return cls(reading, options, merge=groups)
        path = None
        if isinstance(model, str | os.PathLike):
            path, model = os.fspath(model), Model.load(model)
        elif not isinstance(model, Model | None):
            raise GpumsError(f"model must be a gpums.Model or the path of one, not {model!r}")
        settings = cls(reading, options, model, path, groups)
        settings._check_given_classes()
        return settings

    def _check_given_classes(self) -> None:
        flags = self.flags()
        given = "thresholds" if self.model is None else "model"
        idle: tuple[str, ...] = _OF_THE_RULE + _OF_THE_AXES
        idle += ("thresholds", "no-context", *_OF_THE_STEPS) if self.model else ()
        if other := next((flag for flag in idle if flag in flags), None):
            raise GpumsError(f"--{given} and --{other} do not go together")
        if self.options.thresholds is not None:
            Model.from_thresholds(self.options.thresholds)

    @property
    def finds_classes(self) -> bool:
        return self.model is None and self.options.thresholds is None

    def given_model(self) -> Model | None:
        """The model that needs no look at the image, after any merges."""
        model, thresholds = self.model, self.options.thresholds
        if thresholds is not None and not self.flags().keys() & _OF_THE_STEPS:
            model = Model.from_thresholds(thresholds)
        return model and model.merge_groups(self.merge)

    def options_for(self, scan: Scan) -> Options:
        spacing: Any = self.reading.spacing
        if scan.is_named:
            spacing = scan.steps_in_pixels
        elif isinstance(spacing, str):
            spacing = [scan.image.spacing.get(axis) for axis in scan.axes]
        return replace(
            self.options,
            context=self.options.context if self.finds_classes else False,
            ignore_value=scan.ignore_value,
            channel_axis=scan.position("S"),
            independent_axis=scan.position(scan.independent),
            per_axis=[scan.axes.index(axis) for axis in scan.linked if axis in scan.axes] or None,
            spacing=spacing,
        )

    @property
    def paths(self) -> list[str]:
        """Of the mask and the model, where they are files."""
        paths = self.reading.mask, self.model_path
        return [os.fspath(path) for path in paths if isinstance(path, str | os.PathLike)]

    def flags(self) -> dict[str, Any]:
        """The given options that decide the labels, by the command's names."""
        given = _changed(self.reading, _READING) | _changed(self.options, _FITTING)
        given.pop("device", None)
        if given.pop("context", None) is False:
            given["no_context"] = True
        if isinstance(sweep := given.get("bandwidth"), CCA):
            del given["bandwidth"]
            given |= {f"cca_{name}": v for name, v in _changed(sweep, vars(CCA())).items()}
        if "mask" in given and not is_path(given["mask"]):
            given["mask"] = "an array"
        if self.model:
            given["model"] = self.model_path or "a Model"
        if self.merge:
            given["merge"] = self.merge
        return {_FLAGS.get(name, name.replace("_", "-")): _plain(v) for name, v in given.items()}

    def recorded(self) -> dict[str, Any]:
        """`flags` for a label file. Labels get shared, so paths lose their folders."""
        flags = self.flags()
        return flags | {name: Path(flags[name]).name for name in ("mask", "model") if name in flags}

    def command(self, source: str, target: str) -> str:
        """The command line that gives the same labels, for options that the command has."""
        words = ["gpums", "segment", source, target]
        for flag, value in self.flags().items():
            for each in value if flag == "merge" else [value]:
                text = ",".join(map(str, each)) if isinstance(each, list) else str(each)
                words += [f"--{flag}"] if each is True else [f"--{flag}", text]
        return shlex.join(words)


def _changed(options: object, defaults: dict[str, Any]) -> dict[str, Any]:
    values = {name: getattr(options, name) for name in defaults}
    return {
        name: value
        for name, value in values.items()
        if value is not defaults[name] and (defaults[name] is None or value != defaults[name])
    }


def _plain(value: object) -> object:
    """As JSON can hold it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and value - value:  # NaN or infinite
        return str(value)
    return value if isinstance(value, int | float | None) else str(value)
