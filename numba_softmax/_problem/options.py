"""The table of options: everything that can be fused into an operation.

A call's options are a dict that holds only those that are not at their defaults. Each value is a
float, which travels with the launch, or an array, which becomes an operand. Only the `FLAGS` are
neither: they are True.
"""

from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

from .._operations.fusion import FLAGS, Fusion
from .._support.dtypes import FLOATS, INTEGERS

Options = dict[str, Any]


class Accepted(NamedTuple):
    """The element types that an array may have, and how an error message puts that."""

    dtypes: tuple[str, ...]
    wording: str


_WITHOUT_BOOL = INTEGERS[1:]
_NUMBERS = Accepted(FLOATS + INTEGERS, f"{', '.join(FLOATS)}, integers or booleans")
_RESULTS = Accepted(FLOATS, f"one of {', '.join(FLOATS)}")
_BIASES = Accepted(FLOATS + _WITHOUT_BOOL, "real numbers (a boolean mask goes in where)")
_BOOLEANS = Accepted(("bool",), "booleans (an additive mask goes in bias)")
_CLASSES = Accepted(_WITHOUT_BOOL, "integers, the index of each row's class")
_COUNTS = Accepted(_WITHOUT_BOOL, "integers")
_INDICES = Accepted(("int64",), "int64")


class Option(NamedTuple):
    per_element: bool = False  # It is a field of `entry`; otherwise it is one of `row`.
    hides: bool = False  # It can hide a whole row, which then gives 0 and not NaN.
    in_float64: bool = False  # It is read as that, which holds any index exactly.
    is_like_x: bool = False  # It must have the input's shape, and is not broadcast.
    masked_as: float | None = None  # What a masked element stands for; None refuses them.
    accepts: Accepted = _NUMBERS


OPTIONS = {
    # From the input to the logits.
    "scale": Option(),
    "softcap": Option(),
    "bias": Option(per_element=True, hides=True, masked_as=-inf, accepts=_BIASES),
    "where": Option(per_element=True, hides=True, masked_as=False, accepts=_BOOLEANS),
    "mask": Option(per_element=True, hides=True),  # That of an `np.ma` input.
    "causal": Option(hides=True),
    "temperature": Option(),
    "sinks": Option(hides=True, masked_as=-inf),
    # How the work is done.
    "batch_invariant": Option(),
    # softmax and logsumexp.
    "alpha": Option(),
    "beta": Option(),
    "previous": Option(per_element=True),  # What `out` held, for `beta`.
    "b": Option(per_element=True, hides=True, masked_as=0),
    # Cross entropy.
    "targets": Option(in_float64=True, accepts=_CLASSES),
    "ignore_index": Option(in_float64=True),
    "weight": Option(per_element=True),
    "label_smoothing": Option(),
    "z_loss": Option(),
    "probabilities": Option(per_element=True, is_like_x=True),  # In place of `targets`.
    "indices": Option(in_float64=True, accepts=_CLASSES),  # What `log_prob` calls its `targets`.
    # Filters, sampling and top-k.
    "top_k": Option(in_float64=True, accepts=_COUNTS),
    "top_p": Option(),
    "min_p": Option(),
    "threshold": Option(),  # The lowest logit that those three keep.
    "uniform": Option(in_float64=True),  # In float32 it could round up to 1.
    "k": Option(in_float64=True),
    # Ragged groups. Only the kernels read it: no operation does.
    "offsets": Option(per_element=True, accepts=_COUNTS),
    # The divergences.
    "y_mask": Option(per_element=True, hides=True),
    "y": Option(per_element=True, is_like_x=True),
    # The backward passes.
    "upstream": Option(),  # The gradient in a row's result.
    "logits": Option(per_element=True),  # The forward pass's input, for the slope of `softcap`.
    "hidden": Option(),  # The value that the forward pass gave to a hidden element.
    "sink_probability": Option(),  # This and the rest were row outputs of the forward pass.
    "target_gradient": Option(),
    "label_sum": Option(),
    "divisor": Option(),
}
_ONE_NUMBER_A_ROW = Option()


def option(name: str) -> Option:
    """Look an option up. Any other operand, such as a state's field, has one number for a row."""
    return OPTIONS.get(name, _ONE_NUMBER_A_ROW)


def check_type(name: str, dtype: str, *, gives_indices: bool = False) -> None:
    of_results = _INDICES if gives_indices else _RESULTS
    accepted = of_results if name == "out" else option(name).accepts
    if dtype not in accepted.dtypes:
        raise TypeError(f"{name} must hold {accepted.wording}; it holds {dtype}")


def row_fields(fusion: Fusion) -> tuple[str, ...]:
    """Return the fields of an operation's `row`. If it has them, `classes` is the row's length.

    The arrays come last and in their order, which `modes.py` relies on to find a given state.
    """
    names = [name for name in fusion.scalars + fusion.arrays if not option(name).per_element]
    return ("classes",) * fusion.has_classes + tuple(names)


def split(
    options: Options, row_outputs: tuple[str, ...] = ()
) -> tuple[Fusion, list[Any], list[float]]:
    """Return the options' names, their arrays and their scalars."""
    arrays: list[Any] = []
    scalars: list[float] = []
    kinds = []
    for name, value in options.items():
        is_scalar = type(value) is float
        if name not in FLAGS:
            (scalars if is_scalar else arrays).append(value)
        kinds.append((name, is_scalar))
    return _fusion(tuple(kinds), row_outputs), arrays, scalars


@lru_cache(1024)
def _fusion(kinds: tuple[tuple[str, bool], ...], row_outputs: tuple[str, ...]) -> Fusion:
    return Fusion(
        scalars=tuple(name for name, is_scalar in kinds if is_scalar),
        arrays=tuple(name for name, is_scalar in kinds if not is_scalar and name not in FLAGS),
        row_outputs=row_outputs,
        causal=any(name == "causal" for name, _ in kinds),
        hides=any(option(name).hides for name, _ in kinds),
        batch_invariant=any(name == "batch_invariant" for name, _ in kinds),
    )
