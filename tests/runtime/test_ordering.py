"""Memory that a call uses is not reused under it: on side streams, in graphs, and when donated.

Each case runs a hundred times, behind enough other work that the host is far ahead of the GPU.
"""

import ctypes
import os
import subprocess
import sys
import time

import numpy as np
import pytest

import numba_softmax as ns

from ..targets import needs_gpu

pytestmark = needs_gpu
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
torch = pytest.importorskip("torch")  # It keeps the GPU busy.
RUNS = range(100)
SHAPE = (512, 1024)


def keep_busy(stream=None):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**7)


class Exported:
    """An array of a library that has no adapter."""

    def __init__(self, tensor):
        self.__dlpack__ = tensor.__dlpack__
        self.__dlpack_device__ = tensor.__dlpack_device__


@pytest.mark.parametrize("wrap", [lambda x: x, Exported], ids=["tensor", "DLPack"])
def test_an_operand_freed_while_a_side_stream_reads_it(wrap):
    side, out = torch.cuda.Stream(), torch.empty(SHAPE, device="cuda")
    for _ in RUNS:
        x = torch.randn(SHAPE, device="cuda")
        expected = x.softmax(-1)
        torch.cuda.synchronize()
        keep_busy(side)
        ns.softmax(wrap(x), out=out, stream=side)
        del x
        others = [torch.zeros(SHAPE, device="cuda") for _ in range(4)]
        torch.cuda.synchronize()
        torch.testing.assert_close(out, expected)
        del others


def test_a_cupy_array_freed_while_a_side_stream_reads_it():
    cupy = pytest.importorskip("cupy")
    side = torch.cuda.Stream()
    for _ in RUNS:
        x = cupy.tri(*SHAPE, dtype="float32")
        torch.cuda.synchronize()
        keep_busy(side)
        y = ns.logsumexp(x, stream=side)
        del x
        others = [cupy.zeros(SHAPE, "float32") for _ in range(4)]
        torch.cuda.synchronize()
        assert float(y[0]) == pytest.approx(np.log(np.e + 1023))
        del others


def test_a_given_stream_waits_for_a_numba_arrays_own():
    from numba_softmax._cuda.arch import cuda

    own, side = torch.cuda.Stream(), torch.cuda.Stream()
    x = cuda.device_array(SHAPE, np.float32, stream=cuda.external_stream(own.cuda_stream))
    tensor = torch.as_tensor(x, device="cuda")
    for run in RUNS:
        keep_busy(own)
        with torch.cuda.stream(own):
            tensor.fill_(run)
        y = ns.logsumexp(x, stream=side)
        torch.cuda.synchronize()
        assert y.copy_to_host()[0] == pytest.approx(run + np.log(1024))


@pytest.mark.parametrize("how", ["donated", "deleted"])
def test_a_jax_array_that_is_given_up_at_once(how):
    jax = pytest.importorskip("jax")
    overwrite = jax.jit(lambda x: x * 0, donate_argnums=0)
    for run in RUNS:
        x = jax.numpy.full(SHAPE, run + 1.0).block_until_ready()
        keep_busy()
        y = ns.logsumexp(x)
        other = overwrite(x) if how == "donated" else x.delete() or jax.numpy.zeros(SHAPE)
        assert float(y[-1]) == pytest.approx(run + 1 + np.log(1024))
        assert not other.any()


def test_xlas_next_kernel_does_not_read_a_result_early():
    """The gradient in `b` is a kernel of XLA's that comes right after ours."""
    jax = pytest.importorskip("jax")
    from numba_softmax import jax as nj

    square, matrix = jax.jit(lambda a: a @ a), jax.numpy.ones((8192, 8192))
    gradient = jax.jit(jax.grad(lambda x, b: nj.logsumexp(x, b=b).sum(), (0, 1)))
    b = np.array([[1.0, 0, 2, 3], [1, 1, 0, 0.5]])
    with jax.enable_x64(True):
        for run in RUNS:
            x = np.sin(run + np.arange(4))
            operands = jax.numpy.asarray(x), jax.numpy.asarray(b)
            square(matrix)  # It keeps XLA's own stream busy.
            expected = np.exp(x) / (b * np.exp(x)).sum(1, keepdims=True)
            np.testing.assert_allclose(gradient(*operands)[1], expected, rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(1, 64), (8, 4096), SHAPE])
