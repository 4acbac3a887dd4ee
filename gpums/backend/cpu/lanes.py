"""A short vector of floats for Numba loops. Importing this module loads Numba.

LLVM will not vectorise a loop as short as a window's row, and when it vectorises a sum it picks
the order. These are plain LLVM vectors, so every processor adds in the same order.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import models, register_model

LANES = 16

Intrinsic: TypeAlias = tuple[Signature, Callable[..., ir.Value]]

intrinsic: Any = extending.intrinsic  # callers do not pass the first parameter, the typing context


class Vector(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _emit(signature: Signature, build: Callable[..., ir.Value]) -> Intrinsic:
    return signature, lambda context, builder, _, values: build(context, builder, *values)


def _shuffled(builder: ir.IRBuilder, vector: ir.Value, lanes: Sequence[int]) -> ir.Value:
    order = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector, order)


def _repeated(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    vector = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    return _shuffled(builder, builder.insert_element(vector, value, ir.IntType(32)(0)), [0] * LANES)


@intrinsic
def zeros(_: object, array: types.Array) -> Intrinsic:
    """Zeros of the array's type."""
    vector = Vector(array.dtype)
    return _emit(vector(array), lambda context, *_: context.get_constant_null(vector))


@intrinsic
def offsets(_: object, array: types.Array, start: types.Type, centre: types.Type) -> Intrinsic:
    """`array[start : start + LANES] - centre`, of a contiguous array. Bounds are not checked."""
    vector = Vector(array.dtype)

    def build(
        context: BaseContext,
        builder: ir.IRBuilder,
        data: ir.Value,
        start: ir.Value,
        centre: ir.Value,
    ) -> ir.Value:
        first = builder.gep(context.make_array(array)(context, builder, data).data, [start])
        pointer = builder.bitcast(first, context.get_value_type(vector).as_pointer())
        return builder.fsub(builder.load(pointer, align=1), _repeated(builder, centre))

    return _emit(vector(array, types.intp, array.dtype), build)


@intrinsic
def add_square(_: object, sums: Vector, values: Vector) -> Intrinsic:
    return _emit(sums(sums, values), lambda _, b, s, v: b.fadd(s, b.fmul(v, v)))


@intrinsic
def at_most(_: object, values: Vector, limit: types.Type) -> Intrinsic:
    """A bit for each lane that does not exceed `limit`, which NaN does."""

    def build(
        context: BaseContext, builder: ir.IRBuilder, values: ir.Value, limit: ir.Value
    ) -> ir.Value:
        flags = builder.fcmp_ordered("<=", values, _repeated(builder, limit))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    return _emit(types.int64(values, values.dtype), build)


@intrinsic
def add_where(_: object, sums: Vector, values: Vector, bits: types.Type) -> Intrinsic:
    def build(
        context: BaseContext,
        builder: ir.IRBuilder,
        sums: ir.Value,
        values: ir.Value,
        bits: ir.Value,
    ) -> ir.Value:
        bits = builder.trunc(bits, ir.IntType(LANES))
        flags = builder.bitcast(bits, ir.VectorType(ir.IntType(1), LANES))
        return builder.select(flags, builder.fadd(sums, values), sums)

    return _emit(sums(sums, values, types.int64), build)


@intrinsic
def total(_: object, values: Vector) -> Intrinsic:
    def build(context: BaseContext, builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        while (count := vector.type.count) > 1:
            low, high = range(count // 2), range(count // 2, count)
            vector = builder.fadd(_shuffled(builder, vector, low), _shuffled(builder, vector, high))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return _emit(values.dtype(values), build)


@intrinsic
def count_bits(_: object, bits: types.Type) -> Intrinsic:
    return _emit(types.int64(types.int64), lambda _, builder, bits: builder.ctpop(bits))
