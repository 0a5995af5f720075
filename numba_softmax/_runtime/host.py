"""A call on arrays in host memory. It runs on the CPU, on the GPU or in the simulator."""

from collections.abc import Collection, Sequence
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from .._arrays import adapters
from .._arrays.labels import check_labels
from .._arrays.views import HostDescription, describe, scalar_if_no_axes, unbroadcast
from .._cuda import presence
from .._operations.fusion import PLAIN
from .._plan import Gpu, Plan, choice_for, plan_for, table
from .._plan.config import KernelConfig
from .._problem.host_values import check_host_values, scalar_checker
from .._problem.layout import VECTOR_BYTES, ArraySpec, Layout, spec_of
from .._problem.loss_steps import loss_steps
from .._problem.request import Request, spelled
from .._problem.shapes import OperandSpecs, layout_for, operand_specs
from .._support import threads
from .._support.dtypes import Array
from .._support.interrupts import uninterrupted
from .._support.memo import Memo
from . import simulator
from .staging import pipeline
from .staging.bound_operation import BoundOperation
from .staging.packing import pack

if TYPE_CHECKING:
    from .._cpu.program import Program
    from .._cpu.ragged import RaggedProgram
    from .._cpu.workspace import Unit

Descriptions = tuple[HostDescription | None, ...]


class PreparedHostCall:
    """What is worked out once for a request and its arrays' shapes, strides and types."""

    def __init__(self, request: Request, descriptions: Descriptions) -> None:
        self.specs = specs = operand_specs(request, _specs(descriptions))
        self.layout = layout = layout_for(request, specs)
        self.choice = choice_for(request.kernel, layout)
        self.acc_dtype = layout.acc_dtype
        self.check_scalars = scalar_checker(request.operation, self.acc_dtype)
        self.out_index = len(specs.inputs)
        self.writes_nothing = specs.writes_nothing
        # In bytes, of the first input.
        self.size = layout.rows * layout.length * layout.itemsizes[0]
        swapped = [each is not None and not each[2].isnative for each in descriptions]
        self._swapped = (*swapped, *[False] * len(specs.extra_outputs))
        self._programs: dict[tuple[bool, int], Program | RaggedProgram] = {}

    def cpu_program(self, in_place: bool) -> "Program | RaggedProgram":
        max_threads = threads.available()
        if not (program := self._programs.get((in_place, max_threads))):
            program = _cpu().program_for(self.layout, self._swapped, max_threads, in_place=in_place)
            self._programs[in_place, max_threads] = program
        return program


_prepared = Memo(PreparedHostCall, table.PREPARED_HOST_CALLS)


def run(
    request: Request, given: Sequence[Array], scalars: Sequence[float], stream: int | None
) -> list[Array]:
    """Return the result and the extra outputs. `given` has the arrays of `request.names`."""
    names = request.names
    arrays = list(given)
    converted = 0
    for k, array in enumerate(given):
        if names[k] == "out":
            arrays[k] = array if array is None else adapters.as_writable_numpy(array, names[0])
        elif type(array) is not np.ndarray:
            arrays[k] = adapters.as_numpy(names[k], array, names[0])
            converted += 1
    if converted > 1:
        check_labels(dict(zip(names, given, strict=True)), request.axis)
    run_steps = _run_numpy if request.reduction == "none" else _run_loss
    outputs = run_steps(request, arrays, scalars, stream)

    out = given[request.operation.out_index]
    if out is None and type(given[0]) is np.ndarray:
        return [*map(scalar_if_no_axes, outputs)]
    result, *extra_outputs = outputs
    if out is None:
        out = adapters.from_numpy(result, given[0])
    else:
        adapters.mark_written(out)
    return [out, *[adapters.from_numpy(output, given[0]) for output in extra_outputs]]


