"""The command's `--precompile`: the main functions with no options, on any contiguous array."""

from collections.abc import Callable, Iterator
from typing import Any

from .._api.backward import log_softmax_backward, softmax_backward
from .._api.precompile import placeholder
from .._api.softmax import log_softmax, logsumexp, softmax
from .._inspect.pieces import Piece
from .._inspect.questions import Answer, Question
from .._losses.api import cross_entropy
from .._plan import Gpu
from .._plan.coverage import kernels_for_any_shape, kernels_for_one_row
from .._support.dtypes import DTYPES

FUNCTIONS = softmax, log_softmax, logsumexp, softmax_backward, log_softmax_backward, cross_entropy


def pieces_for_cpu(dtype: str) -> Iterator[Piece]:
    """Yield the CPU's code. Two versions serve every shape: one for rows and one for columns."""
    from .._cpu.copy import copy_units

    for name in (dtype, "int64"):  # These copy arrays and targets on their way to a GPU.
        yield from copy_units(DTYPES[name])
    for function in FUNCTIONS:
        for axis in (0, 1):
            for step in _steps(function, dtype, axis, None):
                yield from step.pieces()
    for step in _steps_of_one_loss(dtype, None):
        yield from step.pieces()


def pieces_for_gpu(dtype: str, gpu: Gpu) -> Iterator[Piece]:
    for function in FUNCTIONS:
        main, *totals = _steps(function, dtype, 1, gpu)
        yield from kernels_for_any_shape(main.layout, gpu)
        for total in totals:  # A loss's mean takes all the rows' losses as one row.
            yield from kernels_for_one_row(total.layout, gpu)
    for step in _steps_of_one_loss(dtype, gpu):
        yield from kernels_for_one_row(step.layout, gpu)


def _steps(function: Callable[..., Any], dtype: str, axis: int, gpu: Gpu | None) -> list[Answer]:
    """Return the planned steps of a call on a matrix, from which the other shapes are derived."""
    arrays = [placeholder((1024, 1024), dtype)]
    if function is cross_entropy:
        arrays.append(placeholder(1024, "int64"))
    elif function in (softmax_backward, log_softmax_backward):
        arrays *= 2
    return _ask(function, arrays, axis, gpu)


def _steps_of_one_loss(dtype: str, gpu: Gpu | None) -> list[Answer]:
    """Return the steps of a 1-D array's loss. Its target is a number, which needs other code."""
    return _ask(cross_entropy, [placeholder(1024, dtype), 0], 0, gpu)


def _ask(
    function: Callable[..., Any], arguments: list[Any], axis: int, gpu: Gpu | None
) -> list[Answer]:
    question = Question(None, gpu)
    function(*arguments, axis=axis, kernel=question, device=None if gpu else "cpu")
    return question.steps
