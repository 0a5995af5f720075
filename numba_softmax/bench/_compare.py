"""`compare`, `tune` and `record`."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from .._api.explain import OWN_AXIS, explain, with_axis
from .._api.precompile import precompile
from .._api.softmax import softmax
from .._arrays.adapters import gpu_library, has_adapter
from .._arrays.download import to_host
from .._cuda.presence import SIMULATED
from .._inspect.plan import ExplainedPlan
from .._problem.request import Axis
from .._support.dtypes import Array
from ._contest import contest, rig_for, rotated, size_of
from ._peers import OtherLibrarys
from ._timers import ROUNDS
from ._timings import Timings

Function = Callable[[Array], Any]


def compare(functions: Mapping[str, Function], x: Array) -> Timings[str]:
    """Time several functions on the same array, and check that their results agree.

    Parameters
    ----------
    functions : dict
        The functions by name, each called as `f(x)`. Every result is checked against that of the
        first function, so put one that you trust first. A function may return several arrays, in
        tuples, lists, dicts, dataclasses or JAX's pytrees. Each is waited for and checked.
    x : array_like
        The input, on the host or on a GPU. The functions get copies of it.

    Returns
    -------
    Timings
        The times, by name. It prints as a table. A function that raises an error or gives a
        different result is marked there, and is never the `best`.

    Notes
    -----
    For a GPU array, the calls are captured in a CUDA graph, and the time is the GPU's own. So
    launch a Numba kernel on `x.stream`. A function that waits for the GPU or uses another stream
    cannot be captured. It is timed by the wall clock instead, and its line of the table says so.
    Host arrays and JAX arrays are always timed by the wall clock.

    The calls take turns among several copies of `x`, so that they read from memory and not from a
    cache. Each time is the median of up to seven rounds.

    Examples
    --------
    >>> def mine(x):
    ...     terms = np.exp(x - x.max(axis=-1, keepdims=True))
    ...     return terms / terms.sum(axis=-1, keepdims=True)
    >>> x = np.zeros((64, 1000), np.float32)
    >>> timings = bench.compare({"numba_softmax": ns.softmax, "mine": mine}, x)
    >>> timings.wrong
    set()
    >>> print(timings)  # doctest: +SKIP
    """
    if not isinstance(functions, Mapping) or not functions:
        raise TypeError(f"functions must be a dict with one or more, by name; got {functions!r}")
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(
                f"functions[{name!r}] must be a function; got {type(function).__name__}"
            )
    x = _checked(x)
    rig = rig_for(x)
    with rig.active():
        timings = contest(rig, functions, rotated(rig, (x,), 2 * size_of(x)))
    raised = functions.keys() - timings.seconds.keys()
    timings.wrong.update(name for name in raised if not isinstance(functions[name], OtherLibrarys))
    return timings


def tune(
    x: Array, axis: Axis = OWN_AXIS, *, function: Callable[..., Any] = softmax, **arguments: Any
) -> Timings[ExplainedPlan]:
    """Time every sensible plan for a call, on the GPU that `x` is on.

    Pass the fastest to the same call, as `kernel=timings.best`. Tuning itself stores no choice and
    changes no later call. It compiles some dozens of kernels, using every core.

    Parameters
    ----------
    x : array
        The function's first argument. It must be on a GPU.
    axis : int, tuple of ints or None, optional
        The function's `axis`. If you leave it out, the function's own default applies.
    function : callable, default `numba_softmax.softmax`
        Any function that `numba_softmax.explain` takes.
    **arguments
        The function's other arguments, by name, except for `kernel`, `out` and `stream`.

    Returns
    -------
    Timings
        The times, by plan. A plan is valid only for the function, options, shapes, types and
        strides that it was made for.

    Examples
    --------
    With `x` on a GPU:

    >>> timings = bench.tune(x, axis=0, temperature=0.7)  # doctest: +SKIP
    >>> y = ns.softmax(x, axis=0, temperature=0.7, kernel=timings.best)  # doctest: +SKIP
    """
    x = _checked(x)
    if not gpu_library(x):
        raise ValueError(
            "x is on the host, and only a GPU's plans can be tuned; copy it there first"
        )
    if refused := sorted({"kernel", "out", "stream", "gpu"} & arguments.keys()):
        raise TypeError(f"tune takes no {refused[0]}: it chooses that itself")
    default = explain(x, axis, function=function, **arguments)
    plans = [default, *default.alternatives()]
    precompile(plans)
    # Arguments with the shape of `x` get several copies too, so that they do not stay in a cache.
    large = [name for name, each in arguments.items() if getattr(each, "shape", None) == x.shape]
    inputs = (x, *(arguments.pop(name) for name in large))

    def call(plan: ExplainedPlan, x: Array, *others: Array) -> Any:
        named = dict(zip([*large, "out"], others, strict=False))
        return function(x, kernel=plan, **with_axis(axis, arguments), **named)

    def first_result(operands: tuple[Array, ...]) -> Array:
        results = call(default, *operands)
        return results[0] if isinstance(results, tuple) else results

    rig = rig_for(x)
    with rig.active():
        sets = rotated(rig, inputs, size_of(inputs) + size_of(first_result(inputs)))
        if not hasattr(x, "block_until_ready"):  # JAX's arrays cannot be written to.
            sets = [(*each, first_result(each)) for each in sets]
        calls = {plan: partial(call, plan) for plan in plans}
        # Overwrite `out` before each plan is checked. Otherwise a plan that left part of it
        # unwritten would pass, thanks to the results of the plan before it.
        spoil = partial(rig.spoil, sets[0][len(inputs) :])
        return contest(rig, calls, sets, inputs=len(inputs), before_check=spoil)


def record(benchmark: Any, f: Callable[..., Any], x: Array, *args: Any, **keywords: Any) -> Any:
    """Time `f(x, *args, **keywords)` in a test, and give the times to pytest-benchmark.

    Use it in place of `benchmark(f, x)`, which on a GPU would time only the launch. It measures in
    the same way as `compare`. In the simulator, it calls `f` once and warns that it timed nothing.

    Parameters
    ----------
    benchmark : fixture
        The fixture of that name from pytest-benchmark.
    f : callable
        The function to time.
    x : array_like
        Its first argument, on the host or on a GPU. `f` gets copies of it.
    *args, **keywords
        Its other arguments. The timed calls also get copies of any array among these that has the
        same library and shape as `x`, so that it does not stay in a cache.

    Returns
    -------
    object
        The result of one call, for the test to check.

    Examples
    --------
    >>> def test_speed(benchmark):
    ...     x = np.zeros((64, 1000), np.float32)
    ...     y = bench.record(benchmark, ns.softmax, x, axis=0)
    ...     assert y.shape == x.shape
    """
    if not callable(f):
        raise TypeError(f"f must be a function; got {type(f).__name__}")
    given, x = x, _checked(x)
    # The arrays to copy, by their `id`. So an array that is passed twice, as in `out=x`, gets one
    # copy for both places.
    large = {id(given): x}
    for each in (*args, *keywords.values()):
        if type(each) is type(x) and each.shape == x.shape:
            large.setdefault(id(each), _checked(each))

    def bound(*copies: Array) -> Callable[[], Any]:
        copy_of = dict(zip(large, copies, strict=False))
        positional = [copy_of.get(id(each), each) for each in args]
        named = {name: copy_of.get(id(each), each) for name, each in keywords.items()}
        return partial(f, copies[0], *positional, **named)

    if SIMULATED and not benchmark.disabled:
        benchmark.disabled = True  # As under --benchmark-disable, the test gets no line of figures.
        warnings.warn(
            "bench.record timed nothing: the CUDA simulator's times say nothing of a GPU's, so it "
            "called f once. To time it, run without NUMBA_ENABLE_CUDASIM=1",
            stacklevel=2,
        )
    rig = rig_for(x)
    with rig.active():
        result = bound(rig.copy(x))()
        rig.wait(result)
        if benchmark.disabled:
            benchmark(lambda: None)
        else:
            operands = tuple(large.values())
            sets = rotated(rig, operands, size_of(operands) + size_of(x))
            # The arguments are bound beforehand, so that the clock does not count that.
            timer, note = rig.timer(operator.call, [(bound(*each),) for each in sets])
            benchmark.extra_info.update(device=rig.device, note=note)
            feed(benchmark, timer)
    return result


def feed(benchmark: Any, timer: Callable[[], float], rounds: int = ROUNDS) -> None:
    """Report a timer's measurements to pytest-benchmark's fixture.

    The fixture can only time a function itself. So it is given a false clock, and a function that
    advances that clock by what the timer has measured.
    """
    seconds = [0.0]
    benchmark._timer = lambda: sum(seconds)  # The fixture has no public way to set its clock.
    benchmark.pedantic(lambda: seconds.append(timer()), rounds=rounds)


def _checked(x: Array) -> Array:
    x = x if has_adapter(x) else to_host(x)
    if 0 in x.shape:
        raise ValueError(f"x has shape {tuple(x.shape)}, so there is nothing to time")
    return x.detach() if hasattr(x, "detach") else x
