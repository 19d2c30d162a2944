"""64-byte vectors for Numba: 16 float32 or 8 float64. LLVM splits them where a CPU's are narrower.

The loops of the fused forms are two or three vectors long, too short for the auto-vectoriser.
Explicit vectors also fix the order of every sum, which keeps results the same to the bit.

In compiled code, `store(y, j, fma(load(x, j), 2.0, load(y, j)))` adds 2 x[j : j + 16] to
y[j : j + 16]. Vectors also take +, −, * and /, and a number stands for itself in every lane.
A position counts elements from the start of a contiguous array of any shape, and is not checked.

Each operation is a Numba intrinsic. It is called while compiling, with the types of its arguments.
It returns its signature and a function that generates its LLVM code, or None to refuse the types.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

# A larger table is not in a core's cache, so its rows are worth a `prefetch`.
CACHE_BYTES = 512 << 10

_VECTOR_BITS = 512
_FLOAT32_LANES = 16
_FLOAT64_LANES = 8
_ALIGNMENT_BYTES = 4  # A vector may start at any element.
_INT32 = ir.IntType(32)
# The options of llvm.prefetch: for a read, to keep in every level of the cache, and of data.
_PREFETCH_OPTIONS = (0, 3, 1)
# This, less half the bits of a float32 x, is about the bits of 1 / √x.
_INVERSE_SQRT_BITS = 0x5F375A86


class Vector(types.Type):
    """Numba's type for a vector of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = _VECTOR_BITS // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


def _llvm_type(vector: Vector) -> Any:
    element = ir.FloatType() if vector.lanes == _FLOAT32_LANES else ir.DoubleType()
    return ir.VectorType(element, vector.lanes)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, _llvm_type(vector))


# Reading and writing arrays.


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, lanes: int) -> Any:
    """A pointer to so many elements, for an intrinsic whose arguments begin (array, position)."""
    array_type, position_type = signature.args[:2]
    array, position = arguments[:2]
    data = context.make_array(array_type)(context, builder, array).data
    position = context.cast(builder, position, position_type, types.intp)
    elements = ir.VectorType(context.get_value_type(array_type.dtype), lanes)
    return builder.bitcast(builder.gep(data, [position]), elements.as_pointer())


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    """The vector that starts at a position."""
    if array.layout != "C":
        return None
    vector = Vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, signature, arguments, vector.lanes)
        return builder.load(pointer, align=_ALIGNMENT_BYTES)

    return vector(array, position), generate


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    """Write a vector at a position."""
    if array.layout != "C" or array.dtype != vector.dtype:
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *_, value = arguments
        pointer = _pointer(context, builder, signature, arguments, vector.lanes)
        builder.store(value, pointer, align=_ALIGNMENT_BYTES)
        return context.get_dummy_value()

    return types.none(array, position, vector), generate


@intrinsic
def load64(_: Any, array: Any, position: Any) -> Any:
    """Eight numbers as a vector of float64, from an array of float64 or of float32."""
    if array.layout != "C":
        return None
    vector = Vector(types.float64)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, signature, arguments, _FLOAT64_LANES)
        return builder.fpext(builder.load(pointer, align=_ALIGNMENT_BYTES), _llvm_type(vector))

    return vector(array, position), generate


@intrinsic
def store64(_: Any, array: Any, position: Any, vector: Any) -> Any:
    """Write a vector of float64 to an array of float64 or of float32."""
    if array.layout != "C":
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *_, value = arguments
        pointer = _pointer(context, builder, signature, arguments, _FLOAT64_LANES)
        builder.store(builder.fptrunc(value, pointer.type.pointee), pointer, align=_ALIGNMENT_BYTES)
        return context.get_dummy_value()

    return types.none(array, position, vector), generate


@intrinsic
def store8(_: Any, array: Any, position: Any, vector: Any) -> Any:
    """Write a vector of float64, whose numbers are whole and fit, to an array of int8."""
    if array.layout != "C" or array.dtype != types.int8:
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *_, value = arguments
        pointer = _pointer(context, builder, signature, arguments, _FLOAT64_LANES)
        builder.store(builder.fptosi(value, pointer.type.pointee), pointer, align=1)
        return context.get_dummy_value()

    return types.none(array, position, vector), generate


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start to bring the element at a position into the cache, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array_value, position_value = arguments
        data = context.make_array(array)(context, builder, array_value).data
        pointer = builder.bitcast(builder.gep(data, [position_value]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, *map(_INT32, _PREFETCH_OPTIONS)])
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


@intrinsic
def zeros(_: Any, array: Any) -> Any:
    """A vector of zeros, of the array's dtype."""
    vector = Vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _llvm_type(vector)(None)

    return vector(array), generate


@intrinsic
def vector_of(_: Any, numbers: Any) -> Any:
    """A vector of float64, from a tuple of eight numbers."""
    if len(numbers) != _FLOAT64_LANES:
        return None
    vector = Vector(types.float64)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = _llvm_type(vector)(ir.Undefined)
        for lane, value in enumerate(cgutils.unpack_tuple(builder, arguments[0])):
            number = context.cast(builder, value, numbers[lane], types.float64)
            lanes = builder.insert_element(lanes, number, _INT32(lane))
        return lanes

    return vector(numbers), generate


