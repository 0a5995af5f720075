"""softmax, log_softmax and logsumexp inside `numba.njit`.

Numba calls `register`, an entry point of this package, before it first compiles anything. So the
order of the user's imports does not matter, and importing the package need not import Numba.
"""

from typing import Any

from .softmax import log_softmax, logsumexp, softmax


def register() -> None:
    from numba.extending import overload

    for function in (softmax, log_softmax, logsumexp):
        overload(function, strict=False)(_typer(function.__name__))


def _typer(name: str) -> Any:
    def typer(x: Any, axis: Any = -1, **others: Any) -> Any:
        from numba import TypingError, types

        from .._cpu.compiled.in_njit import implementation

        if others:
            raise TypingError(
                f"inside njit, numba_softmax.{name} takes only x and axis; got {', '.join(others)}"
            )
        if not (isinstance(x, types.Array) and x.dtype in (types.float32, types.float64)):
            raise TypingError(f"inside njit, x must be an array of float32 or float64; got {x}")
        if not isinstance(axis, int | types.Integer | types.Omitted):
            raise TypingError(f"inside njit, axis must be one integer; got {axis}")
        return implementation(name, x.dtype.name, x.ndim)

    return typer
