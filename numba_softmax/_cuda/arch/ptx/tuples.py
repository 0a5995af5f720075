"""Loops over tuples, unrolled at compile time. They do the job of templates in CUDA C++.

A local array stays in registers only while all its indices are constants, and Numba cannot build a
tuple in a loop. Each function here returns a device function; `simulator/tuples.py` says what that
does in a line of Python. The device functions take only positional arguments.
"""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from llvmlite.ir import IRBuilder, Value
from numba import typeof, types
from numba.cuda.extending import intrinsic

from ...._operations.interface import Function, State
from .emit import I1, I64, Context

Typed = tuple[Any, Function]  # What an intrinsic's typer returns: a signature and its code.


class _Call(NamedTuple):
    """One of the calls that an intrinsic expands into."""

    function: Function
    argument_types: tuple[types.Type, ...]
    arguments: Function  # (builder, the intrinsic's own arguments) -> the function's


def call_each(functions: Sequence[Function]) -> Function:
    """Return `f(*args)`, which gives `(functions[0](*args), functions[1](*args), ...)`."""

    def call_each(context: Context, *given: types.Type) -> Typed:
        return _tuple_of(context, [_Call(each, given, _unchanged) for each in functions], given)

    return intrinsic(call_each)


def unroll(function: Function, count: int) -> Function:
    """Return `f(*args)`, which gives `(function(0, *args), ..., function(count - 1, *args))`."""

    def unroll(context: Context, *given: types.Type) -> Typed:
        return _tuple_of(context, [_indexed(function, i, given) for i in range(count)], given)

    return intrinsic(unroll)


def with_index(function: Function, index: int) -> Function:
    """Return `f(*args)`, which gives `function(index, *args)`."""

    def with_index(context: Context, *given: types.Type) -> Typed:
        signature, call = _tuple_of(context, [_indexed(function, index, given)], given)

        def generate(context: Context, builder: IRBuilder, *arguments: Any) -> Value:
            return builder.extract_value(call(context, builder, *arguments), 0)

        return signature.return_type[0](*signature.args), generate

    return intrinsic(with_index)


def zipped(function: Function) -> Function:
    """Return `f(*tuples)`, which gives `tuple(map(function, *tuples))`.

    An argument after the first that is not a tuple goes to every call as it is.
    """

    def zipped(context: Context, *given: types.Type) -> Typed:
        is_tuple = [isinstance(each, types.BaseTuple) for each in given]

        def call(i: int) -> _Call:
            def arguments(builder: IRBuilder, values: list[Value]) -> list[Value]:
                pairs = zip(values, is_tuple, strict=True)
                return [builder.extract_value(each, i) if split else each for each, split in pairs]

            pairs = zip(given, is_tuple, strict=True)
            return _Call(function, tuple(t[i] if split else t for t, split in pairs), arguments)

        return _tuple_of(context, [call(i) for i in range(len(given[0]))], given)

    return intrinsic(zipped)


def records(fields: Mapping[str, Function], count: int) -> Function:
    """Return `f(*args)`, which gives `count` named tuples whose fields are the keys of `fields`.

    Each field's function is called with `args`. It gives a tuple with a value for each of the named
    tuples, or else one value that they all get.
    """
    # Numba's debug information divides by the size of a tuple's items, so a record is never empty.
    fields = fields or {"unused": _false}

    def records(context: Context, *given: types.Type) -> Typed:
        calls = [_Call(field, given, _unchanged) for field in fields.values()]
        signature, call = _tuple_of(context, calls, given)
        is_tuple = [isinstance(each, types.BaseTuple) for each in signature.return_type]
        pairs = zip(signature.return_type, is_tuple, strict=True)
        field_types = [each[0] if split else each for each, split in pairs]
        record_type = types.BaseTuple.from_types(field_types, _record_class(tuple(fields)))
        result = types.UniTuple(record_type, count)

        def generate(context: Context, builder: IRBuilder, *arguments: Any) -> Value:
            by_field = call(context, builder, *arguments)

            def record(i: int) -> Value:
                paths = ([k, i] if split else [k] for k, split in enumerate(is_tuple))
                values = [builder.extract_value(by_field, path) for path in paths]
                return context.make_tuple(builder, record_type, values)

            return context.make_tuple(builder, result, [record(i) for i in range(count)])

        return result(*signature.args), generate

    return intrinsic(records)


def cast_like(identity: State) -> Function:
    """Return `as_state(values)`, which gives a tuple the class and the types of `identity`.

    Numba widens 32-bit arithmetic, so a state needs this before it is shuffled or stored.
    """
    state_type = typeof(identity)

    def as_state(context: Context, given: types.Type) -> Typed:
        if not isinstance(given, types.BaseTuple) or len(given) != len(identity):
            raise TypeError(f"a state must have the fields of {identity}; this one is {given}")

        def generate(context: Context, builder: IRBuilder, _: Any, values: list[Value]) -> Value:
            fields = [
                context.cast(builder, builder.extract_value(values[0], k), given[k], field_type)
                for k, field_type in enumerate(state_type)
            ]
            return context.make_tuple(builder, state_type, fields)

        return state_type(given), generate

    return intrinsic(as_state)


@intrinsic
def choose(context: Context, items: types.Type, index: types.Type) -> Typed:
    """Return `items[index]` with selects, so that even an index that varies needs no memory."""

    def generate(context: Context, builder: IRBuilder, _: Any, values: list[Value]) -> Value:
        chosen = builder.extract_value(values[0], 0)
        for i in range(1, len(items)):
            is_wanted = builder.icmp_signed("==", values[1], I64(i))
            chosen = builder.select(is_wanted, builder.extract_value(values[0], i), chosen)
        return chosen

    return items[0](items, types.int64), generate


@intrinsic
def _false(context: Context, *given: types.Type) -> Typed:
    signature = types.boolean(types.StarArgTuple.from_types(given))
    return signature, lambda *_: I1(0)


@cache  # Kernels can share a compiled function only if its arguments have the same class.
def _record_class(fields: tuple[str, ...]) -> type:
    return namedtuple("Record", fields)


def _unchanged(builder: IRBuilder, values: list[Value]) -> list[Value]:
    return values


def _indexed(function: Function, index: int, given: tuple[types.Type, ...]) -> _Call:
    return _Call(function, (types.int64, *given), lambda builder, values: [I64(index), *values])


def _tuple_of(context: Context, calls: Sequence[_Call], given: tuple[types.Type, ...]) -> Typed:
    """Type an intrinsic that takes `given`, makes the calls and returns their results."""
    callees = [context.resolve_value_type(call.function) for call in calls]
    signatures = [
        context.resolve_function_type(callee, call.argument_types, {})
        for callee, call in zip(callees, calls, strict=True)
    ]
    result = types.Tuple([signature.return_type for signature in signatures])

    def generate(context: Context, builder: IRBuilder, _: Any, packed: list[Value]) -> Value:
        values = [builder.extract_value(packed[0], i) for i in range(len(given))]
        results = []
        for call, callee, signature in zip(calls, callees, signatures, strict=True):
            arguments = call.arguments(builder, values)
            if isinstance(signature.args[0], types.StarArgTuple | types.StarArgUniTuple):
                arguments = [context.make_tuple(builder, signature.args[0], arguments)]  # *args
            results.append(context.get_function(callee, signature)(builder, arguments))
        return context.make_tuple(builder, result, results)

    return result(types.StarArgTuple.from_types(given)), generate
