"""Transpose a matrix by squares in vector registers. Importing this module loads Numba."""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.np.numpy_support import as_dtype

from gpums.backend.cpu.jit import jit
from gpums.backend.cpu.lanes import intrinsic
from gpums.backend.cpu.level_loops import prefetch

_VECTOR_BYTES = 16
_LINE_BYTES = 64


@intrinsic
def _square(
    _: object, like: types.Array, source: types.UniTuple, target: types.UniTuple
) -> tuple[Signature, Callable[..., None]]:
    """Transpose a square of `like`'s dtype. Each side is an address and the step between rows."""
    bits = 8 * as_dtype(like.dtype).itemsize
    side = 8 * _VECTOR_BYTES // bits
    vector = ir.VectorType(ir.IntType(bits), side)
    zipped = np.arange(2 * side).reshape(2, side).T.reshape(2, side).tolist()
    halves = [ir.Constant(ir.VectorType(ir.IntType(32), side), lanes) for lanes in zipped]

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> None:
        def pointers(place: ir.Value) -> list[ir.Value]:
            start, step = (builder.extract_value(place, index) for index in range(2))
            rows = (builder.add(start, builder.mul(step, step.type(row))) for row in range(side))
            return [builder.inttoptr(address, vector.as_pointer()) for address in rows]

        rows = [builder.load(pointer, align=1) for pointer in pointers(arguments[1])]
        for _ in range(side.bit_length() - 1):  # perfect shuffles
            pairs = zip(rows, rows[side // 2 :], strict=False)
            rows = [builder.shuffle_vector(*pair, half) for pair in pairs for half in halves]
        for row, pointer in zip(rows, pointers(arguments[2]), strict=True):
            builder.store(row, pointer, align=1)

    return types.void(like, source, target), generate


@jit
def transpose(source: np.ndarray, out: np.ndarray) -> None:
    """`out[...] = source.T` for unsigned integers. The rows of each are contiguous."""
    (rows, columns), size = source.shape, source.itemsize
    side, band = _VECTOR_BYTES // size, _LINE_BYTES // size
    step, out_step = source.strides[0], out.strides[0]
    start, out_start = np.intp(source.ctypes.data), np.intp(out.ctypes.data)
    whole_rows, whole_columns = rows // band * band, columns // side * side
    for top in range(0, whole_rows, band):
        for row in range(top + band, top + 2 * band):
            for byte in range(0, whole_columns * size + _LINE_BYTES - 1, _LINE_BYTES):
                prefetch(np.uintp(start + row * step + byte))
        for column in range(0, whole_columns, side):
            for row in range(top, top + band, side):  # which fills whole cache lines of `out`
                into = out_start + column * out_step + row * size
                _square(out, (start + row * step + column * size, step), (into, out_step))
    for top in range(0, rows, 1024):
        for column in range(0 if top + 1024 > whole_rows else whole_columns, columns):
            for row in range(top, min(top + 1024, rows)):
                out[column, row] = source[row, column]
