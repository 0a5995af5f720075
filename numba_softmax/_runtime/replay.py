"""Making a repeated call quick, by replaying the steps of the first one like it.

What a public function checks and does depends only on which arguments it is given, on the shapes,
strides and types of its arrays, and on the ranges that its numbers lie in. Those make its *key*.
The first call with a key runs the function, and records each step that it takes, such as
`run((x, None, bias), (temperature,))`. A later call with that key runs only those steps, on its own
arrays and numbers. Checks of what an array holds, or of where it lies, are part of the steps.
"""

import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from .._arrays.adapters import as_numpy
from .._arrays.keys import KEY_FUNCTIONS, is_array
from .._arrays.library import NotReplayable
from .._problem.functions import Groups
from .._problem.request import Request
from .._support.dtypes import Array
from .._support.memo import Bounded

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
# From the arrays of `request.names` and the scalars, to the result and the extra outputs.
Runner = Callable[[Sequence[Array], Sequence[float]], list[Array]]
Picker = Callable[[list[Any]], Any]  # Takes some items out of a call's list of values.


class Step(NamedTuple):
    request: Request
    run: Runner
    arrays: Sequence[Array]
    scalars: Sequence[float]
    outputs: Sequence[Array]


class Recipe(NamedTuple):
    """It works on a list of values: the arguments, the constants, and each step's outputs."""

    constants: list[float | None]
    steps: list[tuple[Runner, Picker, Picker]]  # Each with the pickers of its arrays and scalars.
    result: Picker
    # Float arguments that no step takes as they are, with their places. They must not change.
    fixed: list[tuple[int, Any]]


class _Recording(threading.local):
    steps: list[Step] | None = None


recipes: Bounded[Recipe] = Bounded(capacity=8192)
_recording = _Recording()
_IN_FULL = Recipe([], [], list, [])  # For a key whose calls cannot be replayed.


def replayed(
    mode_of: Callable[[Array], str | None],
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Return the decorator for public functions.

    `mode_of(an argument)` names any global mode that they depend on, such as autocast, or is None
    if they must run in full.
    """

    def decorate(function: Any) -> Any:
        def call(*args: Any, **keywords: Any) -> Any:
            values = [*args, *keywords.values()] if keywords else [*args]
            if not values or not (mode := mode_of(values[0])):
                return function(*args, **keywords)
            if type(values[0]) is list and args:
                values[0] = as_numpy(first_name, args[0], first_name)
                args = values[0], *args[1:]
            parts = [function, mode, *keywords]
            try:
                for value in values:
                    parts.append(KEY_FUNCTIONS[type(value)](value))
                recipe = recipes.get(key := tuple(parts))
            except NotReplayable:
                recipe = _IN_FULL
            if recipe is _IN_FULL:
                return function(*args, **keywords)
            if not recipe or (recipe.fixed and any(values[k] != was for k, was in recipe.fixed)):
                return _record(key, function, args, keywords)
            constants, steps, result, _ = recipe
            values += constants
            for run, arrays, scalars in steps:
                values += run(arrays(values), scalars(values))
            return result(values)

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
            recipes.put(key, _IN_FULL)
    return result


def _recipe(arguments: dict[str, Any], steps: list[Step], result: Any) -> Recipe:
    """Raise `NotReplayable` if the call has used an array in any way but as a step's operand."""
    names = list(arguments)
    constants = [None, *(scalar for step in steps for scalar in step.scalars)]
    values = [*arguments.values(), *constants]
    first_output = len(values)
    program: list[tuple[Runner, Picker, Picker]] = []
    used: set[int] = set()

    def add_step(
        run: Runner, arrays: list[int], scalars: list[int], outputs: Sequence[Any]
    ) -> None:
        program.append((run, _picker(arrays), _picker(scalars)))
        used.update(arrays, scalars)
        values.extend(outputs)

    def place_of_array(name: str, array: Array) -> int:
        if array is None:
            return len(names)
        places = [k for k, value in enumerate(values) if value is array]
        if name in names and names.index(name) in places:  # It may be another argument too.
            places = [names.index(name)]
        if places and places[-1] >= first_output:
            return places[-1]
        if len(places) != 1 or not is_array(array):
            raise NotReplayable
        return places[0]

    def place_of_scalar(name: str, scalar: float) -> int:
        if type(given := arguments.get(name)) is float and given == scalar:
            return names.index(name)
        if isinstance(given, np.floating) and float(given) == scalar:
            add_step(lambda _, numbers: [float(numbers[0])], [], [names.index(name)], [scalar])
            return len(values) - 1
        return next(k for k in range(len(names), first_output) if values[k] is scalar)

    for k, value in enumerate(arguments.values()):
        if type(value) is Groups:
            add_step(lambda groups, _: list(groups[0]), [k], [], value)
    for request, run, arrays, scalars, outputs in steps:
        array_places = list(map(place_of_array, request.names, arrays))
        scalar_places = list(map(place_of_scalar, request.operation.fusion.scalars, scalars))
        add_step(run, array_places, scalar_places, outputs)

    unused = [(k, value) for k, value in enumerate(arguments.values()) if k not in used]
    if any(is_array(value) for _, value in unused):
        raise NotReplayable
    results = result if isinstance(result, tuple) else (result,)
    pick_result = operator.itemgetter(*(place_of_array("", each) for each in results))
    fixed = [(k, value) for k, value in unused if isinstance(value, float | np.floating)]
    return Recipe(constants, program, pick_result, fixed)


def _picker(places: list[int]) -> Picker:
    """Like `operator.itemgetter`, but it gives a sequence for one place and for none too."""
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
