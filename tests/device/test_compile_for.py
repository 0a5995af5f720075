"""`device.compile_for`: a user's kernel is compiled as a launch would compile it, with no GPU."""

import inspect
import math
import traceback

import numpy as np
import pytest

import numba_softmax as ns
from numba_softmax._plan.gpus import GPUS

from ..targets import SIMULATED, needs_gpu

pytest.importorskip("numba_cuda")
if SIMULATED:
    pytest.skip("the simulator compiles nothing", allow_module_level=True)

from numba_softmax import device
from numba_softmax.device import cuda

X = np.zeros((2, 2), np.float32)


def scaled(x, factor):
    x[cuda.grid(1), 0] = math.exp(x[cuda.grid(1), 1]) / factor


def many_live_values(x):
    values = cuda.local.array(48, np.float32)
    for i in range(48):
        values[i] = x[i, cuda.threadIdx.x]
    cuda.syncthreads()
    for i in range(48):
        x[cuda.threadIdx.x, i] = values[i]


def test_the_gpu_and_the_arguments_types_decide_the_code():
    kernel = cuda.jit(scaled)
    in_float32 = device.compile_for(kernel, X, np.float32(2))
    assert ".target sm_90" in in_float32.ptx()
    assert ".f64" not in in_float32.ptx()
    assert (
        repr(in_float32) == f"<scaled, compiled for the H100: {in_float32.registers()} registers>"
    )
    with_a_python_float = device.compile_for(kernel, X, 2.0, gpu="T4")
    assert ".target sm_75" in with_a_python_float.ptx()
    assert ".f64" in with_a_python_float.ptx()
    assert not kernel.signatures


@pytest.mark.parametrize(
    ("options", "mark"),
    [
        ({"fastmath": True}, "div.approx"),
        ({"launch_bounds": 128}, ".maxntid 128"),
        ({"lineinfo": True}, ".loc\t"),
        ({"debug": True, "opt": False}, ".debug_info"),
    ],
)
def test_the_kernels_own_options(options, mark):
    for given in ({}, options):
        ptx = device.compile_for(cuda.jit(**given)(scaled), X, np.float32(2)).ptx()
        assert (mark in ptx) == bool(given)


def test_max_registers():
    free, limited = (
        device.compile_for(cuda.jit(**options)(many_live_values), X).registers()
        for options in ({}, {"max_registers": 32})
    )
    assert limited <= 32 < 48 < free


def with_a_float_index(x):
    x[0, x.shape[1] / 2] = 0


def with_a_typo(x):
    x[0, 0] = cuda.threadidx.x


def with_a_matrix_for_values(x):
    device.warp_softmax(x)


def with_no_such_function(x):
    x[0, 0] = math.lg(x[0, 1])


def with_no_such_name(x):
    x[0, 0] = missing  # noqa: F821


def with_an_allocation(x):
    x[0, 0] = np.empty(4, np.float32)[0]


def with_two_types(x):
    x[0, 0] = x if x[0, 1] else 1


def calling(function):
    callee = cuda.jit(device=True)(function)

    def caller(x):
        callee(x)

    return caller


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        with_a_float_index,
        with_a_typo,
        with_a_matrix_for_values,
        with_no_such_function,
        with_no_such_name,
        with_an_allocation,
        with_two_types,
    ],
)
def test_an_error_ends_with_the_innermost_line_and_is_brief(function, is_nested):
    (_, text), first = inspect.getsourcelines(function)
    with pytest.raises(Exception, match="In device code") as caught:
        device.compile_for(cuda.jit(calling(calling(function)) if is_nested else function), X)
    ending = f'test_compile_for.py", line {first + 1}\n{text.rstrip()}'
    assert str(caught.value).endswith(ending)
    assert len("".join(traceback.format_exception(caught.value)).splitlines()) < 50


@pytest.mark.parametrize(
    ("kernel", "arguments", "message"),
    [
        (scaled, (X, 2), "kernel must be a function decorated with cuda.jit"),
        (cuda.jit(device=True)(scaled), (X, 2), "kernel is the device function scaled"),
        (cuda.jit(scaled), (X,), r"each parameter of scaled\(x, factor\); got 1"),
        (cuda.jit(scaled), ([1.0], 2), r"argument for x must be .*; got \[1.0\]"),
        (cuda.jit(scaled), (X, object()), "argument for factor must be"),
        (cuda.jit(scaled), (ns.placeholder((2, 2), "float32"), 2), "Only explain takes"),
    ],
)
def test_bad_arguments(kernel, arguments, message):
    with pytest.raises(TypeError, match=message):
        device.compile_for(kernel, *arguments)


def test_an_unknown_gpu():
    with pytest.raises(ValueError, match=r"gpu must be one of T4, .*; got 'H900'"):
        device.compile_for(cuda.jit(scaled), X, 2, gpu="H900")


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_maxima_and_sums_of_each_type_compile(dtype):
    @cuda.jit
    def kernel(x):
        x[0] = device.warp_max(x[0]) + device.warp_sum(x[1])
        x[1] = device.block_max(x[2]) + device.block_sum(x[3])

    ptx = device.compile_for(kernel, np.zeros(4, dtype)).ptx()
    assert "%tid.z" in ptx
    assert ".local" not in ptx


@needs_gpu
@pytest.mark.filterwarnings("ignore:.*under-utilization")
def test_the_registers_are_those_of_a_launch():
    capability = tuple(cuda.get_current_device().compute_capability)
    names = [name for name, gpu in GPUS.items() if gpu.capability == capability]
    if not names:
        pytest.skip("this GPU's compute capability has no name in GPUS")
    kernel, x = cuda.jit(many_live_values), cuda.to_device(np.zeros((48, 48), np.float32))
    compiled = device.compile_for(kernel, x, gpu=names[0])
    kernel[1, 32](x)
    assert [compiled.registers()] == list(kernel.get_regs_per_thread().values())
