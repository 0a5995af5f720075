"""Timing on the GPU: graph replays over buffers that together outgrow the L2 cache."""

import math
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor

import torch

from numba_softmax._cuda.cache import cubin_for

from .formulas import in_torch, options_of

ROTATED_BYTES = 200e6
FEWEST_CALLS, MOST_CALLS = 4, 2048  # In one graph.


class Buffers:
    """A case's operands, in as many copies as it takes for none to be found in the cache."""

    def __init__(self, case):
        self.case, dtype = case, getattr(torch, case.dtype)
        copies = min(math.ceil(ROTATED_BYTES / case.moved_bytes), MOST_CALLS)
        size = math.prod(case.shape)

        def copies_of(memory):
            return [row[:size].view(case.shape) for row in memory]

        shape = (copies, size + -size % 256)
        inputs = [copies_of(torch.empty(shape, dtype=dtype, device="cuda").normal_(0, 3))]
        if case.inputs == 2:
            forward = getattr(torch, case.operation.removesuffix("_backward"))
            inputs.append([forward(x.roll(1, case.axis), case.axis) for x in inputs[0]])
        if case.operation == "cross_entropy":
            outputs = [x.new_empty(()) for x in inputs[0]]
        elif case.per_row:
            outputs = [
                x.select(case.axis, 0).clone(memory_format=torch.contiguous_format)
                for x in inputs[0]
            ]
        else:
            outputs = copies_of(torch.empty(shape, dtype=dtype, device="cuda"))
        self.sets = list(zip(*inputs, outputs, strict=True))
        self.calls = self.sets * math.ceil(FEWEST_CALLS / copies)
        self.options = options_of(case)
        self.expected, self.allowed = _reference(case, self.options, *self.sets[0][:-1])

    def is_right(self, result, slack=1):
        """Whether `result` is right for the first set of inputs."""
        error = (result.to(self.expected.dtype) - self.expected).abs_()
        return bool((error <= (self.allowed if slack == 1 else slack * self.allowed)).all())


def _reference(case, options, *inputs):
    wide = [x.double() for x in inputs]
    if case.is_fused:
        expected = in_torch(case, options)(*wide)
        size = expected.abs()
    elif case.inputs == 1:  # Spelled out: PyTorch's own kernels take seconds on some shapes.
        peak = wide[0].amax(case.axis, keepdim=True)
        total = (wide[0] - peak).exp_().sum(case.axis, keepdim=True).log_()
        if case.per_row:
            expected = (peak + total).squeeze(case.axis)
        else:
            expected = wide[0] - peak - total
            expected = expected.exp_() if case.operation == "softmax" else expected
        size = expected.abs() + (peak.abs().squeeze(case.axis) if case.per_row else 0)
    else:
        dy, y = wide
        terms, weight = (dy * y, y) if case.operation == "softmax_backward" else (dy, y.exp())
        expected = terms - weight * terms.sum(case.axis, keepdim=True)
        size = terms.abs() + weight * terms.abs().sum(case.axis, keepdim=True)
    info = torch.finfo(inputs[0].dtype)
    relative = {"float32": 2e-5, "float64": 1e-12}.get(case.dtype, info.eps)
    kept = torch.float64 if case.dtype == "float64" else torch.float32
    return expected.to(kept), (relative * size + max(info.tiny * info.eps, 1e-15)).to(kept)


class Replay:
    """A CUDA graph that makes one call on each set of buffers."""

    def __init__(self, call, buffers):
        self.graph, self.calls = torch.cuda.CUDAGraph(), len(buffers.calls)
        self.events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        self.graph.capture_begin(capture_error_mode="relaxed")
        try:
            # Results that a peer allocates are kept, so that they rotate like ours.
            self.results = [call(*operands) for operands in buffers.calls]
        finally:
            self.graph.capture_end()

    def seconds(self):
        """Return the time of one call. An untimed replay ahead of it hides the host's delay."""
        start, stop = self.events
        self.graph.replay()
        start.record()
        self.graph.replay()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / 1e3 / self.calls

    def median(self, rounds):
        return statistics.median(self.seconds() for _ in range(rounds))


def ceilings(case):
    """Return plain passes over memory, each with the share of its time that the case must take."""
    if case.inputs == 2:
        return {"elementwise": (lambda a, b, out: torch.add(a, b, out=out), 1)}
    if case.per_row:  # Nothing only reads, so take half of a pass that reads and writes.
        return {"elementwise": (lambda x, out: x * 2, 0.5), "copy": (lambda x, out: x.clone(), 0.5)}
    return {
        "elementwise": (lambda x, out: torch.mul(x, 2, out=out), 1),
        "copy": (lambda x, out: out.copy_(x), 1),
    }


def precompile(plans):
    """Fill the disk cache with the plans' kernels, on every core."""
    configs = {launch.config for plan in plans for launch in plan.launches}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(cubin_for, configs))
