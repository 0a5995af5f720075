"""Adding the file and line to an error in device code. Numba leaves them out of several kinds."""

import builtins
import dis
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from ...._operations.interface import Function

_MARK = "In device code:"


@contextmanager
def locating_errors(function: Function) -> Iterator[None]:
    """Wrap the compiling of `function`. An error from a function that it calls is left as it is."""
    try:
        yield
    except Exception as error:
        if error.args and _MARK not in str(error):
            code = function.__code__
            line = _line_of_typo(function, error) or _line_being_typed(error) or code.co_firstlineno
            error.args = (f'{error.args[0]}\n{_MARK} File "{code.co_filename}", line {line}',)
        raise


def _line_of_typo(function: Function, error: Exception) -> int | None:
    """Find the global, or the attribute of a module, that the error names and that is missing."""
    missing = object()
    names = vars(builtins) | function.__globals__
    loaded: object = None
    for instruction in dis.get_instructions(function):
        if instruction.opname == "LOAD_GLOBAL":
            loaded = names.get(instruction.argval, missing)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(loaded, ModuleType):
            loaded = getattr(loaded, instruction.argval, missing)
        else:
            loaded = None
        if loaded is missing and repr(instruction.argval) in str(error):
            return instruction.positions and instruction.positions.lineno
    return None


def _line_being_typed(error: Exception) -> int | None:
    """Numba's errors have a place, and so has the constraint that type inference was solving."""
    frames = traceback.walk_tb(error.__traceback__)
    for holder in (error, *(frame.f_locals.get("constraint") for frame, _ in frames)):
        if line := getattr(getattr(holder, "loc", None), "line", None):
            return line
    return None
