"""What the CPU path needs and Numba lacks: access to raw addresses, and sums in any order.

Each is a Numba intrinsic: a function from the arguments' types to a signature and a `generate`
function, which emits the LLVM instructions. An address is a plain int64.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Protocol, TypeVar

import numba
import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.types import Type
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from ..._operations.interface import Function, Sums
from ..._support.integers import ceil_div
from ..workspace import FIELD_LENGTH, HEADER_BYTES, OPERAND_BYTES, Header, Loop, Operand
from .jit import jit

Typed = tuple[Signature, Function]  # What an intrinsic's typer returns: a signature and its code.
Values = Sequence[Value]  # The arguments that an intrinsic's code is given.
_INT64 = ir.IntType(64)
_POINTER = ir.IntType(8).as_pointer()
_Tuple = TypeVar("_Tuple", bound=tuple[Any, ...])

# `load(address, i) -> number` and `store(address, i, number)`, for an array at that address.
Load = Callable[[int, int], Any]
Store = Callable[[int, int, Any], None]


class LoadFields(Protocol):
    def __call__(self, like: _Tuple, fields: int, first: int, row: int, /) -> _Tuple:
        """Return one row's tuple from the field arrays, which are at the address `fields`.

        Its first field is in array number `first`. Of `like`, only the type is used.
        """


class StoreFields(Protocol):
    def __call__(self, numbers: tuple[Any, ...], fields: int, first: int, row: int, /) -> None:
        """Write one row's tuple to the field arrays, where `LoadFields` would read it."""


@cache
def loader(dtype: str, swapped: bool = False) -> Load:
    """Return the load of one type, at any alignment. `swapped` reverses the number's bytes."""
    number = getattr(types, dtype)

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        value = builder.load(_element(builder, context.get_value_type(number), *values), align=1)
        return _byte_swapped(builder, value, number.bitwidth) if swapped else value

    return intrinsic(lambda typing, address, i: (number(types.int64, types.int64), generate))


@cache
def storer(dtype: str, swapped: bool = False) -> Store:
    """Return the store that matches `loader`'s load."""
    number = getattr(types, dtype)

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        address, i, value = values
        value = _byte_swapped(builder, value, number.bitwidth) if swapped else value
        builder.store(value, _element(builder, value.type, address, i), align=1)
        return context.get_dummy_value()

    signature = types.void(types.int64, types.int64, number)
    return intrinsic(lambda typing, address, i, value: (signature, generate))


@cache
def fields_loader(acc_dtype: str) -> LoadFields:
    real = getattr(types, acc_dtype)

    def load(typing: Context, like: Type, fields: Type, first: Type, row: Type) -> Typed:
        def generate(
            context: BaseContext, builder: IRBuilder, _: Signature, values: Values
        ) -> Value:
            places = _in_fields(builder, context.get_value_type(real), len(like), *values[1:])
            pairs = zip(places, like, strict=True)
            numbers = [context.cast(builder, builder.load(at), real, to) for at, to in pairs]
            return context.make_tuple(builder, like, numbers)

        return like(like, types.int64, types.int64, types.int64), generate

    return intrinsic(load)


@cache
def fields_storer(acc_dtype: str) -> StoreFields:
    real = getattr(types, acc_dtype)

    def store(typing: Context, numbers: Type, fields: Type, first: Type, row: Type) -> Typed:
        def generate(
            context: BaseContext, builder: IRBuilder, _: Signature, values: Values
        ) -> Value:
            places = _in_fields(builder, context.get_value_type(real), len(numbers), *values[1:])
            for k, place in enumerate(places):
                number = builder.extract_value(values[0], k)
                builder.store(context.cast(builder, number, numbers[k], real), place)
            return context.get_dummy_value()

        return types.void(numbers, types.int64, types.int64, types.int64), generate

    return intrinsic(store)


def _adder(*flags: str) -> Callable[[Sums, Sums], Sums]:
    """Return the addition of two tuples of floats, with these fast-math flags of LLVM's."""

    def add(typing: Context, sums: Type, terms: Type) -> Typed:
        def generate(
            context: BaseContext, builder: IRBuilder, _: Signature, values: Values
        ) -> Value:
            pairs = zip(*(cgutils.unpack_tuple(builder, each) for each in values), strict=True)
            added = [builder.fadd(a, b, flags=flags) for a, b in pairs]
            return context.make_tuple(builder, sums, added)

        return sums(sums, sums), generate

    return intrinsic(add)


add_each = _adder()  # Adds two tuples, field by field.
# The same, but the compiler may reorder it. A loop can then vectorise, with a sum in each lane.
add_in_any_order = _adder("reassoc", "nsz")


