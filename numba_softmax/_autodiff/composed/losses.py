"""The rules of cross entropy, log-probability, entropy and the divergences.

Each gives one number for a row, so its rule is just that number's slope in each logit.
"""

from collections.abc import Collection
from functools import cached_property
from math import inf

from ..._support.dtypes import Array
from ..calls import Arrays, row_shape
from .context import Context
from .logits import Logits
from .nan_rows import tangent_with_nan, upstream_with_nan


class Slopes:
    """The `Rule` of a result with one number for each row.

    `slopes` holds that number's derivative in each element of "z" and of any other operand, as
    arrays of the input's shape.
    """

    def __init__(self, context: Context, logits: Logits, slopes: Arrays) -> None:
        self.context = context
        self.logits = logits
        self.slopes = slopes
        self.is_summed = context.saved.call.reduction != "none"

    def push(self, tangents: Arrays) -> Array:
        context = self.context
        moving = [name for name in self.slopes if name in tangents]
        terms = [context.change(self.slopes[name], tangents[name]) for name in moving]
        change = context.sum(sum(terms))
        change = tangent_with_nan(self.logits, change, map(tangents.get, moving))
        return change.sum() if self.is_summed else context.without_axes(change)

    def pull(self, upstream: Array, wanted: Collection[str]) -> Arrays:
        if not self.is_summed:
            upstream = upstream.reshape(row_shape(self.context.shape, self.context.axes))
        upstream = upstream_with_nan(self.logits, upstream)
        names = [name for name in self.slopes if name == "z" or name in wanted]
        return {name: self.context.times(upstream, self.slopes[name]) for name in names}


class Distribution:
    """The softmax of "x" or "y".

    The input of an ignored row is replaced by zeros, and none of its elements is visible. The input
    of a row whose softmax is NaN is replaced by zeros too, and `is_nan` marks that row.
    """

    def __init__(self, context: Context, side: str = "x") -> None:
        xp = context.xp
        saved = context.saved
        self.context = context
        self.side = side
        self.x = saved.arrays[side]
        visible = context.visible()
        if saved.call.has("targets"):
            is_counted = _is_counted(context)
            self.x = xp.where(is_counted, self.x, 0)
            visible = visible & is_counted
        as_given = context.of_logits("log_softmax", context.backend.constant(self.x))[0]
        self.is_nan = xp.isnan(context.sum(context.backend.constant(as_given)))
        self.x = xp.where(self.is_nan, 0, self.x)
        self.log_p = self.of_logits("log_softmax")
        self.p = context.exp(self.log_p)
        self.visible = visible & (self.log_p != -inf) if saved.call.hides else visible

    @cached_property
    def logits(self) -> Logits:
        return self.logits_with(self.is_nan)

    def logits_with(self, is_nan: Array) -> Logits:
        """Return the logits for a rule whose slopes are NaN in more rows than this softmax is."""
        has_level = self.context.saved.call.has("z_loss")
        return Logits(self.context, self.visible, self.side, has_level=has_level, is_nan=is_nan)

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
    # A row's slopes sum to 0. The target's is taken from that, since `1 - p` is 0 if p rounds to 1.
    others = context.xp.where(is_target, 0, -softmax.p)
    slope = context.xp.where(is_target, -context.sum(others), others)
    return [Slopes(context, softmax.logits, {"z": slope})]


