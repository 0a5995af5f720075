"""Each operation's derivatives, and what a forward pass must do for them."""

from collections.abc import Collection, Sequence
from math import inf

from .._losses.divergences import NORMALISERS
from .._options.table import option
from .._support.dtypes import Array
from .calls import Call
from .composed import losses, softmax
from .derivatives import Derivatives, Names
from .picks import PickDerivatives
from .saved import Saved, Types

_ROW_STATS = ("row_max", "log_sum")
# The options of a call whose classes are split over the ranks of a process group.
_OF_RANKS = ("first_class", "all_weights")


def _softmax(backward: str, hidden: float) -> Derivatives:
    return Derivatives(
        rules={"upstream": softmax.softmax},
        backward=dict.fromkeys(("x", "bias", "sinks"), backward),
        row_outputs=lambda call: ("sink_probability",) if call.has("sinks") else (),
        # The result already holds the effect of these options.
        drops=lambda call: ("bias", "where", "causal", "sinks", "hides"),
        hidden=hidden,
    )


def _loss_row_outputs(call: Call) -> Names:
    is_soft = call.has("probabilities")
    names: Names = ("label_sum",) if is_soft else ("label_sum", "target_gradient")
    if call.has("label_smoothing") and (is_soft or call.hides or call.group):
        names += ("smoothing_share",)
    return names + _ROW_STATS if call.group else names


def _loss_drops(call: Call) -> Names:
    """Return the options whose effect a loss's saved row outputs already hold.

    With one target for each row and no smoothing, that includes `weight`: only the target's weight
    counts then, and it is a factor of `target_gradient`.
    """
    has_labels = call.has("label_smoothing") or call.has("probabilities")
    return ("z_loss", *_OF_RANKS) + (() if has_labels else ("weight",))


def _log_prob_row_outputs(call: Call) -> Names:
    names = (*_ROW_STATS, "target_gradient")
    return (*names, "mean_gap") if "entropy" in call.row_outputs else names


_SOFTMAX = _softmax("softmax_backward", 0.0)
_LOG_SOFTMAX = _softmax("log_softmax_backward", -inf)
RECORDS = {
    "softmax": _SOFTMAX,
    "log_softmax": _LOG_SOFTMAX,
    "softmax_top_k": PickDerivatives(_SOFTMAX.rules, softmax=_SOFTMAX, log_softmax=_LOG_SOFTMAX),
    "logsumexp": Derivatives(
        rules={"upstream": softmax.logsumexp},
        backward={
            "x": "logsumexp_backward",
            "sinks": "logsumexp_backward",
            "bias": "logsumexp_bias_gradient",
        },
    ),
    "cross_entropy": Derivatives(
        rules={"upstream": losses.cross_entropy},
        backward={"x": "cross_entropy_backward"},
        row_outputs=_loss_row_outputs,
        drops=_loss_drops,
    ),
    "soft_cross_entropy": Derivatives(
        rules={"upstream": losses.cross_entropy},
        backward={"x": "soft_cross_entropy_backward"},
        row_outputs=_loss_row_outputs,
        drops=_loss_drops,
    ),
    "log_prob": Derivatives(
        rules={"upstream": losses.log_prob, "entropy_upstream": losses.entropy},
        backward={"x": "log_prob_backward"},
        row_outputs=_log_prob_row_outputs,
        drops=lambda call: _OF_RANKS,
    ),
    "entropy": Derivatives(
        rules={"entropy_upstream": losses.entropy},
        backward={"x": "log_prob_backward"},
        row_outputs=lambda call: (*_ROW_STATS, "mean_gap"),
    ),
    "kl_divergence": Derivatives(
        rules={"upstream": losses.kl_divergence},
        backward={"x": "kl_gradient_in_x", "y": "kl_gradient_in_y"},
        row_outputs=lambda call: (*NORMALISERS, "unrounded"),
    ),
    "js_divergence": Derivatives(
        rules={"upstream": losses.js_divergence},
        backward={"x": "js_gradient_in_x", "y": "js_gradient_in_y"},
        row_outputs=lambda call: ("x_part", "y_part"),
    ),
}


def derivatives_of(call: Call) -> Derivatives:
    if call.name not in RECORDS:
        raise TypeError(f"the operation {call.name!r} has no derivatives: it is not in RECORDS")
    return RECORDS[call.name]


def upstream_names(call: Call) -> Names:
    """Return the names of the gradients in the call's first outputs, which have derivatives."""
    return RECORDS[call.name].upstream_names(call) if call.name in RECORDS else ()


def with_outputs_to_save(call: Call) -> Call:
    """Return the call with the row outputs that its derivatives need, after its own."""
    needed = RECORDS[call.name].row_outputs(call) if call.name in RECORDS else ()
    missing = [name for name in needed if name not in call.row_outputs]
    # A sum or a mean has no axes to keep, so `keepdims` only spares the row outputs a reshape.
    keepdims = call.keepdims or call.reduction != "none"
    return call._replace(row_outputs=(*call.row_outputs, *missing), keepdims=keepdims)


def check_differentiable(names: Collection[str]) -> None:
    for name in names:
        if name != "x" and not option(name).has_gradient:
            raise TypeError(f"{name} requires a gradient, which it cannot get; make it a constant")


def what_to_keep(call: Call, wanted: Names) -> dict[str, int]:
    """Return what the derivatives in the `wanted` operands need, and refuse those that have none.

    Each name comes with its place among the call's arrays, followed by its outputs.
    """
    check_differentiable(wanted)
    unneeded = derivatives_of(call).unneeded(call, wanted)
    names = ("x", *call.array_names, *call.output_names)
    return {name: place for place, name in enumerate(names) if name not in unneeded}


def save(call: Call, arrays: Sequence[Array], outputs: Sequence[Array], wanted: Names) -> Saved:
    both = (*arrays, *outputs)
    kept = {name: both[place] for name, place in what_to_keep(call, wanted).items()}
    return Saved(call, types_of(call, arrays, wanted), kept)


def types_of(call: Call, arrays: Sequence[Array], wanted: Names) -> Types:
    types = {"x": (arrays[0].shape, arrays[0].dtype)}
    for place, name in enumerate(call.array_names, 1):
        if name in wanted:
            types[name] = arrays[place].shape, arrays[place].dtype
    return types
