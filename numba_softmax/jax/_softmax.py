"""softmax, log_softmax and logsumexp, of whole rows and of segments."""

from __future__ import annotations

from typing import Literal, TypedDict, Unpack, overload

import jax
from jax.typing import ArrayLike, DTypeLike

from .._problem import functions
from .._problem.functions import Groups
from .._problem.request import Axis
from .._ragged import steps
from ._caller import JaxCaller


def softmax(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    dtype: DTypeLike | None = None,
    scale: ArrayLike | None = None,
    softcap: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    where: ArrayLike | None = None,
    causal: bool = False,
    temperature: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
    batch_invariant: bool = False,
) -> jax.Array:
    """Return the softmax along `axis`, like `numba_softmax.softmax`.

    It has no filters, and no `alpha` or `beta`.

    Parameters
    ----------
    x : array_like
        The logits.
    axis, dtype, scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
        As in `numba_softmax.softmax`.

    Returns
    -------
    jax.Array
        The probabilities, in the shape of `x`.

    Examples
    --------
    >>> print(jax.grad(lambda x: nj.softmax(x)[0])(jnp.zeros(2)))
    [ 0.25 -0.25]
    """
    on = JaxCaller(x, axis, dtype)
    options = on.logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    return on.run("softmax", options)[0]


def log_softmax(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    dtype: DTypeLike | None = None,
    scale: ArrayLike | None = None,
    softcap: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    where: ArrayLike | None = None,
    causal: bool = False,
    temperature: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
    batch_invariant: bool = False,
) -> jax.Array:
    """Return the log-softmax along `axis`, like `numba_softmax.log_softmax`.

    It has no filters.

    Parameters
    ----------
    x : array_like
        The logits.
    axis, dtype, scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
        As in `numba_softmax.log_softmax`.

    Returns
    -------
    jax.Array
        The log-probabilities, in the shape of `x`.

    Examples
    --------
    >>> print(jax.grad(lambda x: nj.log_softmax(x)[0])(jnp.zeros(2)))
    [ 0.5 -0.5]
    """
    on = JaxCaller(x, axis, dtype)
    options = on.logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    return on.run("log_softmax", options)[0]


class _LogSumExpOptions(TypedDict, total=False):
    """The other keywords of `logsumexp`, for the overloads that type its result."""

    b: ArrayLike | None
    keepdims: bool
    dtype: DTypeLike | None
    scale: ArrayLike | None
    softcap: ArrayLike | None
    bias: ArrayLike | None
    where: ArrayLike | None
    causal: bool
    temperature: ArrayLike | None
    sinks: ArrayLike | None
    batch_invariant: bool


@overload
def logsumexp(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    return_sign: Literal[False] = False,
    **options: Unpack[_LogSumExpOptions],
) -> jax.Array: ...
@overload
def logsumexp(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    return_sign: Literal[True],
    **options: Unpack[_LogSumExpOptions],
) -> tuple[jax.Array, jax.Array]: ...
@overload
def logsumexp(
    x: ArrayLike, axis: Axis = -1, *, return_sign: bool, **options: Unpack[_LogSumExpOptions]
) -> jax.Array | tuple[jax.Array, jax.Array]: ...
def logsumexp(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    dtype: DTypeLike | None = None,
    scale: ArrayLike | None = None,
    softcap: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    where: ArrayLike | None = None,
    causal: bool = False,
    temperature: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
    batch_invariant: bool = False,
) -> jax.Array | tuple[jax.Array, jax.Array]:
    """Return `log(sum(exp(x)))` along `axis`, like `numba_softmax.logsumexp`.

    Parameters
    ----------
    x : array_like
        The logits.
    axis, b, keepdims, return_sign, dtype, scale, softcap, bias, where, causal, temperature
        As in `numba_softmax.logsumexp`.
    sinks, batch_invariant
        As in `numba_softmax.logsumexp`.

    Returns
    -------
    result : jax.Array
        One number for each row.
    sign : jax.Array
        The sign of each sum. It is returned only with `return_sign`.

    Examples
    --------
    >>> print(jax.grad(nj.logsumexp)(jnp.zeros(2)))
    [0.5 0.5]
    """
    on = JaxCaller(x, axis, dtype)
    options = on.logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    return functions.logsumexp(on, options, b, keepdims, return_sign)


def segment_softmax(
    x: ArrayLike,
    offsets: ArrayLike | Groups,
    axis: int = 0,
    *,
    temperature: ArrayLike | None = None,
    where: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Return the softmax of each group, like `numba_softmax.segment_softmax`.

    Parameters
    ----------
    x : array_like
        The logits.
    offsets : array_like of int, or the result of `numba_softmax.groups_of`
        Where each group starts, followed by the length of `axis`.
    axis, temperature, where, dtype
        As in `numba_softmax.segment_softmax`.

    Returns
    -------
    jax.Array
        The probabilities, in the shape of `x`.

    Examples
    --------
    >>> print(jax.grad(lambda x: nj.segment_softmax(x, [0, 2, 3])[0])(jnp.zeros(3)))
    [ 0.25 -0.25  0.  ]
    """
    on = JaxCaller(x, axis, dtype)
    return steps.in_segments(
        on, "softmax", on.logit_options(where=where, temperature=temperature), offsets
    )


def segment_log_softmax(
    x: ArrayLike,
    offsets: ArrayLike | Groups,
    axis: int = 0,
    *,
    temperature: ArrayLike | None = None,
    where: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Return the log-softmax of each group, like `numba_softmax.segment_log_softmax`.

    Parameters
    ----------
    x : array_like
        The logits.
    offsets : array_like of int, or the result of `numba_softmax.groups_of`
        Where each group starts, followed by the length of `axis`.
    axis, temperature, where, dtype
        As in `numba_softmax.segment_log_softmax`.

    Returns
    -------
    jax.Array
        The log-probabilities, in the shape of `x`.

    Examples
    --------
    >>> print(jax.grad(lambda x: nj.segment_log_softmax(x, [0, 2, 3])[0])(jnp.zeros(3)))
    [ 0.5 -0.5  0. ]
    """
    on = JaxCaller(x, axis, dtype)
    return steps.in_segments(
        on, "log_softmax", on.logit_options(where=where, temperature=temperature), offsets
    )


def segment_logsumexp(
    x: ArrayLike,
    offsets: ArrayLike | Groups,
    axis: int = 0,
    *,
    temperature: ArrayLike | None = None,
    where: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Return the logsumexp of each group, like `numba_softmax.segment_logsumexp`.

    Parameters
    ----------
    x : array_like
        The logits.
    offsets : array_like of int, or the result of `numba_softmax.groups_of`
        Where each group starts, followed by the length of `axis`.
    axis, temperature, where, dtype
        As in `numba_softmax.segment_logsumexp`.

    Returns
    -------
    jax.Array
        One number for each group, along `axis`.

    Examples
    --------
    >>> print(jax.grad(lambda x: nj.segment_logsumexp(x, [0, 2, 3])[0])(jnp.zeros(3)))
    [0.5 0.5 0. ]
    """
    on = JaxCaller(x, axis, dtype)
    return steps.in_segments(
        on, "logsumexp", on.logit_options(where=where, temperature=temperature), offsets
    )
