"""A call on arrays in host memory. It runs on the CPU, on the GPU or in the simulator."""

from collections.abc import Sequence
from functools import cache, partial
from types import ModuleType
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .._arrays import adapters
from .._arrays.labels import check_labels
from .._arrays.views import HostDescription, describe, scalar_if_no_axes, unbroadcast
from .._cpu.add_ons import CpuProgram
from .._cuda import presence
from .._plan import choice_for, table
from .._problem.host_values import check_host_values, scalar_checker
from .._problem.layout import ArraySpec, Layout, spec_of
from .._problem.loss_steps import loss_steps
from .._problem.request import Request, spelled
from .._problem.shapes import layout_for, operand_specs
from .._support import threads
from .._support.dtypes import Array
from .._support.interrupts import uninterrupted
from .._support.memo import Memo
from . import simulator
from .replay import Runner
from .transfer import pipeline
from .transfer.bound_operation import BoundOperation, ranked_shapes
from .transfer.slots import on_threads

Descriptions = tuple[HostDescription | None, ...]
Destination = Literal["cpu", "cuda", "simulator"]


def runner_for(request: Request, given: Sequence[Array], stream: int | None) -> Runner:
    """Return what runs a call on arrays with the keys of `given`, which are `request.names`."""
    for name, array in zip(request.names, given, strict=True):
        if type(array) is not np.ndarray and (array is not None or name != "out"):
            return partial(_run_converted, request, stream)
        if name == "out" and array is not None:
            adapters.as_writable_numpy(array, request.names[0])
    if request.reduction != "none":
        return partial(_run_loss, request, stream)
    run = prepared_calls[request, describe(given)].run
    return run if stream is None else partial(run, stream=stream)


def _run_converted(
    request: Request, stream: int | None, given: Sequence[Array], scalars: Sequence[float]
) -> list[Array]:
    names = request.names
    arrays = list(given)
    converted = 0
    for k, array in enumerate(given):
        if names[k] == "out" and array is not None:
            arrays[k] = np.asarray(adapters.as_writable_numpy(array, names[0]))
        elif names[k] != "out" and type(array) is not np.ndarray:
            arrays[k] = adapters.as_numpy(names[k], array, names[0])
            converted += 1
    if converted > 1:
        check_labels(dict(zip(names, given, strict=True)), request.axis)
    if request.reduction != "none":
        outputs = _run_loss(request, stream, arrays, scalars)
    else:
        outputs = prepared_calls[request, describe(arrays)].run(arrays, scalars, stream)
    outputs = [adapters.from_numpy(np.asarray(each), given[0]) for each in outputs]
    if (out := given[request.operation.out_index]) is not None:
        adapters.mark_written(out)
        outputs[0] = out
    return outputs


def _run_loss(
    request: Request, stream: int | None, given: Sequence[Array], scalars: Sequence[float]
) -> list[Array]:
    def run(step: Request, arrays: list[Array], scalars: Sequence[float]) -> list[Array]:
        return prepared_calls[step, describe(arrays)].run(arrays, scalars, stream)

    x, out, *options = given
    rows, total, kept = loss_steps(request, _specs(describe(given)))
    losses, *of_rows = run(rows.request, [x, None, *options], scalars)
    loss, *divisor = run(total.request, [*map(np.asarray, (losses, *of_rows[kept:])), out], ())
    return [loss, *of_rows[:kept], *divisor]


