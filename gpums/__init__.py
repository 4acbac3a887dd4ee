"""Split images and very large stacks into intensity classes, with nothing to tune."""

from gpums.errors import GpumsError, GpumsWarning

__version__ = "0.1.0"
__all__ = ["GpumsError", "GpumsWarning"]
