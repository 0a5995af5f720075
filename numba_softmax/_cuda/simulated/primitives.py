"""Twins of `native.primitives`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _exp
from ..._operations import Function, Maths, Pair
from ..._types import SIZES
from . import machine

cuda = machine.Cuda()
divide, narrow = divmod, int


def device(function: Function) -> Function:
    """A device function is a plain function here."""
    return function


def unrolled(steps: Sequence[Function]) -> Function:
    return lambda *arguments: tuple([step(i, *arguments) for i, step in enumerate(steps)])


def zipped(step: Function) -> Function:
    return lambda *tuples: tuple(map(step, *tuples))


def high_product(a: int, b: int) -> int:
    return a * b >> 64


MATHS = {
    "float32": Maths(device, np.float32, np.exp, np.reciprocal, np.log1p),
    "float64": Maths(device, np.float64, _exp.exp, np.reciprocal, np.log1p),
}


def mailer(real: str) -> Function:
    def mail(part: int, address: int, barrier: int, pair: Pair) -> None:
        machine.running.bytes_at("shared", address, 2 * SIZES[real], part).view(real)[:] = pair

    return mail


def _meet(*_: Any) -> None:
    machine.running.meet()


def _nothing(*_: Any) -> None:
    """Hints to the compiler and the scheduler mean nothing here."""


await_mail = sync_grid = _meet
keep_rolled = follow_previous_kernel = open_mailbox = await_open_mailboxes = _nothing
