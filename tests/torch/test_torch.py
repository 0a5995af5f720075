"""The PyTorch operators against PyTorch's own, on CPU tensors and on a GPU's."""

import subprocess
import sys
import warnings
from functools import partial

import pytest

import numba_softmax as ns

from ..reference import assert_right
from ..targets import needs_gpu
from ..tiers import exhaustive

torch = pytest.importorskip("torch")
F = torch.nn.functional

from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from numba_softmax import torch as nt  # noqa: E402
from numba_softmax.torch import _override  # noqa: E402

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


@pytest.mark.parametrize("name", [*WITH_OPTIONS, exhaustive("cross_entropy")])
def test_opcheck(device, name):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments, keywords):
            if function is operator:
                self.arguments = arguments
            return function(*arguments, **keywords)

    operator = torch.ops.numba_softmax.call.default
    x = leaf(6, 2, 5).transpose(0, 1).detach().requires_grad_()
    with Recorder() as recorder:
        if name == "cross_entropy":
            weight = torch.rand(6).double()
            nt.cross_entropy(x, torch.randint(6, (2, 5)), weight, label_smoothing=0.2)
        else:
            getattr(nt, name)(x, -1, bias=leaf(2, 1, 5), sinks=leaf(2, 1, 1), **constants())
    assert set(torch.library.opcheck(operator, recorder.arguments).values()) == {"SUCCESS"}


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


@pytest.mark.parametrize("name", WITH_OPTIONS)
@pytest.mark.parametrize("shape", [(3, 70), exhaustive(())])
def test_compile_with_no_options(device, name, shape):
    x, dims = leaf(*shape, dtype=torch.float32), -1 if shape else None
    torch.compiler.reset()
    compiled = torch.compile(getattr(nt, name), backend="aot_eager", fullgraph=True)
    assert_same_with_gradients(compiled(x, dims), getattr(torch, name)(x, -1), x)


@pytest.mark.exhaustive
def test_sinks_beside_integers(device):
    x, sinks = torch.arange(6).view(2, 3), leaf(2, 1)
    theirs = torch.cat([x, sinks], 1).softmax(1)[:, :3]
    assert_same_with_gradients(nt.softmax(x, 1, sinks=sinks), theirs, sinks)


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
    with pytest.raises(TypeError, match="weight requires a gradient"):
        nt.cross_entropy(x, target, torch.ones(5, requires_grad=True))
    with pytest.raises(TypeError, match="scale must be a number"):
        nt.softmax(x, 1, scale=leaf())
    with forward_ad.dual_level(), pytest.raises(TypeError, match="x has a tangent"):
        ns.softmax(forward_ad.make_dual(x.detach(), x.detach()))
    with pytest.raises(TypeError, match=r"x has a tangent, or is inside a torch\.func"):
        torch.func.vmap(ns.softmax)(x.detach())


def test_dtype_by_position(device):
    x = leaf(3, 70, dtype=torch.float32)
    assert_same_with_gradients(nt.softmax(x, 1, torch.float32), x.softmax(1, torch.float32), x)
    assert nt.log_softmax(x.to("meta"), 1, torch.float64).dtype == torch.float64


@pytest.mark.exhaustive
def test_the_gradient_at_a_confident_target(device):
    x = torch.tensor([[0.0, 18, 1]], requires_grad=True)
    for create_graph in (False, True):
        loss = nt.cross_entropy(x, torch.tensor([1]))
        (gradient,) = torch.autograd.grad(loss, x, create_graph=create_graph)
        assert gradient[0, 1].item() == pytest.approx(-5.6629e-8, rel=1e-4)


@pytest.mark.exhaustive
def test_an_option_that_hides_also_hides_minus_infinity_from_the_gradient(device):
    x = torch.tensor([[0, -torch.inf]], dtype=torch.float64, requires_grad=True)
    plain, causal = (nt.log_softmax(x, -1, causal=each) for each in (False, True))
    assert torch.autograd.grad(plain, x, torch.ones_like(x))[0].tolist() == [[-1, 1]]
    assert torch.autograd.grad(causal, x, torch.ones_like(x))[0].tolist() == [[-1, 0]]


