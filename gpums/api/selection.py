"""Classes picked by number or by name, and what is written in place of each label."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import TypeAlias

import numpy as np

from gpums.base.errors import GpumsError
from gpums.io.labels import Labels
from gpums.model.model import Model

Selection: TypeAlias = int | str | Sequence[int | str]

CLASS_NAMES = ("darkest", "brightest", "foreground")


def selection_parts(select: Selection) -> list[int | str]:
    """The numbers and names in a selection, checked."""
    parts: list[int | str] = np.ravel(np.array(select, object)).tolist()
    for part in parts:
        if part not in CLASS_NAMES and (isinstance(part, bool) or not isinstance(part, Integral)):
            raise GpumsError(f"select takes class numbers, {', '.join(CLASS_NAMES)}; not {part!r}")
    return parts


def selected_classes(select: Selection, n_classes: int, top: int | None = None) -> np.ndarray:
    """For each label from 0 to `n_classes`, whether it is selected.

    "foreground" is every class but the darkest. `top` is the brightest class of a channel that
    has fewer than `n_classes`.

    Examples
    --------
    >>> selected_classes("foreground", 3)
    array([False, False,  True,  True])
    """
    top = top or n_classes
    named = {"darkest": slice(1, 2), "brightest": slice(top, top + 1), "foreground": slice(2, None)}
    chosen = np.zeros(n_classes + 1, bool)
    for part in selection_parts(select):
        if not isinstance(part, str) and not 1 <= part <= n_classes:
            raise GpumsError(
                f"there is no class {part} to select: the classes are 1 to {n_classes}"
            )
        chosen[named[part] if isinstance(part, str) else part] = True
    return chosen


def classes_by_channel(model: Model, fit_letters: str) -> list[int]:
    """The number of classes in each channel, or one number if the fits have no channel axis."""
    if "C" not in fit_letters:
        return [model.n_classes]
    sizes = np.reshape([len(fit.counts) for fit in model.fits], model.fit_shape)
    return [int(own.max()) for own in np.moveaxis(sizes, fit_letters.index("C"), 0)]


def with_selection(labels: Labels, select: Selection, model: Model, fit_letters: str) -> Labels:
    """1 in the selected classes, and 0 elsewhere."""
    tops = classes_by_channel(model, fit_letters)
    chosen = np.array([selected_classes(select, labels.n_classes, top) for top in tops], np.uint8)
    if "C" in fit_letters:
        return replace(labels, values=chosen, value_axes="C")
    return replace(labels, values=chosen[0])


def mode_dtype(dtype: np.dtype) -> np.dtype:
    """The input's type, or the nearest one that every format has."""
    if dtype.kind == "b":
        return np.dtype("u1")
    if dtype.kind == "f" or dtype.itemsize > 4:
        return np.dtype("f4" if dtype.itemsize <= 4 else "f8")
    return dtype.newbyteorder("=")


def with_modes(labels: Labels, dtype: np.dtype, model: Model, fit_letters: str) -> Labels:
    """Each class's mode, in the type nearest to the input's `dtype`."""
    modes, dtype = model.modes, mode_dtype(dtype)
    if np.isnan(modes).all():
        raise GpumsError("classes from thresholds have no modes: drop --values modes")
    modes = np.insert(modes, 0, np.nan, len(fit_letters))  # for voxels that are left out
    if dtype.kind != "f":
        modes = np.nan_to_num(modes).round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return replace(labels, values=modes.astype(dtype), value_axes=fit_letters, are_classes=False)
