"""Making a repeated call quick, by replaying the steps of the first call like it.

A public function's checks and steps depend only on which arguments it is given, on the shapes,
strides and types of its arrays, and on the ranges that its numbers lie in. Those make the call's
*key*, which `_arrays/keys.py` defines for each kind of argument.

The first call with a key runs the function. `dispatch.call` reports each step to `note`, with the
runner that it used. From that record, this file writes the source of a *recipe*: a small function
that passes its arguments to the same runners. For `softmax(x, -1, scale=0.1)` the recipe is

    def replay(v0, v1, v2):
        v3, = constants[0]((v0, None), (float(v2),))
        return v3

where `v0` to `v2` are the three arguments, `constants[0]` is the runner, and None stands for `out`.

A later call with that key runs only the recipe, on its own arrays and numbers. So a check of what
the key leaves out, such as an array's contents or its overlap with `out`, must be in the runner.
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
# Runs one step: `runner(given, scalars) -> outputs`. The arrays must have the same keys as those
# that the runner was made for.
Runner = Callable[[Sequence[Array], Sequence[float]], list[Array]]
# Takes the values of a call's arguments, in the order in which they were passed, and returns the
# call's result. It returns None, having run nothing, if the call has to be recorded again.
Recipe = Callable[..., Any]


class Step(NamedTuple):
    """The record of one step: `run(arrays, scalars)` gave `outputs`."""

    request: Request
    run: Runner
    arrays: Sequence[Array]
    scalars: Sequence[float]
    outputs: Sequence[Array]


class _Recording(threading.local):
    steps: list[Step] | None = None  # None unless this thread is recording a call.


# The recipe for each key, or False if calls with that key cannot be replayed.
recipes: Bounded[Recipe | Literal[False]] = Bounded(capacity=8192)
_recording = _Recording()


def replayed(
    mode_of: Callable[[Array], str | None],
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Return the decorator that makes a public function record and replay its calls.

    `mode_of` is given each call's first argument. It returns the name of any global mode that
    changes what the function does, such as PyTorch's autocast, and that name goes into the key. It
    returns None if the call must be neither recorded nor replayed.
    """

    def decorate(function: Any) -> Any:
        def call(*args: Any, **keywords: Any) -> Any:
            values = (*args, *keywords.values()) if keywords else args
            if not values or not (mode := mode_of(values[0])):
                return function(*args, **keywords)
            if type(values[0]) is list and args:  # A list has no key, but its array has one.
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
        # All the wrappers would share one code object. With a copy of its own, each has its name
        # in a profile, and its own entries in the cache of `torch.compile`.
        call.__code__ = call.__code__.replace(co_name=function.__name__)
        return wraps(function)(call)

    return decorate


def note(*step: Any) -> None:
    """Add a `Step` with these fields to the record, if this thread is recording a call."""
    if _recording.steps is not None:
        _recording.steps.append(Step(*step))


def _record(key: Hashable, function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Run the function in full, keep a recipe for `key`, and return the function's result."""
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
        # If one array was given as two arguments, that may be all that went wrong. The key does not
        # show it, so the next call with this key gets another try.
        array_ids = [id(value) for value in arguments.values() if is_array(value)]
        if len(set(array_ids)) == len(array_ids):
            recipes.put(key, False)
    return result


def _recipe(arguments: dict[str, Any], steps: list[Step], result: Any) -> Recipe:
    """Write the recipe that leads from a call's arguments, through its steps, to its result.

    Raise `NotReplayable` on any sign of work on an array outside the steps, which a recipe would
    leave out. The signs are an operand or a result that is neither an argument nor a step's output,
    and an array among the arguments that no step has taken.
    """
    names = list(arguments)
    # What the recipe's variables v0, v1, ... held in this call: the arguments, then the outputs.
    values = list(arguments.values())
    unused = dict(enumerate(values))  # The arguments that no line has read so far.
    constants: list[Any] = []
    lines = []

    def variable(k: int) -> str:
        unused.pop(k, None)
        return f"v{k}"

    def constant(value: Any) -> str:
        constants.append(value)
        return f"constants[{len(constants) - 1}]"

    def assign(outputs: Iterable[Any], expression: str) -> None:
        """Add a line that unpacks `expression` into a new variable for each of `outputs`."""
        first = len(values)
        values.extend(outputs)
        lines.append(f"{_listed(map(variable, range(first, len(values))))} = {expression}")

    def array_expression(name: str, array: Array) -> str:
        """Return the variable that holds the array which a step took as its operand `name`."""
        if array is None:
            return "None"
        if arguments.get(name) is array and is_array(array):
            # The name settles it, even if another argument is the same array, as in `out=x`.
            return variable(names.index(name))
        holders = [k for k, value in enumerate(values) if value is array]
        if not holders:  # The function made this array itself.
            raise NotReplayable
        is_argument = holders[-1] < len(names)
        if is_argument and (len(holders) > 1 or not is_array(array)):
            raise NotReplayable  # It could be either of two arguments, or it is not an array.
        return variable(holders[-1])

    def scalar_expression(name: str, scalar: float) -> str:
        """Return the argument `name` if the step took that unchanged, and otherwise a constant."""
        if isinstance(given := arguments.get(name), float | np.floating) and float(given) == scalar:
            return f"float({variable(names.index(name))})"
        return constant(scalar)

    for k, value in enumerate(arguments.values()):
        if type(value) is Groups:  # Steps take the arrays in this tuple one by one.
            assign(value, variable(k))
    for request, run, arrays, scalars, outputs in steps:
        operands = _listed(map(array_expression, request.names, arrays))
        numbers = _listed(map(scalar_expression, request.operation.fusion.scalars, scalars))
        assign(outputs, f"{constant(run)}(({operands}), ({numbers}))")
    results = result if isinstance(result, tuple) else (result,)
    lines.append("return " + ", ".join(array_expression("", each) for each in results))

    for k, value in unused.items():
        if is_array(value):  # The function must have read it itself.
            raise NotReplayable
        if isinstance(value, float | np.floating):
            # The key has only this number's range, and the steps' constants may have been computed
            # from it. So the recipe holds only for the very same number.
            lines.insert(0, f"if v{k} != {constant(value)}: return None")
    parameters = _listed(f"v{k}" for k in range(len(names)))
    return _recipe_maker(parameters, *lines)(constants)


def _listed(expressions: Iterable[str]) -> str:
    """Put a comma after each expression, so that even a single one makes a tuple."""
    return "".join(f"{each}, " for each in expressions)


@lru_cache(1024)
def _recipe_maker(parameters: str, *lines: str) -> Callable[[list[Any]], Recipe]:
    """Compile `make(constants) -> recipe`. Recipes that differ only in constants share this."""
    text = f"def make(constants):\n def replay({parameters}):\n  " + "\n  ".join(lines)
    namespace: dict[str, Any] = {}
    exec(text + "\n return replay", namespace)
    return namespace["make"]
