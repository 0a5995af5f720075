"""Finding a misspelt name in device code, which is the one error that Numba gives no line for."""

import builtins
import dis
from collections.abc import Iterable, Iterator
from types import ModuleType

from .._operations.interface import Function


def locate_typo(error: Exception, functions: Iterable[Function]) -> None:
    """If `error` is about a name that one of the functions lacks, add a note that says where."""
    for function in functions:
        for name, line in _missing_names(function):
            if repr(name) in str(error):
                path = function.__code__.co_filename
                error.add_note(f'{name!r} is used in File "{path}", line {line}')


def _missing_names(function: Function) -> Iterator[tuple[str, int | None]]:
    """Yield the globals and the attributes of modules that do not exist, with their lines."""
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
        if loaded is missing:
            yield instruction.argval, instruction.positions and instruction.positions.lineno
