"""The table of options, from which the checks of their types, shapes and ranges are derived.

The limits that depend on the accumulator type are apart from it, in `values.py`.

Here and in the backward operations, "the gradient in y" is the gradient with respect to y.
"""

from collections.abc import Callable, Iterable, Sequence
from math import inf
from typing import Any, Literal, NamedTuple

from .._support.dtypes import FLOATS, INTEGERS
from .ranges import below_one, count_or_zero, not_negative, pick_count, positive, share

Options = dict[str, Any]
# What an option may be given as. Its shape is relative to the input's.
Shape = Literal[
    "flag",  # True or False. It is compiled into the kernel, and so no value is passed.
    "number",  # One number for the whole call.
    "per row",  # A number, or an array that broadcasts to the input and has one value for a row.
    "rows",  # A number, or an array of exactly the input's shape without the reduced axes.
    "per element",  # A number, or an array that broadcasts to the input.
    "like x",  # An array of exactly the input's shape.
    "classes",  # An array with one value for each position along the reduced axis.
    "offsets",  # An array of the segments' bounds along the reduced axis.
]
# An option's role in making logits, which also says how a gradient passes back through it.
Role = Literal[
    "linear",  # It multiplies the input, before the bias is added.
    "nonlinear",  # It maps the input before the bias too. Its slope needs the input to be saved.
    "logit",  # It adds to the logit, or hides it.
    "gap",  # It scales the logit's *gap*, which is its distance from the row's maximum.
]
ARRAY_SHAPES = ("like x", "classes", "offsets")  # No number can stand in for these.
_PER_ELEMENT = ("per element", *ARRAY_SHAPES)


class Accepted(NamedTuple):
    """The element types that an array may have, and the words for them in an error message."""

    dtypes: tuple[str, ...]
    wording: str


_WITHOUT_BOOL = tuple(name for name in INTEGERS if name != "bool")
_NUMBERS = Accepted(FLOATS + INTEGERS, f"{', '.join(FLOATS)}, integers or booleans")
_RESULTS = Accepted(FLOATS, f"one of {', '.join(FLOATS)}")
_BIASES = Accepted(FLOATS + _WITHOUT_BOOL, "real numbers (a boolean mask goes in where)")
_BOOLEANS = Accepted(("bool",), "booleans (an additive mask goes in bias)")
_CLASSES = Accepted(_WITHOUT_BOOL, "integers, the index of each row's class")
_INDICES = Accepted(("int64",), "int64")
COUNTS = Accepted(_WITHOUT_BOOL, "integers")


class Option(NamedTuple):
    """The rules for one option."""

    shape: Shape
    check: Callable[[str, float], float] | None = None  # The check of its range, from `ranges.py`.
    off: float | None = None  # The value at which it has no effect, and is left out of the call.
    accepts: Accepted = _NUMBERS
    # Whether kernels read it as float64, which holds an index exactly, and not as the accumulator
    # type.
    in_float64: bool = False
    # The value that replaces the masked elements of an `np.ma` array. With None, they are refused.
    masked_as: float | None = None
    hides: bool = False  # Whether it can hide a whole row, which then gives 0 and not NaN.
    acts_as: Role | None = None
    has_gradient: bool = False  # If not, asking for the gradient in it is an error.


