"""Find, compile and cache the CUDA kernels."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np

OPTIONS = ("--std=c++17",)
C_TYPES = {
    np.dtype("u1"): "unsigned char",
    np.dtype("i1"): "signed char",
    np.dtype("u2"): "unsigned short",
    np.dtype("i2"): "short",
    np.dtype("u4"): "unsigned int",
    np.dtype("i4"): "int",
    np.dtype("u8"): "unsigned long long",
    np.dtype("i8"): "long long",
    np.dtype("f4"): "float",
    np.dtype("f8"): "double",
}

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel has the kernels inside the package; a checkout has them beside it.
FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

Variant = tuple[np.dtype | int | bool, ...]


@dataclass(frozen=True)
class Kernel:
    """A ``__global__`` function and every set of template arguments that it is launched with."""

    file: str
    name: str
    variants: tuple[Variant, ...] = ((),)

    @property
    def source(self) -> str:
        """The file with its headers written in, so that CuPy's cache key covers them."""
        return _with_headers(self.file)

    @property
    def expressions(self) -> list[str]:
        return [self.expression(variant) for variant in self.variants]

    def expression(self, variant: Variant) -> str:
        words = [C_TYPES[v] if isinstance(v, np.dtype) else str(v).lower() for v in variant]
        return f"{self.name}<{', '.join(words)}>" if words else self.name


def _with_headers(file: str) -> str:
    lines = [f'#line 1 "{file}"']
    for number, line in enumerate((FOLDER / file).read_text("utf-8").splitlines(), start=1):
        if included := re.fullmatch(r'#include "(.+)"', line):
            line = f'{_with_headers(included[1])}\n#line {number + 1} "{file}"'
        lines.append(line)
    return "\n".join(lines) + "\n"


@cache
def load(
    cupy: ModuleType, kernel: Kernel, variant: Variant, device: int, shared_limit: int
) -> Callable[..., None]:
    """One instantiation, compiled for the current device and free to use its shared memory."""
    if variant not in kernel.variants:
        raise LookupError(f"{kernel.expression(variant)} is not a listed variant")
    expression = kernel.expression(variant)
    module = cupy.RawModule(code=kernel.source, options=OPTIONS, name_expressions=[expression])
    function = module.get_function(expression)
    # Set once: threads that launch at the same time must not lower it under each other.
    function.max_dynamic_shared_size_bytes = shared_limit - function.shared_size_bytes
    return function
