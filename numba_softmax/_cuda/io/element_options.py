"""Reading the options that have a value for each element, such as a bias or a mask.

One element's options become a named tuple, which an operation's functions take as `entry`.
"""

from typing import Protocol

from ..._operations.interface import ElementFunction, Function, OptionValues, Real
from ..._plan.config import KernelConfig, Params
from ..._support.dtypes import DTYPES
from ..arch import assume_int32, device, reader, records, udivmod, unroll
from ..columns import Columns
from .fold import FoldView, wrap_counter
from .view import View, element_addresser


class EntriesReader(Protocol):
    def __call__(
        self, params: Params, view: View, index: int, first: int, in_bounds: bool, /
    ) -> tuple[OptionValues, ...]:
        """Return the entries of the vector at `index`, from its element `first` on.

        Unless `in_bounds`, no memory is read, and the options that are arrays are 0.
        """


def entries_reader(
    config: KernelConfig, function: ElementFunction[Function], count: int
) -> EntriesReader:
    """Return the reader of `count` entries, which hold the options that `function` needs."""
    return records({name: _field_reader(config, name, count) for name in function.fields}, count)


def _field_reader(config: KernelConfig, name: str, count: int) -> Function:
    """Return the function that gives one option: `count` values, or one value for all.

    The option is computed from the element's index, or is a number in `params`, or is an array.
    """
    scalars = config.operation.fusion.scalars
    if name in ("is_valid", "is_target"):
        return unroll(_index_comparer(config, name), count)
    if name in scalars:
        k = scalars.index(name)
        convert = DTYPES[config.acc_dtype].type
        return device(lambda params, view, index, first, in_bounds: convert(params.scalars[k]))

    operand = config.operation.operands.index(name)
    access = config.accesses[operand]
    address = element_addresser(config, operand)
    at_once = 1 if access == "scalar" else count
    is_shifted = access == "shifted" and at_once > 1
    read = reader("global", config.dtypes[operand], at_once, config.acc_dtype, shifted=is_shifted)

    @device
    def read_one(
        e: int, params: Params, view: View, index: int, first: int, in_bounds: bool
    ) -> Real:
        return read(address(params, view, index, first + e), in_bounds)[0]

    @device
    def read_vector(
        params: Params, view: View, index: int, first: int, in_bounds: bool
    ) -> tuple[Real, ...]:
        return read(address(params, view, index, 0), in_bounds)

    return unroll(read_one, count) if at_once == 1 else read_vector


def _index_comparer(config: KernelConfig, name: str) -> Function:
    """Return the function that computes an option of one element from that element's index.

    `is_valid` is whether the index is below a causal call's valid length, and `is_target` whether
    it is the row's target.
    """
    columns_per_thread = config.columns_per_thread
    vector_length = config.vector_length
    of_column = Columns.of(config).getter
    with_valid_length = name == "is_valid"
    may_wrap = config.vectors_wrap
    wraps = wrap_counter(config)

    @device
    def compare(
        e: int, params: Params, view: FoldView, index: int, first: int, in_bounds: bool
    ) -> bool:
        i, column = udivmod(first + e, columns_per_thread)
        if with_valid_length:
            other = view.valid_length + column * params.valid_length_growths[0]
        else:
            other = int(of_column(view.options, column).targets)
        if may_wrap:  # In a vector that wraps, this element's index is greater than `index`.
            other -= wraps(params, view.column, column)
        # The element's index is `index + i`, so compare `i` with `other - index`. Along a row, that
        # difference is the same for the whole vector, and once it is clamped it fits 32 bits.
        distance = assume_int32(max(min(other - index, vector_length), -1))
        return i < distance if with_valid_length else i == distance

    return compare
