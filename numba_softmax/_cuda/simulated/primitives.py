"""Twins of `native.primitives`."""

import operator
from collections import namedtuple
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ... import _exp
from ..._operations import Function, Maths, Summary
from ..._types import SIZES
from . import machine

cuda = machine.Cuda()
divide, narrow, choose = divmod, int, operator.getitem


def device(function: Function) -> Function:
    """A device function is a plain function here."""
    return function


def unrolled(steps: Sequence[Function]) -> Function:
    return lambda *arguments: tuple([step(i, *arguments) for i, step in enumerate(steps)])


def zipped(step: Function) -> Function:
    return lambda *tuples: tuple(map(step, *tuples))


def records(fields: Mapping[str, Function], count: int) -> Function:
    record = namedtuple("Record", list(fields))  # type: ignore[misc]

    def gather(*arguments: Any) -> Any:
        columns = [field(*arguments) for field in fields.values()]
        columns = [each if isinstance(each, tuple) else (each,) * count for each in columns]
        return tuple(record(*(column[i] for column in columns)) for i in range(count))

    return gather


def high_product(a: int, b: int) -> int:
    return a * b >> 64


_EXPONENTIALS: dict[Any, Function] = {np.float32: np.exp, np.float64: _exp.exp}
MATHS = {
    real.__name__: Maths(
        device, real, exp, np.reciprocal, operator.mul, np.divide, np.log, np.log1p, np.tanh
    )
    for real, exp in _EXPONENTIALS.items()
}


def mailer(real: str, count: int) -> Function:
    def mail(part: int, address: int, barrier: int, values: Summary) -> None:
        place = machine.running.bytes_at("shared", address, count * SIZES[real], part)
        place.view(real)[:] = values

    return mail


def _meet(*_: Any) -> None:
    machine.running.meet()


def _nothing(*_: Any) -> None:
    """Hints to the compiler and the scheduler mean nothing here."""


await_mail = sync_grid = _meet
keep_rolled = follow_previous_kernel = open_mailbox = await_open_mailboxes = _nothing
