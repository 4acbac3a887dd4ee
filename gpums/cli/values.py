"""What is written in place of each label, for --select and --values."""

from argparse import Namespace
from dataclasses import replace

import numpy as np

from gpums.base.errors import GpumsError
from gpums.cli.models import NamedModel
from gpums.io.labels import Labels


def mode_dtype(dtype: np.dtype) -> np.dtype:
    """The input's type, or the nearest one that every format has."""
    if dtype.kind == "b":
        return np.dtype("u1")
    if dtype.kind == "f" or dtype.itemsize > 4:
        return np.dtype("f4" if dtype.itemsize <= 4 else "f8")
    return dtype.newbyteorder("=")


def with_values(labels: Labels, named: NamedModel, dtype: np.dtype, arguments: Namespace) -> Labels:
    if arguments.select:
        if unknown := [k for k in arguments.select if not 1 <= k <= labels.n_classes]:
            raise GpumsError(
                f"there is no class {unknown[0]} to select: the classes are 1 to {labels.n_classes}"
            )
        chosen = np.isin(np.arange(labels.n_classes + 1), arguments.select)
        return replace(labels, values=chosen.astype(np.uint8))
    if arguments.values != "modes":
        return labels
    modes, dtype, class_axis = named.model.modes, mode_dtype(dtype), len(named.fit_letters)
    if np.isnan(modes).all():
        raise GpumsError("classes from thresholds have no modes: drop --values modes")
    modes = np.insert(modes, 0, np.nan, class_axis)  # for voxels that are left out
    if dtype.kind != "f":
        modes = np.nan_to_num(modes).round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return replace(
        labels, values=modes.astype(dtype), value_axes=named.fit_letters, are_classes=False
    )
