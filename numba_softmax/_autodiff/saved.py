"""What a forward pass keeps for its derivatives."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from .._operations.divergences import NORMALISERS
from .._problem.options import Options
from .._problem.shapes import reduced_axes
from .._support.dtypes import Array
from .calls import Arrays, Call, DType, row_shape

FROM_KERNELS = frozenset({"x", "y", "bias", "sinks"})  # The operands whose gradients have kernels.
DIFFERENTIABLE = FROM_KERNELS | {"temperature", "b", "probabilities"}
FROM_RESULT = ("softmax", "log_softmax")  # Their derivatives start from the result, not the input.
LOSSES = ("cross_entropy", "soft_cross_entropy")
DIVERGENCES = ("kl_divergence", "js_divergence")
Types = dict[str, tuple[tuple[int, ...], DType]]  # Shapes and element types, by name.


class Saved(NamedTuple):
    call: Call
    types: Types  # Of "x", and each option that is wanted.
    arrays: Arrays  # Those that are needed, among the operands and the outputs.

    @property
    def axes(self) -> tuple[int, ...]:
        return reduced_axes(self.call.axis, len(self.types["x"][0]))

    def per_row(self, array: Array) -> Array:
        """Reshape an array with a value for each row, so that it broadcasts against `x`."""
        shape = self.types["x"][0]
        return array if array.ndim == len(shape) else array.reshape(row_shape(shape, self.axes))

    def options(self, *names: str) -> Options:
        """Return those of the named options that the call has."""
        values = dict(self.call.scalars) | self.arrays
        return {name: values[name] for name in names if name in values}


def with_outputs_to_save(call: Call) -> Call:
    """Return the call with the row outputs that its derivatives need, after its own."""
    missing = [name for name in row_outputs_to_save(call) if name not in call.row_outputs]
    if call.name in LOSSES and call.reduction != "none":
        # The result has no axes to keep, so this only spares the row outputs a reshape.
        call = call._replace(keepdims=True)
    return call._replace(row_outputs=(*call.row_outputs, *missing))


def row_outputs_to_save(call: Call) -> list[str]:
    """Return those that the backward kernels take. The operations' files say what each is."""
    normalisers = ["row_max", "log_sum"]
    match call.name:
        case "softmax" | "log_softmax" if call.has("sinks"):
            return ["sink_probability"]
        case "cross_entropy" | "soft_cross_entropy":
            is_soft = call.name == "soft_cross_entropy"
            needed = ["label_sum"] if is_soft else ["label_sum", "target_gradient"]
            if call.has("label_smoothing") and (is_soft or call.hides or call.group):
                needed.append("smoothing_share")
            return needed + normalisers if call.group else needed
        case "entropy":
            return [*normalisers, "mean_gap"]
        case "log_prob":
            of_entropy = ["mean_gap"] if "entropy" in call.row_outputs else []
            return [*normalisers, "target_gradient", *of_entropy]
        case "kl_divergence":
            return [*NORMALISERS, "unrounded"]
        case "js_divergence":
            return ["x_part", "y_part"]
    return []


def check_differentiable(names: Collection[str]) -> None:
    for name in names:
        if name not in DIFFERENTIABLE:
            raise TypeError(f"{name} requires a gradient, which it cannot get; make it a constant")


@lru_cache(1024)
def what_to_keep(call: Call, wanted: tuple[str, ...]) -> dict[str, int]:
    """Return what the derivatives in the `wanted` operands need, and refuse those that have none.

    Each name comes with its place among the call's arrays, followed by its outputs.
    """
    check_differentiable(wanted)
    unneeded = set()
    if call.name not in FROM_RESULT:
        unneeded = {"result", "entropy"}
    elif "temperature" not in wanted:
        unneeded = {"bias", "where", "sinks"} | (set() if call.has("softcap") else {"x"})
    names = ("x", *call.array_names, *call.output_names)
    return {name: place for place, name in enumerate(names) if name not in unneeded}


def save(
    call: Call, arrays: Sequence[Array], outputs: Sequence[Array], wanted: tuple[str, ...]
) -> Saved:
    both = (*arrays, *outputs)
    kept = {name: both[place] for name, place in what_to_keep(call, wanted).items()}
    return Saved(call, types_of(call, arrays, wanted), kept)


def types_of(call: Call, arrays: Sequence[Array], wanted: tuple[str, ...]) -> Types:
    types = {"x": (arrays[0].shape, arrays[0].dtype)}
    for place, name in enumerate(call.array_names, 1):
        if name in wanted:
            types[name] = arrays[place].shape, arrays[place].dtype
    return types
