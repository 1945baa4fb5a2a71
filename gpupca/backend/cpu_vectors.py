"""Rows of 16 numbers as single values in numba code. Its compiler makes no SIMD code of such short loops."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 16  # a cache line of float32

_INT, _POINTER = ir.IntType(32), ir.PointerType()
_instruction: Any = intrinsic  # which hides the first parameter from callers


class _Vector(numba.types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector[{dtype}]")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), WIDTH))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, step: ir.Type) -> Any:
    """Of the array that is the first argument, as many steps along as the second says."""
    start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    # This gives an opaque pointer whether numba's is typed or not. llvmlite would skip a bitcast.
    opaque = builder.inttoptr(builder.ptrtoint(start, cgutils.intp_t), _POINTER)
    return builder.gep(opaque, [arguments[1]], source_etype=step)


@_instruction
def load(_: Any, panel: Any, row: Any) -> Any:
    """`panel[row]`, of a C-ordered array with `WIDTH` columns."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, arguments, vector), align=4, typ=vector)

    return _Vector(panel.dtype)(panel, numba.intp), emit


@_instruction
def store(_: Any, panel: Any, row: Any, vector: Any) -> Any:
    """`panel[row] = vector`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, arguments[2].type), 4)

    return numba.void(panel, numba.intp, _Vector(panel.dtype)), emit


@_instruction
def multiply_add(_: Any, factor: Any, vector: Any, total: Any) -> Any:
    """`factor * vector + total`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(arguments[1].type(None), arguments[0], _INT(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(_INT, WIDTH)(None))
        product = builder.fmul(factors, arguments[1], flags=["contract"])
        return builder.fadd(product, arguments[2], flags=["contract"])

    return vector(vector.dtype, vector, vector), emit


@_instruction
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start loading `array[position]` for one use. A position past the end does no harm."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_POINTER, _INT, _INT, _INT])
        address = _address(context, builder, signature, arguments, context.get_data_type(array.dtype))
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(0), _INT(1)])  # to read, not to keep, as data

    return numba.void(array, numba.intp), emit