# Arithmetic, lane by lane.


def _broadcast(context: Any, builder: Any, value: Any, value_type: Any, vector: Vector) -> Any:
    """A vector as it is, or a number in every lane."""
    if isinstance(value_type, Vector):
        return value
    number = context.cast(builder, value, value_type, vector.dtype)
    undefined = _llvm_type(vector)(ir.Undefined)
    in_first_lane = builder.insert_element(undefined, number, _INT32(0))
    all_from_first_lane = ir.VectorType(_INT32, vector.lanes)(None)
    return builder.shuffle_vector(in_first_lane, undefined, all_from_first_lane)


def _lanewise(argument_types: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    """The signature and generator of an intrinsic. `build` is given a builder, and then vectors."""
    vector = next(each for each in argument_types if isinstance(each, Vector))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = [
            _broadcast(context, builder, value, value_type, vector)
            for value, value_type in zip(arguments, signature.args, strict=True)
        ]
        return build(builder, *vectors)

    return vector(*argument_types), generate


def _llvm_function(name: str) -> Callable[..., Any]:
    """A `build` for `_lanewise` that calls one of LLVM's own functions."""

    def build(builder: Any, *vectors: Any) -> Any:
        vector_type = vectors[0].type
        lanes = vector_type.count
        full_name = f"llvm.{name}.v{lanes}f{_VECTOR_BITS // lanes}"
        function_type = ir.FunctionType(vector_type, [vector_type] * len(vectors))
        function = cgutils.get_or_insert_function(builder.module, function_type, full_name)
        return builder.call(function, vectors)

    return build


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c, in one instruction where the CPU has one."""
    return _lanewise((a, b, c), _llvm_function("fmuladd"))


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return _lanewise((vector,), _llvm_function("sqrt"))


@intrinsic
def rough_inverse_sqrt(_: Any, vector: Any) -> Any:
    """1 / √x within 4%, for float32. A CPU's own estimate would differ from maker to maker."""

    def build(builder: Any, value: Any) -> Any:
        integers = ir.VectorType(_INT32, _FLOAT32_LANES)
        halved = builder.lshr(builder.bitcast(value, integers), integers([1] * _FLOAT32_LANES))
        estimate = builder.sub(integers([_INVERSE_SQRT_BITS] * _FLOAT32_LANES), halved)
        return builder.bitcast(estimate, value.type)

    return _lanewise((vector,), build)


@intrinsic
def nearest(_: Any, vector: Any) -> Any:
    """The nearest whole numbers."""
    return _lanewise((vector,), _llvm_function("rint"))


@intrinsic
def clamp(_: Any, vector: Any, least: Any, most: Any) -> Any:
    def build(builder: Any, value: Any, least: Any, most: Any) -> Any:
        value = builder.select(builder.fcmp_ordered(">", value, least), value, least)
        return builder.select(builder.fcmp_ordered("<", value, most), value, most)

    return _lanewise((vector, least, most), build)


@intrinsic
def float32_bits(_: Any, vector: Any) -> Any:
    """For a vector of float64: the bits that each number has as a float32, read as an integer."""

    def build(builder: Any, value: Any) -> Any:
        rounded = builder.fptrunc(value, ir.VectorType(ir.FloatType(), _FLOAT64_LANES))
        bits = builder.bitcast(rounded, ir.VectorType(_INT32, _FLOAT64_LANES))
        return builder.sitofp(bits, value.type)

    return _lanewise((vector,), build)


@intrinsic
def where_positive(_: Any, test: Any, vector: Any) -> Any:
    """`vector` in the lanes where `test` is above zero or NaN, and zero in the others."""

    def build(builder: Any, test: Any, vector: Any) -> Any:
        zero = test.type(None)
        return builder.select(builder.fcmp_unordered(">", test, zero), vector, zero)

    return _lanewise((test, vector), build)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes. The upper half is added to the lower half until one lane is left."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,) = arguments
        lanes = vector.lanes
        while lanes > 1:
            half = lanes // 2
            indices = ir.VectorType(_INT32, half)
            lower = builder.shuffle_vector(sums, sums, indices(list(range(half))))
            upper = builder.shuffle_vector(sums, sums, indices(list(range(half, lanes))))
            sums = builder.fadd(lower, upper)
            lanes = half
        return builder.extract_element(sums, _INT32(0))

    return vector.dtype(vector), generate


def _overload_operators(instruction: str, *operators: Any) -> None:
    """Have Python's `operators` compile to an LLVM instruction where either side is a vector."""

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lanewise((a, b), lambda builder, a, b: getattr(builder, instruction)(a, b))

    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba wants the lambda's own signature.
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: apply(a, b)
        return None

    for python_operator in operators:
        overload(python_operator, jit_options={"forceinline": True})(choose)


_overload_operators("fadd", operator.add, operator.iadd)
_overload_operators("fsub", operator.sub, operator.isub)
_overload_operators("fmul", operator.mul, operator.imul)
_overload_operators("fdiv", operator.truediv)
