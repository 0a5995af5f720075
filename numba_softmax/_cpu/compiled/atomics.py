"""Sequentially consistent operations on an int64 at an address."""

from collections.abc import Callable

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from ..._operations.interface import Function
from .intrinsics import Values

_ORDER = "seq_cst"
_INT64 = ir.IntType(64)


def _code(emit: Callable[..., Value], operands: int) -> tuple[Signature, Function]:
    """Return the signature and the code of an intrinsic of an address and `operands` integers."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        return emit(builder, builder.inttoptr(values[0], _INT64.as_pointer()), *values[1:])

    return types.int64(*[types.int64] * (1 + operands)), generate


def _load(builder: IRBuilder, pointer: Value) -> Value:
    return builder.load_atomic(pointer, _ORDER, align=8)


def _exchange(builder: IRBuilder, pointer: Value, value: Value) -> Value:
    return builder.atomic_rmw("xchg", pointer, value, _ORDER)


def _add(builder: IRBuilder, pointer: Value, value: Value) -> Value:
    return builder.atomic_rmw("add", pointer, value, _ORDER)


def _compare_and_swap(builder: IRBuilder, pointer: Value, expected: Value, value: Value) -> Value:
    return builder.extract_value(builder.cmpxchg(pointer, expected, value, _ORDER), 0)


# As in CUDA, each returns the old value.
load = intrinsic(lambda typing, address: _code(_load, 0))
exchange = intrinsic(lambda typing, address, value: _code(_exchange, 1))
add = intrinsic(lambda typing, address, value: _code(_add, 1))
compare_and_swap = intrinsic(lambda typing, address, expected, value: _code(_compare_and_swap, 2))
