"""Preparing a step on GPU arrays: checking shapes and types, planning, and loading the kernels.

All of that depends only on the request and on the arrays' shapes, strides, types and alignment. So
it is done once and cached, and no array or address is seen here.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from .._arrays.library import Description
from .._cuda.presence import SIMULATED
from .._options.table import check_type
from .._plan import Gpu, choice_for
from .._problem.host_values import scalar_checker
from .._problem.layout import ArraySpec
from .._problem.loss_steps import LossSteps, loss_steps
from .._problem.request import Request
from .._problem.shapes import OperandSpecs, layout_for, operand_specs
from .._support.dtypes import SIZES, name_of
from .._support.integers import round_up
from .._support.interrupts import uninterrupted
from . import simulator

# A description of each operand in `request.names`. That of `out` is None if there is no `out`.
Descriptions = tuple[Description | None, ...]
# Launches a step's kernels: `start(addresses, the scratch memory's address, scalars, stream)`. The
# addresses are those of the operands in `request.names`, and then those of the extra outputs.
Start = Callable[[Sequence[int], int, Sequence[float], int], None]
SCRATCH_ALIGNMENT = 256  # Of each array within the scratch memory, as of a GPU's own allocations.


class OverlapCheck(NamedTuple):
    """What a runner needs to check that `out` does not overlap one other operand."""

    operand: int  # Its index in `request.names`.
    low: int  # It spans the bytes from its address + `low` to just before its address + `high`.
    high: int
    may_be_out: bool  # Whether it may be the very same array as `out`, for a step in place.


class Prepared(NamedTuple):
    """A step that lacks only its addresses, scalars and stream."""

    start: Start | None  # None if the outputs are empty, so that there is nothing to launch.
    scratch_bytes: int  # The temporary GPU memory that `start` must be given.
    out_index: int  # The index of `out` in `request.names`.
    specs: tuple[ArraySpec, ...]  # One for each of `request.names`. That of `out` is the result's.
    extra_outputs: tuple[ArraySpec, ...]
    overlap_checks: tuple[OverlapCheck, ...] = ()
    out_extent: tuple[int, int] = (0, 0)  # The `low` and `high` of `out` itself.


@lru_cache(4096)
@uninterrupted()
def prepare(request: Request, descriptions: Descriptions, c_order: bool, /) -> Prepared:
    """Check the operands, plan the step, and load its kernels.

    `c_order` puts a new result in C order, where it would otherwise follow the input's order. The
    arguments are all positional, since `lru_cache` would keep a second entry for the same arguments
    passed by keyword.
    """
    given, device = _checked_specs(request, descriptions)
    if request.reduction != "none":
        return _prepare_loss(loss_steps(request, given), device)
    operands = operand_specs(request, given, c_order)
    layout = layout_for(request, operands)
    start, scratch_bytes = _load(request, operands, device)
    result = operands.result
    specs = (*operands.inputs, result, *operands.options)
    out_index = len(operands.inputs)
    overlap_checks = tuple(
        OverlapCheck(k, *spec.extent, may_be_out=spec == result and layout.moves_with_result(k))
        for k, spec in enumerate(specs)
        if k != out_index
    )
    return Prepared(
        start=start,
        scratch_bytes=scratch_bytes,
        out_index=out_index,
        specs=specs,
        extra_outputs=operands.extra_outputs,
        overlap_checks=overlap_checks,
        out_extent=result.extent,
    )


@uninterrupted()
def gpu_of(device: int) -> Gpu:
    """Return the limits that the planner must keep to on the GPU with this number."""
    if SIMULATED:
        return simulator.GPU
    from .._cuda import driver

    return driver.gpu_of(device)


def spec_on_gpu(name: str, description: Description) -> ArraySpec:
    """Turn a library's description of the argument `name` into a spec, with strides in bytes."""
    _, shape, strides, stride_unit, library_dtype, misalignment = description
    dtype = name_of(library_dtype)
    byte_strides = tuple(stride * stride_unit for stride in strides)
    if any(offset % SIZES.get(dtype, 1) for offset in (misalignment, *byte_strides)):
        raise ValueError(f"{name}'s elements are not aligned to their size; pass a copy")
    return ArraySpec(tuple(shape), byte_strides, dtype, misalignment)


