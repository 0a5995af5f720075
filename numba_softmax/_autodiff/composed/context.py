"""What every rule works with: the forward pass, and the link from its operands to its logits."""

from collections.abc import Collection, Sequence
from math import inf
from typing import Protocol

from ..._support.dtypes import Array
from ..calls import Arrays, Backend, run
from ..saved import Saved


class Context:
    """A forward pass, with its arrays in the accumulator type."""

    def __init__(self, backend: Backend, saved: Saved, result_dtype: object) -> None:
        self.backend = backend
        self.saved = saved
        self.xp = backend.xp
        self.axes = saved.axes
        self.shape, x_dtype = saved.types["x"]
        self.acc_dtype = backend.acc_dtype(x_dtype, result_dtype)
        self.huge = float(self.xp.finfo(self.acc_dtype).max) ** 0.5  # Products can overflow.

    def widened(self, array: Array) -> Array:
        return self.backend.astype(array, self.acc_dtype)

    def option(self, name: str, default: float | None = None) -> Array:
        value = self.saved.options(name).get(name, default)
        return value if value is None or isinstance(value, (float, int)) else self.widened(value)

    def sum(self, array: Array, axes: Sequence[int] | None = None) -> Array:
        """Add up along some axes, by default the reduced ones, and keep them."""
        axes = self.axes if axes is None else axes
        return array.sum(tuple(axes), keepdims=True) if axes else array

    def times(self, factor: Array, value: Array) -> Array:
        """Multiply, and let a factor of 0 give 0 even if the value is huge, infinite or NaN.

        An ordinary value is left as it is, since the product's derivative in the factor needs it.
        """
        is_dropped = (factor == 0) & ~(abs(self.backend.constant(value)) < self.huge)
        return factor * self.xp.where(is_dropped, 0, value)

    def exp(self, logarithm: Array) -> Array:
        """The tangent of a huge negative logarithm may be infinite, and must not reach the 0."""
        return self.xp.exp(self.xp.where(logarithm < -self.huge, -inf, logarithm))

    def of_logits(self, name: str, *options: str, **rest: object) -> Sequence[Array]:
        """Run an operation on the call's logits, with some more of its options."""
        values = self.saved.options("scale", "softcap", "bias", "where", "causal", "temperature")
        values |= self.saved.options(*options)
        x = self.saved.arrays["x"]
        return run(self.backend, name, (x,), self.axes, values, dtype=self.acc_dtype, **rest)

    def visible(self) -> Array:
        """Return what `where` and `causal` leave."""
        x = self.saved.arrays["x"]
        visible = self.xp.ones_like(x, dtype=bool)
        if (where := self.option("where")) is not None:
            visible = visible & (where != 0)
        if self.saved.call.has("causal"):
            queries, keys = self.shape[-2:]
            last_keys = self.backend.arange(queries, x)[:, None] + (keys - queries)
            visible = visible & (self.backend.arange(keys, x) <= last_keys)
        return visible

    def without_axes(self, array: Array) -> Array:
        return array.reshape([n for axis, n in enumerate(self.shape) if axis not in self.axes])


class Logits:
    """`z = (softcap * tanh(x * scale / softcap) + bias) / temperature`, and its derivatives.

    What is not `visible` may hold anything, and is kept out of the arithmetic. `side` names the
    operand in the place of `x`, which for a divergence may be "y".
    """

    def __init__(self, context: Context, visible: Array, side: str = "x") -> None:
        xp = context.xp
        self.context = context
        self.side = side
        self.visible = visible
        # A tangent starts from these, so that it has the input's shape whichever operands move.
        self.zeros = xp.broadcast_to(context.widened(xp.zeros_like(visible)), context.shape)
        self.inverse_temperature = 1 / context.option("temperature", 1.0)
        self.slope = context.option("scale", 1.0)  # Of the capped logit, in x.
        if (x := context.option(side)) is None:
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
        self.untempered = xp.where(self.is_counted, biased, 0)

    @property
    def z(self) -> Array:
        return self.untempered * self.inverse_temperature

    def push(self, tangents: Arrays) -> Array:
        """Return the tangent of `z`."""
        change = self.zeros + tangents.get(self.side, 0.0) * self.slope + tangents.get("bias", 0.0)
        change = change * self.inverse_temperature
        if "temperature" in tangents:
            change = change - self._shifted() * (
                tangents["temperature"] * self.inverse_temperature**2
            )
        return self.context.xp.where(self.visible, change, 0)

    def pull(self, z_gradient: Array, wanted: Collection[str]) -> Arrays:
        context = self.context
        of_bias = context.xp.where(self.visible, z_gradient, 0) * self.inverse_temperature
        is_capped = context.saved.call.has("softcap")  # Then the slope is NaN where x is.
        of_x = context.times(of_bias, self.slope) if is_capped else of_bias * self.slope
        gradients = {self.side: of_x, "bias": of_bias}
        if "temperature" in wanted:
            gradients["temperature"] = (
                -context.times(of_bias, self._shifted()) * self.inverse_temperature
            )
        return gradients

    def _shifted(self) -> Array:
        """Return the untempered logits less their row's maximum, unless that changes the result.

        In a row of large logits, the terms of a derivative in the temperature would cancel badly.
        """
        context = self.context
        call = context.saved.call
        xp = context.xp
        needs_level = call.name == "logsumexp" or call.has("sinks") or call.has("z_loss")
        if needs_level or 0 in context.shape or not context.axes:
            return self.untempered
        counted = xp.where(self.is_counted, context.backend.constant(self.untempered), -inf)
        row_max = xp.amax(counted, axis=context.axes, keepdims=True)
        return xp.where(self.is_counted, self.untempered - xp.where(row_max > -inf, row_max, 0), 0)


class Rule(Protocol):
    logits: Logits

    def push(self, tangents: Arrays) -> Array:
        """From the tangents of "z" and any other operands, to the result's."""

    def pull(self, upstream: Array, wanted: Collection[str]) -> Arrays:
        """From the gradient in the result, to those in "z" and any other operands."""
