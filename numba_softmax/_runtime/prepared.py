"""All of a call on GPU arrays that depends only on their specs, and so is done once."""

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

Descriptions = tuple[Description | None, ...]  # Of `request.names`; `out` may have none.
# (the addresses of `request.names` and the extra outputs, scratch memory, scalars, stream)
Start = Callable[[Sequence[int], int, Sequence[float], int], None]
SCRATCH_ALIGNMENT = 256


class Prepared(NamedTuple):
    start: Start | None  # None when the results are empty.
    scratch_bytes: int
    out_index: int
    specs: tuple[ArraySpec, ...]  # Of `request.names`.
    extra_outputs: tuple[ArraySpec, ...]
    # The operands that `out` must not overlap: each one's number, the bytes that it spans counted
    # from its address, and whether it may be the very same array.
    apart: tuple[tuple[int, int, int, bool], ...] = ()
    out_extent: tuple[int, int] = (0, 0)


@lru_cache(4096)
@uninterrupted()
def prepare(request: Request, descriptions: Descriptions, c_order: bool, /) -> Prepared:
    """Check the operands, plan, and load the kernels. `c_order` puts a new result in C order.

    There are no keywords or defaults, since the cache would keep each spelling of a call apart.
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
    return Prepared(
        start,
        scratch_bytes,
        out_index,
        specs,
        operands.extra_outputs,
        apart=tuple(
            (k, *spec.extent, spec == result and layout.moves_with_result(k))
            for k, spec in enumerate(specs)
            if k != out_index
        ),
        out_extent=result.extent,
    )


@uninterrupted()
def gpu_of(device: int) -> Gpu:
    if SIMULATED:
        return simulator.GPU
    from .._cuda import driver

    return driver.gpu_of(device)


def spec_on_gpu(name: str, description: Description) -> ArraySpec:
    _, shape, strides, stride_unit, library_dtype, misalignment = description
    dtype = name_of(library_dtype)
    byte_strides = tuple(stride * stride_unit for stride in strides)
    if any(offset % SIZES.get(dtype, 1) for offset in (misalignment, *byte_strides)):
        raise ValueError(f"{name}'s elements are not aligned to their size; pass a copy")
    return ArraySpec(tuple(shape), byte_strides, dtype, misalignment)


def _checked_specs(
    request: Request, descriptions: Descriptions
) -> tuple[tuple[ArraySpec | None, ...], int]:
    """Return the operands' specs, and their GPU's number."""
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
    """Return the function that launches one operation, and the scratch memory that it needs."""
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
    if not (check := scalar_checker(request.operation, layout.acc_dtype)):
        return launch, scratch_bytes

    def start(
        addresses: Sequence[int], scratch: int, scalars: Sequence[float], stream: int
    ) -> None:
        check(scalars)
        launch(addresses, scratch, scalars, stream)

    return start, scratch_bytes


def _prepare_loss(steps: LossSteps, device: int) -> Prepared:
    """Prepare a reduced loss's two steps, which pass the rows' losses and weights in scratch."""
    start_rows, rows_scratch = _load(*steps.rows, device)
    start_total, total_scratch = _load(*steps.total, device)
    rows = steps.rows.specs
    offsets = []
    scratch_bytes = max(rows_scratch, total_scratch)
    for spec in steps.total.specs.inputs:
        offsets.append(round_up(scratch_bytes, SCRATCH_ALIGNMENT))
        scratch_bytes = offsets[-1] + spec.extent[1]
    # `addresses` has x, the loss, the options, the row outputs that are kept, and maybe a divisor.
    end_of_rows = 2 + len(rows.options) + steps.kept

    def start(
        addresses: Sequence[int], scratch: int, scalars: Sequence[float], stream: int
    ) -> None:
        between = [scratch + offset for offset in offsets]
        if start_rows:
            operands = (addresses[0], between[0], *addresses[2:end_of_rows], *between[1:])
            start_rows(operands, scratch, scalars, stream)
        assert start_total is not None
        start_total((*between, addresses[1], *addresses[end_of_rows:]), scratch, (), stream)

    loss, *extra_outputs = steps.outputs
    specs = (*rows.inputs, loss, *rows.options)
    return Prepared(
        start, scratch_bytes, out_index=1, specs=specs, extra_outputs=tuple(extra_outputs)
    )