def _checked_specs(
    request: Request, descriptions: Descriptions
) -> tuple[tuple[ArraySpec | None, ...], int]:
    """Return the operands' specs and their GPU's number, having checked that they share one GPU."""
    names = request.names
    assert descriptions[0] is not None
    device = descriptions[0][0]
    if request.device == "cpu":
        asked = "kernel is a plan for the CPU" if request.kernel else 'device is "cpu"'
        raise ValueError(f"{asked}, but {names[0]} is on a GPU; copy it to the host first")

    def spec_of(name: str, description: Description) -> ArraySpec:
        spec = spec_on_gpu(name, description)
        check_type(name, spec.dtype, gives_indices=request.operation.holds_indices("out"))
        if (own_device := description[0]) != device:
            raise ValueError(f"{name} is on GPU {own_device}, but {names[0]} is on GPU {device}")
        return spec

    pairs = zip(names, descriptions, strict=True)
    return tuple(each and spec_of(name, each) for name, each in pairs), device


def _load(request: Request, operands: OperandSpecs, device: int) -> tuple[Start | None, int]:
    """Load one operation's kernels. Return what launches them, and their bytes of scratch."""
    layout = layout_for(request, operands)
    choice = choice_for(request.kernel, layout)
    if operands.writes_nothing:
        return None, 0
    if SIMULATED:
        specs = (*operands.inputs, operands.result, *operands.options, *operands.extra_outputs)
        launch, scratch_bytes = simulator.starter(layout, choice, specs), 0
    else:
        from .._cuda.launch import Launcher

        launcher = Launcher(layout, choice, device)
        launch, scratch_bytes = launcher.start, launcher.scratch_bytes
    # Some scalars must fit the type of the arithmetic. They change from call to call, so that check
    # is part of each launch.
    if not (check := scalar_checker(request.operation, layout.acc_dtype)):
        return launch, scratch_bytes

    def start(
        addresses: Sequence[int], scratch: int, scalars: Sequence[float], stream: int
    ) -> None:
        check(scalars)
        launch(addresses, scratch, scalars, stream)

    return start, scratch_bytes


def _prepare_loss(steps: LossSteps, device: int) -> Prepared:
    """Prepare a summed or averaged loss as one step, which launches two operations in turn.

    The first computes each row's loss and, for a mean, each row's weight. The second reduces those
    to the total. They pass from one to the other in the scratch memory, after the bytes that the
    kernels themselves use.
    """
    start_rows, rows_scratch = _load(*steps.rows, device)
    start_total, total_scratch = _load(*steps.total, device)
    rows = steps.rows.specs
    offsets = []  # Of the rows' losses and weights, in the scratch memory.
    scratch_bytes = max(rows_scratch, total_scratch)
    for spec in steps.total.specs.inputs:
        offsets.append(round_up(scratch_bytes, SCRATCH_ALIGNMENT))
        scratch_bytes = offsets[-1] + spec.extent[1]
    # `start` gets the addresses of x, the total, the options, the rows' extra outputs and, if it is
    # wanted, a mean's divisor. `end_of_rows` is the index at which the divisor's would be.
    end_of_rows = 2 + len(rows.options) + steps.wanted_row_outputs

    def start(
        addresses: Sequence[int], scratch: int, scalars: Sequence[float], stream: int
    ) -> None:
        of_rows = [scratch + offset for offset in offsets]  # The losses, and any weights.
        if start_rows:
            operands = (addresses[0], of_rows[0], *addresses[2:end_of_rows], *of_rows[1:])
            start_rows(operands, scratch, scalars, stream)
        assert start_total is not None
        start_total((*of_rows, addresses[1], *addresses[end_of_rows:]), scratch, (), stream)

    # There are no overlap checks, since the total is written only after every input has been read.
    total, *extra_outputs = steps.outputs
    return Prepared(
        start=start,
        scratch_bytes=scratch_bytes,
        out_index=1,
        specs=(*rows.inputs, total, *rows.options),
        extra_outputs=tuple(extra_outputs),
    )
