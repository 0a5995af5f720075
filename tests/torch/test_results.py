"""A result is a tensor of its own, which a training loop may change in place.

It must not be a view. Changing a view in place drops its hooks, and FSDP2 relies on one.
"""

import pytest

from ..tiers import case, exhaustive
from .test_torch import assert_same_with_gradients, device, leaf, nt, torch  # noqa: F401

pytestmark = pytest.mark.usefixtures("device")


def layers(x):
    return x, x.new_ones(5, 5), 2 * x, x.new_ones(5, 5)


def offsets():
    return torch.tensor([0, 2, 5])


# Each takes logits with five classes on their last axis, and targets. Some return several results.
CALLS = {
    "CrossEntropyLoss": lambda x, t: nt.CrossEntropyLoss(dim=-1, reduction="none")(x, t),
    "causal_lm_loss": lambda x, t: nt.causal_lm_loss(x, None, shift_labels=t),
    "cross_entropy": lambda x, t: nt.cross_entropy(x, t, dim=-1),
    "entropy": lambda x, t: nt.entropy(x),
    "js_divergence": lambda x, t: nt.js_divergence(x, 2 * x),
    "kl_divergence": lambda x, t: nt.kl_divergence(x, 2 * x),
    "linear_cross_entropy": lambda x, t: [
        nt.linear_cross_entropy(*layers(x)[:2], t, reduction=each) for each in ("sum", "none")
    ],
    "linear_js_divergence": lambda x, t: nt.linear_js_divergence(*layers(x)),
    "linear_kl_divergence": lambda x, t: nt.linear_kl_divergence(*layers(x)),
    "linear_log_prob": lambda x, t: nt.linear_log_prob(*layers(x)[:2], t, return_entropy=True),
    "log_prob": lambda x, t: nt.log_prob(x, t, return_entropy=True),
    "log_softmax": lambda x, t: nt.log_softmax(x, -1),
    "logsumexp": lambda x, t: nt.logsumexp(x, -1, return_sign=True),
    "sample": lambda x, t: nt.sample(x, 0.5, return_log_prob=True),
    "segment_log_softmax": lambda x, t: nt.segment_log_softmax(x, offsets(), -1),
    "segment_logsumexp": lambda x, t: nt.segment_logsumexp(x, offsets(), -1),
    "segment_softmax": lambda x, t: nt.segment_softmax(x, offsets(), -1),
    "softmax": lambda x, t: nt.softmax(x, -1),
    "softmax_top_k": lambda x, t: nt.softmax_top_k(x, 2, renormalize=True),
}


def test_every_function_is_listed():
    assert {*CALLS, "enable", "disable"} == set(nt.__all__)


def assert_no_view(name, x):
    results = CALLS[name](x, torch.zeros(x.shape[:-1], dtype=torch.int64))
    for result in [results] if isinstance(results, torch.Tensor) else results:
        assert not result._is_view()


@pytest.mark.parametrize("name", [case(name, quick=name == "softmax") for name in CALLS])
def test_no_result_is_a_view(name):
    # Only the `linear_` functions reshape their results. For the others each shape would compile.
    for shape in ((5,), (3, 5), (2, 3, 5)) if name.startswith("linear_") else ((2, 3, 5),):
        x = leaf(*shape)
        assert_no_view(name, x)
        assert_no_view(name, x.detach())


@pytest.mark.exhaustive
def test_nor_is_one_in_bfloat16_which_numpy_lacks():
    x = leaf(3, 5, dtype=torch.bfloat16)
    assert_no_view("softmax", x)
    assert_no_view("softmax", x.detach())


class Router(torch.nn.Module):
    def forward(self, x):
        return nt.softmax_top_k(x, 2, renormalize=True)[0]


BACKENDS = {"cpu": "aot_eager", "cuda": "inductor"}  # On the CPU, Inductor needs a C++ compiler.
ROUTES = {
    "eager": lambda x: Router(),
    "vmap": lambda x: torch.func.vmap(Router()),
    "compiled": lambda x: torch.compile(Router(), fullgraph=True, backend=BACKENDS[x.device.type]),
    "exported": lambda x: torch.export.export(Router(), (x.detach(),)).module(),
}


@pytest.mark.parametrize("route", [exhaustive(route) for route in ROUTES])
def test_a_router_scales_its_weights_in_place(route):
    x = leaf(3, 5)
    ours = ROUTES[route](x)(x)
    theirs = x.softmax(-1).topk(2).values
    theirs = theirs / theirs.sum(-1, keepdim=True)
    ours *= 2.5
    theirs *= 2.5
    assert_same_with_gradients(ours, theirs, x)