_PER_ROW = Option("per row")
# Some are arguments of the public functions. The others are added by those functions' own steps.
OPTIONS = {
    # From the input to the logits.
    "scale": Option("number", acts_as="linear"),
    "softcap": Option("number", positive, acts_as="nonlinear"),
    "bias": Option(
        "per element",
        accepts=_BIASES,
        masked_as=-inf,
        hides=True,
        acts_as="logit",
        has_gradient=True,
    ),
    "where": Option("per element", accepts=_BOOLEANS, masked_as=False, hides=True, acts_as="logit"),
    "mask": Option("per element", hides=True, acts_as="logit"),  # The mask of an `np.ma` x.
    "causal": Option("flag", off=False, hides=True, acts_as="logit"),
    "temperature": Option("per row", positive, acts_as="gap", has_gradient=True),
    "sinks": Option("per row", masked_as=-inf, hides=True, has_gradient=True),
    # This is for a step that is not given an option such as `where`, although its input may have
    # whole rows that the option hid. The flag makes those rows give 0 and not NaN.
    "hides": Option("flag", off=False, hides=True),
    # How the work is done.
    "batch_invariant": Option("flag", off=False),
    # Ragged groups. `order` lists a row's positions group by group, and `offsets` cuts that list.
    "offsets": Option("offsets", accepts=COUNTS),
    "order": Option("classes", accepts=COUNTS),
    # softmax and logsumexp.
    "alpha": Option("number", off=1),
    "beta": Option("number", off=0),
    "previous": Option("per element"),  # What `out` held before the call. `beta` multiplies it.
    "b": Option("per element", masked_as=0, hides=True, acts_as="logit", has_gradient=True),
    # Cross entropy.
    "targets": Option("rows", accepts=_CLASSES, in_float64=True),
    "indices": Option("rows", accepts=_CLASSES),  # The name of `targets` in `log_prob`'s errors.
    "ignore_index": Option("number", accepts=COUNTS, in_float64=True),
    "probabilities": Option("like x", has_gradient=True),  # Targets that are not indices.
    "weight": Option("classes"),
    "label_smoothing": Option("number", share, off=0),
    "z_loss": Option("number", not_negative, off=0),
    # Where PyTorch's ranks each hold some of the classes: the index of this rank's first class, and
    # the length of the `weight` that covers the classes of all the ranks.
    "first_class": Option("number", accepts=COUNTS),
    "all_weights": Option("number", accepts=COUNTS),
    # Filters, sampling and top-k.
    "top_k": Option("per row", count_or_zero, off=0, accepts=COUNTS, in_float64=True),
    "top_p": Option("per row", share, off=1),
    "min_p": Option("per row", share, off=0),
    "threshold": Option("rows", acts_as="logit"),  # The lowest logit that the filters keep.
    "uniform": Option("rows", below_one, in_float64=True),  # In float32 it could round up to 1.
    "k": Option("number", pick_count, accepts=COUNTS, in_float64=True),
    "renormalize": Option("number"),  # This and `log` are 1 for True, and are left out for False.
    "log": Option("number"),
    # The divergences.
    "y": Option("like x", has_gradient=True),
    "y_mask": Option("per element", hides=True, acts_as="logit"),
    "x_share": Option("number"),  # The `beta` of `js_divergence`.
    "y_share": Option("number"),  # 1 - beta
    # The backward passes.
    "upstream": _PER_ROW,  # The gradient in a row's result.
    "entropy_upstream": _PER_ROW,  # The gradient in a row's entropy.
    "logits": Option("per element"),  # The forward pass's input, for a nonlinear option's slope.
    "hidden": _PER_ROW,  # The value that the forward pass gave to a hidden element.
    # Row outputs of one step that a later step reads. The operations' files say what each is.
    **dict.fromkeys(("sink_probability", "row_max", "log_sum", "mean_gap"), _PER_ROW),
    **dict.fromkeys(("target_gradient", "label_sum", "smoothing_share", "divisor"), _PER_ROW),
    **dict.fromkeys(("x_max", "x_log_sum", "y_max", "y_log_sum"), _PER_ROW),
    **dict.fromkeys(("unrounded", "x_part", "y_part"), _PER_ROW),
    **dict.fromkeys(("logit_at_target", "weight_at_target"), _PER_ROW),
}
# A user turns most options off by passing None. For these, None is an error: they are the flags,
# and the plain numbers that have an `off` value, such as `alpha`, which is turned off with 1.
NEVER_NONE = frozenset(
    name
    for name, rules in OPTIONS.items()
    if rules.shape in ("flag", "number") and rules.off is not None
)


def option(name: str) -> Option:
    if name in OPTIONS:
        return OPTIONS[name]
    if name.startswith("state_"):  # The fields of a state, of which there may be any number.
        return _PER_ROW
    raise ValueError(f"there is no option named {name!r}; each needs a row in the table of options")


def any_hides(names: Iterable[str]) -> bool:
    return any(option(name).hides for name in names)


def acting_as(names: Iterable[str], *roles: Role) -> tuple[str, ...]:
    """Return the options among `names` that have one of these roles in making logits."""
    return tuple(name for name in names if option(name).acts_as in roles)


# The functions below take the name of any operand. One that is not an option, such as a row output,
# is treated as a "per row" option.


def is_per_element(name: str) -> bool:
    """Whether an operation reads it from `entry`, and not from `row`."""
    return OPTIONS.get(name, _PER_ROW).shape in _PER_ELEMENT


def is_in_float64(name: str) -> bool:
    return OPTIONS.get(name, _PER_ROW).in_float64


def matched_axes(name: str, rank: int, reduced: Sequence[int]) -> list[int]:
    """Return the axes of the input that an operand's axes correspond to.

    An operand with fewer axes corresponds to the last of these, as in NumPy's broadcasting.
    """
    shape = OPTIONS.get(name, _PER_ROW).shape
    if shape in ("classes", "offsets"):
        return list(reduced)
    return [axis for axis in range(rank) if shape != "rows" or axis not in reduced]


def check_type(name: str, dtype: str, *, gives_indices: bool = False) -> None:
    """Raise a TypeError if an operand may not hold `dtype`. `gives_indices` concerns only "out"."""
    of_results = _INDICES if gives_indices else _RESULTS
    accepted = of_results if name == "out" else OPTIONS.get(name, _PER_ROW).accepts
    if dtype not in accepted.dtypes:
        raise TypeError(f"{name} must hold {accepted.wording}; it holds {dtype}")
