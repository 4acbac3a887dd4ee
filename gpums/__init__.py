"""Split images and very large stacks into intensity classes, with nothing to tune."""

from typing import TYPE_CHECKING, Any

from gpums.api.batches import fit_files, segment_files
from gpums.api.filtering import mean_shift_filter
from gpums.api.points import estimate_bandwidth, mean_shift
from gpums.api.result import Result
from gpums.api.segmentation import fit, fit_many, segment
from gpums.base.errors import GpumsError, GpumsWarning, import_extra
from gpums.base.version import __version__ as __version__
from gpums.io.image import Image
from gpums.io.read import read_image
from gpums.method.bandwidth import CCA
from gpums.model.model import Model

if TYPE_CHECKING:
    from gpums.api.estimator import MeanShift as MeanShift


__all__ = [
    "CCA",
    "GpumsError",
    "GpumsWarning",
    "Image",
    "Model",
    "Result",
    "estimate_bandwidth",
    "fit",
    "fit_files",
    "fit_many",
    "mean_shift",
    "mean_shift_filter",
    "read_image",
    "segment",
    "segment_files",
]


def __getattr__(name: str) -> Any:
    if name != "MeanShift":
        raise AttributeError(f"module 'gpums' has no attribute {name!r}")
    import_extra("sklearn", "sklearn", "gpums.MeanShift")
    from gpums.api.estimator import MeanShift

    return MeanShift
