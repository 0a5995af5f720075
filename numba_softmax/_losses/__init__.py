"""An add-on: cross entropy, log-probability, entropy, and the KL and JS divergences.

These operations need no kernels of their own. The core's kernels and its CPU path run them, as they
run softmax. `api.py` has the public functions, `steps.py` the operations that each one calls, and
`cross_entropy.py`, `entropy.py` and `divergences.py` the maths. Importing this package registers
the operations.
"""

from math import inf

from .._operations.interface import Operation
from .._operations.registry import register
from . import cross_entropy, divergences, entropy

register(
    {
        "cross_entropy": Operation(("x",), cross_entropy.cross_entropy, padding=-inf),
        "entropy": Operation(("x",), entropy.entropy, padding=-inf, widens_halves=True),
        "soft_cross_entropy": Operation(
            ("x",),
            cross_entropy.soft_cross_entropy,
            padding=-inf,
            argument_names={"probabilities": "targets (probabilities)"},
        ),
        "at_targets": Operation(("x",), cross_entropy.at_targets, padding=-inf, widens_halves=True),
        "cross_entropy_and_gradient": Operation(
            ("x",),
            cross_entropy.cross_entropy_and_gradient,
            padding=-inf,
            gives_gradient=True,
            argument_names={"probabilities": "targets (probabilities)"},
        ),
        "log_prob": Operation(
            ("x",),
            entropy.log_prob,
            padding=-inf,
            widens_halves=True,
            argument_names={"targets": "indices"},
        ),
        "kl_divergence": Operation(
            ("x",), divergences.kl_divergence, padding=-inf, widens_halves=True
        ),
        "js_divergence": Operation(
            ("x",), divergences.js_divergence, padding=-inf, widens_halves=True
        ),
        "cross_entropy_backward": Operation(
            ("x",), cross_entropy.cross_entropy_backward, padding=-inf
        ),
        "soft_cross_entropy_backward": Operation(
            ("x",), cross_entropy.soft_cross_entropy_backward, padding=-inf
        ),
        "log_prob_backward": Operation(("x",), entropy.log_prob_backward, padding=-inf),
        "kl_gradient_in_x": Operation(("x",), divergences.kl_gradient_in_x, padding=-inf),
        "kl_gradient_in_y": Operation(("x",), divergences.kl_gradient_in_y, padding=-inf),
        "js_gradient_in_x": Operation(("x",), divergences.js_gradient_in_x, padding=-inf),
        "js_gradient_in_y": Operation(("x",), divergences.js_gradient_in_y, padding=-inf),
    }
)
