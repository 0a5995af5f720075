"""Calls on a part of a GPU, where large clusters and cooperative grids do not fit."""

import pytest

import numba_softmax as ns
from numba_softmax import testing

from ..targets import needs_gpu

pytestmark = needs_gpu
torch = pytest.importorskip("torch")
green_contexts = pytest.importorskip("torch.cuda.green_contexts", reason="needs PyTorch 2.10")


@pytest.fixture(scope="module", params=[8, 16])
def green(request):
    torch.zeros(1, device="cuda")
    return green_contexts.GreenContext.create(num_sms=request.param, device_id=0)


def on(stream, function, *arguments, **options):
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        result = function(*arguments, **options)
    stream.synchronize()
    return result


@pytest.mark.parametrize(
    ("shape", "axis", "kernel"),
    [
        ((8, 151936), 1, None),
        ((1, 2**22), 1, None),
        ((300, 2**18), 1, None),
        ((16384, 512), 0, None),
        ((2**20, 8), 0, None),
        ((8, 1000), 1, "warp"),
        ((8, 20000), 1, "block"),
        *(((8, 151936), 1, name) for name in ("online", "strided", "cluster", "cooperative")),
    ],
)
def test_every_kernel_and_the_whole_gpu_afterwards(green, shape, axis, kernel):
    x = torch.randn(shape, device="cuda")
    before = ns.softmax(x, axis, kernel=kernel)
    result = on(green.Stream(), ns.softmax, x, axis, kernel=kernel)
    torch.testing.assert_close(result, x.double().softmax(axis).float(), rtol=2e-5, atol=0)
    assert torch.equal(ns.softmax(x, axis, kernel=kernel), before)


@pytest.mark.parametrize("length", [500, 151936])
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (ns.softmax, {"top_p": 0.9}),
        (ns.sample, {"uniform": 0.3, "top_k": 50}),
        (ns.softmax_top_k, {"k": 8}),
        (ns.log_softmax, {"batch_invariant": True}),
        (ns.logsumexp, {}),
    ],
)
def test_selections_and_other_functions(green, function, options, length):
    x = 3 * torch.randn(2, length, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    result = on(green.Stream(), function, x, **options)
    testing.assert_close(result, testing.reference(function, x, **options))


@pytest.mark.parametrize("shape", [(8, 151936), (1, 2**22)])
def test_a_graph_after_a_warm_up(green, shape):
    x, stream, graph = torch.randn(shape, device="cuda"), green.Stream(), torch.cuda.CUDAGraph()
    expected = on(stream, ns.softmax, x)
    with torch.cuda.graph(graph, stream=stream):
        result = ns.softmax(x)
    on(stream, graph.replay)
    assert torch.equal(result, expected)


@pytest.mark.parametrize("shape", [(64, 1000), (1, 2**22)])
def test_the_default_stream_of_a_current_green_context(green, shape):
    x = torch.randn(shape, device="cuda")
    expected = (2 * x).double().softmax(-1).float()
    green.set_context()
    try:
        for _ in range(3):  # The first call waits for the compiler, which would hide a race.
            doubled = torch.zeros_like(x)
            torch.cuda._sleep(10**7)
            result = ns.softmax(torch.mul(x, 2, out=doubled)).clone()
    finally:
        green.pop_context()
    torch.testing.assert_close(result, expected, rtol=2e-5, atol=0)
