"""The rules of softmax, log_softmax and logsumexp."""

from collections.abc import Collection
from math import inf

from ..._support.dtypes import Array
from ..calls import Arrays
from .context import Context
from .logits import Logits, Rule
from .nan_rows import tangent_with_nan, upstream_with_nan


def softmax(context: Context) -> list[Rule]:
    return [_Softmax(context)]


def logsumexp(context: Context) -> list[Rule]:
    return [_LogSumExp(context)]


class _Softmax:
    """softmax and log_softmax."""

    def __init__(self, context: Context) -> None:
        saved = context.saved
        y = context.widened(saved.arrays["result"])
        self.context = context
        self.is_log = saved.call.name == "log_softmax"
        self.p = context.exp(y) if self.is_log else y
        hidden = -inf if self.is_log else 0
        # The masks are not kept: in a call that can hide, the result shows what was hidden.
        visible = (y != hidden) | (not saved.call.hides)
        self.logits = Logits(context, visible, has_level=saved.call.has("sinks"))
        if saved.call.has("sinks"):
            # The sink's probability is `rest`, but that subtraction loses digits. So take the value
            # that the kernel saved, and give it the derivatives of `rest`.
            rest = 1 - context.sum(self.p)
            value = context.widened(saved.per_row(saved.arrays["sink_probability"]))
            self.sink_p = value + (rest - context.backend.constant(rest))

    def push(self, tangents: Arrays) -> Array:
        of_log_sum = self.context.sum(self.context.times(self.p, tangents["z"]))
        if "sinks" in tangents:
            of_log_sum = of_log_sum + self.sink_p * tangents["sinks"]
        of_log_p = self.context.xp.where(self.logits.visible, tangents["z"] - of_log_sum, 0)
        return of_log_p if self.is_log else self.context.times(self.p, of_log_p)

    def pull(self, upstream: Array, wanted: Collection[str]) -> Arrays:
        # As in the kernels, a hidden element's upstream gradient counts only in log_softmax.
        visible = self.logits.visible
        of_log_p = upstream if self.is_log else self.p * self.context.xp.where(visible, upstream, 0)
        total = self.context.sum(of_log_p)
        gradients = {"z": of_log_p - self.p * total}
        if "sinks" in wanted:
            gradients["sinks"] = -self.sink_p * total
        return gradients


class _LogSumExp:
    def __init__(self, context: Context) -> None:
        xp, constant = context.xp, context.backend.constant
        self.context = context
        x = context.saved.arrays["x"]
        if context.is_ragged:  # The ragged kernels have no row outputs, and no weights.
            log_abs = context.of_logits("logsumexp", x)[0]
            sign = context.widened(log_abs != -inf)
        else:
            log_abs, sign = context.of_logits("logsumexp", x, "sinks", row_outputs=("sign",))[:2]
        sinks = context.option("sinks", -inf)
        is_all_sink = (log_abs == inf) & (sinks == inf)  # Then no logit has any weight.
        is_nan = ~(log_abs < inf) & ~is_all_sink
        visible = context.visible() & ~context.spread(is_all_sink)
        self.logits = Logits(context, visible, has_level=True, is_nan=is_nan)
        # The sign is 0 for a sum of nothing, which has no derivatives.
        sign = context.spread(xp.where(is_nan, 1, constant(sign)))
        log_abs = xp.where(sign == 0, 0, context.spread(xp.where(is_nan, 0, log_abs)))
        gap = xp.where(self.logits.is_counted & (sign != 0), self.logits.z - log_abs, -inf)
        b = context.option("b", 1.0)
        if context.saved.call.has("b"):  # A weight of 0 hides its term, even a NaN or a huge one.
            is_hidden = (b == 0) & (is_nan | ~xp.isfinite(xp.exp(constant(gap))))
            visible = visible & ~is_hidden
            self.logits = Logits(context, visible, has_level=True, is_nan=is_nan)
            gap = xp.where(is_hidden | (gap == -inf), -inf, self.logits.z - log_abs)
            b = xp.where(is_nan | ~visible, 1, b + self.logits.zeros)
        self.slopes = {"b": sign * context.exp(gap)}
        self.slopes["z"] = b * self.slopes["b"]
        if context.saved.call.has("sinks"):
            sink_gap = xp.where(is_nan | is_all_sink, 0, sinks - log_abs)
            self.slopes["sinks"] = sign * context.exp(sink_gap)

    def push(self, tangents: Arrays) -> Array:
        context = self.context
        moving = [name for name in self.slopes if name in tangents]
        terms = {name: context.change(self.slopes[name], tangents[name]) for name in moving}
        change = context.total(terms["z"] + terms.get("b", 0.0)) + terms.get("sinks", 0.0)
        change = tangent_with_nan(self.logits, change, map(tangents.get, moving))
        return change if context.saved.call.keepdims else context.without_axes(change)

    def pull(self, upstream: Array, wanted: Collection[str]) -> Arrays:
        context = self.context
        upstream = context.spread(upstream_with_nan(self.logits, context.saved.per_row(upstream)))
        return {name: context.times(upstream, slope) for name, slope in self.slopes.items()}
