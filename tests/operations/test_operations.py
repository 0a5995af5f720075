"""An operation whose parts do not fit is an error before anything is compiled or run."""

from collections import namedtuple
from typing import NamedTuple

import numpy as np
import pytest

from numba_softmax._operations.interface import Operation, RowOp
from numba_softmax._operations.reductions import max_then_sum, plain_sums, row_state
from numba_softmax._operations.registry import OPERATIONS
from numba_softmax._plan.config import state_bytes
from numba_softmax._runtime.dispatch import call

from ..plans import plan

F = np.float32


class State(NamedTuple):
    max: float
    sum: float


def accumulate(sums, element, row_max, row):
    return (sums[0] + np.exp(element[0] - row_max),)


def rescale(state, row_max, owns_max, row):
    return (state.sum * np.exp(state.max - row_max),)


RIGHT = {
    "identity": State(F(-1e30), F(0)),
    "accumulate": accumulate,
    "rescale": rescale,
    "finalize": row_state,
    "row_outputs": {"out": lambda state, target, row: state.sum},
}


@pytest.fixture
def register(request, monkeypatch):
    def add(define):
        monkeypatch.setitem(OPERATIONS, request.node.name, Operation(("x",), define, -np.inf))
        return request.node.name

    return add


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"identity": (F(-1e30), F(0))}, "identity must be a named tuple"),
        ({"identity": State(-1e30, 0.0)}, "identity must be a tuple of math.real numbers"),
        ({"accumulate": lambda *_: (F(1), F(1))}, "accumulate must have 1 numbers; it has 2"),
        ({"accumulate": lambda *_: F(1)}, "accumulate must be a tuple"),
        (
            {"accumulate": lambda s, e, m, row: (s[0] + np.exp(e[0]) * e[0],)},
            "padding .* not be NaN",
        ),
        ({"rescale": lambda *_: (F(1), F(1))}, "rescale must have 1 numbers; it has 2"),
        ({"rescale": lambda *_: (F(1),)}, "with the identity must not change it"),
        ({"finalize": lambda own, state, row: state.sum}, "finalize must be a tuple"),
        ({"finalize": lambda own, state, row: state.total}, "no attribute 'total'"),
        ({"row_outputs": {}}, "no row output named 'out'"),
        ({"row_outputs": {"out": lambda state, *_: state}}, "'out' must return one"),
    ],
)
def test_a_part_that_does_not_fit(register, mistake, message):
    parts = RIGHT | mistake

    def define(math, fusion):
        reduction = max_then_sum(math, parts["identity"], parts["accumulate"], parts["rescale"])
        return RowOp(reduction, parts["finalize"], row_outputs=parts["row_outputs"])

    name = register(define)
    out = np.zeros(2, F)
    with pytest.raises(TypeError, match=f"cannot be built: .*{message}"):
        call(name, (np.ones((2, 9), F), out), -1, {}, device="cpu")
    assert not out.any()
    with pytest.raises(TypeError, match=message):
        plan((2, 9), operation=name)


def test_a_state_too_large_for_a_target(register):
    large = namedtuple("Large", [f"sum_{k}" for k in range(2000)])

    def define(math, fusion):
        identity = large(*[math.real(0)] * 2000)
        reduction = plain_sums(math, identity, lambda element, row: (np.exp(element[0]),) * 2000)
        return RowOp(reduction, row_state, row_outputs={"out": lambda state, *_: state[0]})

    name = register(define)
    with pytest.raises(ValueError, match="the CPU path takes at most"):
        call(name, (np.ones((2, 9), F), None), -1, {}, device="cpu", mode="partial")
    with pytest.raises(ValueError, match="shared memory"):
        plan((9999, 4096), 0, operation=name)


def test_a_state_with_a_field_that_cannot_be_stored():
    with pytest.raises(TypeError, match="a state's fields must be among"):
        state_bytes((F(0), True))
