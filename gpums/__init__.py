"""Split images and very large stacks into intensity classes, with nothing to tune."""

from importlib import import_module
from typing import TYPE_CHECKING

from gpums.base.errors import GpumsError, GpumsWarning, import_extra
from gpums.base.version import __version__ as __version__

if TYPE_CHECKING:
    from gpums.api.batches import fit_files as fit_files
    from gpums.api.batches import segment_files as segment_files
    from gpums.api.estimator import MeanShift as MeanShift
    from gpums.api.filtering import mean_shift_filter as mean_shift_filter
    from gpums.api.measuring import measure as measure
    from gpums.api.objects import Objects as Objects
    from gpums.api.points import estimate_bandwidth as estimate_bandwidth
    from gpums.api.points import mean_shift as mean_shift
    from gpums.api.result import Result as Result
    from gpums.api.segmentation import fit as fit
    from gpums.api.segmentation import fit_many as fit_many
    from gpums.api.segmentation import segment as segment
    from gpums.io.image import Image as Image
    from gpums.io.read import read_image as read_image
    from gpums.method.bandwidth import CCA as CCA
    from gpums.model.model import Model as Model

# A name's module is imported on first use, so that a job loads only what it needs.
_MODULES = {
    "CCA": "method.bandwidth",
    "Image": "io.image",
    "Model": "model.model",
    "Objects": "api.objects",
    "Result": "api.result",
    "estimate_bandwidth": "api.points",
    "fit": "api.segmentation",
    "fit_files": "api.batches",
    "fit_many": "api.segmentation",
    "mean_shift": "api.points",
    "mean_shift_filter": "api.filtering",
    "measure": "api.measuring",
    "read_image": "io.read",
    "segment": "api.segmentation",
    "segment_files": "api.batches",
}
__all__ = ["GpumsError", "GpumsWarning"]
__all__.extend(_MODULES)


def __getattr__(name: str) -> object:
    if name == "MeanShift":  # not in __all__, since it needs an extra
        import_extra("sklearn", "sklearn", "gpums.MeanShift")
        return import_module("gpums.api.estimator").MeanShift
    if name not in _MODULES:
        raise AttributeError(f"module 'gpums' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"gpums.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
