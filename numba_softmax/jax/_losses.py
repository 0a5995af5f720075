"""The functions that give one number for each row of classes."""

from __future__ import annotations

from typing import Literal, TypedDict, Unpack, overload

import jax
from jax.typing import ArrayLike, DTypeLike

from .._api.types import Reduction
from .._losses import steps
from .._problem.request import Axis
from ._caller import JaxCaller


def cross_entropy(
    x: ArrayLike,
    targets: ArrayLike,
    axis: int = -1,
    *,
    weight: ArrayLike | None = None,
    ignore_index: int = -100,
    label_smoothing: ArrayLike = 0.0,
    reduction: Reduction = "mean",
    z_loss: ArrayLike = 0.0,
    where: ArrayLike | None = None,
    softcap: ArrayLike | None = None,
    temperature: ArrayLike | None = None,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Return the cross-entropy loss, like `numba_softmax.cross_entropy`.

    Parameters
    ----------
    x : array_like
        The logits.
    targets : array_like
        Each row's class, as integers in the shape of `x` without `axis`. Or each row's
        probabilities for all the classes, as floats in the shape of `x`.
    axis, weight, ignore_index, label_smoothing, reduction, z_loss, where, softcap, temperature
        As in `numba_softmax.cross_entropy`.
    batch_invariant, dtype
        As in `numba_softmax.cross_entropy`.

    Returns
    -------
    jax.Array
        The loss.

    Examples
    --------
    >>> print(jax.grad(nj.cross_entropy)(jnp.zeros((1, 2)), jnp.array([0])))
    [[-0.5  0.5]]
    """
    on = JaxCaller(x, axis, dtype)
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    return steps.cross_entropy(
        on, options, targets, weight, ignore_index, label_smoothing, z_loss, reduction=reduction
    )


def entropy(
    x: ArrayLike,
    axis: Axis = -1,
    *,
    softcap: ArrayLike | None = None,
    temperature: ArrayLike | None = None,
    where: ArrayLike | None = None,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Return the entropy of each row's softmax, like `numba_softmax.entropy`.

    Parameters
    ----------
    x : array_like
        The logits.
    axis, softcap, temperature, where, batch_invariant, dtype
        As in `numba_softmax.entropy`.

    Returns
    -------
    jax.Array
        The entropy in nats, in the shape of `x` without `axis`.

    Examples
    --------
    >>> entropy, gradient = jax.value_and_grad(nj.entropy)(jnp.zeros(2))
    >>> print(f"{entropy:.3f}")
    0.693
    """
    on = JaxCaller(x, axis, dtype)
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    return on.run("entropy", options)[0]


class _LogProbOptions(TypedDict, total=False):
    """The other keywords of `log_prob`, for the overloads that type its result."""

    ignore_index: int
    softcap: ArrayLike | None
    temperature: ArrayLike | None
    where: ArrayLike | None
    batch_invariant: bool
    dtype: DTypeLike | None


@overload
def log_prob(
    x: ArrayLike,
    indices: ArrayLike,
    axis: int = -1,
    *,
    return_entropy: Literal[False] = False,
    **options: Unpack[_LogProbOptions],
) -> jax.Array: ...
@overload
def log_prob(
    x: ArrayLike,
    indices: ArrayLike,
    axis: int = -1,
    *,
    return_entropy: Literal[True],
    **options: Unpack[_LogProbOptions],
) -> tuple[jax.Array, jax.Array]: ...
@overload
def log_prob(
    x: ArrayLike,
    indices: ArrayLike,
    axis: int = -1,
    *,
    return_entropy: bool,
    **options: Unpack[_LogProbOptions],
) -> jax.Array | tuple[jax.Array, jax.Array]: ...
def log_prob(
    x: ArrayLike,
    indices: ArrayLike,
    axis: int = -1,
    *,
    ignore_index: int = -100,
    return_entropy: bool = False,
    softcap: ArrayLike | None = None,
    temperature: ArrayLike | None = None,
    where: ArrayLike | None = None,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
) -> jax.Array | tuple[jax.Array, jax.Array]:
    """Return the log-probability of one element of each row, like `numba_softmax.log_prob`.

    Parameters
    ----------
    x : array_like
        The logits.
    indices : array_like of int
        The class to look up in each row, in the shape of `x` without `axis`.
    axis, ignore_index, return_entropy, softcap, temperature, where, batch_invariant, dtype
        As in `numba_softmax.log_prob`.

    Returns
    -------
    log_prob : jax.Array
        The log-probabilities, in the shape of `indices`.
    entropy : jax.Array
        The entropies, in the same shape. They are returned only with `return_entropy`.

    Examples
    --------
    >>> print(jax.grad(nj.log_prob)(jnp.zeros(2), 0))
    [ 0.5 -0.5]
    """
    on = JaxCaller(x, axis, dtype)
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    return steps.log_prob(on, options, indices, ignore_index, return_entropy)


def kl_divergence(
    x: ArrayLike,
    y: ArrayLike,
    axis: Axis = -1,
    *,
    softcap: ArrayLike | None = None,
    temperature: ArrayLike | None = None,
    where: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Return `KL(softmax(x) || softmax(y))` for each row, like `numba_softmax.kl_divergence`.

    Parameters
    ----------
    x, y : array_like
        The two sets of logits, in the same shape. Both have derivatives.
    axis, softcap, temperature, where, dtype
        As in `numba_softmax.kl_divergence`.

    Returns
    -------
    jax.Array
        The divergence in nats, in the shape of `x` without `axis`.

    Examples
    --------
    >>> teacher, student = jnp.arange(5.0), jnp.zeros(5)
    >>> gradient = jax.grad(nj.kl_divergence, argnums=1)(teacher, student)
    """
    on = JaxCaller(x, axis, dtype)
    options = on.logit_options(softcap=softcap, where=where, temperature=temperature)
    return steps.kl_divergence(on, options, y)


def js_divergence(
    x: ArrayLike,
    y: ArrayLike,
    axis: Axis = -1,
    *,
    beta: float = 0.5,
    softcap: ArrayLike | None = None,
    temperature: ArrayLike | None = None,
    where: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Return the Jensen-Shannon divergence for each row, like `numba_softmax.js_divergence`.

    Parameters
    ----------
    x, y : array_like
        The two sets of logits, in the same shape. Both have derivatives.
    beta : float, default 0.5
        The share of `softmax(x)` in the mixture, strictly between 0 and 1. It cannot be traced.
    axis, softcap, temperature, where, dtype
        As in `numba_softmax.js_divergence`.

    Returns
    -------
    jax.Array
        The divergence in nats, in the shape of `x` without `axis`.

    Examples
    --------
    >>> teacher, student = jnp.arange(5.0), jnp.zeros(5)
    >>> gradient = jax.grad(nj.js_divergence, argnums=1)(teacher, student)
    """
    on = JaxCaller(x, axis, dtype)
    options = on.logit_options(softcap=softcap, where=where, temperature=temperature)
    return steps.js_divergence(on, options, y, beta)
