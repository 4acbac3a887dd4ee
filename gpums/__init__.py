"""Split images and very large stacks into intensity classes, with nothing to tune."""

from typing import TYPE_CHECKING, Any

from gpums.errors import GpumsError, GpumsWarning, import_extra
from gpums.filtering import mean_shift_filter
from gpums.method.bandwidth import CCA
from gpums.model import Model
from gpums.points import estimate_bandwidth, mean_shift
from gpums.result import Result
from gpums.segmentation import fit, fit_many, segment

if TYPE_CHECKING:
    from gpums.estimator import MeanShift as MeanShift

__version__ = "0.1.0"
__all__ = [
    "CCA",
    "GpumsError",
    "GpumsWarning",
    "Model",
    "Result",
    "estimate_bandwidth",
    "fit",
    "fit_many",
    "mean_shift",
    "mean_shift_filter",
    "segment",
]


def __getattr__(name: str) -> Any:
    if name != "MeanShift":
        raise AttributeError(f"module 'gpums' has no attribute {name!r}")
    import_extra("sklearn", "sklearn", "gpums.MeanShift")
    from gpums.estimator import MeanShift

    return MeanShift
