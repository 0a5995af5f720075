"""Forward mode, second derivatives and `torch.func`, against finite differences and PyTorch."""

from functools import partial

import pytest

from ..tiers import exhaustive
from .test_torch import F, assert_same_with_gradients, constants, device, leaf, nt, torch  # noqa: F401

pytestmark = pytest.mark.usefixtures("device")
PLAIN = [
    "softmax",
    exhaustive("log_softmax"),
    exhaustive("logsumexp"),
    exhaustive("cross_entropy"),
]


def ours_and_theirs(name):
    """Return two functions of a 3 x 5 matrix."""
    if name == "cross_entropy":
        target = torch.tensor([4, -100, 0])
        return (partial(each.cross_entropy, target=target) for each in (nt, F))
    return (partial(getattr(each, name), dim=1) for each in (nt, torch))


def assert_all_derivatives(function, *leaves):
    assert torch.autograd.gradcheck(
        function, leaves, check_forward_ad=True, check_batched_grad=True, fast_mode=True
    )
    assert torch.autograd.gradgradcheck(function, leaves, check_fwd_over_rev=True, fast_mode=True)


def test_a_known_tangent():
    x, direction = torch.tensor([[0, 1, 2], [1, 0, 0]], dtype=torch.float32)
    _, tangent = torch.func.jvp(partial(nt.softmax, dim=0), (x,), (direction,))
    assert tangent.tolist() == pytest.approx([0.0819, -0.0220, -0.0599], abs=1e-4)


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("transform", ["jacfwd", "jacrev", "hessian"])
def test_torch_func(name, transform):
    x = torch.randn(3, 5)
    ours, theirs = (getattr(torch.func, transform)(each)(x) for each in ours_and_theirs(name))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("name", PLAIN)
def test_a_gradient_for_each_member_of_a_batch(name):
    def gradients(function):
        return torch.func.vmap(torch.func.grad(lambda x: function(x).square().sum()), 1)(batch)

    batch = torch.randn(3, 4, 5)
    torch.testing.assert_close(*map(gradients, ours_and_theirs(name)))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", PLAIN)
def test_forward_mode_twice(name):
    x, jacfwd = torch.randn(3, 5), torch.func.jacfwd
    torch.testing.assert_close(*(jacfwd(jacfwd(each))(x) for each in ours_and_theirs(name)))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_every_operand_with_every_option(name):
    def function(x, bias, sinks, temperature):
        options = constants() | {"bias": bias, "sinks": sinks, "temperature": temperature}
        y = getattr(nt, name)(x, -1, **options)
        return y.masked_fill(y.isinf(), 0)

    temperature = constants()["temperature"].requires_grad_()
    assert_all_derivatives(function, leaf(2, 6, 5), leaf(2, 1, 5), leaf(2, 1, 1), temperature)


@pytest.mark.exhaustive
def test_weights_get_gradients_where_they_are_zero_too():
    b = torch.tensor([[1.0, 0, -2, 3], [-1, -1, 0, 0.5]], dtype=torch.float64, requires_grad=True)
    assert_all_derivatives(lambda x, b: nt.logsumexp(x, 1, b=b, return_sign=True)[0], leaf(4), b)


@pytest.mark.exhaustive
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_cross_entropy_with_every_option(reduction):
    target, weight = torch.tensor([0, -100, 4]), torch.rand(5).double()
    options = {"softcap": 1.5, "label_smoothing": 0.2, "reduction": reduction}
    assert_all_derivatives(
        lambda x, t: nt.cross_entropy(x, target, weight, temperature=t, **options),
        leaf(3, 5),
        torch.tensor(0.7, dtype=torch.float64, requires_grad=True),
    )


@pytest.mark.exhaustive
def test_vmap_over_options_and_targets():
    x, biases, targets = torch.randn(3, 5), torch.randn(4, 5), torch.randint(5, (4, 3))
    ours = torch.func.vmap(lambda bias: nt.softmax(x, 1, bias=bias))(biases)
    torch.testing.assert_close(ours, (x + biases[:, None]).softmax(2))
    ours = torch.func.vmap(partial(nt.cross_entropy, x))(targets, biases.abs())
    theirs = [F.cross_entropy(x, *each) for each in zip(targets, biases.abs(), strict=True)]
    torch.testing.assert_close(ours, torch.stack(theirs))


@pytest.mark.exhaustive
def test_vmap_of_a_loss():
    x, target = leaf(3, 5, dtype=torch.float32), torch.tensor([4, 1, 0])
    ours, theirs = (torch.func.vmap(each.cross_entropy) for each in (nt, F))
    assert_same_with_gradients(ours(x, target), theirs(x, target), x)
    integers = torch.arange(15).view(3, 5)
    torch.testing.assert_close(ours(integers, target), theirs(integers.double(), target))


def test_functionalize():
    x = torch.randn(3, 5)
    torch.testing.assert_close(torch.func.functionalize(nt.softmax)(x, -1), x.softmax(-1))


def test_an_option_cannot_reach_the_batch_axis():
    x = torch.zeros(3, 5)
    with pytest.raises(ValueError, match="bias has 2 axes, but x has only 1"):
        torch.func.vmap(partial(nt.softmax, dim=0, bias=x))(x)


@pytest.mark.exhaustive
def test_vmap_of_an_exported_program():
    class Model(torch.nn.Module):
        def forward(self, x):
            return nt.softmax(x, -1)

    x = torch.randn(3, 5)
    exported = torch.export.export(Model(), (x[0],)).module()
    torch.testing.assert_close(torch.func.vmap(exported)(x), torch.softmax(x, -1))


@pytest.mark.exhaustive
@pytest.mark.parametrize("transform", ["vmap", "jacfwd", "jacrev"])
def test_a_transform_inside_torch_compile(transform):
    if transform != "vmap" and torch.__version__ < (2, 13):
        pytest.skip("needs PyTorch 2.13")
    x = torch.randn(3, 5)
    ours, theirs = (
        getattr(torch.func, transform)(partial(each.softmax, dim=-1)) for each in (nt, torch)
    )
    torch.compiler.reset()
    compiled = torch.compile(lambda x: ours(x), backend="aot_eager", fullgraph=transform == "vmap")
    torch.testing.assert_close(ours(x), theirs(x))
    torch.testing.assert_close(compiled(x), theirs(x))


@pytest.mark.exhaustive
def test_an_older_pytorch_is_refused_a_derivative_inside_torch_compile(monkeypatch):
    monkeypatch.setattr("numba_softmax.torch._autograd._CAN_BREAK_GRAPH", False)
    jacobian = torch.func.jacrev(partial(nt.softmax, dim=-1))
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match=r"needs PyTorch 2\.13"):
        torch.compile(lambda x: jacobian(x), backend="aot_eager")(torch.randn(3, 5))
