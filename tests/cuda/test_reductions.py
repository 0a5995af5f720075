"""The warp, block and cluster reductions alone, each called again and again in one kernel."""

from functools import partial

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from numba_softmax._plan.build import Launch, Plan
from numba_softmax._plan.config import SHARED_HEADER

from ..plans import plan
from ..targets import SIMULATED, Mirror
from ..tiers import case, exhaustive
from .reductions import REDUCTIONS, reduction_kernel

pytestmark = pytest.mark.kernels


@pytest.fixture
def check(monkeypatch):
    """Return a function that reduces random states, and compares each thread's with NumPy's."""

    def run(scope, names, threads, blocks=1, *, lanes=32, columns=(1, 1), times=3):
        examples = [REDUCTIONS[name] for name in names]
        across, per_thread = columns
        grid = 1 if SIMULATED else 150, blocks
        shape = times, len(examples), grid[0] * blocks * threads, per_thread
        given, reduced = np.zeros((2, *shape, 32), np.uint8)
        rng = np.random.default_rng(0)
        for k, example in enumerate(examples):
            drawn = example.draw(rng, given[:, k].shape[:-1])
            for field, values in zip(fields(given[:, k], example), drawn, strict=True):
                field[...] = values

        kernel = reduction_kernel(scope, examples, lanes, columns)
        sizes = {"length": times, "rows": shape[2]}
        sizes["region_bytes"] = max(threads // 32, blocks) * across * per_thread * 32
        launch(monkeypatch, kernel, scope, grid, threads, given, reduced, sizes)

        along = lanes if scope == "warp" else blocks * threads // across
        for k, example in enumerate(examples):
            # Put the threads that reduce together on the last axis.
            inputs, outputs = (
                [
                    np.moveaxis(f.reshape(-1, along, across, per_thread), 1, -1)
                    for f in fields(a, example)
                ]
                for a in (given[:, k], reduced[:, k])
            )
            for actual, expected in zip(outputs, example.expected(*inputs), strict=True):
                assert (actual == actual[..., :1]).all(), "the threads must get the same bits"
                if example.combine:
                    np.testing.assert_array_equal(actual[..., 0], expected)
                else:
                    np.testing.assert_allclose(actual[..., 0], expected, rtol=2e-5)

    return run


def fields(memory, example):
    """Return a view of each field of the states in `memory`."""
    ends = np.cumsum([field.itemsize for field in example.identity])
    pairs = zip(example.identity, ends, strict=True)
    return [memory[..., end - f.itemsize : end].view(f.dtype)[..., 0] for f, end in pairs]


def launch(monkeypatch, kernel, scope, grid, threads, given, reduced, sizes):
    in_cluster = scope.endswith("cluster")
    config = plan((9, 9)).launches[0].config._replace(scope="cluster" if in_cluster else "block")
    params = config.example_params._replace(**sizes)
    shared_bytes = SHARED_HEADER + (4 if in_cluster else 2) * params.region_bytes
    if SIMULATED:
        from numba_softmax._cuda.arch.simulator import machine

        machine.launch(
            partial(kernel, params._replace(addresses=(given.ctypes.data, reduced.ctypes.data))),
            machine.Dim(*grid),
            machine.Dim(threads),
            blocks_at_once=grid[1],
            shared_bytes=shared_bytes,
            extents=[range(*byte_bounds(each)) for each in (given, reduced)],
        )
        return

    from numba_softmax._cuda import compile, driver, launch

    gpu = driver.gpu_of(0)
    if grid[1] > gpu.max_cluster_size or (in_cluster and gpu.max_cluster_size == 1):
        pytest.skip("this GPU has no clusters of that size")
    monkeypatch.setattr(compile, "kernel_for", lambda config: kernel)
    monkeypatch.setattr(launch, "cubin_for", compile.to_cubin)
    monkeypatch.setattr(launch, "_function", launch._function.__wrapped__)
    only = Launch(config._replace(capability=gpu.capability), grid, threads, shared_bytes, False)
    mirrors = Mirror(given), Mirror(reduced)
    addresses = [each.__cuda_array_interface__["data"][0] for each in mirrors]
    loaded = launch.LoadedPlan(Plan("", "", (only,), params), None, 0)
    with launch.driver.using(0):
        assert loaded.launch(addresses, 0, (), 1)
    mirrors[1].copy_back()


def each_with(sizes):
    """Pair every reduction with every size. The quick tier has each reduction and size once."""
    return [
        case(name, *size, quick=n == k)
        for n, name in enumerate(REDUCTIONS)
        for k, size in enumerate(sizes)
    ]


@pytest.mark.parametrize(("name", "lanes"), each_with([(32,), (8,), (2,), (16,), (1,)]))
def test_warp(check, name, lanes):
    check("warp", [name], 64, lanes=lanes)


@pytest.mark.parametrize(
    ("name", "threads"), each_with([(96,), (32,), (64,), (160,), (992,), (1024,)])
)
def test_block(check, name, threads):
    check("block", [name], threads)


@pytest.mark.parametrize(
    ("name", "threads", "blocks"),
    each_with([(32, 3), (64, 2), (32, 4), (32, 5), (96, 7), (32, 16)]),
)
def test_cluster(check, name, threads, blocks):
    check("cluster", [name], threads, blocks, times=5)  # The fifth is the first to reuse a parity.


@pytest.mark.parametrize(("scope", "blocks"), [("block", 1), ("cluster", 2)])
def test_different_states_in_turn(check, scope, blocks):
    check(scope, ["two maxima", "arg-max", "counts"], 64, blocks, times=2)


@pytest.mark.parametrize("name", ["arg-max", exhaustive("two maxima"), exhaustive("max and sum")])
@pytest.mark.parametrize("across", [2, exhaustive(8)])
def test_columns(check, name, across):
    check("block", [name], 64, 1, columns=(across, 1), times=5)
