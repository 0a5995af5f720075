"""From a call of a public function to the formulas that say what it should give."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._api.explain import check_function
from .._arrays.download import to_host
from .._problem.functions import Groups
from .._support.dtypes import Array
from . import _formulas as formulas
from . import _selection as selection
from ._compare import Expected
from ._formulas import Exact

# The arguments that say how a call runs, and not what it computes.
_OF_THE_RUN = ("dtype", "out", "kernel", "device", "stream", "batch_invariant")
# With any of these options, a kernel computes its logits, and so rounds them.
_ROUNDED_OPTIONS = {"scale", "softcap", "bias", "sinks"}
_WEIGHTLESS_GAP = 750  # A logit this far below the maximum has a probability of 0 even in float64.


@np.errstate(all="ignore")
def reference(function: Callable[..., Any], *arrays: Array, **arguments: Any) -> Any:
    """Return what a call should give, computed by plain NumPy in float64 or wider.

    It shares no arithmetic with the kernels, so it is an independent check of them.

    Parameters
    ----------
    function : callable
        Any function of `numba_softmax` that has a `kernel` argument, such as `ns.softmax`.
    *arrays, **arguments
        The call's arguments, as in `function(*arrays, **arguments)`. Arrays may be of any library,
        on any device. Arguments that only say how to run the call, such as `kernel`, are ignored.

    Returns
    -------
    ndarray, or tuple of two
        The expected result, to pass to `assert_close`. It is a pair if `function` returns a pair.

    Examples
    --------
    >>> x, visible = np.float32([0, 0, 9]), [True, True, False]
    >>> expected = testing.reference(ns.softmax, x, where=visible)
    >>> expected.astype(float)
    array([0.5, 0.5, 0. ])
    >>> testing.assert_close(ns.softmax(x, where=visible), expected)
    """
    check_function(function)
    signature = inspect.signature(function)
    given = {
        name: value
        for name, value in signature.bind(*arrays, **arguments).arguments.items()
        if value is not signature.parameters[name].default and value is not np.False_
    }
    given = {name: _on_host(name, value) for name, value in given.items()}
    options = {name: value for name, value in given.items() if name not in _OF_THE_RUN}
    _hide_masked(options)
    results = _results(function.__name__, options.copy(), given.get("out"))
    slack = _rounding_of_logits(function.__name__, options)
    is_float64 = any(options[name].dtype == np.float64 for name in ("x", "y") if name in options)
    gives_probabilities = function.__name__ in ("softmax", "softmax_top_k") and "log" not in options
    is_relative = (
        gives_probabilities,
        function.__name__.endswith("gradient") or gives_probabilities,
    )
    expected = [
        Expected.of(
            each.result,
            each.terms,
            _for_each(slack, each.result) * (each.terms if is_relative[k] else 1),
            is_float64,
        )
        for k, each in enumerate(results)
    ]
    return expected[0] if len(expected) == 1 else tuple(expected)


def _on_host(name: str, value: Any) -> Any:
    if name == "axis" and isinstance(value, list):
        return tuple(value)
    if isinstance(value, Groups):
        return Groups(*(each if each is None else to_host(each, name) for each in value))
    is_array = name in ("x", "y", "dy") or isinstance(value, list) or hasattr(value, "shape")
    return to_host(value, name) if is_array and name not in ("axis", "dtype") else value


def _hide_masked(options: dict[str, Any]) -> None:
    """Turn the masks of `np.ma` arguments into the option `where`, or into `-inf` for `sinks`."""
    for name in ("x", "y", "where", "bias", "b"):
        if (
            "dy" not in options
            and "offsets" not in options
            and np.ma.isMaskedArray(array := options.get(name))
        ):
            options[name] = np.ma.getdata(array)
            options["where"] = options.get("where", True) & ~np.ma.getmaskarray(array)
    if "sinks" in options:
        options["sinks"] = np.ma.filled(options["sinks"], -np.inf)


def _results(name: str, options: dict[str, Any], out: Any) -> tuple[Exact, ...]:
    if name.startswith("segment_"):
        formula = getattr(formulas, name.removeprefix("segment_"))
        formula = partial(formula, keepdims=True) if name == "segment_logsumexp" else formula
        return (formulas.in_segments(formula, **options, per_element=name != "segment_logsumexp"),)
    if name == "cross_entropy_and_gradient":
        return formulas.cross_entropy(**options), formulas.cross_entropy_gradient(**options)
    if name == "sample":
        count = 2 if options.pop("return_log_prob", False) else 1
        return selection.sample(**options)[:count]
    if name == "softmax_top_k":
        return selection.softmax_top_k(**options)
    if options.pop("return_sign", False):
        return formulas.signed_logsumexp(**options)
    if options.pop("return_entropy", False):
        log_prob = formulas.log_prob(**options)
        indices = options.pop("indices")
        counts = (indices != options.pop("ignore_index", -100)) & ~np.ma.getmaskarray(indices)
        return log_prob, Exact(*(np.where(counts, each, 0) for each in formulas.entropy(**options)))
    if name not in ("softmax", "log_softmax"):
        return (getattr(formulas, name)(**options),)

    alpha, beta = options.pop("alpha", 1), options.pop("beta", 0)
    if options.keys() & selection.FILTERS:
        log_p = selection.filtered_log_softmax(**options)
    else:
        log_p = formulas.log_softmax(**options).result
    result = alpha * np.exp(log_p) if name == "softmax" else log_p
    before = beta * formulas.extended(out) if beta else 0
    return (Exact(result + before, np.maximum(abs(result), abs(before))),)


def _rounding_of_logits(name: str, options: dict[str, Any]) -> Any:
    """Return how far each row's logits may be off, in units of the working type's epsilon."""
    # A divergence is a difference of logarithms, each as large as the logits.
    if name.endswith("divergence"):
        return 8 * np.maximum(_largest_logit("x", options), _largest_logit("y", options))
    is_rounded = "x" in options and _ROUNDED_OPTIONS & options.keys()
    return 4 * _largest_logit("x", options) if is_rounded else 0


def _largest_logit(side: str, options: dict[str, Any]) -> Any:
    """Return the largest absolute value among each row's logits.

    A logit whose probability is 0 does not count, so that a mask of -1e9 does not widen the bounds.
    """
    z = formulas.logits_among(options[side], options)
    sinks = formulas.extended(options.get("sinks", -np.inf))
    along: dict[str, Any] = {"axis": options.get("axis", -1) if z.ndim else None, "keepdims": True}
    floor = np.maximum(z.max(**along, initial=-np.inf), sinks) - _WEIGHTLESS_GAP
    of_logits, of_sinks = (np.where(np.isfinite(v) & (v >= floor), abs(v), 0) for v in (z, sinks))
    return np.maximum(of_logits.max(**along, initial=0), of_sinks)


def _for_each(of_rows: Any, result: Any) -> Any:
    """Reshape one number for each row to broadcast against `result`, which may lack some axes."""
    if np.ndim(of_rows) in (0, np.ndim(result)):
        return of_rows
    return (
        of_rows.reshape(result.shape) if of_rows.size == np.size(result) else of_rows.max(initial=0)
    )
