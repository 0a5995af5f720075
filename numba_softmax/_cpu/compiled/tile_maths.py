"""The tile maths: the unit that applies one operation, with one set of options, to a tile.

The driver loop calls it for one *phase* at a time:

    PREPARE    the first input and the options  ->  the prepared buffers
    REDUCE     the tile's elements              ->  a state for each row, on top of the stack
    COMBINE    two states on the stack          ->  one
    FINALIZE   the state at the stack's bottom  ->  the row stats, and the row outputs' views
    STORE      the elements and the row stats   ->  the result's view

Each phase has a factory here, which returns its function for the operation at hand.
"""

from collections.abc import Callable

from ..._operations.interface import (
    Combination,
    Element,
    ElementFunction,
    OptionValues,
    Output,
    Prepare,
    Reduction,
    RowOp,
    RowOutput,
    RowStats,
    State,
    Summation,
    Sums,
    Target,
)
from ..add_ons import row_selector_of
from ..units import TileMaths
from ..workspace import COMBINE, FINALIZE, PREPARE, REDUCE
from .elementary import cpu_math
from .intrinsics import fields_loader, fields_storer, header_at, max_in_any_order, operands_field
from .jit import jit
from .loops import ElementLoop, Numbers, for_each_element, like_stats_of, sum_of_elements
from .views import (
    Tile,
    WriteNumber,
    element_reader,
    entry_reader,
    row_options_reader,
    view_reader,
    view_writer,
)

Nothing = tuple[()]  # The `running` or `constant` tuple of a `LoopBody` that needs none.
Phase = Callable[[Tile], None]
# A phase that is also given the number of the field array at which the stack's top state begins.
StackPhase = Callable[[Tile, int], None]
WriteElement = Callable[[Tile, int, int, Element], None]  # (tile, r, i, prepared element)
# `write_outputs(tile, r, row stats, the element at the row's target, row)`
WriteOutputs = Callable[[Tile, int, RowStats, Target, OptionValues], None]
_SKIP = jit(lambda *arguments: None)  # Stands in for a function that the operation lacks.


def tile_maths_for(unit: TileMaths) -> Callable[[int, int], None]:
    op = unit.operation.row_op(cpu_math(unit.acc_dtype))
    view_addresses = operands_field("view_address", len(unit.names))
    view_pitches = operands_field("view_pitch", len(unit.names))
    stack = unit.fields.stack
    state_size = len(op.reduction.identity)
    prepare = _preparer(unit, op.prepare) if op.prepare else _SKIP
    reduce = _SKIP if op.selection else _reducer(unit, op.reduction)
    combine = _SKIP if op.selection else _combiner(unit, op.reduction)
    finalize = _finalizer(unit, op)
    store = _storer(unit, op, op.output) if op.output else _SKIP

    def tile_maths(address: int, phase: int) -> None:
        header = header_at(address)
        tile = Tile(
            views=view_addresses(address),
            pitches=view_pitches(address),
            fields=address + header.fields,
            scratch=address + header.scratch,
            rows=header.rows,
            elements=header.elements,
            begin=header.begin,
            valid_length=header.valid_length,
            valid_length_growth=header.valid_length_growth,
            header=address,
        )
        top_of_stack = stack + header.level * state_size
        if phase == PREPARE:
            prepare(tile, (), ())
        elif phase == REDUCE:
            reduce(tile, top_of_stack)
        elif phase == COMBINE:
            combine(tile, top_of_stack)
        elif phase == FINALIZE:
            finalize(tile)
        else:
            store(tile)

    return tile_maths


def _preparer(unit: TileMaths, prepare: ElementFunction[Prepare]) -> ElementLoop:
    """Return the PREPARE phase, which fills the prepared buffers from the first input."""
    prepare_function = prepare.function
    read = view_reader(unit, unit.operation.inputs[0])
    read_entry = entry_reader(unit, prepare.fields)
    write_element = _SKIP
    for k, name in enumerate(unit.prepared):
        write_element = _and_write_field(write_element, view_writer(unit, name), k)

    def body(
        running: Nothing, constant: Nothing, tile: Tile, r: int, i: int, row: OptionValues
    ) -> Nothing:
        element = prepare_function(read(tile, r, i), True, read_entry(tile, r, i), row)
        write_element(tile, r, i, element)
        return running

    return for_each_element(unit, jit(body))


