"""From memory to a thread's fragment.

Loading has two steps. Each input is read and converted to the accumulator type, with the
operation's padding in place of what is past the end of the row. Then the operation's `prepare`, if
it has one, applies options such as a scale, a bias or a mask to each element.

Each step is written for one vector of the body, or for one *single* element of the head and the
tail, and `unroll` repeats it over the fragment. `v` numbers a fragment's vectors, and `e` a
vector's elements.
"""

from collections.abc import Callable
from functools import cache
from typing import Protocol

from ..._operations.interface import Element, ElementFunction, Function, OptionValues, Prepare
from ..._plan.config import REDUCTION_BUFFERS, WARP, KernelConfig, Params
from ..._problem.layout import VECTOR_BYTES
from ..._support.dtypes import SIZES
from ..arch import call_each, copier, cuda, device, reader, udivmod, unroll
from ..columns import Columns
from ..operation import operation_for, padding_for
from .element_options import entries_reader
from .indexing import shared_region
from .view import Fragment, RowView, View, element_addresser, head_tail_locator, vector_locator

# Two sources that `body_loader` takes besides "global" and "shared".
EVICT_FIRST = "global.cs"  # Global memory, with a hint that the cache need not keep the data.
STAGED = "staged"  # The copy in shared memory that `fragment_stager` has made.


class Loader(Protocol):
    def __call__(self, params: Params, view: View, values: Fragment, /) -> None:
        """Fill `values` with the elements that `view` gives to the calling thread."""


class BodyLoader(Protocol):
    def __call__(self, params: Params, view: View, fragment: int, values: Fragment, /) -> None:
        """Fill `values` with the whole vectors of the calling thread's `fragment`-th fragment.

        The single elements from the row's head and tail stay in `values` as they are.
        """


class Stager(Protocol):
    def __call__(self, params: Params, view: View, fragment: int, /) -> None:
        """Start to copy the vectors of the thread's `fragment`-th fragment to shared memory.

        The thread must call `wait_for_copies` before it reads them. No other thread reads them.
        """


def row_loader(config: KernelConfig) -> Loader:
    """Return the loader of all of a thread's elements, for a thread that has only one fragment."""
    load_body = body_loader(config, config.memory_space)
    load_head_and_tail = head_tail_loader(config)

    @device
    def load(params: Params, view: View, values: Fragment) -> None:
        load_body(params, view, 0, values)
        load_head_and_tail(params, view, values)

    return load


def body_loader(config: KernelConfig, source: str) -> BodyLoader:
    """Return the loader of a fragment's vectors. `source` is a memory space, or STAGED."""
    inputs = range(len(config.operation.inputs))
    steps = [_vector_loader(config, operand, source) for operand in inputs]
    # Preparing comes last, so that all the loads have started before any is waited for.
    if prepare := operation_for(config).prepare:
        steps.append(_vector_preparer(config, prepare))
    return call_each([unroll(step, config.vectors) for step in steps])


def head_tail_loader(config: KernelConfig) -> Loader:
    """Return the loader of the head and the tail, whose elements follow the body's in `values`."""
    inputs = range(len(config.operation.inputs))
    steps = [_single_loader(config, operand) for operand in inputs]
    if prepare := operation_for(config).prepare:
        steps.append(_single_preparer(config, prepare))
    return call_each([unroll(step, config.head_tail_size) for step in steps])


def fragment_stager(config: KernelConfig) -> Stager:
    locate = vector_locator(config)
    copy = copier("shared", _with_cache_hints(config, "global"), VECTOR_BYTES, config.capability)

    def vector_stager(operand: int) -> Function:
        address = element_addresser(config, operand)
        staged_address = _staged_addresser(config, operand)

        @device
        def stage(v: int, params: Params, view: View, fragment: int) -> None:
            index, _, is_loaded = locate(params, view, fragment, v)
            source = address(params, view, index, 0)
            copy(staged_address(params, fragment, v), source, is_loaded)

        return stage

    inputs = range(len(config.operation.inputs))
    return call_each([unroll(vector_stager(operand), config.vectors) for operand in inputs])


def _with_cache_hints(config: KernelConfig, source: str) -> str:
    """Return `source`, with PTX's hints on how the caches should treat a load of a whole vector."""
    if config.capability < (7, 5):  # Such a GPU lacks these hints.
        return source
    is_whole = config.vector_size * SIZES[config.dtypes[0]] == VECTOR_BYTES
    if config.operation.name == "logsumexp" and is_whole and source == "global":
        # Unlike a loss, logsumexp never reads an element twice. So L1 need keep nothing.
        source += ".L1::no_allocate"
    if config.fold == "strips":
        # A strip may cover only part of a cache line. Memory is slow to give such pieces, and the
        # block with the next strip is about to need the rest. So L2 should fetch the whole line.
        source += ".L2::128B"
    return source


