"""Whole rows in vector registers, for kernels.

The compiler will not vectorise a short loop whose arrays might overlap, so kernels say it themselves:

    for k in range(chunks(width, p)):
        store(out, i, k, width, load(a, i, k, width) + 2 * load(b, j, k, width))

If `width` carries p, there is one chunk, the whole row. Otherwise each number is a chunk, and the
loop is long enough for the compiler. Arrays are float64, two-dimensional and C-contiguous.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from nl_spark.jit import FAST_MATH, inline


class _Row(types.Type):
    def __init__(self, size: int) -> None:
        self.size = size
        super().__init__(f"row{size}")


@register_model(_Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: _Row) -> None:
        super().__init__(manager, row, ir.VectorType(ir.DoubleType(), row.size))


@inline
def chunks(width: tuple[int, ...], p: int) -> int:
    return 1 if len(width) else p


def _chunk_type(width: Any) -> Any:
    return _Row(len(width)) if len(width) > 1 else types.float64


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kinds, size = signature.args, len(signature.args[3])
    if (kinds[0].ndim, kinds[0].layout, kinds[0].dtype) != (2, "C", types.float64):
        raise TypeError(f"rows cannot be read from {kinds[0]}")
    array = context.make_array(kinds[0])(context, builder, arguments[0])
    i, k = (context.cast(builder, arguments[a], kinds[a], types.intp) for a in (1, 2))
    columns = i.type(size) if size else builder.extract_value(array.shape, 1)
    first = builder.gep(array.data, [builder.add(builder.mul(i, columns), k)], inbounds=True)
    return builder.bitcast(first, context.get_value_type(_chunk_type(kinds[3])).as_pointer())


@intrinsic
def load(_: Any, array: Any, i: Any, k: Any, width: Any) -> Any:
    """Return chunk k of row i."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _chunk_type(width)(array, i, k, width), emit


@intrinsic
def store(_: Any, array: Any, i: Any, k: Any, width: Any, chunk: Any) -> Any:
    """Overwrite chunk k of row i."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[4], _address(context, builder, signature, arguments), align=8)

    return types.void(array, i, k, width, _chunk_type(width)), emit


@inline
def add(array: Any, i: int, k: int, width: tuple[int, ...], chunk: Any) -> None:
    """Add to chunk k of row i."""
    store(array, i, k, width, load(array, i, k, width) + chunk)


@intrinsic
def total(_: Any, chunk: Any) -> Any:
    """Return the sum of a chunk's numbers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not isinstance(chunk, _Row):
            return arguments[0]
        double = ir.DoubleType()
        reduce = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(double, [double, arguments[0].type]),
            f"llvm.vector.reduce.fadd.v{chunk.size}f64",
        )
        return builder.call(reduce, [double(0), arguments[0]], fastmath=FAST_MATH)

    return types.float64(chunk), emit


def _define(operation: Any, instruction: str) -> None:
    """Let an operator act on two rows, or on a row and a number."""

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        row = a if isinstance(a, _Row) else b

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = context.get_value_type(row)
            zeros = ir.VectorType(ir.IntType(32), row.size)(None)

            def spread(value: Any) -> Any:
                one = builder.insert_element(vector(None), value, ir.IntType(32)(0))
                return builder.shuffle_vector(one, one, zeros)

            operands = [value if value.type == vector else spread(value) for value in arguments]
            return getattr(builder, instruction)(*operands, flags=FAST_MATH)

        return row(*(kind if kind == row else types.float64 for kind in (a, b))), emit

    @overload(operation)
    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba compares it with the lambda
        return (lambda a, b: apply(a, b)) if isinstance(a, _Row) or isinstance(b, _Row) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