def cross_entropy(context: Context) -> list[Slopes]:
    """`_losses/cross_entropy.py` has the formula, and says what a class's label is."""
    xp = context.xp
    call = context.saved.call
    softmax = Distribution(context)
    visible = softmax.visible
    is_soft = call.has("probabilities")
    smoothing = context.option("label_smoothing", 0.0)
    weight = context.along_rows(context.option("weight")) if call.has("weight") else 1.0

    classes = context.sum(context.widened(visible))
    is_nan = softmax.is_nan
    if is_soft:
        targets = xp.where(visible, context.option("probabilities"), 0)
        is_nan = is_nan | ~xp.isfinite(context.sum(context.backend.constant(targets)))
        targets = xp.where(is_nan, 1, targets)
    else:
        is_target = _is_target(context)
        targets = context.widened(is_target)
    labels = weight * ((1 - smoothing) * targets + xp.where(visible, smoothing / classes, 0))
    z_slope = 0.0  # The z loss's derivative in the row's logsumexp.
    if call.has("z_loss"):
        logsumexp = xp.where(classes > 0, softmax.of_logits("logsumexp"), 0)
        z_slope = 2 * context.option("z_loss") * logsumexp

    slopes = {"z": (context.sum(labels) + z_slope) * softmax.p - labels}
    if is_soft:
        log_p = xp.where(visible, softmax.log_p, 0)
        slopes["probabilities"] = context.times((smoothing - 1) * weight, log_p)
    else:  # As in `log_prob`, but here a row's slopes sum to `z_slope`.
        others = xp.where(is_target, 0, slopes["z"])
        slopes["z"] = xp.where(is_target, z_slope - context.sum(others), others)
    if call.reduction == "mean":
        divisor = xp.where(visible, context.option("divisor"), 1)  # It is 0 if all are ignored.
        slopes = {name: slope / divisor for name, slope in slopes.items()}
    return [Slopes(context, softmax.logits_with(is_nan), slopes)]


def kl_divergence(context: Context) -> list[Slopes]:
    x, y = Distribution(context, "x"), Distribution(context, "y")
    is_nan = x.is_nan | y.is_nan
    # Where P has mass and Q has none, the divergence is infinite, and has no slopes in x.
    is_infinite = (x.p > 0) & (y.log_p == -inf)
    x_logits = x.logits_with(is_nan | (context.sum(context.widened(is_infinite)) > 0))
    y_logits = Logits(context, x.visible | y.visible, "y", is_nan=is_nan)
    log_ratio = context.xp.where(is_infinite, 0, x.log_p - y.log_p)
    return [
        Slopes(context, x_logits, {"z": x.slope_of_mean(log_ratio)}),
        Slopes(context, y_logits, {"z": y.p - x.p}),
    ]


def js_divergence(context: Context) -> list[Slopes]:
    sides = [(Distribution(context, side), context.option(f"{side}_share")) for side in "xy"]
    mixture = sum(share * side.p for side, share in sides)
    log_mixture = context.xp.log(context.xp.where(mixture > 0, mixture, 1))
    is_nan = sides[0][0].is_nan | sides[1][0].is_nan
    rules = []
    for side, share in sides:
        slope = share * side.slope_of_mean(side.log_p - log_mixture)
        rules.append(Slopes(context, side.logits_with(is_nan), {"z": slope}))
    return rules


def _targets(context: Context) -> Array:
    """Return the targets in the library's type for indices, and with the input's rank."""
    zero = context.backend.arange(1, context.saved.arrays["x"])
    targets = context.saved.options("targets")["targets"]
    if isinstance(targets, float):  # A single row's target may be a number.
        targets = zero + (int(targets) if 0 <= targets < context.shape[context.axes[0]] else -1)
    targets = context.backend.astype(targets, zero.dtype)
    return targets.reshape(row_shape(context.shape, context.axes))


def _is_counted(context: Context) -> Array:
    """Return whether each row's target is a class that is not ignored.

    The targets' type may be too narrow for `ignore_index`, unless that is one of the classes.
    """
    targets = _targets(context)
    classes = context.shape[context.axes[0]]
    is_class = (targets >= 0) & (targets < classes)
    ignored = int(context.option("ignore_index"))
    return is_class & (targets != ignored) if 0 <= ignored < classes else is_class


def _is_target(context: Context) -> Array:
    targets = _targets(context)
    classes = context.backend.arange(context.shape[context.axes[0]], targets)
    return context.along_rows(classes) == targets
