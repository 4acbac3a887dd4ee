"""Split images and very large stacks into intensity classes, with nothing to tune."""

from gpums.errors import GpumsError, GpumsWarning
from gpums.method.bandwidth import CCA
from gpums.model import Model
from gpums.result import Result
from gpums.segmentation import fit, fit_many, segment

__version__ = "0.1.0"
__all__ = ["CCA", "GpumsError", "GpumsWarning", "Model", "Result", "fit", "fit_many", "segment"]
