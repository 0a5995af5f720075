"""A step on arrays in host memory. It runs on the CPU, through the GPU, or in the simulator.

For plain NumPy arrays, a step's runner is `PreparedHostCall.run`. Two other runners lead there:
`_run_converted` for the arrays of other libraries, and `_run_loss` for a summed or averaged loss.
"""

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
from .._plan import choice_for
from .._problem.host_values import check_host_values, scalar_checker
from .._problem.layout import ArraySpec, Layout, spec_of
from .._problem.loss_steps import loss_steps
from .._problem.request import Request, spelled
from .._problem.shapes import layout_for, operand_specs
from .._support import threads
from .._support.dtypes import Array
from .._support.interrupts import uninterrupted
from .._support.memo import Memo
from . import simulator, table
from .replay import Runner
from .transfer import pipeline
from .transfer.bound_operation import BoundOperation, ranked_shapes
from .transfer.buffers import threaded_copies

# A description of each operand in `request.names`. That of `out` is None if there is no `out`.
Descriptions = tuple[HostDescription | None, ...]
Destination = Literal["cpu", "cuda", "simulator"]


def runner_for(request: Request, given: Sequence[Array], stream: int | None) -> Runner:
    """Return the runner for `given`, which also serves later arrays with the same keys."""
    for name, array in zip(request.names, given, strict=True):
        if type(array) is not np.ndarray and (array is not None or name != "out"):
            return partial(_run_converted, request, stream)
        if name == "out" and array is not None:
            adapters.as_writable_numpy(array, request.names[0])  # Only for its checks.
    if request.reduction != "none":
        return partial(_run_loss, request, stream)
    run = prepared_calls[request, describe(given)].run
    return run if stream is None else partial(run, stream=stream)


def _run_converted(
    request: Request, stream: int | None, given: Sequence[Array], scalars: Sequence[float]
) -> list[Array]:
    """Run a step on NumPy views of the arrays, and return outputs of the first input's library."""
    names = request.names
    arrays = list(given)
    converted = 0
    for k, array in enumerate(given):
        if names[k] == "out" and array is not None:
            arrays[k] = np.asarray(adapters.as_writable_numpy(array, names[0]))
        elif names[k] != "out" and type(array) is not np.ndarray:
            arrays[k] = adapters.as_numpy(names[k], array, names[0])
            converted += 1
    if converted > 1:  # They may be pandas or xarray objects, whose labels must agree.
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
    """Run a summed or averaged loss as two operations: each row's loss, and then their total."""

    def run(step: Request, arrays: list[Array], scalars: Sequence[float]) -> list[Array]:
        return prepared_calls[step, describe(arrays)].run(arrays, scalars, stream)

    x, out, *options = given
    rows, total, kept = loss_steps(request, _specs(describe(given)))
    # The first `kept` extra outputs are the caller's. For a mean, the rows' weights follow them.
    losses, *of_rows = run(rows.request, [x, None, *options], scalars)
    loss, *divisor = run(total.request, [*map(np.asarray, (losses, *of_rows[kept:])), out], ())
    return [loss, *of_rows[:kept], *divisor]