def run_plain(request: Request, x: NDArray[Any]) -> list[Array]:
    """`run` for the commonest call, which has no `out` and no options, in less time."""
    prepared = _prepared[request, ((x.shape, x.strides, x.dtype), None)]
    if prepared.writes_nothing or _destination(request, prepared, None) != "cpu":
        return run(request, (x, None), (), None)
    result = prepared.specs.result.array()
    prepared.cpu_program(False).compute((x, result), ())
    return [scalar_if_no_axes(result)]


def _run_numpy(
    request: Request, arrays: list[Array], scalars: Sequence[float], stream: int | None
) -> list[NDArray[Any]]:
    prepared = _prepared[request, describe(arrays)]
    specs = prepared.specs
    out_index = prepared.out_index
    if (fusion := request.operation.fusion) is not PLAIN:
        values = (*arrays[out_index + 1 :], *scalars)
        options = dict(zip(fusion.arrays + fusion.scalars, values, strict=True))
        check_host_values(request, options, specs.inputs[0].shape, prepared.acc_dtype)
        if prepared.check_scalars:
            prepared.check_scalars(scalars)
    destination = _destination(request, prepared, stream)

    empty = ArraySpec.on_a_cache_line if destination == "simulator" else ArraySpec.array
    in_place = False
    if arrays[out_index] is None:
        arrays[out_index] = empty(specs.result)
    else:
        in_place = _copy_partial_overlaps(arrays, prepared.layout)
        prepared = _prepared[request, describe(arrays)]  # A copy has other strides.
    outputs = [arrays[out_index], *map(empty, specs.extra_outputs)]
    arrays += outputs[1:]

    if prepared.writes_nothing:
        pass
    # An empty input leaves nothing to launch a kernel on.
    elif destination == "cpu" or not prepared.size:
        prepared.cpu_program(in_place).compute(arrays, scalars)
    elif destination == "simulator":
        simulator.simulate(BoundOperation.of(request, specs, arrays, scalars), prepared.choice)
    else:
        slots = _gpu_slots().current()
        if stream is not None:
            slots.wait_for(stream)
        pipeline.run_through_slots(
            BoundOperation.of(request, specs, arrays, scalars), slots, prepared.choice
        )
    return outputs


def _run_loss(
    request: Request, arrays: list[Array], scalars: Sequence[float], stream: int | None
) -> list[NDArray[Any]]:
    x, out, *options = arrays
    steps = loss_steps(request, _specs(describe(arrays)))
    losses, *of_rows = _run_numpy(steps.rows.request, [x, None, *options], scalars, stream)
    weights = of_rows[steps.kept :]
    loss, *divisor = _run_numpy(steps.total.request, [losses, *weights, out], (), stream)
    return [loss, *of_rows[: steps.kept], *divisor]


def explain(request: Request, specs: OperandSpecs, stream: int | None) -> tuple[Plan, Gpu | None]:
    """Return the plan, and the GPU if the whole call goes there in one piece."""
    bound, prepared = _without_memory(request, specs)
    destination = _destination(request, prepared, stream, 'pass gpu="H100" to plan for one, ')
    if destination == "cpu":
        return Plan("cpu", _why_the_cpu(request, prepared)), None
    if destination == "simulator":
        return simulator.explain(bound, prepared.choice)
    return pipeline.explain(bound, _gpu_slots().current().gpu, prepared.choice)


def pieces_for(
    request: Request, specs: OperandSpecs, stream: int | None, swapped: Collection[str]
) -> list["KernelConfig | Unit"]:
    """Return the code that a call needs. `swapped` names its operands in the other byte order."""
    bound, prepared = _without_memory(request, specs, swapped)
    destination = _destination(request, prepared, stream)
    if prepared.writes_nothing:
        return []
    if destination == "cpu" or not prepared.size:
        return _cpu().units_for(prepared.layout, bound.swapped)
    if destination == "simulator":
        return []
    layouts: set[Layout] = set()
    units: list[Unit] = []
    pipeline.run_in_chunks(
        bound,
        prepared.choice,
        run_chunk=lambda chunk: layouts.add(pack(chunk).layout),
        run_on_cpu=lambda part: units.extend(_cpu().units_for(part.layout(), part.swapped)),
    )
    plans = [plan_for(layout, _gpu_slots().current().gpu, prepared.choice) for layout in layouts]
    return [*(launch.config for plan in plans for launch in plan.launches), *units]


