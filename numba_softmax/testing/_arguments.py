"""Checks of the arguments that `check_softmax` and `bench.peers` have in common."""

import numpy as np

from .._api.softmax import log_softmax, logsumexp, softmax


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def check_axis_and_function(axis: object, function: object) -> None:
    if not is_integer(axis):
        raise TypeError(f"axis must be one integer; got {axis!r}")
    if not any(function is each for each in (softmax, log_softmax, logsumexp)):
        raise TypeError(
            f"function must be ns.softmax, ns.log_softmax or ns.logsumexp; got {function!r}"
        )
