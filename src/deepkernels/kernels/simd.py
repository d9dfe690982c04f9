"""A vector of `LANES` floats for Numba, which LLVM maps to the registers of any CPU.

Numba vectorises only simple loops by itself. With this type a loop can carry a sliding window in
registers, while its formulas stay ordinary arithmetic that also compiles for single numbers.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from deepkernels.runtime.arrays import Array

# One register of AVX-512 or AVX2, or two of NEON. Numba's cache is keyed by the same features.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES.split(",") else 8
_CACHE_LINE = 64

Vector = Any  # In annotations: a vector or a single float, which only Numba can tell apart.
_INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


register_model(VectorType)(_VectorModel)


def _spread(context: Any, builder: Any, value: Any, given: Any, wanted: VectorType) -> Any:
    """Return `value` as a vector, copying a single number to every lane."""
    if isinstance(given, VectorType):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    number = context.cast(builder, value, given, wanted.dtype)
    first = builder.insert_element(empty, number, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, LANES), None))


def _define(function: Callable[..., Any], arity: int, emit: Callable[..., Any]) -> None:
    """Make `function` act on each lane when an operand is a vector."""

    def result(*operands: Any) -> Any:
        return next((kind for kind in operands if isinstance(kind, VectorType)), None)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *p, signature.return_type) for p in pairs))

    if arity == 1:
        type_callable(function)(lambda _: lambda value: result(value))
        lower_builtin(function, VectorType)(generate)
        return
    type_callable(function)(lambda _: lambda left, right: result(left, right))
    for kinds in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *kinds)(generate)


def _bits(vector: Any) -> int:
    return 32 if isinstance(vector.type.element, ir.FloatType) else 64


def _call_llvm(name: str, builder: Any, *operands: Any) -> Any:
    kind = operands[0].type
    signature = ir.FunctionType(kind, [kind] * len(operands))
    symbol = f"llvm.{name}.v{LANES}f{_bits(operands[0])}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, symbol), operands)


def _arithmetic(name: str, builder: Any, left: Any, right: Any) -> Any:
    return getattr(builder, name)(left, right, flags=("contract",))


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _zero_below(builder: Any, value: Any, floor: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", value, floor), value, value.type(None))


def _one_above(builder: Any, value: Any, ceiling: Any) -> Any:
    ones = value.type([1.0] * LANES)
    return builder.select(builder.fcmp_ordered(">", value, ceiling), ones, value)


def _exp(builder: Any, value: Any) -> Any:
    """Emit exp(x) for x <= 0 as 2^n exp(x - n log 2); LLVM would call libm once for each lane."""
    bits = _bits(value)
    # The lower limit keeps products of the result clear of slow subnormal numbers.
    mantissa, bias, degree, lowest = (23, 127, 7, -50.0) if bits == 32 else (52, 1023, 13, -400.0)
    integers = ir.VectorType(ir.IntType(bits), LANES)

    def times_plus(left: Any, right: Any, addend: float) -> Any:
        return _call_llvm("fmuladd", builder, left, right, value.type(addend))

    value = _larger(builder, value, value.type(lowest))
    rounder = 1.5 * 2.0**mantissa  # Adding it leaves the nearest integer in the low bits.
    shifted = times_plus(value, value.type(1 / math.log(2)), rounder)
    whole = builder.fsub(shifted, value.type(rounder))
    rest = _call_llvm("fmuladd", builder, whole, value.type(-math.log(2)), value)
    series = value.type(1 / math.factorial(degree))
    for power in reversed(range(degree)):
        series = times_plus(series, rest, 1 / math.factorial(power))
    exponent = builder.add(builder.bitcast(shifted, integers), integers(bias))
    return builder.fmul(
        series, builder.bitcast(builder.shl(exponent, integers(mantissa)), value.type)
    )


def zero_below(value: Vector, floor: float) -> Vector:
    """Return `value` where it is above `floor`, and 0 elsewhere."""
    return value if value > floor else floor - floor


def one_above(value: Vector, ceiling: float) -> Vector:
    """Return 1 where `value` is above `ceiling`, and `value` elsewhere."""
    return np.float32(1) if value > ceiling else value


def empty_lanes(count: int, like: Array) -> Array:
    """Return room for `count` vectors. They start on a cache line, so that no load spans two."""
    size = count * LANES * like.itemsize
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(like.dtype).reshape(count, LANES)


_define(operator.add, 2, partial(_arithmetic, "fadd"))
_define(operator.sub, 2, partial(_arithmetic, "fsub"))
_define(operator.mul, 2, partial(_arithmetic, "fmul"))
_define(operator.truediv, 2, partial(_arithmetic, "fdiv"))
_define(max, 2, _larger)
_define(zero_below, 2, _zero_below)
_define(one_above, 2, _one_above)
_define(math.copysign, 2, partial(_call_llvm, "copysign"))
_define(math.sqrt, 1, partial(_call_llvm, "sqrt"))
_define(math.exp, 1, _exp)
_define(abs, 1, partial(_call_llvm, "fabs"))


def _row_pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = context.get_value_type(VectorType(kind.dtype))
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [index], inbounds=True)


def _load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if array.ndim == 2:
            return builder.load(_row_pointer(context, builder, array, *values), align=4)
        data = context.make_array(array)(context, builder, values[0]).data
        number = builder.load(builder.gep(data, [values[1]], inbounds=True))
        return _spread(context, builder, number, array.dtype, signature.return_type)

    return VectorType(array.dtype)(array, types.intp), generate


def _store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _row_pointer(context, builder, array, *values[:2]), align=4)

    return types.none(array, types.intp, VectorType(array.dtype)), generate


def _zero_for(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return VectorType(array.dtype)(array), generate


def _widen(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fpext(values[0], context.get_value_type(signature.return_type))

    return VectorType(types.float64)(value), generate


# Nothing here checks bounds, and arrays must be C-contiguous.
load = intrinsic(_load)  # A row of an (n, LANES) array, or an entry of a flat one in every lane.
store = intrinsic(_store)  # Write a row of an (n, LANES) array.
zero_for = intrinsic(_zero_for)  # Zeros of an array's type.
widen = intrinsic(_widen)  # A vector in float64.
