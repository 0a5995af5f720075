"""Reductions with several kinds of state, and a kernel that does nothing but call them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from numba_softmax._operations.interface import Reduction


class ArgMax(NamedTuple):
    value: np.float32
    place: np.int32


class Counts(NamedTuple):
    small: np.int32
    large: np.int64


class TwoMaxima(NamedTuple):
    single: np.float32
    double: np.float64
    lowest: np.float32


class MaxAndSum(NamedTuple):
    max: np.float32
    sum: np.float32


def arg_max(a, b, row):
    a_wins = (a.value > b.value) | ((a.value == b.value) & (a.place < b.place))
    return a if a_wins else b


class Example(NamedTuple):
    identity: tuple
    combine: Callable | None  # None for the package's own maximum and sum.
    draw: Callable  # (rng, shape) -> an array for each field
    expected: Callable  # (an array for each field) -> those reduced along their last axis


def _expected_arg_max(value, place):
    best = value.max(-1)
    return best, np.where(value == best[..., None], place, 2**31 - 1).min(-1)


def _expected_max_and_sum(maxima, sums):
    best = maxima.max(-1)
    return best, (sums * np.exp(maxima.astype(np.float64) - best[..., None])).sum(-1)


REDUCTIONS = {
    "arg-max": Example(
        ArgMax(np.float32(-np.inf), np.int32(2**31 - 1)),
        arg_max,
        lambda rng, shape: (
            rng.integers(-99, -79, shape),
            rng.integers(10**9, size=shape),
        ),  # Ties.
        _expected_arg_max,
    ),
    "counts": Example(
        Counts(np.int32(0), np.int64(0)),
        lambda a, b, row: (a.small + b.small, a.large + b.large),
        lambda rng, shape: (rng.integers(999, size=shape), rng.integers(2**48, size=shape)),
        lambda small, large: (small.sum(-1), large.sum(-1)),
    ),
    "two maxima": Example(
        TwoMaxima(np.float32(-np.inf), np.float64(-np.inf), np.float32(np.inf)),
        lambda a, b, row: (max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2])),
        lambda rng, shape: rng.normal(size=(3, *shape)) + np.reshape([-9, -9, 9], (3, 1, 1, 1)),
        lambda single, double, lowest: (single.max(-1), double.max(-1), lowest.min(-1)),
    ),
    "max and sum": Example(
        MaxAndSum(np.float32(-3e38), np.float32(0)),
        None,
        lambda rng, shape: (rng.normal(size=shape), 1 + rng.random(shape)),
        _expected_max_and_sum,
    ),
}


def reduction_kernel(scope, examples, lanes=32, columns=(1, 1)):
    """Return a kernel that reduces with each example in turn, `params.length` times over.

    It reads each thread's states from operand 0, and writes the reduced ones to operand 1. Those
    are `(times, examples, threads, columns)`, with 32 bytes for each state.
    """
    from numba_softmax._cuda.arch import call_each, cuda
    from numba_softmax._cuda.reduce.cluster import set_up_cluster

    in_cluster = scope.endswith("cluster")
    count = len(examples)
    reduce_each = call_each(
        [_step(scope, each, k, lanes, columns) for k, each in enumerate(examples)]
    )

    @cuda.jit
    def kernel(params):
        if in_cluster:
            set_up_cluster()
        block = cuda.blockIdx.x * cuda.gridDim.y + cuda.blockIdx.y
        for time in range(params.length):
            reduce_each(params, time * count, block * cuda.blockDim.x + cuda.threadIdx.x)

    return kernel


def _step(scope, example, k, lanes, columns):
    from numba_softmax._cuda.arch import MATH, device, state_reader, state_writer
    from numba_softmax._cuda.columns import Columns
    from numba_softmax._cuda.reduce import block, buffer, cluster, warp
    from numba_softmax._operations.fusion import PLAIN
    from numba_softmax._operations.softmax import max_and_sum

    columns = Columns(*columns)
    if example.combine:
        reduction = Reduction(example.identity, device(example.combine))
    else:
        reduction = max_and_sum(MATH["float32"], PLAIN)
    if scope == "warp":
        reduce_warp = warp.warp_reduce(reduction, lanes, columns)
        reduce = device(lambda state, options, buffers, call: reduce_warp(state, options))
    else:
        in_block = scope == "block"
        reduce = (
            block.block_reduce(reduction, columns)
            if in_block
            else cluster.cluster_reduce(reduction)
        )
    read = state_reader("global", reduction.identity)
    write = state_writer("global", reduction.identity)
    of_column = columns.getter
    per_thread = columns.per_thread
    options = columns.repeat(())
    shared_buffers = buffer.shared_buffers
    load = columns.collect(device(lambda column, address: read(address + 32 * column, True)))
    store = columns.collect(
        device(lambda c, address, state: write(address + 32 * c, True, of_column(state, c)))
    )

    @device
    def step(params, earlier_calls, thread):
        call = earlier_calls + k
        offset = (call * params.rows + thread) * per_thread * 32
        state = reduce(load(params.addresses[0] + offset), options, shared_buffers(params), call)
        store(params.addresses[1] + offset, state)

    return step
