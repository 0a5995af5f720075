"""How host arrays of any size are cut into chunks, and stopping a long call."""

import _thread
import math
import mmap
import signal
import threading
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import numba_softmax as ns
from numba_softmax._arrays.views import unbroadcast
from numba_softmax._cpu.copy import copy, fault_in
from numba_softmax._operations.fused import FusedOperation
from numba_softmax._operations.fusion import Fusion
from numba_softmax._problem.layout import dense_spec
from numba_softmax._runtime import table
from numba_softmax._runtime.transfer import chunks, pipeline
from numba_softmax._runtime.transfer.bound_operation import BoundOperation
from numba_softmax._runtime.transfer.buffers import BufferPool, TransferBuffer

from ..reference import FLOATS, assert_right, logits
from ..targets import needs_gpu


@settings(max_examples=300)
@given(data=st.data())
def test_chunks_fit_in_a_transfer_buffer_and_cover_the_array(data):
    sizes = st.sampled_from([1, 3, 17, 128, 1000, 4097, 50257, 2**21])
    shape = tuple(data.draw(st.lists(sizes, min_size=1, max_size=3)))[
        : 2 + data.draw(st.booleans())
    ]
    shape = shape if math.prod(shape) < 2**50 else shape[:2]
    axes = tuple(data.draw(st.sets(st.integers(0, len(shape) - 1))))
    order = data.draw(st.permutations(range(1, len(shape) + 1)))
    x = dense_spec(shape, np.dtype(data.draw(st.sampled_from(FLOATS))).name, order).placeholder()
    bias = dense_spec(
        tuple(data.draw(st.sampled_from([1, n])) for n in shape), "int64"
    ).placeholder()
    call = BoundOperation(
        FusedOperation("softmax", Fusion((), ("bias",))),
        (x, x, np.broadcast_to(bias, shape)),
        axes,
        (),
    )

    cut = chunks.chunks_of(call)
    first, last = (call.chunk(cut.slices(n)) for n in (0, cut.total - 1))
    assert sum(unbroadcast(array).nbytes for array in first.arrays) <= table.CHUNK_BYTES
    ends = zip(cut.slices(cut.total - 1), last.shape, strict=True)
    assert tuple(part.start + size for part, size in ends) == shape
    assert 0 not in last.shape
    if cut.splits_rows:
        assert (
            math.prod(n for a, n in enumerate(cut.shape) if a not in axes)
            <= table.SPLIT_CHUNK_COLUMNS
        )
    if cut.total > 1:  # Nor are they needlessly small.
        assert 2 * first.arrays[0].nbytes > table.MIN_CHUNK_BYTES / 16


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_ctrl_c_stops_a_long_call_and_the_next_one_works(device, ctrl_c):
    x = sliding_window_view(logits(2**20 + 2**16), 2**20)  # 256 GiB, made of 4 MiB.
    out, small = np.full(len(x), np.nan, np.float32), x[:9]
    ns.logsumexp(small, device=device)

    def interrupt_once_under_way():
        while not ended.wait(0.01):
            if not np.isnan(out[:64]).all():
                return _thread.interrupt_main()

    ended = threading.Event()
    threading.Thread(target=interrupt_once_under_way).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            ns.logsumexp(x, out=out, device=device)
    finally:
        ended.set()
    stopped = out.copy()
    assert_right(ns.logsumexp(small, device=device)[:1], "logsumexp", small[:1])
    np.testing.assert_array_equal(out, stopped)
    assert np.isnan(out).mean() > 0.9


@settings(max_examples=60)
@given(data=st.data())
def test_a_copy_on_the_pools_threads_is_numpys(data):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 7, 130, 9000]), min_size=1, max_size=4))
    assume(math.prod(shape) < 2**21)
    dtype = np.dtype(data.draw(st.sampled_from(["f4", "f2"])))

    def any_view(dtype):
        steps = [data.draw(st.sampled_from([1, 1, -1, 2])) for _ in shape]
        sizes = [size * abs(step) for size, step in zip(shape, steps, strict=True)]
        memory = np.zeros(sizes, dtype, order=data.draw(st.sampled_from("CF")))
        return memory, memory[tuple(slice(None, None, step) for step in steps)]

    _, source = any_view(dtype.newbyteorder(data.draw(st.sampled_from("<>"))))
    memory, target = any_view(dtype)
    source[...] = np.random.default_rng(0).uniform(1, 2, shape)
    copy(target, source)
    np.testing.assert_array_equal(target, source)
    assert np.count_nonzero(memory) == source.size


class LateBuffer(TransferBuffer):
    """Stands in for a GPU that doubles a chunk, and does so only when it is waited for."""

    def make_ready(self):
        self.memory = np.empty(2**12, np.uint8)

    def start(self, packing, scalars, valid_length):
        self.packing = packing
        if self.interrupts:
            signal.raise_signal(signal.SIGINT)

    def wait(self):
        (x,), (y,) = self.packing.inputs, self.packing.outputs
        y.spec.array(self.memory, y.offset)[...] = 2 * x.spec.array(self.memory, x.offset)


@pytest.mark.parametrize("handler_raises", [False, True])
def test_a_signal_waits_for_the_chunks_under_way(monkeypatch, ctrl_c, handler_raises):
    monkeypatch.setattr(table, "CHUNK_BYTES", 1024)
    buffers = BufferPool(None, [LateBuffer() for _ in range(4)])
    for number, buffer in enumerate(buffers.all):
        buffer.interrupts = number == 2
    x, y, held = np.ones((64, 128), np.float32), np.zeros((64, 128), np.float32), []
    if not handler_raises:
        signal.signal(signal.SIGINT, lambda *_: held.extend(s.lock.locked() for s in buffers.all))
    trip = pipeline.trip_for(
        BoundOperation(FusedOperation("softmax"), (x, y), (1,), ()), buffers, None
    )
    with pytest.raises(KeyboardInterrupt) if handler_raises else nullcontext():
        trip(buffers, (x, y), ())
    assert np.count_nonzero(y == 2) == 128 * (3 if handler_raises else 64)
    assert not any(held + [buffer.lock.locked() for buffer in buffers.all])


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_faulting_in_writes_once_to_each_page(dtype):
    new = np.ones((1000, 3, 1500), dtype).transpose(1, 2, 0)
    fault_in(new)
    written = np.flatnonzero(new.ravel("K") == 0) * new.itemsize
    np.testing.assert_array_equal(written, np.arange(0, new.nbytes, mmap.PAGESIZE))