def test_a_matrix_product_does_not_read_a_result_early(shape, dtype):
    """cuBLAS may launch its kernels as dependents too."""
    values = torch.randn(shape[1], 128, dtype=getattr(torch, dtype), device="cuda")
    for _ in RUNS:
        x = torch.randn(shape, dtype=values.dtype, device="cuda")
        torch.cuda._sleep(10**6)
        weights = ns.softmax(x)
        at_once = weights @ values
        torch.cuda.synchronize()
        assert torch.equal(at_once, weights @ values)


EAGER_KERNEL = """
extern "C" __global__ void eager(float* x, const float* y, float* seen, long long count) {
    long long i = count - 1 - (blockIdx.x * 256 + threadIdx.x);
    seen[count - 1 - i] = __ldcv(y + i);
    x[i] = 0;
    asm volatile("griddepcontrol.wait;" ::: "memory");
}
"""


@pytest.mark.parametrize("shape", [(8, 4096), (512, 1024), (64, 128256), (1, 2**22)])
@pytest.mark.parametrize("library", ["numba_softmax", "torch"])
def test_a_dependent_launch_that_loads_and_stores_before_its_wait(library, shape):
    """It reads the end of the result and clears the end of the input, as soon as it starts."""
    from cuda.bindings import driver as cu
    from cuda.core import Program, ProgramOptions

    from numba_softmax._cuda.driver import checked

    if (capability := torch.cuda.get_device_capability()) < (9, 0):
        pytest.skip("needs compute capability 9.0")
    options = ProgramOptions(arch="sm_{}{}".format(*capability))
    cubin = Program(EAGER_KERNEL, "c++", options).compile("cubin").code
    x, y = torch.empty(2, *shape, device="cuda")
    seen = torch.empty(32 * 256, device="cuda")
    kernel = checked(cu.cuModuleGetFunction(checked(cu.cuModuleLoadData(cubin)), b"eager"))
    dependent = cu.CUlaunchAttribute()
    dependent.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    dependent.value.programmaticStreamSerializationAllowed = 1
    config = cu.CUlaunchConfig()
    config.gridDimX, config.blockDimX = 32, 256
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    config.attrs, config.numAttrs = [dependent], 1
    arguments = (x.data_ptr(), y.data_ptr(), seen.data_ptr(), x.numel()), (ctypes.c_int64,) * 4
    softmax = ns.softmax if library == "numba_softmax" else torch.softmax
    for _ in RUNS:
        expected = softmax(x.normal_(), -1)
        torch.cuda._sleep(10**6)
        softmax(x, -1, out=y)
        checked(cu.cuLaunchKernelEx(config, kernel, arguments, 0))
        torch.testing.assert_close(y, expected, rtol=2e-5, atol=0)
        assert torch.equal(seen, y.flatten().flip(0)[: len(seen)])


def test_jax_gets_its_memory_back():
    jax = pytest.importorskip("jax")

    def in_use():
        return jax.devices()[0].memory_stats()["bytes_in_use"]

    before, x = in_use(), jax.numpy.zeros((2**14, 2**12))
    y = ns.softmax(x).block_until_ready()
    del x, y
    deadline = time.monotonic() + 10
    while in_use() - before >= 2**20 and time.monotonic() < deadline:
        jax.numpy.zeros(1).block_until_ready()
    assert in_use() - before < 2**20


@pytest.mark.parametrize("loss", [False, True])
def test_a_cupy_graph_owns_its_scratch_memory(loss):
    cupy = pytest.importorskip("cupy")
    x = cupy.zeros((64, 1000) if loss else (2, 2**21), "float32")
    targets, out = cupy.zeros(64, "int64"), cupy.empty(() if loss else x.shape, "float32")

    def call():
        return ns.cross_entropy(x, targets, out=out) if loss else ns.softmax(x, out=out)

    with cupy.cuda.Stream(non_blocking=True) as stream:
        call()
        stream.begin_capture()
        call()
        graph = stream.end_capture()
        others = [cupy.ones(2**power, "uint8") for power in range(6, 18) for _ in range(3)]
        for _ in RUNS:
            out.fill(0)
            keep_busy(torch.cuda.ExternalStream(stream.ptr))
            graph.launch()
            assert float(out.min()) == pytest.approx(np.log(1000) if loss else 2**-21)
            assert cupy.concatenate(others).tobytes().count(1) == sum(map(len, others))


def test_a_small_host_array_does_not_start_cuda():
    script = """
import os, torch, numba_softmax as ns
ns.softmax([0.0, 1.0])
if not os.fork():
    print(torch.ones(1, device="cuda").item(), flush=True)
    os._exit(0)
os.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"1.0\n"
