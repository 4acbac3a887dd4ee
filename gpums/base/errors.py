"""What gpums raises and warns with."""

import importlib
from types import ModuleType


class GpumsError(ValueError):
    """Input, options or a set-up that gpums cannot work with. The message is one line."""


class GpumsWarning(UserWarning):
    """A result that deserves a second look."""


# Any other error is a fault of the program or a kernel, and keeps its traceback.
EXPECTED_ERRORS = (GpumsError, OSError, MemoryError)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise GpumsError(
            f'{purpose} needs {module}: in the gpums checkout, run pip install ".[{extra}]"'
        ) from error
