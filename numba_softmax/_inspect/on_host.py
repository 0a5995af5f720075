"""How a call on host arrays would run, and the code that it would need."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from .._arrays.views import describe
from .._cuda import presence
from .._plan import Gpu, Plan, plan_for, table
from .._problem.layout import VECTOR_BYTES, Layout
from .._problem.request import Request
from .._problem.shapes import OperandSpecs
from .._runtime import simulator
from .._runtime.host import PreparedHostCall, prepared_calls
from .._runtime.transfer import pipeline
from .._runtime.transfer.bound_operation import BoundOperation
from .._runtime.transfer.chunks import chunks_of
from .._runtime.transfer.packing import pack
from .pieces import Piece


def plan_on_host(
    request: Request, specs: OperandSpecs, stream: int | None
) -> tuple[Plan, Gpu | None]:
    """Return the plan of the first chunk, and the GPU if the whole call goes there in one."""
    bound, prepared = _without_memory(request, specs)
    destination = prepared.destination(stream, advice='pass gpu="H100" to plan for one, ')
    if destination == "cpu":
        return Plan("cpu", _why_the_cpu(prepared)), None
    gpu, choice = simulator.GPU if destination == "simulator" else _current_gpu(), prepared.choice
    is_empty = 0 in bound.shape
    if destination == "simulator" and (is_empty or not simulator.needs_transfer(bound)):
        return plan_for(bound.layout(), gpu, choice), gpu
    whole = plan_for(pack(bound, choice).layout, gpu, choice)
    if is_empty or pipeline.is_one_chunk(bound):
        return whole, gpu
    if pipeline.is_left_to_the_cpu(bound):
        return Plan("cpu", "chunks for the GPU would cut its rows or segments"), None
    chunks = chunks_of(bound)
    plan = plan_for(pack(bound.chunk(chunks.slices(0)), choice).layout, gpu, choice)
    trips = "twice, as rows span them" if chunks.splits_rows else "once"
    reason = f"that is one of {chunks.total} chunks, which each go to the GPU {trips}"
    return replace(plan, reason=f"{plan.reason}; {reason}"), None


def pieces_on_host(
    request: Request, specs: OperandSpecs, stream: int | None, swapped: Collection[str]
) -> list[Piece]:
    """Return the code that a call needs. `swapped` names its operands in the other byte order."""
    from .._cpu.copy import copy_units
    from .._cpu.program import units_for

    bound, prepared = _without_memory(request, specs, swapped)
    destination = prepared.destination(stream)
    if specs.writes_nothing:
        return []
    if destination == "cpu" or not prepared.input_bytes:
        return [*units_for(prepared.layout, bound.swapped)]
    if destination == "simulator":
        return []
    layouts: set[Layout] = set()
    pieces: dict[Piece, None] = {}

    def on_gpu(chunks: Iterable[BoundOperation]) -> None:
        for chunk in chunks:
            packing = pack(chunk, prepared.choice)
            layouts.add(packing.layout)
            for operand, selection, _, _ in packing.inputs + packing.outputs:
                array = chunk.arrays[operand][selection]
                if array.nbytes >= table.MIN_SHARED_COPY_BYTES:
                    pieces.update(dict.fromkeys(copy_units(array.dtype)))

    def on_cpu(steps: Iterable[BoundOperation]) -> None:
        for step in steps:
            pieces.update(dict.fromkeys(units_for(step.layout(), step.swapped)))

    pipeline.run_in_chunks(bound, prepared.choice, on_gpu, on_cpu)
    plans = [plan_for(layout, _current_gpu(), prepared.choice) for layout in layouts]
    return [*pieces, *(launch.config for plan in plans for launch in plan.launches)]


def _without_memory(
    request: Request, specs: OperandSpecs, swapped: Collection[str] = ()
) -> tuple[BoundOperation, PreparedHostCall]:
    """Return a call on arrays whose elements must never be read."""
    given = (*specs.inputs, specs.result, *specs.options, *specs.extra_outputs)
    arrays = [spec.placeholder(VECTOR_BYTES + spec.misalignment) for spec in given]
    for k, name in enumerate(request.names):
        if name in swapped:
            arrays[k] = arrays[k].view(arrays[k].dtype.newbyteorder())
    prepared = prepared_calls[request, describe(arrays[: len(request.names)])]
    return BoundOperation.of(request, specs, arrays), prepared


def _current_gpu() -> Gpu:
    from .._cuda import driver

    return driver.gpu_of(driver.current_device())


def _why_the_cpu(prepared: PreparedHostCall) -> str:
    if prepared.request.device:
        return 'device="cpu" asks for it'
    if prepared.pays_for_the_trip():
        return str(presence.obstacle())
    return (
        'x is on the host, where the CPU beats a trip to a GPU; device="cuda" would make the trip'
    )