@intrinsic
def max_in_any_order(typing: Context, so_far: Type, x: Type, lowest: Type) -> Typed:
    """Return `max(so_far, x)` in a way that a loop can vectorise. A NaN counts as `lowest`."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        # The first maximum removes a NaN, so the second can promise LLVM that there is none.
        number = _llvm_intrinsic(builder, "maxnum", values[1:])
        return _llvm_intrinsic(builder, "maxnum", [values[0], number], "nnan", "nsz")

    return so_far(so_far, so_far, so_far), generate


@intrinsic
def add_terms(typing: Context, sums: Type, terms: Type) -> Typed:
    """Like `add_in_any_order`, but for integers too. The result has the types of `sums`."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        added = []
        for k, number in enumerate(sums):
            so_far, term = (builder.extract_value(each, k) for each in values)
            term = context.cast(builder, term, terms[k], number)
            if isinstance(number, types.Float):
                added.append(builder.fadd(so_far, term, flags=("reassoc", "nsz")))
            else:
                added.append(builder.add(so_far, term))
        return context.make_tuple(builder, sums, added)

    return sums(sums, terms), generate


def stack_memory(size: int) -> Callable[[], int]:
    """Return the function that gives the address of `size` bytes in its caller's stack frame.

    It is for a few hundred bytes. Anything larger belongs in the workspace.
    """

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        memory = cgutils.alloca_once(builder, _INT64, size=ceil_div(size, 8))
        return builder.ptrtoint(memory, _INT64)

    return intrinsic(lambda typing: (types.int64(), generate))


@intrinsic
def multiply_add(typing: Context, a: Type, b: Type, c: Type) -> Typed:
    """Return `a * b + c`, in one instruction where the processor has it."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        return _llvm_intrinsic(builder, "fmuladd", values)

    return a(a, a, a), generate


@intrinsic
def prefetch(typing: Context, address: Type) -> Typed:
    """Start to bring a cache line into the L2 cache. Any address is harmless."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        for_reading, into_l2, as_data = map(ir.IntType(32), (0, 2, 1))
        arguments = [builder.inttoptr(values[0], _POINTER), for_reading, into_l2, as_data]
        function_type = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        function = builder.module.declare_intrinsic("llvm.prefetch", [_POINTER], function_type)
        builder.call(function, arguments)
        return context.get_dummy_value()

    return types.void(types.int64), generate


def record_viewer(fields: tuple[str, ...]) -> Callable[[int], Any]:
    """Return `record_at(address)`, which casts an address to a record of these int64 fields.

    Reading or assigning an attribute of the record then reads or writes that memory.
    """
    record = numba.from_dtype(np.dtype([(name, np.int64) for name in fields]))

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        return builder.inttoptr(values[0], context.get_value_type(record))

    return intrinsic(lambda typing, address: (record(types.int64), generate))


header_at = record_viewer(Header._fields)
loop_at = record_viewer(Loop._fields)
_operand_at = record_viewer(Operand._fields)
operand_in = jit(lambda workspace, k: _operand_at(workspace + HEADER_BYTES + k * OPERAND_BYTES))


@cache
def operands_field(name: str, operands: int) -> Callable[[int], tuple[int, ...]]:
    """Return `read(workspace)`, which gives a tuple of one field of every `Operand`."""
    result = types.UniTuple(types.int64, operands)
    first = HEADER_BYTES // 8 + Operand._fields.index(name)

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        indices = [_INT64(first + k * len(Operand._fields)) for k in range(operands)]
        fields = [builder.load(_element(builder, _INT64, values[0], i)) for i in indices]
        return context.make_tuple(builder, result, fields)

    return intrinsic(lambda typing, workspace: (result(types.int64), generate))


@intrinsic
def call_c(typing: Context, address: Type, arguments: Type) -> Typed:
    """Call the C function at an address, such as another unit, with a tuple of integers."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        passed = cgutils.unpack_tuple(builder, values[1])
        function_type = ir.FunctionType(ir.VoidType(), [each.type for each in passed])
        builder.call(builder.inttoptr(values[0], function_type.as_pointer()), passed)
        return context.get_dummy_value()

    return types.void(types.int64, types.Tuple([types.int64] * len(arguments))), generate


def _llvm_intrinsic(builder: IRBuilder, name: str, reals: Sequence[Value], *flags: str) -> Value:
    function_type = ir.FunctionType(reals[0].type, [each.type for each in reals])
    function = builder.module.declare_intrinsic(f"llvm.{name}", [reals[0].type], function_type)
    return builder.call(function, reals, fastmath=flags)


def _element(builder: IRBuilder, number: ir.Type, address: Value, i: Value) -> Value:
    """Return a pointer to element `i` of an array of `number` at an address."""
    return builder.gep(builder.inttoptr(address, number.as_pointer()), [i], inbounds=True)


def _in_fields(
    builder: IRBuilder, real: ir.Type, count: int, fields: Value, first: Value, row: Value
) -> list[Value]:
    """Return pointers to one row's elements in `count` field arrays, from number `first` on."""
    start = builder.add(builder.mul(first, first.type(FIELD_LENGTH)), row)
    indices = [builder.add(start, start.type(k * FIELD_LENGTH)) for k in range(count)]
    return [_element(builder, real, fields, i) for i in indices]


def _byte_swapped(builder: IRBuilder, value: Value, bits: int) -> Value:
    return builder.bitcast(builder.bswap(builder.bitcast(value, ir.IntType(bits))), value.type)
