"""Twins of `ptx.tuples`."""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from ...._operations.interface import Function, State

Item = TypeVar("Item")


def call_each(functions: Sequence[Function]) -> Function:
    return lambda *arguments: tuple([function(*arguments) for function in functions])


def unroll(function: Function, count: int) -> Function:
    return lambda *arguments: tuple([function(i, *arguments) for i in range(count)])


def with_index(function: Function, index: int) -> Function:
    return partial(function, index)


def zipped(function: Function) -> Function:
    return lambda first, *others: tuple(map(function, first, *_as_tuples(others, len(first))))


def records(fields: Mapping[str, Function], count: int) -> Function:
    record = namedtuple("Record", list(fields))  # type: ignore[misc]

    def gather(*arguments: Any) -> tuple[Any, ...]:
        by_field = _as_tuples([field(*arguments) for field in fields.values()], count)
        return tuple([record(*[values[i] for values in by_field]) for i in range(count)])

    return gather


def cast_like(identity: State) -> Function:
    make_state = getattr(identity, "_make", tuple)

    def as_state(given: State) -> State:
        if len(given) != len(identity):
            raise TypeError(f"a state must have the fields of {identity}; this one is {given}")
        return make_state([type(like)(field) for like, field in zip(identity, given, strict=True)])

    return as_state


def choose(items: Sequence[Item], index: int) -> Item:
    return items[index]


def _as_tuples(values: Sequence[Any], count: int) -> list[tuple[Any, ...]]:
    return [each if isinstance(each, tuple) else (each,) * count for each in values]
