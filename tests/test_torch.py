"""The PyTorch operators against PyTorch's own, on CPU tensors and on a GPU's."""

from functools import partial

import pytest

from .reference import assert_right
from .targets import needs_gpu
from .tiers import exhaustive

torch = pytest.importorskip("torch")
F = torch.nn.functional

from numba_softmax import torch as nt  # noqa: E402

FUNCTIONS = ("softmax", "log_softmax", "logsumexp")
# With options, each function compiles for many seconds.
WITH_OPTIONS = ("softmax", exhaustive("log_softmax"), exhaustive("logsumexp"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    torch.manual_seed(0)
    with torch.device(request.param):
        yield request.param


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype).requires_grad_()


def constants():
    """Every option that gets no gradient. The first query sees no key."""
    where = torch.tensor([True, False, True, True, True])
    temperature = torch.linspace(0.5, 2, 6, dtype=torch.float64)[:, None]
    return {
        "scale": -0.7,
        "softcap": 2.0,
        "where": where,
        "causal": True,
        "temperature": temperature,
    }


def assert_same_with_gradients(ours, theirs, *leaves, **tolerance):
    torch.testing.assert_close(ours, theirs, **tolerance)
    upstream = torch.randn_like(ours)
    gradients = (torch.autograd.grad(each, leaves, upstream) for each in (ours, theirs))
    torch.testing.assert_close(*gradients, **tolerance)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_without_options(device, name):
    x = leaf(3, 70, 4, dtype=torch.float32)
    for view, dim in ((x, 1), (x.transpose(0, 2)[..., 1:], -1), (x[0, 0, 0], 0)):
        assert_same_with_gradients(getattr(nt, name)(view, dim), getattr(torch, name)(view, dim), x)


@pytest.mark.parametrize("name", WITH_OPTIONS)
def test_gradcheck_with_every_option(device, name):
    def function(x, bias, sinks):
        y = getattr(nt, name)(x, -1, bias=bias, sinks=sinks, **constants())
        return y.masked_fill(y.isinf(), 0)

    assert torch.autograd.gradcheck(function, (leaf(2, 6, 5), leaf(2, 1, 5), leaf(2, 1, 1)))


@pytest.mark.parametrize("name", WITH_OPTIONS)
def test_what_is_hidden_gets_no_gradient(device, name):
    x, options = leaf(2, 6, 5), {"bias": leaf(2, 1, 5), "sinks": leaf(2, 1, 1), **constants()}
    x.data[..., 1] = x.data[:, 0] = torch.nan
    y = getattr(nt, name)(x, -1, **options)
    y.backward(torch.ones_like(y))
    assert not x.grad[x.isnan()].any()
    assert all(each.grad.isfinite().all() for each in (x, options["bias"], options["sinks"]))


@pytest.mark.exhaustive
def test_a_sum_that_cancels_has_no_gradient(device):
    x = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    b = torch.tensor([1, -1], dtype=torch.float64)
    nt.logsumexp(x, 0, b=b, return_sign=True)[0].backward()
    assert x.grad.tolist() == [0, 0]


@pytest.mark.exhaustive
def test_gradcheck_with_signed_weights(device):
    b = torch.tensor([[1.0, 0, -2, 3], [-1, -1, -1, 0.5]], dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda x: nt.logsumexp(x, 1, b=b, return_sign=True), leaf(4))


@pytest.mark.parametrize(
    ("reduction", "smoothing"),
    [
        exhaustive("mean", 0.0),
        exhaustive("sum", 0.0),
        exhaustive("none", 0.0),
        ("mean", 0.2),
        exhaustive("sum", 0.2),
        ("none", 0.2),
    ],
)
def test_cross_entropy_is_pytorchs(device, reduction, smoothing):
    x, target, weight = leaf(3, 37, 4), torch.randint(37, (3, 4)), torch.rand(37).double()
    target[0, 1] = 7
    options = {"ignore_index": 7, "reduction": reduction, "label_smoothing": smoothing}
    ours, theirs = (each.cross_entropy(x, target, weight, **options) for each in (nt, F))
    assert_same_with_gradients(ours, theirs, x)
    x, target, weight, theirs = (
        each.detach().cpu().numpy() for each in (x, target, weight, theirs)
    )
    assert_right(theirs, "cross_entropy", x, target, axis=1, weight=weight, **options)


@pytest.mark.exhaustive
def test_gradcheck_of_cross_entropy(device):
    options = {"softcap": 1.5, "temperature": torch.tensor([[0.5], [2.0], [1.0]])}
    function = partial(nt.cross_entropy, target=torch.tensor([0, -100, 4]), **options)
    assert torch.autograd.gradcheck(function, leaf(3, 5))


@pytest.mark.parametrize("name", [*WITH_OPTIONS, "cross_entropy"])
def test_opcheck(device, name):
    x, (scale, softcap, where, causal, temperature) = (
        leaf(6, 2, 5).transpose(0, 1),
        constants().values(),
    )
    logits = scale, softcap, leaf(2, 1, 5), where, causal, None, temperature, leaf(2, 1, 1)
    arguments = {
        "logsumexp": ([-1], x.dtype, False, None, False, *logits),
        "cross_entropy": (
            torch.randint(6, (2, 5)),
            x.dtype,
            "mean",
            torch.rand(6).double(),
            7,
            0.2,
            None,
            None,
            None,
        ),
    }.get(name, ([-1], x.dtype, *logits))
    operator = getattr(torch.ops.numba_softmax, name).default
    outcomes = torch.library.opcheck(operator, (x.detach().requires_grad_(), *arguments))
    assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.exhaustive
def test_compile(device):
    def loss(x, bias, sinks, target):
        y = nt.softmax(2 * x, -1, bias=bias, sinks=sinks, **options)
        return (
            nt.cross_entropy(y, target)
            + nt.logsumexp(x, -1, bias=bias, sinks=sinks, **options).sum()
        )

    leaves, target = (leaf(2, 6, 5), leaf(2, 1, 5), leaf(2, 1, 1)), torch.randint(6, (2, 5))
    options = constants()
    # On a CPU the default backend needs a C++ compiler, and adds nothing to what is tested.
    compiled = torch.compile(
        loss, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    assert_same_with_gradients(compiled(*leaves, target), loss(*leaves, target), *leaves)


def test_autocast(device):
    x, target = leaf(4, 9, dtype=torch.bfloat16), torch.randint(9, (4,))
    with torch.autocast(device, torch.bfloat16):
        assert nt.softmax(x, 1).dtype == torch.softmax(x, 1).dtype
        ours, theirs = nt.cross_entropy(x, target), F.cross_entropy(x.float(), target)
    assert_same_with_gradients(ours, theirs, x)


@needs_gpu
def test_a_training_step_in_a_cuda_graph():
    def step(module):
        return torch.autograd.grad(module.cross_entropy(module.softmax(x, -1), target), x)[0]

    with torch.cuda.stream(torch.cuda.Stream()):
        x, target = torch.randn(8, 300).cuda().requires_grad_(), torch.randint(300, (8,)).cuda()
        step(nt)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
            gradient = step(nt)
        x.data.normal_()
        graph.replay()
        torch.testing.assert_close(gradient, step(F))


def test_no_gradient_is_silently_lost(device):
    x, target = leaf(3, 5, dtype=torch.float32), torch.tensor([0, 1, 2])
    with pytest.raises(TypeError, match="temperature requires a gradient"):
        nt.softmax(x, 1, temperature=torch.ones((), requires_grad=True))
    with pytest.raises(TypeError, match="weight requires a gradient"):
        nt.cross_entropy(x, target, torch.ones(5, requires_grad=True))
    with pytest.raises(TypeError, match="scale must be a number"):
        nt.softmax(x, 1, scale=leaf())
    with pytest.raises(TypeError, match="probabilities are not supported"):
        nt.cross_entropy(x, x.softmax(1))
    (gradient,) = torch.autograd.grad(nt.softmax(x, 1).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        gradient.sum().backward()
