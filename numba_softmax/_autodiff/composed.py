"""Derivatives composed from the library's own operations, so that it can transform them further.

Every operation is a function of the logits `z`, the sinks and `b`. So each has a `_Rule`, the
linear map from their tangents to the result's and its transpose, and `_Logits` links `z` to the
operands. Whatever these read of an exponential comes from our kernels, by a differentiable call.
"""

from collections.abc import Collection, Sequence
from math import inf
from typing import Protocol

from .._support.dtypes import Array
from .calls import Arrays, Backend, row_shape, run, summed_axes
from .saved import FROM_RESULT, Saved


def result_tangent(backend: Backend, saved: Saved, tangents: Arrays, dtype: object) -> Array:
    """Return the result's tangent, in `dtype`, given those of some operands."""
    context = _Context(backend, saved, dtype)
    rule = _rule(context)
    tangents = {name: context.widened(tangent) for name, tangent in tangents.items()}
    return backend.astype(rule.push({**tangents, "z": rule.logits.push(tangents)}), dtype)


def composed_gradients(
    backend: Backend, saved: Saved, upstream: Array, wanted: Collection[str]
) -> Arrays:
    """Return the gradient in each `wanted` operand, given that in the result."""
    context = _Context(backend, saved, upstream.dtype)
    rule = _rule(context)
    broadcast = rule.pull(context.widened(upstream), wanted)
    broadcast |= rule.logits.pull(broadcast["z"], wanted)
    gradients = {}
    for name in wanted:
        shape, dtype = saved.types[name]
        summed = context.sum(broadcast[name], summed_axes(broadcast[name].shape, shape))
        gradients[name] = backend.astype(summed.reshape(shape), dtype)
    return gradients


class _Context:
    """A forward pass, with its arrays in the accumulator type."""

    def __init__(self, backend: Backend, saved: Saved, result_dtype: object) -> None:
        self.backend = backend
        self.saved = saved
        self.xp = backend.xp
        self.axes = saved.axes
        self.shape, x_dtype = saved.types["x"]
        self.acc_dtype = backend.acc_dtype(x_dtype, result_dtype)

    def widened(self, array: Array) -> Array:
        return self.backend.astype(array, self.acc_dtype)

    def option(self, name: str, default: float | None = None) -> Array:
        value = self.saved.options(name).get(name, default)
        return value if value is None or isinstance(value, (float, int)) else self.widened(value)

    def sum(self, array: Array, axes: Sequence[int] | None = None) -> Array:
        """Add up along some axes, by default the reduced ones, and keep them."""
        axes = self.axes if axes is None else axes
        return array.sum(tuple(axes), keepdims=True) if axes else array

    def of_logits(self, name: str, *options: str, **rest: object) -> Sequence[Array]:
        """Run an operation on the call's logits, with some more of its options."""
        values = self.saved.options("scale", "softcap", "bias", "where", "causal", "temperature")
        values |= self.saved.options(*options)
        x = self.saved.arrays["x"]
        return run(self.backend, name, (x,), self.axes, values, dtype=self.acc_dtype, **rest)


