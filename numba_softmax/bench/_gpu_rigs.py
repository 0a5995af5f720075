"""The rigs that measure device time: they replay a CUDA graph of the calls between two events.

`GpuRig` does that with the CUDA driver. Each array library has a subclass, which says how to make a
stream current and how to allocate an array.
"""

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

from .._arrays.library import Library
from .._cuda import driver
from .._cuda.arch import cuda
from .._cuda.copy import launch_copy
from .._cuda.driver import checked, cu
from .._problem.layout import CACHE_LINE_BYTES, ArraySpec
from .._runtime.prepared import spec_on_gpu
from .._support.dtypes import DTYPES, SIZES, Array
from ._rigs import Rig
from ._timers import Operands, Timer, by_the_clock

# A graph holds at least this many calls, so that the gap between two replays hardly counts.
FEWEST_CALLS = 4
LONG_CALL_SECONDS = 2e-3  # For a call that takes longer, one in a graph is enough.
Replay = Callable[[], object]


class GpuRig(Rig):
    def __init__(self, x: Array, library: Library) -> None:
        self.library = library
        self.number = library.device(x)
        self.device = driver.gpu_of(self.number).name
        self.kept: list[object] = []  # Keeps alive the memory that the graphs write to.

    @contextmanager
    def active(self) -> Iterator[None]:
        with driver.using(self.number), ExitStack() as stack:
            self.wait(None)
            self.stream = _timing_stream(self.number)
            self.enter_stream(stack)
            self.events = [checked(cu.cuEventCreate(0)) for _ in range(2)]
            for event in self.events:
                stack.callback(cu.cuEventDestroy, event)
            stack.callback(self.kept.clear)
            stack.callback(cu.cuCtxSynchronize)
            yield

    def enter_stream(self, stack: ExitStack) -> None:
        """Have the library's calls on our copies use `self.stream`."""
        raise NotImplementedError

    def new_array(self, like: Array, spec: ArraySpec, size: int, offset: int) -> Array:
        """Allocate `size` bytes, and return an array of `spec` that starts `offset` bytes in."""
        raise NotImplementedError

    def copy(self, array: Array) -> Array:
        address, spec = self._described(array)
        low, high = spec.extent
        offset = (address + low) % CACHE_LINE_BYTES - low
        copied = self.new_array(array, spec, offset + high, offset)
        to = self._described(copied)[0]
        checked(cu.cuMemcpyDtoDAsync(to + low, address + low, high - low, self.stream))
        return copied

    def span_of(self, array: Array) -> int:
        low, high = self._described(array)[1].extent
        return high - low

    def spoil(self, arrays: Sequence[Array]) -> None:
        for address, spec in map(self._described, arrays):
            checked(cu.cuMemsetD8Async(address, 0xFF, spec.extent[1], self.stream))

    def wait(self, result: Any) -> None:
        checked(cu.cuCtxSynchronize())

    def timer(self, call: Callable[..., Any], sets: Sequence[Operands]) -> tuple[Timer, str]:
        if by_the_clock(call, sets, self.wait, calls=1)() > LONG_CALL_SECONDS:
            sets = sets[:1]
        else:
            sets = [*sets] * math.ceil(FEWEST_CALLS / len(sets))
        try:
            # Keep the results, so that each call writes to memory of its own, which is not in a
            # cache.
            replay = self.capture(lambda: self.kept.append([call(*each) for each in sets]))
        except Exception:  # It waits for the GPU, or uses another stream.
            return by_the_clock(call, sets, self.wait), "by the clock, since no graph can hold it"
        return lambda: self._seconds(replay) / len(sets), ""

    def capture(self, calls: Callable[[], object]) -> Replay:
        relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(cu.cuStreamBeginCapture(self.stream, relaxed))
        try:
            calls()
        finally:
            outcome = cu.cuStreamEndCapture(self.stream)
        graph = checked(outcome)
        try:
            _require_work(graph)
            executable = checked(cu.cuGraphInstantiate(graph, 0))
        finally:
            cu.cuGraphDestroy(graph)

        def replay() -> None:
            checked(cu.cuGraphLaunch(executable, self.stream))

        weakref.finalize(replay, cu.cuGraphExecDestroy, executable)
        return replay

    def ceiling(self, arrays: Sequence[Array]) -> Timer:
        """Time both the driver's copy and a copy kernel, and take the faster.

        The kernel wins on small arrays.
        """
        spec = self._described(arrays[0])[1]
        size = math.prod(spec.shape) * SIZES[spec.dtype]
        spacing = size + -size % CACHE_LINE_BYTES
        memory = driver.Buffer(2 * len(arrays) * spacing, self.number, self.stream)
        self.kept.append(memory)
        starts = range(memory.address, memory.address + 2 * len(arrays) * spacing, 2 * spacing)
        sets = [(start + spacing, start, size, self.stream) for start in starts]
        timers = [self.timer(copy, sets)[0] for copy in (cu.cuMemcpyDtoDAsync, launch_copy)]
        return lambda: min(timer() for timer in timers)

    def _described(self, array: Array) -> tuple[int, ArraySpec]:
        address, description, _ = self.library.describe("x", array, self.library.stream(array))
        return address, spec_on_gpu("x", description)

    def _seconds(self, replay: Replay) -> float:
        """Time one replay.

        An untimed replay goes first. It keeps the GPU busy while the host launches the timed one,
        so the host's delay is not measured.
        """
        start, stop = self.events
        replay()
        checked(cu.cuEventRecord(start, self.stream))
        replay()
        checked(cu.cuEventRecord(stop, self.stream))
        checked(cu.cuEventSynchronize(stop))
        return float(checked(cu.cuEventElapsedTime(start, stop))) / 1e3