def _vector_loader(config: KernelConfig, operand: int, source: str) -> Function:
    vector_size = config.vector_size
    vector_length = config.vector_length
    columns_per_thread = config.columns_per_thread
    locate = vector_locator(config)
    address = element_addresser(config, operand)
    staged_address = _staged_addresser(config, operand)
    is_staged = source == STAGED
    at_once = 1 if config.accesses[operand] == "scalar" else vector_size  # Elements in one read.
    if config.accesses[operand] == "vector":
        source = _with_cache_hints(config, source)
    read = reader(
        "shared" if is_staged else source,
        config.dtypes[operand],
        at_once,
        config.acc_dtype,
        padding_for(config, operand),
        shifted=config.accesses[operand] == "shifted",
    )

    @device
    def load(v: int, params: Params, view: View, fragment: int, values: Fragment) -> None:
        index, _, is_loaded = locate(params, view, fragment, v)
        for first in range(0, vector_size, at_once):
            if is_staged:
                loaded = read(staged_address(params, fragment, v), is_loaded)
            else:
                loaded = read(address(params, view, index, first), is_loaded)
            for e in range(at_once):
                # If the vector lies along a row, `column` is 0. If it lies across columns, `i` is.
                i, column = udivmod(first + e, columns_per_thread)
                values[operand, column, v * vector_length + i] = loaded[e]

    return load


def _single_loader(config: KernelConfig, operand: int) -> Function:
    body_size = config.body_size
    locate = head_tail_locator(config)
    address = element_addresser(config, operand)
    padding = padding_for(config, operand)
    read = reader("global", config.dtypes[operand], 1, config.acc_dtype, padding)

    @device
    def load(i: int, params: Params, view: RowView, values: Fragment) -> None:
        index, in_bounds = locate(view, i)
        loaded = read(address(params, view, index, 0), in_bounds & view.is_read)
        values[operand, 0, body_size + i] = loaded[0]

    return load


@cache
def _staged_addresser(config: KernelConfig, operand: int) -> Callable[[Params, int, int], int]:
    """Return the function that says where in shared memory a thread stages one vector.

    The 32 lanes of a warp put their vectors side by side, which avoids bank conflicts. From
    the outermost to the innermost, the layout is `[fragment][warp][input][vector][lane]`.
    """
    vectors = config.vectors
    vectors_per_thread = len(config.operation.inputs) * vectors

    @device
    def staged_address(params: Params, fragment: int, v: int) -> int:
        stretch, lane = udivmod(fragment * cuda.blockDim.x + cuda.threadIdx.x, WARP)
        after_reduction_buffers = shared_region(params, REDUCTION_BUFFERS)
        vectors_before = stretch * vectors_per_thread * WARP + lane
        first = after_reduction_buffers + vectors_before * VECTOR_BYTES
        return first + (operand * vectors + v) * WARP * VECTOR_BYTES

    return staged_address


@cache
def _vector_preparer(config: KernelConfig, prepare: ElementFunction[Prepare]) -> Function:
    vector_length = config.vector_length
    locate = vector_locator(config)
    read_entries = entries_reader(config, prepare, config.vector_size)
    prepare_elements = unroll(_element_preparer(config, prepare), config.vector_size)

    @device
    def prepare_vector(v: int, params: Params, view: View, fragment: int, values: Fragment) -> None:
        index, _, is_loaded = locate(params, view, fragment, v)
        entries = read_entries(params, view, index, 0, is_loaded)
        prepare_elements(v * vector_length, is_loaded, entries, view.options, values)

    return prepare_vector


def _single_preparer(config: KernelConfig, prepare: ElementFunction[Prepare]) -> Function:
    body_size = config.body_size
    locate = head_tail_locator(config)
    read_entries = entries_reader(config, prepare, 1)
    prepare_element = _element_preparer(config, prepare)

    @device
    def prepare_single(i: int, params: Params, view: RowView, values: Fragment) -> None:
        index, in_bounds = locate(view, i)
        is_loaded = in_bounds & view.is_read
        entries = read_entries(params, view, index, 0, is_loaded)
        prepare_element(0, body_size + i, is_loaded, entries, view.options, values)

    return prepare_single


def _element_preparer(config: KernelConfig, prepare: ElementFunction[Prepare]) -> Function:
    """Return the function that replaces one loaded number with the element that `prepare` gives.

    That is element `e` of the vector which starts at index `first` of `values`.
    """
    prepare_function = prepare.function
    element_size = config.operation.sizes.element
    columns_per_thread = config.columns_per_thread
    of_column = Columns.of(config).getter

    @device
    def prepare_element(
        e: int,
        first: int,
        is_loaded: bool,
        entries: tuple[OptionValues, ...],
        options: OptionValues,
        values: Fragment,
    ) -> None:
        i, column = udivmod(e, columns_per_thread)
        x = values[0, column, first + i]
        element: Element = prepare_function(x, is_loaded, entries[e], of_column(options, column))
        for k in range(element_size):
            values[k, column, first + i] = element[k]

    return prepare_element
