"""The functions for JAX, on the GPU and the CPU. Install JAX yourself: the package does not.

They work under `jit`, `vmap` and `shard_map`, and have derivatives of any order, in forward and
reverse mode.

>>> import jax
>>> import jax.numpy as jnp
>>> import numba_softmax.jax as nj
>>> gradient = jax.jit(jax.grad(nj.logsumexp))(jnp.zeros(4))
>>> print(gradient)
[0.25 0.25 0.25 0.25]

They differ from the functions of `numba_softmax` in these ways:

- There is no `out`, `kernel`, `device` or `stream`. The kernels run inside the XLA program.
- They have derivatives with respect to the logits, `bias`, `sinks`, `b`, `temperature`, and targets
  that are probabilities.
- An option that is a real number may be a traced value, except the `beta` of `js_divergence`.
- Unless JAX's 64-bit mode is on, integer logits give float32 results, and indices are int32.

The manual's page :doc:`/docs/jax` has the rules for sharded arrays, and the limits.
"""

from ._losses import cross_entropy, entropy, js_divergence, kl_divergence, log_prob
from ._sample import sample, softmax_top_k
from ._softmax import (
    log_softmax,
    logsumexp,
    segment_log_softmax,
    segment_logsumexp,
    segment_softmax,
    softmax,
)

__all__ = [
    "cross_entropy",
    "entropy",
    "js_divergence",
    "kl_divergence",
    "log_prob",
    "log_softmax",
    "logsumexp",
    "sample",
    "segment_log_softmax",
    "segment_logsumexp",
    "segment_softmax",
    "softmax",
    "softmax_top_k",
]