def _and_write_field(write_earlier: WriteElement, write: WriteNumber, k: int) -> WriteElement:
    """Return a function that calls `write_earlier`, and also writes the element's number `k`."""

    def write_fields(tile: Tile, r: int, i: int, element: Element) -> None:
        write_earlier(tile, r, i, element)
        write(tile, r, i, element[k])

    return jit(write_fields)


def _reducer(unit: TileMaths, reduction: Reduction) -> StackPhase:
    """Return the REDUCE phase, which puts the states of a tile's rows at the top of the stack."""
    method = reduction.thread_reduce
    if isinstance(method, Summation):
        return _summing_reducer(unit, reduction, method)
    return _combining_reducer(unit, reduction, method) if method else _SKIP


def _summing_reducer(unit: TileMaths, reduction: Reduction, summation: Summation) -> StackPhase:
    """Return a REDUCE phase of two passes: for the rows' maxima, and then for their sums."""
    has_two_maxima = summation.has_two_maxima
    has_max = reduction.rescale is not None or has_two_maxima
    lowest = reduction.identity[0]
    no_maxima = (lowest, lowest) if has_two_maxima else (lowest,)
    start = summation.start
    accumulate = summation.accumulate
    to_state = summation.to_state
    zeros = (-type(lowest)(0),) * len(start)  # The compiler can drop an addition to -0.0.
    read_element = element_reader(unit)
    load = fields_loader(unit.acc_dtype)
    store = fields_storer(unit.acc_dtype)
    max_field = unit.fields.max
    sums_field = unit.fields.sums

    def raise_max(
        so_far: Numbers, constant: Nothing, tile: Tile, r: int, i: int, row: OptionValues
    ) -> Numbers:
        element = read_element(tile, r, i)
        first = max_in_any_order(so_far[0], element[0], lowest)
        if has_two_maxima:
            return first, max_in_any_order(so_far[1], element[1], lowest)
        return (first,)

    def terms(maxima: Numbers, tile: Tile, r: int, i: int, row: OptionValues) -> Sums:
        row_max = maxima if has_two_maxima else maxima[0]
        return accumulate(zeros, read_element(tile, r, i), row_max, row)

    find_maxima = for_each_element(unit, jit(raise_max), updates=max_field)
    add_up = sum_of_elements(unit, jit(terms), zeros, no_maxima)

    def reduce(tile: Tile, top_of_stack: int) -> None:
        for r in range(tile.rows):
            store(no_maxima, tile.fields, max_field, r)
            store(start, tile.fields, sums_field, r)
        if has_max:
            find_maxima(tile, (), no_maxima)
        add_up(tile)
        for r in range(tile.rows):
            maxima = load(no_maxima, tile.fields, max_field, r)
            row_max = maxima if has_two_maxima else maxima[0]
            sums = load(start, tile.fields, sums_field, r)
            store(to_state(row_max, sums), tile.fields, top_of_stack, r)

    return jit(reduce)


def _combining_reducer(unit: TileMaths, reduction: Reduction, method: Combination) -> StackPhase:
    """Return a REDUCE phase that makes a state of each element, and combines those in turn."""
    identity = reduction.identity
    combine = reduction.combine
    to_state = method.to_state
    read_element = element_reader(unit)
    load = fields_loader(unit.acc_dtype)
    store = fields_storer(unit.acc_dtype)
    running_field = unit.fields.sums

    def body(
        state: State, constant: Nothing, tile: Tile, r: int, i: int, row: OptionValues
    ) -> State:
        return combine(state, to_state(read_element(tile, r, i), row), row)

    combine_elements = for_each_element(unit, jit(body), updates=running_field)

    def reduce(tile: Tile, top_of_stack: int) -> None:
        for r in range(tile.rows):
            store(identity, tile.fields, running_field, r)
        combine_elements(tile, (), identity)
        for r in range(tile.rows):
            store(load(identity, tile.fields, running_field, r), tile.fields, top_of_stack, r)

    return jit(reduce)