class _Logits:
    """`z = (softcap * tanh(x * scale / softcap) + bias) / temperature`, and its derivatives.

    What is not `visible` may hold anything, and is kept out of the arithmetic.
    """

    def __init__(self, context: _Context, visible: Array) -> None:
        xp = context.xp
        self.xp = xp
        self.visible = visible
        # A tangent starts from these, so that it has the input's shape whichever operands move.
        self.zeros = xp.broadcast_to(context.widened(xp.zeros_like(visible)), context.shape)
        self.temperature = context.option("temperature", 1.0)
        self.slope = context.option("scale", 1.0)  # Of the capped logit, in x.
        self.z = None
        if (x := context.option("x")) is None:
            return
        x = xp.where(visible, x, 0)
        if (softcap := context.option("softcap")) is None:
            capped = x * self.slope
        else:
            tanh = xp.tanh(x * (self.slope / softcap))
            capped = softcap * tanh
            self.slope = self.slope * (1 - tanh) * (1 + tanh)
        biased = capped + context.option("bias", 0.0)
        self.is_counted = visible & (biased != -inf)
        self.z = xp.where(self.is_counted, biased, 0) / self.temperature

    def push(self, tangents: Arrays) -> Array:
        """Return the tangent of `z`."""
        change = self.zeros + tangents.get("x", 0.0) * self.slope + tangents.get("bias", 0.0)
        if "temperature" in tangents:
            change = change - self.z * tangents["temperature"]
        return self.xp.where(self.visible, change / self.temperature, 0)

    def pull(self, z_gradient: Array, wanted: Collection[str]) -> Arrays:
        of_bias = self.xp.where(self.visible, z_gradient, 0) / self.temperature
        gradients = {"x": of_bias * self.slope, "bias": of_bias}
        if "temperature" in wanted:
            gradients["temperature"] = -of_bias * self.z
        return gradients


class _Rule(Protocol):
    logits: _Logits

    def push(self, tangents: Arrays) -> Array:
        """From the tangents of "z" and maybe "sinks" and "b", to the result's."""

    def pull(self, upstream: Array, wanted: Collection[str]) -> Arrays:
        """From the gradient in the result, to those in "z" and maybe "sinks" and "b"."""


def _rule(context: _Context) -> _Rule:
    name = context.saved.call.name
    if name in FROM_RESULT:
        return _Softmax(context)
    return _LogSumExp(context) if name == "logsumexp" else _CrossEntropy(context)


class _Softmax:
    """softmax and log_softmax."""

    def __init__(self, context: _Context) -> None:
        saved = context.saved
        y = context.widened(saved.arrays["result"])
        self.context = context
        self.is_log = saved.call.name == "log_softmax"
        self.p = context.xp.exp(y) if self.is_log else y
        hidden = -inf if self.is_log else 0
        # The masks are not kept: in a call that can hide, the result shows what was hidden.
        self.logits = _Logits(context, (y != hidden) | (not saved.call.hides))
        if saved.call.has("sinks"):  # The kernel's value is accurate, and this has the derivatives.
            rest = 1 - context.sum(self.p)
            value = context.widened(saved.per_row(saved.arrays["sink_probability"]))
            self.sink_p = value + (rest - context.backend.constant(rest))

    def push(self, tangents: Arrays) -> Array:
        of_log_sum = self.context.sum(self.p * tangents["z"])
        if "sinks" in tangents:
            of_log_sum = of_log_sum + self.sink_p * tangents["sinks"]
        of_log_p = self.context.xp.where(self.logits.visible, tangents["z"] - of_log_sum, 0)
        return of_log_p if self.is_log else self.p * of_log_p

    def pull(self, upstream: Array, wanted: Collection[str]) -> Arrays:
        # As in the kernels, what arrives for a hidden element counts only in log_softmax.
        visible = self.logits.visible
        of_log_p = upstream if self.is_log else self.p * self.context.xp.where(visible, upstream, 0)
        total = self.context.sum(of_log_p)
        gradients = {"z": of_log_p - self.p * total}
        if "sinks" in wanted:
            gradients["sinks"] = -self.sink_p * total
        return gradients


