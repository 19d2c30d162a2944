"""Python's own objects, read by compiled code through the stable part of CPython's C API.

Python takes 30 ns or more for each thing that it does to a value, and these calls take about 3.

An object is known by its address, which is its `id`. No reference is counted, so an address is
valid only within one call of a `holding_gil` function whose caller keeps the outermost object. And
nothing here checks a type: compare `type_of` first. Only exact types will do, since those run no
Python code, which could free an object.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fourier_beam.models.runtime.jit import Compiled, compiled

NULL = 0  # The address of no object.

_POINTER = cgutils.voidptr_t
_WORD = cgutils.intp_t
_INT = ir.IntType(32)
# Every object begins as a bare `object` does, and the last word of that is its type.
_TYPE_OFFSET = object.__basicsize__ - np.dtype(np.intp).itemsize


def holding_gil(function: Compiled) -> Compiled:
    """A `compiled` function during which no other thread runs Python, or can change an object."""
    dispatcher: Any = compiled(function)
    dispatcher.targetoptions["nogil"] = False
    return dispatcher


def _call(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)


def _pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _POINTER)


def _address(builder: Any, pointer: Any) -> Any:
    return builder.ptrtoint(pointer, _WORD)


def _typed(signature: Any, build: Callable[..., Any]) -> Any:
    """What an intrinsic returns. `build` takes the builder and the arguments, and gives a list."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        results = build(builder, *arguments)
        if len(results) == 1:
            return results[0]
        return context.make_tuple(builder, signature.return_type, results)

    return signature, generate


@intrinsic
def type_of(_: Any, address: Any) -> Any:
    """The address of an object's type."""

    def build(builder: Any, address: Any) -> list[Any]:
        field = builder.add(address, _WORD(_TYPE_OFFSET))
        return [builder.load(builder.inttoptr(field, _WORD.as_pointer()))]

    return _typed(types.intp(types.intp), build)


@intrinsic
def tuple_item(_: Any, address: Any, index: Any) -> Any:
    """The index must be in range."""

    def build(builder: Any, address: Any, index: Any) -> list[Any]:
        item = _call(builder, "PyTuple_GetItem", _POINTER, _pointer(builder, address), index)
        return [_address(builder, item)]

    return _typed(types.intp(types.intp, types.intp), build)


@intrinsic
def dict_item(_: Any, address: Any, key: Any) -> Any:
    """The value for a key, or NULL. That key and all of the dict's must be of type `str`."""

    def build(builder: Any, address: Any, key: Any) -> list[Any]:
        pointers = (_pointer(builder, address), _pointer(builder, key))
        return [_address(builder, _call(builder, "PyDict_GetItem", _POINTER, *pointers))]

    return _typed(types.intp(types.intp, types.intp), build)


@intrinsic
def next_in_dict(_: Any, address: Any, cursor: Any) -> Any:
    """The next cursor, key and value. The first cursor is 0, and past the end the key is NULL."""

    def build(builder: Any, address: Any, cursor: Any) -> list[Any]:
        cursor = cgutils.alloca_once_value(builder, cursor)
        key = cgutils.alloca_once_value(builder, _WORD(NULL))
        value = cgutils.alloca_once_value(builder, _WORD(NULL))
        _call(builder, "PyDict_Next", _INT, _pointer(builder, address), cursor, key, value)
        return [builder.load(cursor), builder.load(key), builder.load(value)]

    return _typed(types.UniTuple(types.intp, 3)(types.intp, types.intp), build)


@intrinsic
def float_value(_: Any, address: Any) -> Any:
    def build(builder: Any, address: Any) -> list[Any]:
        return [_call(builder, "PyFloat_AsDouble", ir.DoubleType(), _pointer(builder, address))]

    return _typed(types.float64(types.intp), build)


@intrinsic
def integer_value(_: Any, address: Any) -> Any:
    """The value of an int or a bool, and whether it fits int64."""

    def build(builder: Any, address: Any) -> list[Any]:
        overflow = cgutils.alloca_once(builder, _INT)
        pointer = _pointer(builder, address)
        value = _call(builder, "PyLong_AsLongLongAndOverflow", ir.IntType(64), pointer, overflow)
        return [value, cgutils.is_null(builder, builder.load(overflow))]

    return _typed(types.Tuple([types.int64, types.boolean])(types.intp), build)


@intrinsic
def text_bytes(_: Any, address: Any) -> Any:
    """A pointer to a text's UTF-8, and its size, which is -1 if the text has a lone surrogate."""

    def build(builder: Any, address: Any) -> list[Any]:
        size = cgutils.alloca_once_value(builder, _WORD(-1))
        pointer = _pointer(builder, address)
        data = _call(builder, "PyUnicode_AsUTF8AndSize", _POINTER, pointer, size)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, data)):
            _call(builder, "PyErr_Clear", ir.VoidType())
        return [data, builder.load(size)]

    return _typed(types.Tuple([types.CPointer(types.uint8), types.intp])(types.intp), build)
