"""`Logits`, the derivatives from a call's operands to its logits, and the `Rule` protocol."""

from collections.abc import Collection
from math import inf
from typing import Protocol

from ..._options.table import acting_as
from ..._support.dtypes import Array
from ..calls import Arrays
from .context import Context


class Logits:
    """`z = (softcap * tanh(x * scale / softcap) + bias) / temperature`, and its derivatives.

    What is not `visible` may hold anything, and is kept out of the arithmetic. `side` names the
    operand in the place of `x`, which for a divergence may be "y". `has_level` says that the
    result changes when a constant is added to all of a row's logits. In the rows that `is_nan`
    marks, zeros stand in for the logits: see `nan_rows.py`.
    """

    def __init__(
        self,
        context: Context,
        visible: Array,
        side: str = "x",
        *,
        has_level: bool = False,
        is_nan: Array | None = None,
    ) -> None:
        xp = context.xp
        self.context = context
        self.side = side
        self.has_level = has_level
        self.visible = visible
        self.is_nan = is_nan
        # A tangent starts from zeros, so that it has the input's shape whichever operands move.
        self.zeros = xp.broadcast_to(context.widened(xp.zeros_like(visible)), context.shape)
        self.inverse_temperature = 1 / context.option("temperature", 1.0)
        self.slope = context.option("scale", 1.0)  # The capped logit's derivative in x.
        if (x := context.option(side)) is None:
            return
        is_read = visible if is_nan is None else visible & ~context.spread(is_nan)
        x = xp.where(is_read, x, 0)
        if (softcap := context.option("softcap")) is None:
            capped = x * self.slope
        else:
            tanh = xp.tanh(x * (self.slope / softcap))
            capped = softcap * tanh
            self.slope = self.slope * (1 - tanh) * (1 + tanh)
        biased = capped + context.option("bias", 0.0)
        self.is_counted = visible & (biased != -inf)
        self.untempered = xp.where(self.is_counted & is_read, biased, 0)

    @property
    def z(self) -> Array:
        return self.untempered * self.inverse_temperature

    def push(self, tangents: Arrays) -> Array:
        """Return the tangent of `z`."""
        change = self.zeros + tangents.get(self.side, 0.0) * self.slope + tangents.get("bias", 0.0)
        change = change * self.inverse_temperature
        if "temperature" in tangents:
            relative = tangents["temperature"] * self.inverse_temperature
            change = change - self._shifted() * (relative * self.inverse_temperature)
        return self.context.xp.where(self.visible, change, 0)

    def pull(self, z_gradient: Array, wanted: Collection[str]) -> Arrays:
        context = self.context
        of_bias = context.xp.where(self.visible, z_gradient, 0) * self.inverse_temperature
        is_nonlinear = acting_as(context.saved.call.option_names, "nonlinear")
        # A nonlinear option's slope is NaN where x is, which must not reach a gradient of 0.
        of_x = context.times(of_bias, self.slope) if is_nonlinear else of_bias * self.slope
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
        xp = context.xp
        if self.has_level or 0 in context.shape or not context.axes:
            return self.untempered
        if context.is_ragged:  # A logsumexp, times the temperature, is close enough to the maximum.
            log_sum = context.spread(context.of_logits("logsumexp", context.saved.arrays["x"])[0])
            level = context.backend.constant(log_sum / self.inverse_temperature)
        else:
            counted = xp.where(self.is_counted, context.backend.constant(self.untempered), -inf)
            level = xp.amax(counted, axis=context.axes, keepdims=True)
        shifted = self.untempered - xp.where(xp.isfinite(level), level, 0)
        # The subtraction may have overflowed to -inf. Such an element has no probability.
        return xp.where(self.is_counted & (shifted != -inf), shifted, 0)


class Rule(Protocol):
    logits: Logits

    def push(self, tangents: Arrays) -> Array:
        """Return the result's tangent, given the tangents of "z" and any other operands."""

    def pull(self, upstream: Array, wanted: Collection[str]) -> Arrays:
        """Return the gradients in "z" and any other operands, given the one in the result."""
