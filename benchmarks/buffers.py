"""A case's operands on the GPU, the check of its result, and the passes that are its ceiling."""

import math
from functools import partial

import torch

import numba_softmax as ns
from numba_softmax.bench._timers import copies_to_rotate

from .formulas import in_torch, options_of


class Buffers:
    """A case's operands, in as many copies as it takes for none to be found in the cache."""

    def __init__(self, case):
        self.case, dtype = case, getattr(torch, case.dtype)
        copies = copies_to_rotate(case.moved_bytes)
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


def ceiling(rig, buffers):
    """Return the timer of the faster plain pass over as many bytes as the case must move."""
    case, share = buffers.case, 1
    if case.inputs == 2:
        passes = [lambda a, b, out: torch.add(a, b, out=out)]
    elif case.per_row:  # Nothing only reads, so take half of a pass that reads and writes.
        passes, share = [lambda x, out: x * 2, lambda x, out: x.clone()], 0.5
    else:
        passes = [lambda x, out: torch.mul(x, 2, out=out), lambda x, out: out.copy_(x)]
    timers = [rig.timer(each, buffers.sets)[0] for each in passes]
    return lambda: share * min(timer() for timer in timers)


def checked_timer(rig, buffers, name, call, slack=1):
    """Return the timer of a function of the inputs and a buffer for the result, if it is right."""
    operands = buffers.sets[0]
    operands[-1].fill_(torch.nan)
    assert buffers.is_right(call(*operands), slack), f"{name} is wrong"
    return rig.timer(call, buffers.sets)[0]


def our_timer(rig, buffers, **arguments):
    case = buffers.case
    function = partial(getattr(ns, case.operation), axis=case.axis, **buffers.options, **arguments)
    return checked_timer(rig, buffers, "ours", lambda *each: function(*each[:-1], out=each[-1]))
