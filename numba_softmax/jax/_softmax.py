"""softmax, log_softmax and logsumexp, of whole rows and of segments."""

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
    """As `numba_softmax.softmax`.

    >>> gradient = jax.grad(lambda x: nj.softmax(x)[0, 0])(jax.numpy.zeros((2, 5)))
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
    """As `numba_softmax.log_softmax`.

    >>> gradient = jax.grad(lambda x: nj.log_softmax(x)[0, 0])(jax.numpy.zeros((2, 5)))
    """
    on = JaxCaller(x, axis, dtype)
    options = on.logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    return on.run("log_softmax", options)[0]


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
    """As `numba_softmax.logsumexp`.

    >>> gradient = jax.grad(lambda x: nj.logsumexp(x).sum())(jax.numpy.zeros((2, 5)))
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
    """As `numba_softmax.segment_softmax`.

    >>> gradient = jax.grad(lambda x: nj.segment_softmax(x, [0, 2, 5])[0])(jax.numpy.zeros(5))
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
    """As `numba_softmax.segment_log_softmax`.

    >>> gradient = jax.grad(lambda x: nj.segment_log_softmax(x, [0, 2, 5])[0])(jax.numpy.zeros(5))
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
    """As `numba_softmax.segment_logsumexp`.

    >>> gradient = jax.grad(lambda x: nj.segment_logsumexp(x, [0, 2, 5])[0])(jax.numpy.zeros(5))
    """
    on = JaxCaller(x, axis, dtype)
    return steps.in_segments(
        on, "logsumexp", on.logit_options(where=where, temperature=temperature), offsets
    )