class PreparedHostCall:
    """What is worked out once for a request and its arrays' shapes, strides and types."""

    def __init__(self, request: Request, descriptions: Descriptions) -> None:
        self.request = request
        self.specs = specs = operand_specs(request, _specs(descriptions))
        self.layout = layout = layout_for(request, specs)
        self.choice = choice_for(request.kernel, layout)
        self.size = layout.rows * layout.length * layout.itemsizes[0]  # Of the first input.
        self._acc_dtype = layout.acc_dtype
        self._check_scalars = scalar_checker(request.operation, self._acc_dtype)
        self._writes_nothing = specs.writes_nothing
        swapped = [each is not None and not each[2].isnative for each in descriptions]
        self._swapped = (*swapped, *[False] * len(specs.extra_outputs))
        self._programs: dict[tuple[bool, int], CpuProgram] = {}
        self._trip: tuple[pipeline.Trip, list[tuple[int, ...]]] | None = None

    def run(
        self, given: Sequence[Array], scalars: Sequence[float], stream: int | None = None
    ) -> list[Array]:
        """Return the result and the extra outputs. A new one with no axes is a NumPy scalar."""
        request, specs, arrays = self.request, self.specs, [*given]
        out_index = len(specs.inputs)
        out = result = arrays[out_index]
        if out is not None:
            adapters.as_writable_numpy(out, request.names[0])
        if len(arrays) > out_index + 1 or scalars:
            fusion = request.operation.fusion
            values = (*arrays[out_index + 1 :], *scalars)
            options = dict(zip(fusion.arrays + fusion.scalars, values, strict=True))
            check_host_values(request, options, specs.inputs[0].shape, self._acc_dtype)
        if self._check_scalars:
            self._check_scalars(scalars)
        destination = self.destination(stream)

        empty = ArraySpec.on_a_cache_line if destination == "simulator" else ArraySpec.array
        prepared, in_place = self, False
        if out is None:
            result = arrays[out_index] = empty(specs.result)
        else:
            in_place = _copy_partial_overlaps(arrays, self.layout)
            prepared = prepared_calls[request, describe(arrays)]  # A copy has other strides.
        extra_outputs = [*map(empty, specs.extra_outputs)]
        arrays += extra_outputs

        if self._writes_nothing:
            pass
        elif destination == "cpu" or not self.size:  # No kernel can be launched on an empty input.
            prepared._cpu_program(in_place).compute(arrays, scalars)
        else:
            if out is None and result.nbytes > table.CHUNK_BYTES:
                on_threads().fault_in(result)
            prepared._take_trip(destination, arrays, scalars, stream)
        result = scalar_if_no_axes(result) if out is None else out
        return [result, *map(scalar_if_no_axes, extra_outputs)]

    def destination(self, stream: int | None, advice: str = "") -> Destination:
        """`advice` is for the error of a call that asks for a GPU where there is none."""
        request = self.request
        if request.device == "cpu":
            if stream is not None:
                raise ValueError('stream belongs to a GPU, so device cannot be "cpu"')
            return "cpu"
        if presence.SIMULATED:
            return "simulator"
        if not request.device and stream is None and not self.pays_for_the_trip():
            return "cpu"  # Decided without starting CUDA.
        if not presence.obstacle():
            return "cuda"
        if request.device:
            asked = spelled(request.kernel) if request.kernel else 'device="cuda"'
            presence.require(asked, f"{advice}leave out {asked}, or ")
        return "cpu"

    def pays_for_the_trip(self) -> bool:
        """Whether the call should go to the GPU by default.

        Few should: the copies to a GPU and back take as long as most operations do on the CPU.
        """
        thread_count = threads.available()
        per_thread = self.size / thread_count
        if per_thread < table.MIN_HOST_BYTES_FOR_GPU:
            return False
        operation = self.request.operation
        if operation.fusion.batch_invariant:  # A large batch must run where a small one does.
            return False
        if operation.selects and operation.fusion.has("softcap"):
            # Softmax will apply the filter's threshold on the CPU, whose tanh rounds differently.
            return False
        if thread_count <= table.FEW_HOST_THREADS and per_thread >= table.LARGE_HOST_BYTES:
            return operation.selects or operation.name == "js_divergence"
        return operation.fusion.has("top_p")

    def _cpu_program(self, in_place: bool) -> CpuProgram:
        max_threads = threads.available()
        if not (program := self._programs.get((in_place, max_threads))):
            program = _cpu().program_for(self.layout, self._swapped, max_threads, in_place=in_place)
            self._programs[in_place, max_threads] = program
        return program

    def _take_trip(
        self, to: Destination, arrays: list[Array], scalars: Sequence[float], stream: int | None
    ) -> None:
        slots = _gpu_slots().current(stream) if to == "cuda" else simulator.new_slots()
        if not self._trip:
            example = BoundOperation.of(self.request, self.specs, arrays)
            trip_for = pipeline.trip_for if to == "cuda" else simulator.trip_for
            shapes = ranked_shapes(self.request, self.specs)
            self._trip = trip_for(example, slots, self.choice), shapes
        trip, shapes = self._trip
        trip(slots, [*map(np.ndarray.reshape, arrays, shapes)], scalars)


prepared_calls = Memo(PreparedHostCall, table.PREPARED_HOST_CALLS)


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy takes microseconds to build the name.


def _specs(descriptions: Descriptions) -> tuple[ArraySpec | None, ...]:
    return tuple(each and ArraySpec(each[0], each[1], _name_of(each[2])) for each in descriptions)


@cache
@uninterrupted()
def _gpu_slots() -> ModuleType:
    from .transfer import gpu_slots  # Each path loads its own slow imports, on first use.

    return gpu_slots


@cache
@uninterrupted()
def _cpu() -> ModuleType:
    from .._cpu import program

    return program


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
