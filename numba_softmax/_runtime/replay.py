"""Making a repeated call quick, by replaying the steps of the first one like it.

What a public function checks and does depends only on which arguments it is given, on the shapes,
strides and types of its arrays, and on the ranges that its numbers lie in. Those make its *key*.
The first call with a key runs the function, and records each step that it takes. From those it
writes a *recipe*, a small function that takes just the same steps. For `softmax(x, -1, scale=0.1)`:

    def replay(v0, v1, v2):
        v3, = constants[0]((v0, None), (float(v2),))
        return v3

A later call with that key runs only the recipe, on its own arrays and numbers. Checks of what an
array holds, or of where it lies, are part of the steps.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache, wraps
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar

import numpy as np

from .._arrays.adapters import as_numpy
from .._arrays.keys import is_array, key_function
from .._arrays.library import NotReplayable
from .._problem.functions import Groups
from .._problem.request import Request
from .._support.dtypes import Array
from .._support.memo import Bounded

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
# From the arrays of `request.names` and the scalars, to the result and the extra outputs.
Runner = Callable[[Sequence[Array], Sequence[float]], list[Array]]
# From the values of a call's arguments to its result, or to None if it has to be recorded again.
Recipe = Callable[..., Any]


class Step(NamedTuple):
    request: Request
    run: Runner
    arrays: Sequence[Array]
    scalars: Sequence[float]
    outputs: Sequence[Array]


class _Recording(threading.local):
    steps: list[Step] | None = None


recipes: Bounded[Recipe | Literal[False]] = Bounded(capacity=8192)  # False if there can be none.
_recording = _Recording()


def replayed(
    mode_of: Callable[[Array], str | None],
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Return the decorator for public functions.

    `mode_of(an argument)` names any global mode that they depend on, such as autocast, or is None
    if they must run in full.
    """

    def decorate(function: Any) -> Any:
        def call(*args: Any, **keywords: Any) -> Any:
            values = (*args, *keywords.values()) if keywords else args
            if not values or not (mode := mode_of(values[0])):
                return function(*args, **keywords)
            if type(values[0]) is list and args:
                return call(as_numpy(first_name, args[0], first_name), *args[1:], **keywords)
            key = (function, mode, *keywords) if keywords else (function, mode)
            try:
                for value in values:
                    key += (key_function(type(value))(value),)
                recipe = recipes.get(key)
            except NotReplayable:
                recipe = False
            if recipe and (result := recipe(*values)) is not None:
                return result
            if recipe is False:
                return function(*args, **keywords)
            return _record(key, function, args, keywords)

        first_name = function.__code__.co_varnames[0]
        # With code of its own, each function has its name in a profile, and its own entries in the
        # cache of `torch.compile`.
        call.__code__ = call.__code__.replace(co_name=function.__name__)
        return wraps(function)(call)

    return decorate


def note(*step: Any) -> None:
    """Tell the call that is being recorded, if there is one, of a `Step` with these fields."""
    if _recording.steps is not None:
        _recording.steps.append(Step(*step))


def _record(key: Hashable, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    steps: list[Step] = []
    outer = _recording.steps  # A signal handler may make a call in the middle of another.
    try:
        _recording.steps = steps
        result = function(*args, **keywords)
    finally:
        _recording.steps = outer
    arguments = dict(zip(function.__code__.co_varnames, args, strict=False)) | keywords
    try:
        recipes.put(key, _recipe(arguments, steps, result))
    except NotReplayable:
        arrays = [id(value) for value in arguments.values() if is_array(value)]
        if len(set(arrays)) == len(
            arrays
        ):  # With an array given twice, the next call may do better.
            recipes.put(key, False)
    return result


def _recipe(arguments: dict[str, Any], steps: list[Step], result: Any) -> Recipe:
    """Raise `NotReplayable` if the call has used an array in any way but as a step's operand."""
    names = list(arguments)
    values = list(arguments.values())  # The recipe's variables. The steps' outputs will follow.
    unused = dict(enumerate(values))
    constants: list[Any] = []
    lines = []

    def variable(k: int) -> str:
        unused.pop(k, None)
        return f"v{k}"

    def constant(value: Any) -> str:
        constants.append(value)
        return f"constants[{len(constants) - 1}]"

    def assign(outputs: Iterable[Any], expression: str) -> None:
        first = len(values)
        values.extend(outputs)
        lines.append(f"{_listed(map(variable, range(first, len(values))))} = {expression}")

    def array_in(name: str, array: Array) -> str:
        if array is None:
            return "None"
        if arguments.get(name) is array and is_array(array):  # It may be another argument too.
            return variable(names.index(name))
        places = [k for k, value in enumerate(values) if value is array]
        if not places or (places[-1] < len(names) and (len(places) > 1 or not is_array(array))):
            raise NotReplayable
        return variable(places[-1])

    def scalar_in(name: str, scalar: float) -> str:
        if isinstance(given := arguments.get(name), float | np.floating) and float(given) == scalar:
            return f"float({variable(names.index(name))})"
        return constant(scalar)

    for k, value in enumerate(arguments.values()):
        if type(value) is Groups:
            assign(value, variable(k))
    for request, run, arrays, scalars, outputs in steps:
        operands = _listed(map(array_in, request.names, arrays))
        numbers = _listed(map(scalar_in, request.operation.fusion.scalars, scalars))
        assign(outputs, f"{constant(run)}(({operands}), ({numbers}))")
    results = result if isinstance(result, tuple) else (result,)
    lines.append("return " + ", ".join(array_in("", each) for each in results))

    for k, value in unused.items():
        if is_array(value):
            raise NotReplayable
        if isinstance(value, float | np.floating):  # The steps' constants may be derived from it.
            lines.insert(0, f"if v{k} != {constant(value)}: return None")
    return _compiled(_listed(map("v{}".format, range(len(names)))), *lines)(constants)


def _listed(expressions: Iterable[str]) -> str:
    return "".join(f"{each}, " for each in expressions)


@lru_cache(1024)
def _compiled(parameters: str, *lines: str) -> Callable[[list[Any]], Recipe]:
    """Return the function that makes a recipe of its constants. Many keys have the same lines."""
    text = f"def make(constants):\n def replay({parameters}):\n  " + "\n  ".join(lines)
    exec(text + "\n return replay", made := {})  # type: ignore[var-annotated]
    return made["make"]
