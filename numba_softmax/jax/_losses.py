"""The functions that give one number for each row of classes."""

import jax
from jax.typing import ArrayLike, DTypeLike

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
    reduction: str = "mean",
    z_loss: ArrayLike = 0.0,
    where: ArrayLike | None = None,
    softcap: ArrayLike | None = None,
    temperature: ArrayLike | None = None,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """As `numba_softmax.cross_entropy`.

    >>> gradient = jax.grad(lambda x: nj.cross_entropy(x, np.arange(2)))(jax.numpy.zeros((2, 5)))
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
    """As `numba_softmax.entropy`.

    >>> gradient = jax.grad(lambda x: nj.entropy(x).sum())(jax.numpy.zeros((2, 5)))
    """
    on = JaxCaller(x, axis, dtype)
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    return on.run("entropy", options)[0]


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
    """As `numba_softmax.log_prob`.

    >>> gradient = jax.grad(lambda x: nj.log_prob(x, np.arange(2))[0])(jax.numpy.zeros((2, 5)))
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
    """As `numba_softmax.kl_divergence`.

    >>> gradient = jax.grad(lambda y: nj.kl_divergence(np.arange(5.0), y))(jax.numpy.zeros(5))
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
    """As `numba_softmax.js_divergence`.

    >>> gradient = jax.grad(lambda y: nj.js_divergence(np.arange(5.0), y))(jax.numpy.zeros(5))
    """
    on = JaxCaller(x, axis, dtype)
    options = on.logit_options(softcap=softcap, where=where, temperature=temperature)
    return steps.js_divergence(on, options, y, beta)
