"""What every rule works with: the forward pass, and sums over its rows or its segments."""

from collections.abc import Sequence
from math import inf

from ..._options.table import acting_as, is_per_element
from ..._support.dtypes import Array
from ..calls import Backend, run, summed_axes
from ..saved import Saved


class Context:
    """A forward pass, with its arrays in the accumulator type."""

    def __init__(self, backend: Backend, saved: Saved, result_dtype: object) -> None:
        if saved.call.group:
            raise TypeError(
                "with a group there are only first gradients in the logits: "
                "none in temperature or target, and no create_graph"
            )
        self.backend = backend
        self.saved = saved
        self.xp = backend.xp
        self.axes = saved.axes
        self.shape, x_dtype = saved.types["x"]
        self.acc_dtype = backend.acc_dtype(x_dtype, result_dtype)
        # The product of two numbers above this size overflows.
        self.huge = float(self.xp.finfo(self.acc_dtype).max) ** 0.5
        self.is_ragged = saved.call.has("offsets")
        if self.is_ragged:
            self.segment_count = len(saved.arrays["offsets"]) - 1
            self.segment_ids = self._segment_ids(saved.arrays["offsets"])

    def widened(self, array: Array) -> Array:
        return self.backend.astype(array, self.acc_dtype)

    def option(self, name: str, default: float | None = None) -> Array:
        value = self.saved.options(name).get(name, default)
        is_array = not (value is None or isinstance(value, (float, int)))
        return self.by_element(name, value) if is_array else value

    def by_element(self, name: str, array: Array) -> Array:
        """Widen an operand or its tangent, and make it broadcast against the input."""
        array = self.widened(array)
        return self.spread(array) if self._is_by_segment(name, array.shape) else array

    def as_operand(self, name: str, gradient: Array) -> Array:
        """Return a gradient in the operand's own shape and type: `by_element`'s transpose."""
        shape, dtype = self.saved.types[name]
        if self._is_by_segment(name, shape):
            gradient = self.total(gradient)
        summed = _sum(gradient, summed_axes(gradient.shape, shape))
        return self.backend.astype(summed.reshape(shape), dtype)

    def total(self, array: Array) -> Array:
        """Return the sum of each row or segment, with the reduced axes kept."""
        if not self.is_ragged:
            return _sum(array, self.axes)
        return self.backend.scatter_add(array, self.segment_ids, self.axes[0], self.segment_count)

    def spread(self, totals: Array) -> Array:
        """Make a value for each row or segment broadcast against the input."""
        if not self.is_ragged:
            return totals
        return self.backend.gather(totals, self.segment_ids, self.axes[0], self.segment_count)

    def sum(self, array: Array) -> Array:
        """Return, for each element, the sum of its row or segment."""
        return self.spread(self.total(array))

    def times(self, factor: Array, value: Array) -> Array:
        """Multiply, and let a factor of 0 give 0 even if the value is huge, infinite or NaN.

        An ordinary value is left as it is, since the product's derivative in the factor needs it.
        """
        is_dropped = (factor == 0) & ~(abs(self.backend.constant(value)) < self.huge)
        return factor * self.xp.where(is_dropped, 0, value)

    def change(self, slope: Array, tangent: Array) -> Array:
        """Return `slope * tangent` as `times` does, but a tangent of 0 beats an infinite slope."""
        is_still = (tangent == 0) & self.xp.isinf(self.backend.constant(slope))
        return self.times(self.xp.where(is_still, 0, slope), tangent)

    def exp(self, logarithm: Array) -> Array:
        """Return the exponential, with a huge negative argument replaced by the constant -inf.

        Such an argument can have an infinite tangent, and that times the result, 0, would be NaN.
        """
        return self.xp.exp(self.xp.where(logarithm < -self.huge, -inf, logarithm))

    def of_logits(self, name: str, x: Array, *options: str, **rest: object) -> Sequence[Array]:
        """Run an operation on the logits that the call makes of `x`, with some more options."""
        names = acting_as(self.saved.call.option_names, "linear", "nonlinear", "logit", "gap")
        values = self.saved.options(*names, "offsets", "order", *options)
        rest |= {"dtype": self.acc_dtype, "keepdims": True}
        return run(self.backend, name, (x,), self.axes, values, **rest)

    def visible(self) -> Array:
        """Return a mask of the elements that neither `where` nor `causal` hides."""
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

    def along_rows(self, array: Array) -> Array:
        """Reshape an array with a value for each position along the one reduced axis."""
        return array.reshape([len(array) if a in self.axes else 1 for a in range(len(self.shape))])

    def _segment_ids(self, offsets: Array) -> Array:
        """Return each element's segment. Wrong offsets on a GPU still give ids within bounds."""
        positions = self.backend.arange(self.shape[self.axes[0]], offsets)
        # Adding 0 makes a contiguous copy, which PyTorch's `searchsorted` wants.
        ends = self.backend.astype(offsets[1:-1] + 0, positions.dtype)
        ids = self.xp.searchsorted(ends, positions, side="right")
        if (order := self.saved.arrays.get("order")) is not None:
            ids = ids[self.xp.argsort(order)]
        return self.xp.broadcast_to(self.along_rows(ids), self.shape)

    def _is_by_segment(self, name: str, shape: Sequence[int]) -> bool:
        if not self.is_ragged or name == "x" or is_per_element(name):
            return False
        return self.axes[0] not in summed_axes(self.shape, shape)


def _sum(array: Array, axes: Sequence[int]) -> Array:
    return array.sum(tuple(axes), keepdims=True) if axes else array
