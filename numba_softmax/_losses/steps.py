"""What the losses do with their arguments, written once for NumPy, PyTorch and JAX.

Each function here takes the library's `Caller`, and the options that make its logits. It adds
options of its own, and runs one operation or several. `torch.compile` traces this file.
"""

from typing import Any

import numpy as np

from .._options.ranges import flag, number
from .._options.table import Options, acting_as, check_type
from .._problem.caller import Caller
from .._support.dtypes import Array
from .divergences import NORMALISERS


def cross_entropy(
    on: Caller, options: Options, targets: Array, *settings: Any, reduction: str
) -> Array:
    """`settings` are the other arguments of `loss_step`, in its order."""
    operation, options = loss_step(on, options, targets, *settings, reduction=reduction)
    return on.run(operation, options, reduction=reduction)[0]


def loss_step(
    on: Caller,
    options: Options,
    targets: Array,
    weight: Array | None,
    ignore_index: int,
    label_smoothing: float,
    z_loss: float,
    *,
    reduction: str,
) -> tuple[str, Options]:
    """Return the name and the options of the operation, for index or probability targets."""
    if not (isinstance(reduction, str) and reduction in ("mean", "sum", "none")):
        raise ValueError(f'reduction must be "mean", "sum" or "none"; got {reduction!r}')
    on.check_one_axis()
    is_soft = on.holds_floats("targets", targets)
    if not is_soft:
        labels = target_options(on, "targets", targets, ignore_index)
    elif on.value("ignore_index", ignore_index) < 0:  # As in PyTorch, a negative one is unused.
        labels = {"probabilities": on.value("probabilities", targets)}
    else:
        raise ValueError(f"ignore_index is {ignore_index}, but the targets are probabilities")
    labels |= on.options(weight=weight, label_smoothing=label_smoothing, z_loss=z_loss)
    return "soft_cross_entropy" if is_soft else "cross_entropy", options | labels


def gradient_options(on: Caller, options: Options, x: Array, is_mean: bool) -> Options:
    """Run the first step of `cross_entropy_and_gradient`, and return the options of the second.

    The first step, `at_targets`, reads the logit and the weight at each row's target, and adds up
    the divisor of a mean.
    """
    row_outputs = ("logit_at_target", "weight_at_target") if "targets" in options else ()
    added: Options = {"upstream": 1.0}
    if row_outputs or is_mean:
        reduction = "sum" if is_mean else "none"
        divisor, *of_rows = on.run_first(
            "at_targets",
            options if row_outputs else {},
            keepdims=True,
            row_outputs=row_outputs,
            reduction=reduction,
        )
        added |= dict(zip(row_outputs, of_rows, strict=True))
        if is_mean:
            added["divisor"] = divisor
    if acting_as(options, "nonlinear"):
        added["logits"] = x
    # If only the target has a label, `weight_at_target` is the only weight that the step needs.
    needs_weights = "label_smoothing" in options or "probabilities" in options
    kept = {name: each for name, each in options.items() if name != "weight" or needs_weights}
    return kept | added


def log_prob(
    on: Caller, options: Options, indices: Array, ignore_index: int, return_entropy: bool
) -> Array:
    on.check_one_axis()
    options = options | target_options(on, "indices", indices, ignore_index)
    if flag("return_entropy", return_entropy):
        return log_prob_and_entropy(on, options)
    return on.run("log_prob", options)[0]


def log_prob_and_entropy(on: Caller, options: Options) -> tuple[Array, ...]:
    if "batch_invariant" not in options:
        return tuple(on.run("log_prob", options, row_outputs=("entropy",))[:2])
    # A batch-invariant log-probability must have the bits of `log_softmax`, but the reduction that
    # also gives the entropy rounds differently. So a second step reads the row again, without the
    # entropy. Only that last step may write `out`, which could overlap `x`.
    log_p, entropy = on.run_aside("log_prob", options, row_outputs=("entropy",))[:2]
    return on.with_derivatives_of(on.run("log_prob", options)[0], log_p), entropy


def kl_divergence(on: Caller, options: Options, y: Array) -> Array:
    return on.run("kl_divergence", options | _second_logits(on, y))[0]


def js_divergence(on: Caller, options: Options, y: Array, beta: float) -> Array:
    return js_steps(on, options | mixture_options(beta) | _second_logits(on, y))


def mixture_options(beta: float) -> Options:
    """Return `beta` and `1 - beta` as options. In float32, a kernel's own `1 - beta` might be 0."""
    if not 0 < (x_share := number("beta", beta)) < 1:
        raise ValueError(f"beta must be between 0 and 1, and neither of them; got {beta}")
    return {"x_share": x_share, "y_share": 1 - x_share}


def js_steps(on: Caller, options: Options) -> Array:
    """Run the KL operation to find each side's normalisers, and then the JS operation."""
    first = {name: each for name, each in options.items() if name not in ("x_share", "y_share")}
    # The second step's derivatives are those of the whole divergence, so the first needs none.
    outputs = on.run_first("kl_divergence", first, keepdims=True, row_outputs=NORMALISERS)
    normalisers = dict(zip(NORMALISERS, outputs[1 : 1 + len(NORMALISERS)], strict=True))
    return on.run("js_divergence", options | normalisers)[0]


def target_options(on: Caller, argument: str, targets: Array, ignore_index: int) -> Options:
    """Return the options for index targets. A masked target becomes `ignore_index`."""
    ignored = on.value("ignore_index", ignore_index)
    if isinstance(targets, np.ma.MaskedArray):
        check_type(argument, targets.dtype.name)
        targets = np.ma.filled(targets.astype(np.int64), int(ignored))
    return {"targets": on.value(argument, targets), "ignore_index": ignored}


def _second_logits(on: Caller, y: Array) -> Options:
    """Return `y` as options. If it is an `np.ma` array, its mask hides elements as `x`'s does."""
    if isinstance(y, np.ma.MaskedArray):
        return {"y_mask": on.value("y_mask", np.ma.getmaskarray(y)), "y": on.value("y", y.data)}
    return {"y": on.value("y", y)}
