"""`Derivatives`, the record that says how one operation is differentiated."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from .._operations.fused import fused_operation
from .._options.table import acting_as
from .._support.dtypes import Array
from .calls import Arrays, Backend, Call, DType, unbroadcast
from .composed import RuleMaker, composed_gradients, composed_tangents
from .saved import Saved

Names = tuple[str, ...]


def _none(call: Call) -> Names:
    return ()


@dataclass(frozen=True, eq=False)
class Derivatives:
    # The composed rule of each output that has derivatives, in the order of the outputs. The key is
    # the name under which a backward kernel takes that output's upstream gradient.
    rules: Mapping[str, RuleMaker]
    # For each operand that has one, the backward operation that gives the gradient in it.
    backward: Mapping[str, str] = field(default_factory=dict)
    # The row outputs that the forward pass must save, because `backward` takes them as options.
    row_outputs: Callable[[Call], Names] = _none
    # The options of the forward call that `backward` does not take. It gets all the others.
    drops: Callable[[Call], Names] = _none
    # Softmax's and log_softmax's derivatives are computed from their result, and not from their
    # input. For those two, this is the value that the result has at a hidden element.
    hidden: float | None = None

    @property
    def from_result(self) -> bool:
        return self.hidden is not None

    def upstream_names(self, call: Call) -> Names:
        """Return the names of the gradients in the call's first outputs, which have derivatives."""
        first, *others = self.rules
        wanted = [name for name in others if name.removesuffix("_upstream") in call.row_outputs]
        return (first, *wanted)

    def unneeded(self, call: Call, wanted: Collection[str]) -> set[str]:
        """Return the operands and outputs that the derivatives in `wanted` can do without."""
        if not self.from_result:
            return {"result", *(name.removesuffix("_upstream") for name in self.rules)}
        if "temperature" in wanted:  # Its gradient needs the logits, and so every operand.
            return set()
        return {*self.drops(call), *(() if acting_as(call.option_names, "nonlinear") else ("x",))}

    def tangents(
        self, backend: Backend, saved: Saved, tangents: Arrays, dtype: DType
    ) -> list[Array]:
        """Return the tangent of each output that has one, given those of some operands."""
        makers = [self.rules[name] for name in self.upstream_names(saved.call)]
        return composed_tangents(backend, saved, makers, tangents, dtype)

    def gradients(
        self, backend: Backend, saved: Saved, upstreams: Arrays, wanted: Names, *, is_final: bool
    ) -> Arrays:
        """Return the gradient in each `wanted` operand, given those in some of the outputs.

        `is_final` says that nothing will differentiate the gradients, so kernels may compute them.
        An operand that has no effect on the outputs may be left out.
        """
        if is_final and all(name in self.backward for name in wanted):
            return self._from_kernels(backend, saved, upstreams, wanted)
        terms = [(self.rules[name], upstream) for name, upstream in upstreams.items()]
        return composed_gradients(backend, saved, terms, wanted)

    def _from_kernels(
        self, backend: Backend, saved: Saved, upstreams: Arrays, wanted: Names
    ) -> Arrays:
        forward = saved.call

        def array(name: str) -> Array:
            value = upstreams[name] if name in upstreams else saved.arrays[name]
            is_per_row = name in forward.row_outputs or (name in upstreams and not self.from_result)
            return saved.per_row(value) if is_per_row and value.ndim else value

        def gradient_in(operand: str, dtype: DType | None, *row_outputs: str) -> Sequence[Array]:
            call, names = self.backward_call(forward, operand, dtype, row_outputs, tuple(upstreams))
            return backend.run(call, [array(name) for name in names])

        gradients = {}
        x_shape, x_dtype = saved.types["x"]
        if "sinks" in wanted:  # The pass for `x` gives their gradient as a row output.
            dtype = x_dtype if "x" in wanted else None  # An integer `x` has no float type.
            gradients["x"], of_rows = gradient_in("x", dtype, "sink_gradient")
            gradients["sinks"] = unbroadcast(backend, of_rows, *saved.types["sinks"])
        for name in wanted:
            if name not in gradients:
                shape, dtype = saved.types[name]
                is_summed = tuple(shape) != tuple(x_shape)  # A sum is rounded once, at its end.
                (gradient,) = gradient_in(name, backend.acc_dtype(dtype) if is_summed else dtype)
                gradients[name] = unbroadcast(backend, gradient, shape, dtype)
        return gradients

    @lru_cache(1024)  # noqa: B019  The records last as long as the process.
    def backward_call(
        self,
        forward: Call,
        operand: str,
        dtype: DType | None,
        row_outputs: Names = (),
        upstreams: Names = ("upstream",),
    ) -> tuple[Call, Names]:
        """Return the call that gives the gradient in an operand, at the input's shape.

        The second result names the call's arrays. Each is an upstream gradient or was saved.
        """
        dropped = self.drops(forward)
        inputs: Names = ("x",)
        given = (*upstreams, *self.row_outputs(forward))
        hidden: tuple[tuple[str, float], ...] = ()
        if self.hidden is not None:
            inputs = ("upstream", "result")
            given = self.row_outputs(forward) if row_outputs else ()  # Only the sinks need them.
            hidden = (("hidden", self.hidden),) if forward.hides else ()
            if operand == "bias":  # It is added after `scale` and `softcap`, so those drop out.
                dropped += acting_as(forward.option_names, "linear", "nonlinear")
        passed_on = forward.without(*dropped)
        call = Call(
            self.backward[operand],
            forward.axis,
            dtype,
            passed_on.scalars + hidden,
            given + passed_on.array_names,
            keepdims=bool(row_outputs),
            row_outputs=row_outputs,
        )
        if forward.reduction == "mean":
            call = call._replace(array_names=(*call.array_names, "divisor"))
        names = inputs + call.array_names
        if "logits" in fused_operation(call.name, call.fusion).output_fields:
            call = call._replace(array_names=(*call.array_names, "logits"))
            names += (operand,)  # The input whose gradient this is: "x", or a divergence's "y".
        return call, names
