"""From logits to a token, or to the few most likely."""

import jax
from jax.typing import ArrayLike, DTypeLike

from .._selection import steps
from ._caller import JaxCaller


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
    """As `numba_softmax.sample`. Both results count as constants.

    >>> uniform = jax.random.uniform(jax.random.key(0), (4,))
    >>> tokens = nj.sample(jax.numpy.zeros((4, 1000)), uniform, temperature=0.8, top_p=0.9)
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
    """As `numba_softmax.softmax_top_k`. The values have derivatives, for fixed indices.

    >>> weights, experts = nj.softmax_top_k(jax.numpy.zeros((4, 10)), 2, renormalize=True)
    """
    on = JaxCaller(x, axis, dtype)
    options = on.logit_options(scale, softcap, bias, where, causal, temperature, sinks)
    return steps.softmax_top_k(on, options, k, renormalize, log)
