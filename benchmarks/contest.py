"""One case on the GPU: ours, the ceiling and each peer, checked and then timed in turn."""

import statistics
import time
import warnings
from functools import partial

import torch

import numba_softmax as ns

from . import peers, variants
from .report import record
from .timing import Buffers, Replay, ceilings

ROUNDS = 7
PEER_SLACK = 64  # Peers promise less accuracy. This only makes sure that they do the same job.
PATIENCE = 2e-3  # A peer that takes longer than this is timed once, outside a graph.


def measure(case):
    """Return a case's record, for use outside pytest. The peers' compilers are kept quiet."""
    with torch.cuda.stream(torch.cuda.Stream()), warnings.catch_warnings(action="ignore"):
        contest = Contest(case)
        for _ in range(ROUNDS):
            contest.round()
    made, contest = contest.record(), None
    peers.release_memory()
    return made


class Contest:
    def __init__(self, case):
        self.case, self.buffers = case, Buffers(case)
        self.timers, self.times, self.refusals = {}, {}, {}
        function = partial(getattr(ns, case.operation), axis=case.axis, **self.buffers.options)
        self._enter("ours", lambda *operands: function(*operands[:-1], out=operands[-1]), 1)
        for name, (call, share) in ceilings(case).items():
            replay = Replay(call, self.buffers)
            self.timers[name] = lambda replay=replay, share=share: replay.seconds() * share
        self.variants = variants.of(case, self.buffers.sets[0][0])
        for name, call in self.variants.items():
            self._enter(name, call, 1)
        slow = ("CuPy", "JAX") if case.group in ("lengths", "ladder") else ()
        for name in (name for name in peers.INSTALLED if name not in slow):
            try:
                if call := peers.peer(name, case, self.buffers.options):
                    self._enter_jax(call) if name == "JAX" else self._enter(name, call, PEER_SLACK)
            except Exception as error:  # A peer may refuse a shape in any way that it likes.
                self.refusals[name] = f"{type(error).__name__}: {str(error)[:100]}"

    def round(self):
        """Time everyone once, and return our seconds."""
        for name, timer in self.timers.items():
            self.times.setdefault(name, []).append(timer())
        return self.times["ours"][-1]

    def record(self):
        case, times = self.case, {name: statistics.median(t) for name, t in self.times.items()}
        ceiling = min(times.pop(name) for name in ceilings(case))
        ours = {name: round(times.pop(name) * 1e6, 2) for name in self.variants}
        is_plain = case.operation == "softmax" and not case.options
        kernel = ns.explain(self.buffers.sets[0][0], case.axis).kernel if is_plain else ""
        made = record(case, torch.cuda.get_device_name(), kernel, {"ceiling": ceiling, **times})
        return {**made, "variants": ours, "refusals": self.refusals}

    def _enter(self, name, call, slack):
        operands = self.buffers.sets[0]
        operands[-1].fill_(torch.nan)
        assert self.buffers.is_right(call(*operands), slack), f"{name} is wrong"
        once = _by_the_clock(lambda: call(*operands), torch.cuda.synchronize)
        if once > PATIENCE and name != "ours":
            self.times[name] = [once]
        else:
            self.timers[name] = Replay(call, self.buffers).seconds

    def _enter_jax(self, function):
        import jax

        inputs = [jax.numpy.array(jax.dlpack.from_dlpack(x)) for x, _ in self.buffers.sets[:64]]
        inputs *= -(-32 // len(inputs))
        result = torch.from_dlpack(function(inputs[0]).block_until_ready())
        assert self.buffers.is_right(result, PEER_SLACK), "JAX is wrong"

        def calls():
            for x in inputs:
                last = function(x)
            last.block_until_ready()

        self.timers["JAX"] = lambda: _by_the_clock(calls, torch.cuda.synchronize) / len(inputs)


def _by_the_clock(call, wait):
    wait()
    start = time.perf_counter()
    call()
    wait()
    return time.perf_counter() - start
