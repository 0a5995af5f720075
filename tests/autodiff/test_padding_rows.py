"""Derivatives stay finite beside rows that nothing depends on, and beside the lowest logits."""

from itertools import product

import pytest

from ..targets import needs_gpu
from ..tiers import exhaustive

torch = pytest.importorskip("torch")

from numba_softmax import torch as nt  # noqa: E402

TARGETS = torch.tensor([0, 1])
ONE_RESULT_FOR_A_ROW = {
    "kl_divergence": lambda x: nt.kl_divergence(x, x.flip(1)),
    "js_divergence": lambda x: nt.js_divergence(x, x.flip(1)),
    "logsumexp": lambda x: nt.logsumexp(x, 1),
    "logsumexp with sinks": lambda x: nt.logsumexp(x[:, 1:], 1, sinks=x[:, :1]),
    "logsumexp with weights": lambda x: nt.logsumexp(x, 1, b=x.abs()[:1].exp()),
    "cross_entropy": lambda x: nt.cross_entropy(
        x, TARGETS[: len(x)].to(x.device), reduction="none"
    ),
    "soft cross_entropy": lambda x: nt.cross_entropy(x, torch.full_like(x, 0.3), reduction="none"),
    "log_prob": lambda x: nt.log_prob(x, TARGETS[: len(x)].to(x.device), softcap=9.0),
    "entropy": nt.entropy,
    "segment_logsumexp": lambda x: nt.segment_logsumexp(
        x.flatten(), 3 * torch.arange(len(x) + 1, device=x.device)
    ),
}
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@each_device
@pytest.mark.parametrize(
    "name", [*list(ONE_RESULT_FOR_A_ROW)[:1], *map(exhaustive, list(ONE_RESULT_FOR_A_ROW)[1:])]
)
def test_a_row_whose_upstream_gradient_is_0_gets_0(name, device):
    function = ONE_RESULT_FOR_A_ROW[name]
    alone = torch.tensor([[0.5, 2, -1]], device=device, requires_grad=True)
    (expected,) = torch.autograd.grad(function(alone)[0], alone)
    inf, nan = torch.inf, torch.nan
    for padding in ([0, 0, -inf], [-inf] * 3, [1, inf, 0], [nan] * 3):
        x = torch.cat([alone, alone.new_tensor([padding])])
        for create_graph in (False, name != "segment_logsumexp"):
            (gradient,) = torch.autograd.grad(function(x)[0], x, create_graph=create_graph)
            torch.testing.assert_close(gradient, torch.cat([expected, 0 * expected]))


@each_device
@pytest.mark.parametrize(
    "name", [*list(ONE_RESULT_FOR_A_ROW)[:1], *map(exhaustive, list(ONE_RESULT_FOR_A_ROW)[1:])]
)
def test_second_derivatives_are_nan_only_in_a_row_that_counts(name, device):
    def first(x):
        return ONE_RESULT_FOR_A_ROW[name](x)[0]

    clean = torch.tensor([[0.5, 2, -1]] * 2, device=device)
    inf, nan = torch.inf, torch.nan
    for outer, inner in product((torch.func.jacrev, torch.func.jacfwd), repeat=2):
        hessian = outer(inner(first))
        expected = hessian(clean)
        for padding in ([0, 0, -inf], [-inf] * 3, [1, inf, 0], [inf, inf, 0], [nan] * 3):
            x = torch.cat([clean[:1], clean.new_tensor([padding])])
            torch.testing.assert_close(hessian(x), expected)
        assert hessian(x.flip(0))[0, 1, 0, 1].isnan()


@each_device
def test_a_padding_row_does_not_spoil_the_second_derivative_in_a_shared_temperature(device):
    def curvature(*rows):
        x = torch.tensor(rows, device=device)
        temperature = torch.tensor(0.5, device=device, requires_grad=True)
        loss = nt.entropy(x, temperature=temperature)[0]
        (slope,) = torch.autograd.grad(loss, temperature, create_graph=True)
        return torch.autograd.grad(slope, temperature)[0]

    torch.testing.assert_close(curvature([1.0, 2], [torch.nan, 0]), curvature([1.0, 2]))


WITH_TEMPERATURE = {
    "cross_entropy": lambda x, t: nt.cross_entropy(x, TARGETS[:1].to(x.device), temperature=t),
    "softmax": lambda x, t: nt.softmax(x, 1, temperature=t)[0, 0],
    "log_softmax": lambda x, t: nt.log_softmax(x, 1, temperature=t)[0, 0],
    "logsumexp": lambda x, t: nt.logsumexp(x, 1, temperature=t)[0],
    "entropy": lambda x, t: nt.entropy(x, temperature=t)[0],
    "kl_divergence": lambda x, t: nt.kl_divergence(x, x[:, [1, 0, 2]], temperature=t)[0],
    "js_divergence": lambda x, t: nt.js_divergence(x, x[:, [1, 0, 2]], temperature=t)[0],
}


@each_device
@pytest.mark.parametrize(
    "name", [*list(WITH_TEMPERATURE)[:1], *map(exhaustive, list(WITH_TEMPERATURE)[1:])]
)
def test_the_lowest_finite_logit_gives_a_temperature_the_gradient_of_minus_infinity(name, device):
    def gradient(last):
        temperature = torch.tensor(0.5, device=device, requires_grad=True)
        x = torch.tensor([[1, 2, last]], device=device)
        return torch.autograd.grad(WITH_TEMPERATURE[name](x, temperature), temperature)[0].item()

    found = gradient(torch.finfo(torch.float32).min)
    assert found == pytest.approx(gradient(-torch.inf), rel=2e-5)
    assert name != "cross_entropy" or found == pytest.approx(-3.5232, abs=1e-4)
