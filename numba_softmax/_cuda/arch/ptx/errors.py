"""Adding the file and line to an error in device code. Numba leaves them out of several kinds."""

import builtins
import dis
import inspect
import linecache
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from ...._operations.interface import Function

_MARK = "In device code:"
_LIBRARIES = {"numba", "numba_cuda", "numba_softmax"}


@contextmanager
def locating_errors(function: Function) -> Iterator[None]:
    """Add the place in `function` to an error that is raised while it is being compiled.

    An error that has its place already, from a function that this one calls, is left as it is.
    """
    try:
        yield
    except Exception as error:
        if error.args and _MARK not in str(error):
            code = function.__code__
            line = _line_of_typo(function, error) or _line_being_typed(error) or code.co_firstlineno
            error.args = (f'{error.args[0]}\n{_MARK} File "{code.co_filename}", line {line}',)
        raise


def at_users_line(error: Exception, kernel: Function) -> Exception:
    """Return the error, ending with the innermost line of the user's code that was being compiled.

    If that line is known, Numba's own frames add nothing, and the error loses its traceback.
    """
    function, line = kernel, None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        # Numba compiles a device function while it solves the constraint for the call to it.
        if frame.f_code.co_name == "compile_extra" and _is_users(frame.f_locals.get("func")):
            function, line = frame.f_locals["func"], None
        line = _line_in(function, frame.f_locals.get("constraint")) or line
    file, line = (
        _place_of_typo(function, error, set())
        or _first_place_in(str(error))
        or (function.__code__.co_filename, line or _line_in(function, error))
    )
    number = line or function.__code__.co_firstlineno
    place = f'File "{file}", line {number}\n    {linecache.getline(file, number).strip()}'.rstrip()
    if error.args:
        error.args = (f"{str(error.args[0]).rstrip()}\n\n{_MARK} {place}",)
    return error.with_traceback(None) if line else error


def _is_users(function: object) -> bool:
    module = getattr(function, "__module__", None) or ""
    return hasattr(function, "__code__") and module.partition(".")[0] not in _LIBRARIES


def _place_of_typo(
    function: Function, error: Exception, seen: set[Function]
) -> tuple[str, int] | None:
    """Return the file and line of a misspelt name, if that is what the error is about.

    The user's functions that this one calls are searched first, if the error mentions them.
    """
    seen.add(function)
    names = inspect.getclosurevars(function)
    for value in (*names.nonlocals.values(), *names.globals.values()):
        callee: Any = getattr(value, "py_func", None)
        is_next = _is_users(callee) and callee not in seen and repr(callee) in str(error)
        if is_next and (place := _place_of_typo(callee, error, seen)):
            return place
    line = _line_of_typo(function, error)
    return (function.__code__.co_filename, line) if line else None


def _first_place_in(message: str) -> tuple[str, int] | None:
    """Return the first file and line in an error's text that is in the user's code.

    Some errors of a device function reach its caller only as text, with the innermost place first.
    """
    # "1m" is the end of the terminal's code for bold, which Numba may put before a place.
    for file, line in re.findall(r'(?m)^\W*(?:1m)?File "(.+)", line (\d+):', message):
        package = (each for each in Path(file).resolve().parents if (each / "__init__.py").exists())
        if not any(each.name in _LIBRARIES for each in package):
            return str(Path(file).resolve()), int(line)
    return None


def _line_in(function: Function, holder: object) -> int | None:
    """Return the line of a constraint or an error of Numba's, if it is in the function's file."""
    place = getattr(holder, "loc", None)
    is_inside = getattr(place, "filename", None) == function.__code__.co_filename
    return getattr(place, "line", None) if is_inside else None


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
    """Return the line of Numba's error, or else of the constraint that it was solving."""
    frames = traceback.walk_tb(error.__traceback__)
    for holder in (error, *(frame.f_locals.get("constraint") for frame, _ in frames)):
        if line := getattr(getattr(holder, "loc", None), "line", None):
            return line
    return None
