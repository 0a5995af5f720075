"""Each library's GPU arrays are used in place, on the right stream, and come back as its own."""

import os

import numpy as np
import pytest

import numba_softmax as ns

from ..reference import FLOATS, assert_right, logits, operands
from ..targets import Mirror, needs_gpu

pytestmark = needs_gpu
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
BUSY_CYCLES = 10**8  # Long enough that a call on the wrong stream would get ahead.


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[::-1, 1::2]])
def test_numpy(dtype, view):
    x = view(logits((33, 130), dtype))
    assert_right(ns.softmax(x, device="cuda"), "softmax", x)


def test_numpy_out_with_gaps():
    x, buffer = logits((5, 9)), np.zeros((5, 18), np.float32)
    ns.softmax(x, out=buffer[:, ::2], device="cuda")
    assert_right(buffer[:, ::2], "softmax", x)
    assert not buffer[:, 1::2].any()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_torch(torch, dtype):
    x = torch.randn(4, 7, 130, device="cuda").to(getattr(torch, dtype))
    for view in (x, x[:, -1, :], x.transpose(0, 2), x[..., 1:]):
        y = ns.softmax(view)
        assert (y.dtype, y.device) == (x.dtype, x.device)
        torch.testing.assert_close(y, view.double().softmax(-1).to(x.dtype))
    torch.testing.assert_close(ns.logsumexp(x, 1, dtype=torch.float64), x.double().logsumexp(1))


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("kernel", [None, "cooperative"])
def test_torch_streams(torch, explicit, kernel):
    x, stream = torch.zeros(3, 5000, device="cuda"), torch.cuda.Stream()
    ns.softmax(x, kernel=kernel)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY_CYCLES)
        x[:, 0] = 100
        y = None if explicit else ns.softmax(x, kernel=kernel)
    y = ns.softmax(x, kernel=kernel, stream=stream) if explicit else y
    assert not stream.query(), "the call waited for the GPU"
    stream.synchronize()
    assert y[:, 0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("kernel", ns.KERNELS)
def test_torch_graph(torch, kernel):
    x, graph = torch.zeros(3, 1000, device="cuda"), torch.cuda.CUDAGraph()
    if kernel == "cluster" and torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("this GPU has no clusters")
    ns.softmax(x, kernel=kernel)
    with torch.cuda.graph(graph):
        y = ns.softmax(ns.softmax(x, kernel=kernel), kernel=kernel)
    for _ in range(2):
        x.normal_(0, 5)
        graph.replay()
        torch.testing.assert_close(y, x.softmax(-1).softmax(-1))


def test_torch_refusals(torch):
    x = torch.zeros(4, 8, device="cuda")
    with pytest.raises(TypeError, match=r"x requires a gradient.*numba_softmax\.torch"):
        ns.softmax(x.clone().requires_grad_())
    with pytest.raises(ValueError, match='device is "cpu", but x is on a GPU'):
        ns.softmax(x, device="cpu")
    with pytest.raises(ValueError, match="out is not on a GPU"):
        ns.softmax(x, out=x.cpu())
    with pytest.raises(ValueError, match="y is on a GPU, but dy is not"):
        ns.softmax_backward(x.cpu(), x)
    with pytest.raises(ValueError, match="out overlaps x"):
        ns.softmax(x[1:], out=x[:-1])
    with pytest.raises(ValueError, match="out overlaps bias"):
        ns.logsumexp(x[:3, :3], bias=x[3, :3], out=x[3, :3])
    with pytest.raises(TypeError, match=r"x must hold .* complex64"):
        ns.softmax(x.to(torch.complex64))
    assert not x.any()
    ns.softmax(x[:, ::2], out=x[:, 1::2])  # Interleaved, but apart.
    assert x[0].tolist() == [0, 0.25] * 4


def test_autograd_notices_that_out_was_overwritten(torch):
    weight, x = torch.ones(4, device="cuda", requires_grad=True), torch.ones(4, device="cuda")
    loss = (weight * x).sum()
    ns.softmax(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        z = torch.zeros(4, device="cuda")
        assert ns.softmax(z, out=z).tolist() == [0.25] * 4


def test_cupy():
    cupy = pytest.importorskip("cupy")
    x, stream = logits((6, 301)), cupy.cuda.Stream(non_blocking=True)
    with stream:
        on_gpu = cupy.asarray(x)
        y = ns.softmax(on_gpu[::-1].T, axis=0)
        assert isinstance(y, cupy.ndarray)
        assert_right(y.get(), "softmax", x[::-1].T, axis=0)
    y = ns.logsumexp(on_gpu, kernel="cooperative", stream=stream)
    stream.synchronize()
    assert_right(y.get(), "logsumexp", x)
    assert ns.softmax(cupy.zeros((0, 3))).shape == (0, 3)


@pytest.mark.parametrize("dtype", FLOATS[:3])
def test_jax(dtype):
    jax = pytest.importorskip("jax")
    dy, y = operands("softmax_backward", (64, 3001), dtype)
    result = ns.softmax_backward(jax.numpy.asarray(dy), jax.numpy.asarray(y))
    assert isinstance(result, jax.Array)
    assert result.device.platform == "gpu"
    assert_right(np.asarray(result), "softmax_backward", dy, y)
    assert ns.softmax(jax.numpy.arange(4)).dtype == np.float64
    with pytest.raises(ValueError, match="out is a JAX array"):
        ns.softmax(result, out=result)


def test_jax_waits_for_us_and_we_for_it():
    jax = pytest.importorskip("jax")
    x = jax.numpy.zeros((4096, 8192))
    for step in range(1, 9):
        total = ns.logsumexp(ns.log_softmax(x + step) + step).mean()
        assert float(total) == pytest.approx(step, rel=1e-5)


def test_numba():
    from numba_softmax._cuda.arch import cuda

    x, stream = logits((6, 301)), cuda.stream()
    for on_gpu, options in [
        (cuda.to_device(x), {}),
        (cuda.to_device(x, stream), {}),
        (cuda.to_device(x), {"stream": stream}),
    ]:
        y = ns.softmax(on_gpu[1:, 3:], **options)
        assert isinstance(y, cuda.devicearray.DeviceNDArray)
        cuda.synchronize()
        assert_right(y.copy_to_host(), "softmax", x[1:, 3:])


@pytest.fixture(params=["torch", "cupy", "jax.numpy", "numba.cuda"])
def transfers(request):
    """The functions that copy an array to one library's GPU memory, and back."""
    module = pytest.importorskip(request.param)
    return {
        "torch": (lambda a: module.from_numpy(a).cuda(), lambda a: a.cpu().numpy()),
        "cupy": (lambda a: module.asarray(a), lambda a: a.get()),
        "jax.numpy": (lambda a: module.asarray(a), np.asarray),
        "numba.cuda": (lambda a: module.to_device(a), lambda a: a.copy_to_host()),
    }[request.param]


def test_options_and_cross_entropy_in_each_library(transfers):
    upload, download = transfers
    x, targets = logits((6, 301)), np.arange(6, dtype=np.int32)
    options = {"where": x[0] > -1, "sinks": logits((6, 1), seed=1)}
    y = ns.softmax(upload(x), **{name: upload(array) for name, array in options.items()})
    assert_right(download(y), "softmax", x, **options)
    loss = ns.cross_entropy(upload(x), upload(targets))
    assert_right(np.asarray(download(loss)), "cross_entropy", x, targets)
    with pytest.raises(ValueError, match="bias is not on a GPU, but x is"):
        ns.softmax(upload(x), bias=x)
    with pytest.raises(ValueError, match="targets is on a GPU, but x is not"):
        ns.cross_entropy(x, upload(targets))


def test_loss_and_gradient_in_each_library(transfers):
    upload, download = transfers
    x, targets = logits((6, 301)), np.arange(6, dtype=np.int32)
    results = ns.cross_entropy_and_gradient(upload(x), upload(targets))
    for ours, on_cpu in zip(results, ns.cross_entropy_and_gradient(x, targets), strict=True):
        np.testing.assert_allclose(download(ours), on_cpu, rtol=1e-5)


@pytest.mark.parametrize("count", [None, 12])
def test_unsorted_groups_in_each_library(transfers, count):
    upload, download = transfers
    x, ids = logits((50, 3)), np.random.default_rng(0).integers(9, size=50, dtype=np.int32)
    y = ns.segment_softmax(upload(x), ns.groups_of(upload(ids), count))
    for group in range(9):
        assert_right(download(y)[ids == group], "softmax", x[ids == group], axis=0)


def test_any_other_gpu_array_gives_numpy():
    x = logits((6, 301))
    assert_right(ns.softmax(Mirror(x)), "softmax", x)


def test_an_id_with_no_group():
    torch = pytest.importorskip("torch")
    from numba_softmax import torch as nt

    ids = torch.tensor([1, -1, 0, 1, 2], device="cuda")
    with pytest.raises(ValueError, match="index holds -1"):
        ns.groups_of(ids)
    x = torch.zeros(5, device="cuda", requires_grad=True)
    y = nt.segment_softmax(x, ns.groups_of(ids, 2))
    np.testing.assert_array_equal(y.tolist(), [0.5, np.nan, 1, 0.5, np.nan])
    (gradient,) = torch.autograd.grad(y, x, torch.ones_like(y))
    np.testing.assert_array_equal(gradient.tolist(), [0, np.nan, 0, 0, np.nan])
    totals = nt.segment_logsumexp(x, ns.groups_of(ids, 2))
    assert totals.isnan().all()
    assert torch.autograd.grad(totals.sum(), x)[0][[1, 4]].isnan().all()
