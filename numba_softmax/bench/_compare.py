"""The three ways to time: several functions, a call's plans, and one function under pytest."""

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
    """Time each `f(x)`, and check its result against the first entry's.

    On a GPU it is device time, in a CUDA graph. For that, a Numba kernel must be launched on
    `x.stream`; one that cannot be captured is timed by the clock, and its line says so. One that
    raises or differs is marked, and is never `best`. The functions get copies of `x`.

    The result's `wrong` has the names of those that differ or raise. Another library's function
    from `peers` may raise without being counted, since many refuse some shapes.

    A function may return several arrays, in tuples, lists, dicts, dataclasses or JAX's pytrees.
    Each is waited for and checked.

    >>> from numba_softmax import bench
    >>> x = np.zeros((64, 1000), np.float32)
    >>> print(bench.compare(bench.peers(x), x))  # doctest: +SKIP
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
    """Time a call's plan and its alternatives, on the GPU that `x` is on.

    Nothing is stored, and no later call changes: pass `kernel=timings.best` to the same call.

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
    # Operands as large as `x` rotate with it.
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
        # A plan that left part of `out` unwritten must not pass on the last one's results.
        spoil = partial(rig.spoil, sets[0][len(inputs) :])
        return contest(rig, calls, sets, inputs=len(inputs), before_check=spoil)


def record(benchmark: Any, f: Callable[..., Any], x: Array, *args: Any, **keywords: Any) -> Any:
    """Time `f(x, *args, **keywords)` as `compare` does, into pytest-benchmark's fixture.

    Return the result of one call. `f` gets copies of `x`, and the timed calls also get copies of
    any other array of the same library and shape, so that none of them stays in a cache.
    In the simulator `f` is called once, and a warning says that nothing was timed.

    >>> def test_speed(benchmark):
    ...     bench.record(benchmark, ns.softmax, np.zeros((64, 1000), np.float32), axis=0)
    """
    if not callable(f):
        raise TypeError(f"f must be a function; got {type(f).__name__}")
    given, x = x, _checked(x)
    # By the `id` of the argument, so that an array that is passed twice, as in `out=x`, stays one.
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
    """Give the fixture a timer's seconds, through a clock that moves only by those."""
    seconds = [0.0]
    benchmark._timer = lambda: sum(seconds)  # The fixture has no public way to set its clock.
    benchmark.pedantic(lambda: seconds.append(timer()), rounds=rounds)


def _checked(x: Array) -> Array:
    x = x if has_adapter(x) else to_host(x)
    if 0 in x.shape:
        raise ValueError(f"x has shape {tuple(x.shape)}, so there is nothing to time")
    return x.detach() if hasattr(x, "detach") else x
