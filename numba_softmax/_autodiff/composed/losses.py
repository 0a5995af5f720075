"""The rules of cross entropy, log-probability, entropy and the divergences.

Each gives one number for a row, so its rule is just that number's slope in each logit.
"""

from collections.abc import Collection
from math import inf

from ..._support.dtypes import Array
from ..calls import Arrays, row_shape
from .context import Context
from .logits import Logits


class Slopes:
    """A `Rule`. `slopes` has an array of the input's shape for "z", and any other operand."""

    def __init__(self, context: Context, logits: Logits, slopes: Arrays) -> None:
        self.context = context
        self.logits = logits
        self.slopes = slopes
        self.is_summed = context.saved.call.reduction != "none"

    def push(self, tangents: Arrays) -> Array:
        moving = [name for name in self.slopes if name in tangents]
        terms = [self.context.times(self.slopes[name], tangents[name]) for name in moving]
        change = self.context.sum(sum(terms))
        return change.sum() if self.is_summed else self.context.without_axes(change)

    def pull(self, upstream: Array, wanted: Collection[str]) -> Arrays:
        if not self.is_summed:
            upstream = upstream.reshape(row_shape(self.context.shape, self.context.axes))
        names = [name for name in self.slopes if name == "z" or name in wanted]
        return {name: self.context.times(upstream, self.slopes[name]) for name in names}


class Distribution:
    """The softmax of "x" or "y". In an ignored row it is that of zeros, and nothing is visible."""

    def __init__(self, context: Context, side: str = "x") -> None:
        xp = context.xp
        saved = context.saved
        self.context = context
        self.x = saved.arrays[side]
        visible = context.visible()
        if saved.call.has("targets"):
            is_counted = _targets(context) != int(context.option("ignore_index"))
            self.x = xp.where(is_counted, self.x, 0)
            visible = visible & is_counted
        self.log_p = self.of_logits("log_softmax")
        self.p = context.exp(self.log_p)
        self.visible = visible & (self.log_p != -inf) if saved.call.hides else visible
        self.logits = Logits(context, self.visible, side, has_level=saved.call.has("z_loss"))

    def of_logits(self, name: str) -> Array:
        return self.context.of_logits(name, self.x)[0]

    def slope_of_mean(self, logarithms: Array) -> Array:
        """Return the slope of `sum(p * logarithms)` in the logits, with `logarithms` held fixed."""
        times = self.context.times
        return times(self.p, logarithms - self.context.sum(times(self.p, logarithms)))


def entropy(context: Context) -> list[Slopes]:
    softmax = Distribution(context)
    return [Slopes(context, softmax.logits, {"z": -softmax.slope_of_mean(softmax.log_p)})]


def log_prob(context: Context) -> list[Slopes]:
    softmax = Distribution(context)
    is_target = _is_target(context)
    # A row's slopes sum to 0, which gives the target's even where its p rounds to 1.
    others = context.xp.where(is_target, 0, -softmax.p)
    slope = context.xp.where(is_target, -context.sum(others), others)
    return [Slopes(context, softmax.logits, {"z": slope})]


def cross_entropy(context: Context) -> list[Slopes]:
    """The terms are those of `_operations/loss.py` and `soft_loss.py`."""
    xp = context.xp
    call = context.saved.call
    softmax = Distribution(context)
    visible = softmax.visible
    is_soft = call.has("probabilities")
    smoothing = context.option("label_smoothing", 0.0)
    weight = context.along_rows(context.option("weight")) if call.has("weight") else 1.0

    classes = context.sum(context.widened(visible))
    if is_soft:
        targets = xp.where(visible, context.option("probabilities"), 0)
    else:
        is_target = _is_target(context)
        targets = context.widened(is_target)
    labels = weight * ((1 - smoothing) * targets + xp.where(visible, smoothing / classes, 0))
    z_slope = 0.0  # That of the z loss, in the row's logsumexp.
    if call.has("z_loss"):
        logsumexp = xp.where(classes > 0, softmax.of_logits("logsumexp"), 0)
        z_slope = 2 * context.option("z_loss") * logsumexp

    slopes = {"z": (context.sum(labels) + z_slope) * softmax.p - labels}
    if is_soft:
        slopes["probabilities"] = (smoothing - 1) * weight * xp.where(visible, softmax.log_p, 0)
    else:  # As in `log_prob`, but here the slopes sum to that of the z loss.
        others = xp.where(is_target, 0, slopes["z"])
        slopes["z"] = xp.where(is_target, z_slope - context.sum(others), others)
    if call.reduction == "mean":
        divisor = xp.where(visible, context.option("divisor"), 1)  # It is 0 if all are ignored.
        slopes = {name: slope / divisor for name, slope in slopes.items()}
    return [Slopes(context, softmax.logits, slopes)]


def kl_divergence(context: Context) -> list[Slopes]:
    x, y = Distribution(context, "x"), Distribution(context, "y")
    y_logits = Logits(context, x.visible | y.visible, "y")  # P may have mass where Q has none.
    return [
        Slopes(context, x.logits, {"z": x.slope_of_mean(x.log_p - y.log_p)}),
        Slopes(context, y_logits, {"z": y.p - x.p}),
    ]


def js_divergence(context: Context) -> list[Slopes]:
    sides = [(Distribution(context, side), context.option(f"{side}_share")) for side in "xy"]
    mixture = sum(share * side.p for side, share in sides)
    log_mixture = context.xp.log(context.xp.where(mixture > 0, mixture, 1))
    return [
        Slopes(context, side.logits, {"z": share * side.slope_of_mean(side.log_p - log_mixture)})
        for side, share in sides
    ]


def _targets(context: Context) -> Array:
    """Return them in a type that can hold `ignore_index`, and with the input's rank."""
    targets = context.saved.arrays["targets"]
    targets = context.backend.astype(targets, context.backend.arange(0, targets).dtype)
    return targets.reshape(row_shape(context.shape, context.axes))


def _is_target(context: Context) -> Array:
    targets = _targets(context)
    classes = context.backend.arange(context.shape[context.axes[0]], targets)
    return context.along_rows(classes) == targets
