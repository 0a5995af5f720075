"""Telling when two closures are the same function, so that one compile can serve both.

A kernel's factory makes new closures each time that it is called, but most of them capture the same
constants as those of an earlier kernel.
"""

import dis
from collections.abc import Callable, Hashable
from functools import cache
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np


def identity_of(function: FunctionType, stand_in: Callable[[object], object]) -> Hashable:
    """Return a key that is equal for two functions with the same code and the same constants.

    The constants are the captured variables, the defaults, and the globals that the code reads.
    Plain data is compared by its present value. Any other object is replaced by `stand_in(object)`,
    which lets the caller say when two compiled functions are the same.
    """

    def key(value: object) -> Any:
        if isinstance(value, int | float | str | np.generic):
            # The value alone will not do: to Python, 1 equals 1.0 and True, and 0.0 equals -0.0.
            return type(value), repr(value)
        if isinstance(value, tuple | list):
            return type(value), *map(key, value)
        if isinstance(value, dict):
            return key(list(value.items()))
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.tobytes()
        if isinstance(value, FunctionType):
            captured = [_contents(cell) for cell in value.__closure__ or ()]
            code = value.__code__
            # Code objects from different files can be equal, but an error must name the right file.
            return code, code.co_filename, key(captured), key(value.__defaults__)
        replaced = stand_in(value)
        # What cannot be hashed gets a new object, so that the key equals no other.
        return replaced if isinstance(replaced, Hashable) else object()

    read_globals = [function.__globals__.get(name) for name in _global_names(function.__code__)]
    return key((function, read_globals))


@cache
def _global_names(code: CodeType) -> list[str]:
    return [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The factory gave the variable no value, so only dead code can use it.
        return None
