"""How host arrays of any size are cut into chunks, and stopping a long call."""

import _thread
import math
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import numba_softmax as ns
from numba_softmax._arrays.views import unbroadcast
from numba_softmax._operations.fused import FusedOperation
from numba_softmax._operations.fusion import Fusion
from numba_softmax._plan import table
from numba_softmax._problem.layout import dense_spec
from numba_softmax._runtime.staging import chunks
from numba_softmax._runtime.staging.bound_operation import BoundOperation

from .reference import FLOATS, assert_right, logits
from .targets import needs_gpu


@settings(max_examples=300)
@given(data=st.data())
def test_chunks_fit_in_a_slot_and_cover_the_array(data):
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
