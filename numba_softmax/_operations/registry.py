"""Every operation, by name."""

from math import inf

from . import (
    divergences,
    entropy,
    log_prob,
    logarithms,
    loss,
    loss_and_gradient,
    soft_loss,
    softmax,
    sums,
)
from .interface import Operation
from .selection import filters, sample, top_k

OPERATIONS = {
    "softmax": Operation(("x",), softmax.softmax, padding=-inf),
    "log_softmax": Operation(("x",), logarithms.log_softmax, padding=-inf),
    "logsumexp": Operation(("x",), logarithms.logsumexp, padding=-inf),
    "cross_entropy": Operation(("x",), loss.cross_entropy, padding=-inf),
    "entropy": Operation(("x",), entropy.entropy, padding=-inf, widens_halves=True),
    "soft_cross_entropy": Operation(
        ("x",),
        soft_loss.soft_cross_entropy,
        padding=-inf,
        argument_names={"probabilities": "targets (probabilities)"},
    ),
    "at_targets": Operation(("x",), loss_and_gradient.at_targets, -inf, widens_halves=True),
    "cross_entropy_and_gradient": Operation(
        ("x",),
        loss_and_gradient.cross_entropy_and_gradient,
        padding=-inf,
        gives_gradient=True,
        argument_names={"probabilities": "targets (probabilities)"},
    ),
    "log_prob": Operation(
        ("x",),
        log_prob.log_prob,
        padding=-inf,
        widens_halves=True,
        argument_names={"targets": "indices"},
    ),
    "kl_divergence": Operation(("x",), divergences.kl_divergence, padding=-inf, widens_halves=True),
    "js_divergence": Operation(("x",), divergences.js_divergence, padding=-inf, widens_halves=True),
    "threshold": Operation(("x",), filters.threshold, padding=-inf, widens_halves=True),
    "sample": Operation(("x",), sample.sample, -inf, widens_halves=True, gives_indices=True),
    "drawn_log_prob": Operation(
        ("x",), sample.drawn_log_prob, -inf, widens_halves=True, gives_indices=True
    ),
    "softmax_top_k": Operation(("x",), top_k.softmax_top_k, padding=-inf),
    "sum": Operation(("x",), sums.row_sum, padding=0.0),
    "mean": Operation(("x", "target_weight"), sums.weighted_mean, padding=0.0),
    "times_upstream": Operation(("x",), sums.times_upstream, padding=0.0),
    "softmax_backward": Operation(("dy", "y"), sums.softmax_backward, padding=0.0),
    "log_softmax_backward": Operation(("dy", "y"), sums.log_softmax_backward, padding=0.0),
    "logsumexp_backward": Operation(("x",), softmax.logsumexp_backward, padding=-inf),
    "logsumexp_bias_gradient": Operation(("x",), softmax.logsumexp_bias_gradient, padding=-inf),
    "cross_entropy_backward": Operation(("x",), loss.cross_entropy_backward, padding=-inf),
    "soft_cross_entropy_backward": Operation(
        ("x",), soft_loss.soft_cross_entropy_backward, padding=-inf
    ),
    "log_prob_backward": Operation(("x",), log_prob.log_prob_backward, padding=-inf),
    "kl_gradient_in_x": Operation(("x",), divergences.kl_gradient_in_x, padding=-inf),
    "kl_gradient_in_y": Operation(("x",), divergences.kl_gradient_in_y, padding=-inf),
    "js_gradient_in_x": Operation(("x",), divergences.js_gradient_in_x, padding=-inf),
    "js_gradient_in_y": Operation(("x",), divergences.js_gradient_in_y, padding=-inf),
}
# The entries above, without any that a program adds or replaces later.
BUILT_IN = dict(OPERATIONS)