@pytest.mark.exhaustive
def test_new_numbers_do_not_recompile(device):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def function(x, temperature):
        return nt.log_softmax(x, -1, temperature=temperature)

    x, compiled = torch.randn(3, 5), torch.compile(function, backend=backend, fullgraph=True)
    for temperature in (0.1 * step for step in range(1, 10)):
        torch.testing.assert_close(compiled(x, temperature), (x / temperature).log_softmax(-1))
    assert len(graphs) <= 2


@pytest.mark.exhaustive
def test_export_with_any_number_of_rows(device):
    class Model(torch.nn.Module):
        def forward(self, x):
            return nt.softmax(x, -1, scale=0.5)

    rows = {"x": {0: torch.export.Dim("rows")}}
    program = torch.export.export(Model(), (torch.randn(3, 5),), dynamic_shapes=rows)
    x = torch.randn(7, 5)
    torch.testing.assert_close(program.module()(x), (x / 2).softmax(-1))


@pytest.mark.exhaustive
def test_compiling_the_numpy_style_function_before_any_eager_call(device):
    script = f"""
import torch, numba_softmax as ns
x = torch.randn(3, 5, device="{device}")
y = torch.compile(lambda a: ns.softmax(a) * 2, backend="eager")(x)
print(torch.allclose(y, 2 * x.softmax(-1)))
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"True\n"


def test_tensors_that_keep_their_values_elsewhere(device):
    with FakeTensorMode():
        fake = torch.empty(3, 5)
        assert nt.softmax(fake, 1).shape == (3, 5)
    with pytest.raises(TypeError, match="x is a FakeTensor"):
        ns.softmax(fake)
    with warnings.catch_warnings(action="ignore"):  # That it is a prototype.
        masked = torch.masked.masked_tensor(torch.ones(3), torch.ones(3, dtype=torch.bool))
    with pytest.raises(TypeError, match="x is a MaskedTensor"):
        ns.softmax(masked)


@pytest.fixture
def our_calls(device, monkeypatch):
    """The operations that PyTorch's own functions run on our kernels while they are enabled."""
    names, run = [], _override._run
    monkeypatch.setattr(_override, "_run", lambda *call: names.append(call[0]) or run(*call))
    monkeypatch.setattr("numba_softmax.torch._override.MIN_ELEMENTS_TO_OVERRIDE", 100)
    monkeypatch.setattr("numba_softmax.torch._override.MIN_LENGTH_TO_OVERRIDE", 100)
    if device == "cuda":
        nt.enable()
    else:
        _override.override("CPU")
    nt.enable()
    yield names
    nt.disable()


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_enable(our_calls, name):
    x, upstream = leaf(3, 70, 4, dtype=torch.float32), torch.randn(4, 70, 3)
    x.data[0, :, 0], x.data[1, 0, 0], x.data[2, 0, 0] = -torch.inf, torch.inf, -torch.inf

    def step():
        y = getattr(F, name)(x.transpose(0, 2), 1)
        return y, *torch.autograd.grad(y, x, upstream)

    ours = step()
    assert our_calls == [name, f"{name}_backward"]
    getattr(torch, name)(x[0, 0], 0)  # It is too small to gain.
    with pytest.raises(IndexError, match="Dimension out of range"):
        getattr(torch, name)(x, 3)
    nt.disable()
    torch.testing.assert_close(ours, step(), equal_nan=True, check_stride=True)
    assert len(our_calls) == 2


@pytest.mark.exhaustive
def test_what_pytorch_builds_on_softmax_works_while_enabled(our_calls):
    x, target = leaf(3, 40), torch.tensor([0, 1, 2])
    assert torch.autograd.gradgradcheck(partial(F.cross_entropy, target=target), x)
    assert torch.autograd.gradcheck(partial(torch.softmax, dim=0), x, check_forward_ad=True)
    torch.testing.assert_close(torch.func.vmap(lambda row: row.softmax(0))(x), x.softmax(1))
    with torch.autocast(x.device.type, torch.float16):
        torch.testing.assert_close(x.half().softmax(1).double(), x.softmax(1), rtol=5e-3, atol=0)
    assert {"softmax", "log_softmax", "log_softmax_backward"} <= set(our_calls)