def _without_memory(
    request: Request, specs: OperandSpecs, swapped: Collection[str] = ()
) -> tuple[BoundOperation, PreparedHostCall]:
    """Return a call on arrays whose elements must never be read."""
    given = (*specs.inputs, specs.result, *specs.options, *specs.extra_outputs)
    arrays = [spec.placeholder(VECTOR_BYTES + spec.misalignment) for spec in given]
    for k, name in enumerate(request.names):
        if name in swapped:
            arrays[k] = arrays[k].view(arrays[k].dtype.newbyteorder())
    prepared = _prepared[request, describe(arrays[: len(request.names)])]
    return BoundOperation.of(request, specs, arrays, ()), prepared


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy takes microseconds to build the name.


def _specs(descriptions: Descriptions) -> tuple[ArraySpec | None, ...]:
    return tuple(each and ArraySpec(each[0], each[1], _name_of(each[2])) for each in descriptions)


@cache
@uninterrupted()
def _gpu_slots() -> ModuleType:
    from .staging import gpu_slots  # Each path loads its own slow imports, on first use.

    return gpu_slots


@cache
@uninterrupted()
def _cpu() -> ModuleType:
    from .._cpu import program

    return program


def _destination(
    request: Request, prepared: PreparedHostCall, stream: int | None, advice: str = ""
) -> Literal["cpu", "cuda", "simulator"]:
    if request.device == "cpu":
        if stream is not None:
            raise ValueError('stream belongs to a GPU, so device cannot be "cpu"')
        return "cpu"
    if presence.SIMULATED:
        return "simulator"
    if request.device:
        asked = spelled(request.kernel) if request.kernel else 'device="cuda"'
        presence.require(asked, f"{advice}leave that out, or ")
    elif stream is None and not _pays_for_the_trip(request, prepared):
        return "cpu"  # Decided without starting CUDA.
    return "cpu" if presence.obstacle() else "cuda"


def _pays_for_the_trip(request: Request, prepared: PreparedHostCall) -> bool:
    """Whether a call on host arrays should go to the GPU by default.

    Few should: the copies to a GPU and back take as long as most operations do on the CPU.
    """
    operation = request.operation
    if operation.fusion.batch_invariant:  # A large batch must run where a small one does.
        return False
    if operation.selects and operation.fusion.has("softcap"):
        # Softmax will apply the filter's threshold on the CPU, whose tanh rounds differently.
        return False
    thread_count = threads.available()
    is_heavy = operation.selects or operation.name == "js_divergence"
    # With more threads the trip gets little faster, so only top-p still gains from it.
    gains = is_heavy if thread_count <= table.FEW_HOST_THREADS else operation.fusion.has("top_p")
    return gains and prepared.size >= table.MIN_HOST_BYTES_FOR_GPU * thread_count


def _why_the_cpu(request: Request, prepared: PreparedHostCall) -> str:
    if request.device:
        return 'device="cpu" asks for it'
    if _pays_for_the_trip(request, prepared):
        return str(presence.obstacle())
    return (
        'x is on the host, where the CPU beats a trip to a GPU; device="cuda" would make the trip'
    )


def _copy_partial_overlaps(arrays: list[NDArray[Any]], layout: Layout) -> bool:
    """Copy the operands that overlap the result in part. Return whether any is the result itself.

    An operand that moves with the result is read before it is written, and so needs no copy.
    """
    out_index = layout.operation.out_index
    result = arrays[out_index]
    in_place = False
    for k, array in enumerate(arrays):
        if k != out_index and np.may_share_memory(array, result):
            is_same = array.ctypes.data == result.ctypes.data and spec_of(array) == spec_of(result)
            if is_same and layout.moves_with_result(k):
                in_place = True
            else:
                arrays[k] = np.broadcast_to(unbroadcast(array).copy("K"), array.shape)
    return in_place