def _combiner(unit: TileMaths, reduction: Reduction) -> StackPhase:
    """Return the COMBINE phase, which combines the state above the stack's top into the top."""
    identity = reduction.identity
    combine = reduction.combine
    state_size = len(identity)
    read_options = row_options_reader(unit)
    load = fields_loader(unit.acc_dtype)
    store = fields_storer(unit.acc_dtype)

    def combine_states(tile: Tile, top_of_stack: int) -> None:
        for r in range(tile.rows):
            a = load(identity, tile.fields, top_of_stack, r)
            b = load(identity, tile.fields, top_of_stack + state_size, r)
            store(combine(a, b, read_options(tile, r, 0)), tile.fields, top_of_stack, r)

    return jit(combine_states)


def _finalizer(unit: TileMaths, op: RowOp) -> Phase:
    """Return the FINALIZE phase, which computes each row's stats and writes its row outputs.

    The stats come from the state at the bottom of the stack, or from a selection's own code.
    """
    math = cpu_math(unit.acc_dtype)
    selector = row_selector_of(unit.operation)
    row_stats = selector.row_stats(unit, op, math) if selector else _state_finalizer(unit, op)
    read_options = row_options_reader(unit)
    read_target = _target_reader(unit, op.prepare_target) if op.prepare_target else _SKIP
    store = _SKIP if op.selection else fields_storer(unit.acc_dtype)
    stats_field = unit.fields.stats
    write_outputs = _SKIP if unit.operation.picks else _outputs_writer(unit, op)

    def finalize_rows(tile: Tile) -> None:
        for r in range(tile.rows):
            row = read_options(tile, r, 0)
            stats = row_stats(tile, r)
            store(stats, tile.fields, stats_field, r)
            write_outputs(tile, r, stats, read_target(tile, r, row), row)

    return jit(finalize_rows)


def _state_finalizer(unit: TileMaths, op: RowOp) -> Callable[[Tile, int], RowStats]:
    identity = op.reduction.identity
    finalize = op.finalize
    read_options = row_options_reader(unit)
    load = fields_loader(unit.acc_dtype)
    stack = unit.fields.stack

    def row_stats(tile: Tile, r: int) -> RowStats:
        state = load(identity, tile.fields, stack, r)
        return finalize(state, state, read_options(tile, r, 0))

    return jit(row_stats)


def _outputs_writer(unit: TileMaths, op: RowOp) -> WriteOutputs:
    """Return the function that writes all of a row's outputs, as one closure nested for each."""
    write_outputs = _SKIP
    for name in unit.operation.row_outputs:
        write = view_writer(unit, name, per_row=True)
        write_outputs = _and_write_output(write_outputs, write, op.row_outputs[name])
    return write_outputs


def _target_reader(
    unit: TileMaths, prepare: ElementFunction[Prepare]
) -> Callable[[Tile, int, OptionValues], Element]:
    """Return the function that reads and prepares the element at a row's target.

    The driver loop has gathered the targets' elements into a tile with one element for each row.
    """
    prepare_function = prepare.function
    read = view_reader(unit, unit.operation.inputs[0])
    read_entry = entry_reader(unit, prepare.fields)

    def read_target(tile: Tile, r: int, row: OptionValues) -> Element:
        return prepare_function(read(tile, r, 0), True, read_entry(tile, r, 0), row)

    return jit(read_target)


def _and_write_output(
    write_earlier: WriteOutputs, write: WriteNumber, row_output: RowOutput
) -> WriteOutputs:
    """Return a function that calls `write_earlier`, and also computes and writes one output."""

    def write_outputs(
        tile: Tile, r: int, stats: RowStats, target: Element, row: OptionValues
    ) -> None:
        write_earlier(tile, r, stats, target, row)
        write(tile, r, 0, row_output(stats, target, row))

    return jit(write_outputs)


def _storer(unit: TileMaths, op: RowOp, output: ElementFunction[Output]) -> Phase:
    """Return the STORE phase, which writes the result of each of the tile's elements."""
    like_stats = like_stats_of(unit)
    output_function = output.function
    read_element = element_reader(unit)
    read_entry = entry_reader(unit, output.fields)
    write = view_writer(unit, "out")

    def body(
        running: Nothing, stats: RowStats, tile: Tile, r: int, i: int, row: OptionValues
    ) -> Nothing:
        result = output_function(read_element(tile, r, i), stats, read_entry(tile, r, i), row)
        write(tile, r, i, result)
        return running

    store_elements = for_each_element(unit, jit(body), reads=unit.fields.stats)

    def store(tile: Tile) -> None:
        store_elements(tile, like_stats, ())

    return jit(store)