class _LogSumExp:
    def __init__(self, context: _Context) -> None:
        xp = context.xp
        self.context = context
        self.logits = _Logits(context, _visible(context))
        log_abs, sign = context.of_logits(
            "logsumexp", "sinks", "b", keepdims=True, row_outputs=("sign",)
        )
        sign = context.backend.constant(sign)  # 0 for a sum of nothing, which has no derivatives.
        log_abs = xp.where(sign == 0, 0, log_abs)
        gap = xp.where(self.logits.is_counted & (sign != 0), self.logits.z - log_abs, -inf)
        b = context.option("b", 1.0)
        if context.saved.call.has("b"):  # A zero hides, even a NaN or a term that would overflow.
            is_hidden = (b == 0) & ~xp.isfinite(xp.exp(context.backend.constant(gap)))
            self.logits = _Logits(context, self.logits.visible & ~is_hidden)
            gap = xp.where(is_hidden | (gap == -inf), -inf, self.logits.z - log_abs)
        self.slopes = {"b": sign * xp.exp(gap)}
        self.slopes["z"] = b * self.slopes["b"]
        if context.saved.call.has("sinks"):
            self.slopes["sinks"] = sign * xp.exp(context.option("sinks") - log_abs)

    def push(self, tangents: Arrays) -> Array:
        change = self.slopes["z"] * tangents["z"]
        if "b" in tangents:
            change = change + self.slopes["b"] * tangents["b"]
        change = self.context.sum(change)
        if "sinks" in tangents:
            change = change + self.slopes["sinks"] * tangents["sinks"]
        return change if self.context.saved.call.keepdims else _without_axes(self.context, change)

    def pull(self, upstream: Array, wanted: Collection[str]) -> Arrays:
        upstream = upstream.reshape(row_shape(self.context.shape, self.context.axes))
        return {name: upstream * slope for name, slope in self.slopes.items()}


class _CrossEntropy:
    def __init__(self, context: _Context) -> None:
        xp = context.xp
        saved = context.saved
        (axis,) = context.axes
        classes = context.shape[axis]
        along_classes = [-1 if each == axis else 1 for each in range(len(context.shape))]
        options = saved.options("targets", "ignore_index")
        targets = options["targets"].reshape(row_shape(context.shape, context.axes))
        indices = context.backend.arange(classes, targets).reshape(along_classes)
        targets = context.backend.astype(targets, indices.dtype)
        is_counted = targets != int(options["ignore_index"])
        is_target = indices == targets
        self.context = context
        self.logits = _Logits(context, is_counted)

        smoothing = context.option("label_smoothing", 0.0)
        labels = context.widened(is_target) * (1 - smoothing) + smoothing / classes
        if (weight := context.option("weight")) is not None:
            labels = labels * weight.reshape(along_classes)
        p, *_ = run(
            context.backend,
            "softmax",
            (xp.where(is_counted, saved.arrays["x"], 0),),
            axis,
            saved.options("softcap", "temperature"),
            dtype=context.acc_dtype,
        )
        slope = context.option("label_sum").reshape(targets.shape) * p - labels
        # A row's slopes sum to 0, which gives the target's even where its p rounds to 1.
        others = xp.where(is_target | ~is_counted, 0, slope)
        self.slope = xp.where(is_target, -context.sum(others), others)
        if saved.call.reduction == "mean":
            self.slope = xp.where(is_counted, self.slope / context.option("divisor"), 0)

    def push(self, tangents: Arrays) -> Array:
        change = _without_axes(self.context, self.context.sum(self.slope * tangents["z"]))
        return change if self.context.saved.call.reduction == "none" else change.sum()

    def pull(self, upstream: Array, wanted: Collection[str]) -> Arrays:
        if self.context.saved.call.reduction == "none":
            upstream = upstream.reshape(row_shape(self.context.shape, self.context.axes))
        return {"z": upstream * self.slope}


def _visible(context: _Context) -> Array:
    """Return what `where` and `causal` leave."""
    x = context.saved.arrays["x"]
    visible = context.xp.ones_like(x, dtype=bool)
    if (where := context.option("where")) is not None:
        visible = visible & (where != 0)
    if context.saved.call.has("causal"):
        queries, keys = context.shape[-2:]
        last_keys = context.backend.arange(queries, x)[:, None] + (keys - queries)
        visible = visible & (context.backend.arange(keys, x) <= last_keys)
    return visible


def _without_axes(context: _Context, array: Array) -> Array:
    return array.reshape([n for axis, n in enumerate(context.shape) if axis not in context.axes])
