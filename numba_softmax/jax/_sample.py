"""From logits to a token, or to the few most likely."""

from __future__ import annotations

from typing import Literal, TypedDict, Unpack, overload

import jax
from jax.typing import ArrayLike, DTypeLike

from .._selection import steps
from ._caller import JaxCaller


class _SampleOptions(TypedDict, total=False):
    """The other keywords of `sample`, for the overloads that type its result."""

    temperature: ArrayLike | None
    top_k: ArrayLike | None
    top_p: ArrayLike | None
    min_p: ArrayLike | None
    softcap: ArrayLike | None
    bias: ArrayLike | None
    where: ArrayLike | None
    batch_invariant: bool
    dtype: DTypeLike | None


@overload
def sample(
    x: ArrayLike,
    uniform: ArrayLike,
    axis: int = -1,
    *,
    return_log_prob: Literal[False] = False,
    **options: Unpack[_SampleOptions],
) -> jax.Array: ...
@overload
def sample(
    x: ArrayLike,
    uniform: ArrayLike,
    axis: int = -1,
    *,
    return_log_prob: Literal[True],
    **options: Unpack[_SampleOptions],
) -> tuple[jax.Array, jax.Array]: ...
@overload
def sample(
    x: ArrayLike,
    uniform: ArrayLike,
    axis: int = -1,
    *,
    return_log_prob: bool,
    **options: Unpack[_SampleOptions],
) -> jax.Array | tuple[jax.Array, jax.Array]: ...
def sample(
    x: ArrayLike,
    uniform: ArrayLike,
    axis: int = -1,
    *,
    temperature: ArrayLike | None = None,
    top_k: ArrayLike | None = None,
    top_p: ArrayLike | None = None,
    min_p: ArrayLike | None = None,
    softcap: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    where: ArrayLike | None = None,
    return_log_prob: bool = False,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
) -> jax.Array | tuple[jax.Array, jax.Array]:
    """Draw one index from each row's softmax, like `numba_softmax.sample`.

    Differentiation treats both results as constants.

    Parameters
    ----------
    x : array_like
        The logits.
    uniform : array_like
        One random number in `[0, 1)` for each row, such as `jax.random.uniform` gives.
    axis, temperature, top_k, top_p, min_p, softcap, bias, where, return_log_prob
        As in `numba_softmax.sample`.
    batch_invariant, dtype
        As in `numba_softmax.sample`.

    Returns
    -------
    indices : jax.Array
        The indices, in the shape of `x` without `axis`.
    log_prob : jax.Array
        Their log-probabilities. They are returned only with `return_log_prob`.

    Examples
    --------
    >>> uniform = jax.random.uniform(jax.random.key(0), (4,))
    >>> nj.sample(jnp.zeros((4, 1000)), uniform, temperature=0.8, top_p=0.9).shape
    (4,)
    """
    on = JaxCaller(x, axis, dtype)
    options = on.logit_options(
        softcap=softcap, bias=bias, where=where, batch_invariant=batch_invariant
    )
    filters = on.options(top_k=top_k, top_p=top_p, min_p=min_p)
    return steps.sample(on, options, filters, uniform, temperature, return_log_prob)


def softmax_top_k(
    x: ArrayLike,
    k: int,
    axis: int = -1,
    *,
    renormalize: bool = False,
    log: bool = False,
    scale: ArrayLike | None = None,
    softcap: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    where: ArrayLike | None = None,
    causal: bool = False,
    temperature: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Return each row's `k` largest probabilities and indices, like `numba_softmax.softmax_top_k`.

    Parameters
    ----------
    x : array_like
        The logits.
    k, axis, renormalize, log, scale, softcap, bias, where, causal, temperature, sinks, dtype
        As in `numba_softmax.softmax_top_k`.

    Returns
    -------
    values : jax.Array
        The probabilities, largest first. Their derivatives treat the choice of indices as fixed.
    indices : jax.Array
        Their indices.

    Examples
    --------
    >>> weights, experts = nj.softmax_top_k(jnp.array([1.0, 5.0, 0.0, 5.0]), 2, renormalize=True)
    >>> print(weights, experts)
    [0.5 0.5] [1 3]
    """
    on = JaxCaller(x, axis, dtype)
    options = on.logit_options(scale, softcap, bias, where, causal, temperature, sinks)
    return steps.softmax_top_k(on, options, k, renormalize, log)
