"""The functions for JAX, under `jit`, `grad` and `vmap`, on the GPU and the CPU.

The arguments are those of `numba_softmax`'s functions. `scale`, `softcap`, `label_smoothing` and
`z_loss` may also be traced. `x`, `bias`, `sinks`, `temperature`, `b` and probabilities as targets
get gradients.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from .._arrays.adapters import holds_floats
from .._problem.option_values import check_no_ignore_index, check_one_axis, check_reduction
from .._problem.request import Axis
from .._problem.scalars import flag
from ._arguments import call, checked_array, logit_options, target_options

__all__ = ["cross_entropy", "entropy", "log_prob", "log_softmax", "logsumexp", "softmax"]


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
    options = logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    return call("softmax", x, axis, dtype, options)[0]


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
    options = logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    return call("log_softmax", x, axis, dtype, options)[0]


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
    options = logit_options(
        scale, softcap, bias, where, causal, temperature, sinks, batch_invariant
    )
    options["b"] = b
    row_outputs = ("sign",) if return_sign else ()
    outputs = call(
        "logsumexp", x, axis, dtype, options, keepdims=bool(keepdims), row_outputs=row_outputs
    )
    return (outputs[0], outputs[1]) if return_sign else outputs[0]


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
    check_reduction(reduction)
    check_one_axis(axis)
    options = logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    is_soft = holds_floats("targets", targets)
    if is_soft:
        check_no_ignore_index(ignore_index)
        options["probabilities"] = checked_array("probabilities", targets)
    else:
        options |= target_options("targets", targets, ignore_index)
    options["weight"] = None if weight is None else checked_array("weight", weight)
    for name, value in {"label_smoothing": label_smoothing, "z_loss": z_loss}.items():
        if isinstance(value, jax.Array) or value != 0:
            options[name] = value
    name = "soft_cross_entropy" if is_soft else "cross_entropy"
    return call(name, x, axis, dtype, options, reduction=reduction)[0]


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
    options = logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    return call("entropy", x, axis, dtype, options)[0]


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
    check_one_axis(axis)
    options = logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    options |= target_options("indices", indices, ignore_index)
    if not flag("return_entropy", return_entropy):
        return call("log_prob", x, axis, dtype, options)[0]

    log_p, row_entropy = call("log_prob", x, axis, dtype, options, row_outputs=("entropy",))
    if batch_invariant:
        # The entropy's sums round differently from those of `log_softmax`. So the value comes from
        # a second call, while the gradient still comes from the first. Subtracting 0 keeps every
        # bit, even of -0, but at -inf the difference would be NaN.
        constant = jax.lax.stop_gradient
        value = constant(call("log_prob", x, axis, dtype, options)[0])
        log_p = jnp.where(jnp.isfinite(log_p), value - (constant(log_p) - log_p), log_p)
    return log_p, row_entropy
