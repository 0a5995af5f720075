"""An operation together with a call's options: what a plan is made for and code is compiled for.

`selects`, `picks`, `has_segments`, `follows_order`, `reads_target` and `skips_ignored_rows` concern
the add-ons. They are here so that the core's planner and kernels can test them as plain flags.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from .._options.table import is_per_element
from .._support.dtypes import accumulator_type, result_type
from .dry_run import Sizes, dry_run
from .fusion import PLAIN, Fusion
from .interface import Math, Operation, RowOp
from .modes import Mode, in_mode, state_names
from .numpy_math import numpy_math
from .registry import BUILT_IN, OPERATIONS


@dataclass(frozen=True)
class FusedOperation:
    """Answers the questions that the rest of the package has about an operation.

    Its *operands* are all the arrays of a call, always in this order: the inputs, the result "out",
    the options that are arrays, and the *extra outputs*, which are the other row outputs.
    """

    name: str  # Its key in the registry.
    fusion: Fusion = PLAIN
    mode: Mode = "full"

    def __str__(self) -> str:
        options = ", ".join(self.fusion.names)
        return f"{self.name} with {options}" if options else self.name

    @cache  # noqa: B019  Kernels share the compiled functions, for as long as the process lasts.
    def row_op(self, math: Math) -> RowOp:
        """Return the operation's functions, in the arithmetic of the GPU, simulator or CPU."""
        return in_mode(_registered(self.name).define(math, self.fusion), self.mode, math)

    @property
    def is_in_package(self) -> bool:
        """Whether this package defines the operation, and not a user's program.

        The disk cache would not notice an edit to a user's operation, so it must not keep its code.
        """
        operation = _registered(self.name)
        is_built_in = operation is BUILT_IN.get(self.name)
        return is_built_in and operation.define.__module__.startswith("numba_softmax.")

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The inputs' names. The inputs of a merge are the fields of the shards' states."""
        if self.mode == "merge":
            return tuple(f"shard_{name}" for name in state_names(self.sizes.state))
        return _registered(self.name).inputs

    @cached_property
    def extra_outputs(self) -> tuple[str, ...]:
        """The row outputs that are wanted besides the result."""
        if self.mode in ("partial", "merge"):
            return state_names(self.sizes.state)[1:]
        return self.fusion.row_outputs

    @cached_property
    def operands(self) -> tuple[str, ...]:
        """The names of all the arrays, in the order in which they are passed around."""
        return (*self.inputs, "out", *self.fusion.arrays, *self.extra_outputs)

    @cached_property
    def out_index(self) -> int:
        """The result's index among the operands."""
        return len(self.inputs)

    @property
    def output_indices(self) -> tuple[int, ...]:
        """The indices of the result and the extra outputs among the operands."""
        count = len(self.operands)
        return self.out_index, *range(count - len(self.extra_outputs), count)

    @cached_property
    def is_read_only(self) -> bool:
        """Whether the result has one value for each row, and not one for each element."""
        return self.row_op(_DRY_RUN_MATH).output is None

    @property
    def output_fields(self) -> tuple[str, ...]:
        """The fields of `entry` that an element's result is computed from."""
        output = self.row_op(_DRY_RUN_MATH).output
        return output.fields if output else ()

    @property
    def row_outputs(self) -> tuple[str, ...]:
        """All the outputs with one value for each row."""
        return ("out", *self.extra_outputs) if self.is_read_only else self.extra_outputs

    @property
    def reduces(self) -> bool:
        """Whether it reduces its rows. If not, the call's options give each row's stats."""
        return self.sizes.state > 0

    @property
    def goes_over_rows(self) -> bool:
        """Whether it reads or writes whole rows, and not only each row's target."""
        return self.reduces or not self.is_read_only

    @cached_property
    def selects(self) -> bool:
        """Whether it is a selection: a filter's threshold, a draw or a top-k."""
        return self.row_op(_DRY_RUN_MATH).selection is not None

    @property
    def has_segments(self) -> bool:
        """Whether `offsets` cuts each row into *segments*, which are reduced separately."""
        return self.fusion.has("offsets")

    def follows_order(self, name: str) -> bool:
        """Whether this operand is indexed through `order`, which sorts positions by segment."""
        goes_by_element = (
            name in self.inputs or is_per_element(name) or (name == "out" and not self.is_read_only)
        )
        return self.fusion.has("order") and goes_by_element and name not in ("offsets", "order")

    @property
    def picks(self) -> bool:
        """Whether it is a top-k, whose row outputs each have `k` values for a row."""
        return "picked_indices" in self.fusion.row_outputs

    def holds_indices(self, output: str) -> bool:
        """Whether an output is of int64, and not of floats."""
        if output == "out":
            return _registered(self.name).gives_indices
        return output == "picked_indices"

    @cache  # noqa: B019  The planner asks for every tiling that it weighs.
    def acc_dtype(self, dtypes: tuple[str, ...]) -> str:
        """Return the accumulator type, in which all arithmetic is done, for these operand types."""
        outputs = [k for k in self.output_indices if not self.holds_indices(self.operands[k])]
        return accumulator_type(dtypes[k] for k in (*range(self.out_index), *outputs))

    @property
    def gives_gradient(self) -> bool:
        """Whether the result is a gradient of the input's type, and the loss is a row output."""
        return _registered(self.name).gives_gradient

    def argument_name(self, option: str) -> str:
        """Return the public function's name for an option."""
        return _registered(self.name).argument_names.get(option, option)

    @property
    def prepares(self) -> bool:
        """Whether elements are made by `prepare`, and are not just the inputs."""
        return self.row_op(_DRY_RUN_MATH).prepare is not None

    @cached_property
    def reads_target(self) -> bool:
        """Whether the row outputs need the element at each row's target."""
        return self.row_op(_DRY_RUN_MATH).prepare_target is not None

    @property
    def skips_ignored_rows(self) -> bool:
        """Whether a row whose target is `ignore_index` need not be read."""
        return self.fusion.has("ignore_index") and self.mode != "merge"

    @cached_property
    def leading_operand(self) -> int:
        """The index of the operand whose memory order the threads follow.

        That is the result, since scattered stores cost more than scattered loads. If the result has
        only one value for each row, it is the last input.
        """
        return self.out_index - 1 if self.is_read_only else self.out_index

    def result_dtype(self, input_dtypes: Iterable[str]) -> str:
        """Return the type of the result when the caller names none."""
        widens = _registered(self.name).widens_halves or (self.has_segments and self.is_read_only)
        return accumulator_type(input_dtypes) if widens else result_type(input_dtypes)

    def padding(self, math: Math) -> tuple[float, ...]:
        """Return what stands in for each input past the end of a row."""
        if self.mode == "merge":
            return tuple(map(float, self.row_op(math).reduction.identity))
        return _padding(self.name)

    @cached_property
    def sizes(self) -> Sizes:
        """The sizes of the operation's tuples. Finding them also checks the operation."""
        sizes = _checked_sizes(self.name, self.fusion)
        match self.mode:
            case "partial":
                return sizes._replace(stats=sizes.state)
            case "merge":
                return Sizes(element=sizes.state, state=sizes.state, sums=0, stats=sizes.state)
            case "apply":
                return sizes._replace(state=0, sums=0)
        return sizes


# Call this in place of `FusedOperation(...)`. It returns one object for equal arguments, so the
# cached properties are worked out once.
fused_operation = lru_cache(4096)(FusedOperation)
_DRY_RUN_MATH = numpy_math("float32")  # For looking at an operation without compiling it.


@cache
def _registered(name: str) -> Operation:
    """Look an operation up once for the whole process, since cached code depends on the answer."""
    return OPERATIONS[name]


def _padding(name: str) -> tuple[float, ...]:
    operation = _registered(name)
    return (operation.padding,) + (0.0,) * (len(operation.inputs) - 1)


@cache
def _checked_sizes(name: str, fusion: Fusion) -> Sizes:
    op = FusedOperation(name, fusion).row_op(_DRY_RUN_MATH)
    try:
        padding = tuple(np.array(_padding(name), np.float32))
        if op.selection:
            # A selection's outputs need many threads working together. So give it a dummy one, and
            # check only the reduction with which it summarises a run.
            return dry_run(op._replace(row_outputs={"out": lambda *_: padding[0]}), padding, ())
        return dry_run(op, padding, fusion.row_outputs, _registered(name).gives_indices)
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise TypeError(f"the operation {name!r} cannot be built: {error}") from error
