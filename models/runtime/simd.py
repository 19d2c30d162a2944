"""64-byte vectors for Numba: 16 float32 or 8 float64. LLVM splits them where a CPU's are narrower.

The kernel's loops are two or three vectors long, too short for the auto-vectoriser. Explicit
vectors also fix the order of every sum, which keeps results the same to the bit.
Positions count elements from the start of a contiguous array of any shape, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

# A larger table is not in a core's cache, so its rows are worth a `prefetch`.
CACHE_BYTES = 512 << 10


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, 512 // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


def _llvm(vector: Vector) -> Any:
    return ir.VectorType(ir.FloatType() if vector.lanes == 16 else ir.DoubleType(), vector.lanes)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, _llvm(vector))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = signature.args[0]
    data = context.make_array(array)(context, builder, arguments[0]).data
    position = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [position]), _llvm(Vector(array.dtype)).as_pointer())


def _widened(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """A vector as it is, or a number in every lane."""
    if isinstance(kind, Vector):
        return value
    number, empty = context.cast(builder, value, kind, vector.dtype), _llvm(vector)(ir.Undefined)
    first = builder.insert_element(empty, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), vector.lanes)(None))


def _lanewise(kinds: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return build(builder, *(_widened(context, builder, *pair, vector) for pair in pairs))

    return vector(*kinds), generate


def _builtin(name: str) -> Callable[..., Any]:
    def build(builder: Any, *values: Any) -> Any:
        kind = values[0].type
        full = f"llvm.{name}.v{kind.count}f{512 // kind.count}"
        signature = ir.FunctionType(kind, [kind] * len(values))
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, full), values)

    return build


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return (Vector(array.dtype)(array, position), generate) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    fits = array.layout == "C" and array.dtype == vector.dtype
    return (types.none(array, position, vector), generate) if fits else None


def _eight(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _address(context, builder, signature, arguments)
    number = context.get_value_type(signature.args[0].dtype)
    return builder.bitcast(address, ir.VectorType(number, 8).as_pointer())


@intrinsic
def load64(_: Any, array: Any, position: Any) -> Any:
    """Eight numbers as float64, from an array of that or of float32."""
    wide = Vector(types.float64)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.load(_eight(context, builder, signature, arguments), align=4)
        return builder.fpext(value, _llvm(wide))

    return (wide(array, position), generate) if array.layout == "C" else None


@intrinsic
def store64(_: Any, array: Any, position: Any, vector: Any) -> Any:
    """Undoes `load64`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _eight(context, builder, signature, arguments)
        builder.store(builder.fptrunc(arguments[2], address.type.pointee), address, align=4)
        return context.get_dummy_value()

    return (types.none(array, position, vector), generate) if array.layout == "C" else None


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start to bring the cache line at a position."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        line, number = builder.gep(data, [arguments[1]]), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [builder.bitcast(line, cgutils.voidptr_t), *map(number, (0, 3, 1))])
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


@intrinsic
def zeros(_: Any, array: Any) -> Any:
    """A vector of the array's type."""
    return Vector(array.dtype)(array), lambda *_: _llvm(Vector(array.dtype))(None)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c"""
    return _lanewise((a, b, c), _builtin("fmuladd"))


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return _lanewise((vector,), _builtin("sqrt"))


@intrinsic
def rough_inverse_sqrt(_: Any, vector: Any) -> Any:
    """Of float32, within 4%, from its bits. A CPU's own estimate differs from maker to maker."""

    def build(builder: Any, value: Any) -> Any:
        whole = ir.VectorType(ir.IntType(32), 16)
        half = builder.lshr(builder.bitcast(value, whole), whole([1] * 16))
        return builder.bitcast(builder.sub(whole([0x5F375A86] * 16), half), value.type)

    return _lanewise((vector,), build)


@intrinsic
def nearest(_: Any, vector: Any) -> Any:
    return _lanewise((vector,), _builtin("rint"))


@intrinsic
def where_positive(_: Any, test: Any, vector: Any) -> Any:
    """`vector` in the lanes where `test` is above zero or NaN, and zero in the others."""

    def build(builder: Any, test: Any, vector: Any) -> Any:
        zero = test.type(None)
        return builder.select(builder.fcmp_unordered(">", test, zero), vector, zero)

    return _lanewise((test, vector), build)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, lanes = arguments[0], vector.lanes
        while lanes := lanes // 2:
            half = ir.VectorType(ir.IntType(32), lanes)
            low = builder.shuffle_vector(value, value, half(list(range(lanes))))
            high = builder.shuffle_vector(value, value, half(list(range(lanes, 2 * lanes))))
            value = builder.fadd(low, high)
        return builder.extract_element(value, ir.IntType(32)(0))

    return vector.dtype(vector), generate


def _arithmetic(instruction: str, *operators: Any) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lanewise((a, b), lambda builder, a, b: getattr(builder, instruction)(a, b))

    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba wants the lambda's own signature.
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: apply(a, b)
        return None

    for each in operators:
        overload(each, jit_options={"forceinline": True})(choose)


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv)
