"""How a step on host arrays would run, and the code that it would need.

Both come from the runtime's own functions, given arrays that have shapes but no memory.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from .._arrays.views import describe
from .._cuda import presence
from .._plan import Gpu, Plan, plan_for
from .._problem.layout import VECTOR_BYTES, Layout
from .._problem.request import Request
from .._problem.shapes import OperandSpecs
from .._runtime import simulator, table
from .._runtime.host import PreparedHostCall, prepared_calls
from .._runtime.transfer import pipeline
from .._runtime.transfer.bound_operation import BoundOperation
from .._runtime.transfer.chunks import chunks_of
from .._runtime.transfer.packing import pack
from .pieces import Piece


def plan_on_host(
    request: Request, specs: OperandSpecs, stream: int | None
) -> tuple[Plan, Gpu | None]:
    """Return a step's plan, and the GPU that it is for.

    If the step goes to the GPU in several chunks, the plan is the first chunk's. The GPU is then
    None, as it is for a step on the CPU.
    """
    bound, prepared = _without_memory(request, specs)
    destination = prepared.destination(stream, advice='pass gpu="H100" to plan for one, ')
    if destination == "cpu":
        return Plan("cpu", _why_the_cpu(prepared)), None
    gpu = simulator.GPU if destination == "simulator" else _current_gpu()
    choice = prepared.choice
    is_empty = 0 in bound.shape
    if destination == "simulator" and (is_empty or not simulator.needs_transfer(bound)):
        return plan_for(bound.layout(), gpu, choice), gpu
    # As in a real call, this also refuses a forced kernel that cannot serve the whole step.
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
    """Return the code that a step needs. `swapped` names its operands in the other byte order."""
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

    # Cut the step into chunks as a real call would, but only note what each would need.
    layouts: set[Layout] = set()
    pieces: dict[Piece, None] = {}  # A set that keeps its order.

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
    """Return the step, bound to arrays that have no memory and so must never be read."""
    given = (*specs.inputs, specs.result, *specs.options, *specs.extra_outputs)
    # Each gets a made-up address that is not 0, and has the alignment of the real one.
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
