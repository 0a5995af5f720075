"""What the loaders and storers need to know about a thread of the strided kernel.

All kernels share the loaders and storers of this folder. The strided kernel hands them a `FoldView`
where the others hand them a `RowView`. The rest of that kernel is in `kernels/strided/`, whose
`__init__.py` explains the words that are used here.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from ..._operations.interface import OptionValues
from ..._plan.config import KernelConfig, Params
from ..arch import assume_uint32, device, is_below
from .indexing import Origins, small_divmod


class FoldView(NamedTuple):
    """Where one thread's vectors lie in a slab.

    The first vector starts at index `first_index` of column `column`. Each of the others starts in
    the same column, one lap further along. A field that has the name of one of `RowView`'s means
    the same, with "column" for "row".
    """

    origins: Origins  # The address of the first element of `column`, in each operand.
    options: OptionValues  # For each component, the options of its column, such as a temperature.
    valid_length: int  # In a causal call, how many elements of `column` are seen.
    is_read: bool  # Always true: a vector serves several columns, so no load is skipped for one.
    first_index: int
    reach: int  # The thread's vectors start at indices below `first_index + reach`.
    own_fragments: int  # How many fragments the thread takes in turn.
    column: int  # Component 0's column, counted from the slab's first.
    slot: int  # The slot in shared memory for component 0's state. The other components' follow.
    # The thread *owns* the components in `range(owned_begin, owned_end)`: those whose columns are
    # in its block's strip. The range may reach beyond the vector on either side.
    owned_begin: int
    owned_end: int
    # These two are here only for `row_output_storer`, which stores if both are 0. They are both 0
    # in the view of a single element, and never in the view of a thread's vectors.
    thread: int
    begin: int


@device
def owns_component(view: FoldView, component: int) -> bool:
    return is_below(view.owned_begin, component + 1) & is_below(component, view.owned_end)


def fold_locator(
    config: KernelConfig,
) -> Callable[[Params, FoldView, int, int], tuple[int, bool, bool]]:
    """Return `locate(params, view, fragment, v)`, for vector `v` of one of a thread's fragments.

    It gives the index at which the vector starts, whether the thread has that vector, and whether
    it needs to be loaded: not if a causal call hides it in all its columns.
    """
    vectors = config.vectors
    has_one_fragment = config.storage == "registers"
    last_component = config.vector_size - 1
    is_causal = config.operation.fusion.causal

    @device
    def locate(params: Params, view: FoldView, fragment: int, v: int) -> tuple[int, bool, bool]:
        distance = (fragment * vectors + v) * params.fold.lap_length
        # A 32-bit distance is cheaper to multiply by a stride. A loop over fragments gains nothing
        # from `assume_uint32`, because NVVM turns its multiplications into additions.
        index = view.first_index + (assume_uint32(distance) if has_one_fragment else distance)
        in_bounds = is_below(distance, view.reach)
        if is_causal:
            valid_length = view.valid_length + last_component * params.valid_length_growths[0]
            return index, in_bounds, in_bounds & (index < valid_length)
        return index, in_bounds, in_bounds

    return locate


@cache
def wrap_counter(config: KernelConfig) -> Callable[[Params, int, int], int]:
    """Return `wraps(params, column, component)`, for a vector that starts in `column`.

    A vector *wraps* where it runs past the slab's last column and on into the next slab row. This
    counts the wraps before a component, which is how much greater its index is than component 0's.
    """
    if not config.vectors_wrap:
        return _never_wraps
    return _wraps_any_number_of_times if config.fold == "flat" else _wraps_at_most_once


@device
def divmod_by_slab_width(params: Params, offset: int) -> tuple[int, int]:
    """Return the index and the column of the element that lies `offset` elements into a slab."""
    return small_divmod(offset, params.slab_width, params.fold.width_reciprocal)


@device
def _never_wraps(params: Params, column: int, component: int) -> int:
    return 0


@device
def _wraps_any_number_of_times(params: Params, column: int, component: int) -> int:
    """A flat fold's slab may be narrower than a vector."""
    return divmod_by_slab_width(params, column + component)[0]


@device
def _wraps_at_most_once(params: Params, column: int, component: int) -> int:
    """A slab with ends is cut into strips only if it is at least two vectors wide."""
    return 1 if column + component >= params.slab_width else 0