class NumbaRig(GpuRig):
    def enter_stream(self, stack: ExitStack) -> None:
        stack.enter_context(cuda.gpus[self.number])
        stack.enter_context(cuda.defer_cleanup())  # A graph goes on using a call's temporaries.
        self.numba_stream = cuda.external_stream(self.stream)

    def new_array(self, like: Array, spec: ArraySpec, size: int, offset: int) -> Array:
        # In one expression, Numba would free the allocation before the view refers to it.
        whole = cuda.current_context().memalloc(size)
        memory = whole.view(offset)
        return cuda.devicearray.DeviceNDArray(
            spec.shape, spec.strides, DTYPES[spec.dtype], self.numba_stream, memory
        )


class CupyRig(GpuRig):
    def enter_stream(self, stack: ExitStack) -> None:
        import cupy

        stream = self.stream
        stack.enter_context(cupy.cuda.Device(self.number))
        stack.enter_context(
            cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))
        )

    def new_array(self, like: Array, spec: ArraySpec, size: int, offset: int) -> Array:
        import cupy

        return cupy.ndarray(spec.shape, like.dtype, cupy.cuda.alloc(size) + offset, spec.strides)


class TorchRig(GpuRig):
    def enter_stream(self, stack: ExitStack) -> None:
        import torch

        stream = self.stream
        stack.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(stream, self.number)))

    def new_array(self, like: Array, spec: ArraySpec, size: int, offset: int) -> Array:
        itemsize = SIZES[spec.dtype]
        memory = like.new_empty(size // itemsize)
        return memory.as_strided(spec.shape, like.stride(), offset // itemsize)

    def capture(self, calls: Callable[[], object]) -> Replay:
        """Capture with PyTorch's own graph, which reserves the memory that the calls allocate."""
        import torch

        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            calls()
            _, _, _, graph_so_far, *_ = cu.cuStreamGetCaptureInfo(self.stream)
            _require_work(graph_so_far)
        finally:
            graph.capture_end()
        return graph.replay


def _require_work(graph: Any) -> None:
    """Refuse an empty graph. Calls on another stream leave one, and would seem to take no time."""
    if not cu.cuGraphGetNodes(graph)[-1]:
        raise RuntimeError("nothing was launched on the stream")


@cache
def _timing_stream(device: int) -> int:
    """Return the stream that calls are timed on.

    It is a blocking stream, so that a launch on the default stream makes a capture fail, and is
    noticed. It is never destroyed, because the libraries' memory pools keep memory for each stream.
    """
    return int(checked(cu.cuStreamCreate(0)))


RIGS = {"Numba": NumbaRig, "Cupy": CupyRig, "Torch": TorchRig}