class PreparedHostCall:
    """A step on NumPy arrays of certain shapes, strides and types, which are checked once, here.

    The CPU's program and the trip through the GPU are each made when a call first needs them.
    """

    def __init__(self, request: Request, descriptions: Descriptions) -> None:
        self.request = request
        self.specs = specs = operand_specs(request, _specs(descriptions))
        self.layout = layout = layout_for(request, specs)
        self.choice = choice_for(request.kernel, layout)
        self.input_bytes = layout.rows * layout.length * layout.itemsizes[0]  # Of the first input.
        self._acc_dtype = layout.acc_dtype
        self._check_scalars = scalar_checker(request.operation, self._acc_dtype)
        self._writes_nothing = specs.writes_nothing
        # Whether each operand is in the other byte order. No new array is.
        swapped = [each is not None and not each[2].isnative for each in descriptions]
        self._swapped = (*swapped, *[False] * len(specs.extra_outputs))
        # The CPU's programs. The key is whether the step is in place, and the threads it may use.
        self._programs: dict[tuple[bool, int], CpuProgram] = {}
        # The trip through the GPU, and the shape that each operand is given for it. Those shapes
        # all have the same number of axes.
        self._trip: tuple[pipeline.Trip, list[tuple[int, ...]]] | None = None

    def run(
        self, given: Sequence[Array], scalars: Sequence[float], stream: int | None = None
    ) -> list[Array]:
        """Check the operands' values, compute, and return the result and the extra outputs.

        A new output with no axes is returned as a NumPy scalar.
        """
        request, specs, arrays = self.request, self.specs, [*given]
        out_index = len(specs.inputs)
        out = result = arrays[out_index]
        if out is not None:
            adapters.as_writable_numpy(out, request.names[0])  # Refuses a read-only `out`.
        if len(arrays) > out_index + 1 or scalars:  # There are options.
            fusion = request.operation.fusion
            values = (*arrays[out_index + 1 :], *scalars)
            options = dict(zip(fusion.arrays + fusion.scalars, values, strict=True))
            check_host_values(request, options, specs.inputs[0].shape, self._acc_dtype)
        if self._check_scalars:
            self._check_scalars(scalars)
        destination = self.destination(stream)

        # The simulator's kernels write to the new arrays directly, so align those as a GPU would.
        empty = ArraySpec.on_a_cache_line if destination == "simulator" else ArraySpec.array
        prepared, in_place = self, False
        if out is None:
            result = arrays[out_index] = empty(specs.result)
        else:
            in_place = _copy_partial_overlaps(arrays, self.layout)
            prepared = prepared_calls[request, describe(arrays)]  # A copy may have other strides.
        extra_outputs = [*map(empty, specs.extra_outputs)]
        arrays += extra_outputs

        if self._writes_nothing:
            pass
        elif destination == "cpu" or not self.input_bytes:
            # No kernel can be launched on an empty input, yet its rows may have results.
            prepared._cpu_program(in_place).compute(arrays, scalars)
        else:
            if out is None and result.nbytes > table.CHUNK_BYTES:
                threaded_copies().fault_in(result)
            prepared._take_trip(destination, arrays, scalars, stream)
        result = scalar_if_no_axes(result) if out is None else out
        return [result, *map(scalar_if_no_axes, extra_outputs)]

    def destination(self, stream: int | None, advice: str = "") -> Destination:
        """Return where the step runs.

        Raise an error if `device` or `kernel` asks for a GPU and none can be used. `advice` is one
        more remedy for that error to suggest.
        """
        request = self.request
        if request.device == "cpu":
            if stream is not None:
                raise ValueError('stream belongs to a GPU, so device cannot be "cpu"')
            return "cpu"
        if presence.SIMULATED:
            return "simulator"
        if not request.device and stream is None and not self.pays_for_the_trip():
            return "cpu"  # This comes before the search for a GPU, which would start CUDA.
        if not presence.obstacle():
            return "cuda"
        if request.device:
            asked = spelled(request.kernel) if request.kernel else 'device="cuda"'
            presence.require(asked, f"{advice}leave out {asked}, or ")
        return "cpu"

    def pays_for_the_trip(self) -> bool:
        """Return whether the step should go through the GPU when the user leaves that open.

        Few should: the copies to a GPU and back take as long as most operations do on the CPU. The
        exceptions are heavy work on large arrays, which is why this names operations of add-ons.
        """
        thread_count = threads.available()
        per_thread = self.input_bytes / thread_count
        if per_thread < table.MIN_HOST_BYTES_FOR_GPU:
            return False
        operation = self.request.operation
        if operation.fusion.batch_invariant:
            # A row must get the same bits in a large batch as in a small one, which is on the CPU.
            return False
        if operation.selects and operation.fusion.has("softcap"):
            # The next step applies this one's threshold on the CPU. The GPU's tanh rounds
            # differently, so a threshold from there could drop or keep the wrong logit.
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
        """Compute the outputs among `arrays` on the GPU or in the simulator, and wait for them."""
        buffers = _gpu_buffers().current(stream) if to == "cuda" else simulator.new_buffers()
        if not self._trip:
            example = BoundOperation.of(self.request, self.specs, arrays)
            trip_for = pipeline.trip_for if to == "cuda" else simulator.trip_for
            shapes = ranked_shapes(self.request, self.specs)
            self._trip = trip_for(example, buffers, self.choice), shapes
        trip, shapes = self._trip
        trip(buffers, [*map(np.ndarray.reshape, arrays, shapes)], scalars)


# `prepared_calls[request, descriptions]` makes a `PreparedHostCall`, or finds the one made before.
prepared_calls = Memo(PreparedHostCall, table.PREPARED_HOST_CALLS)


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy takes microseconds to build the name.


def _specs(descriptions: Descriptions) -> tuple[ArraySpec | None, ...]:
    return tuple(each and ArraySpec(each[0], each[1], _name_of(each[2])) for each in descriptions)


# These two modules are slow to import, and most programs need only one. So each is imported on
# first use, behind a cache, which is quicker than an import statement in every call.


@cache
@uninterrupted()
def _gpu_buffers() -> ModuleType:
    from .transfer import gpu_buffers

    return gpu_buffers


@cache
@uninterrupted()
def _cpu() -> ModuleType:
    from .._cpu import program

    return program


def _copy_partial_overlaps(arrays: list[NDArray[Any]], layout: Layout) -> bool:
    """Replace each operand that overlaps `out` with a copy. Return whether the step is in place.

    It is in place if an operand is `out` itself, and each element of that serves only the result
    at the same address. Such an element is read before it is overwritten, so it needs no copy.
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
