"""Each `linear_` function and its plain twin, driven through what training loops do.

A twin is `torch.nn.Linear` followed by PyTorch's own operations. Both must give the same gradients.
"""

import copy
import itertools
import math
from functools import partial

import pytest

from numba_softmax._losses import table

from .test_ranks import on_each_rank
from .test_torch import F, device, nt, torch  # noqa: F401

dist = torch.distributed
fsdp = pytest.importorskip("torch.distributed.fsdp")
HIDDEN, CLASSES = 6, 11
LOSSES = ("sum", "mean", "none", "log_prob", "kl_divergence", "js_divergence")
IGNORED = {"none": 0, "some": 0.4, "all": 1}  # The share of the tokens.


def ours(name, hidden, head, target, other_hidden, other_head):
    """A divergence has a second layer, and no target: a loop masks its result."""
    weight, bias = head.weight, head.bias
    if name == "log_prob":
        return nt.linear_log_prob(hidden, weight, target, linear_bias=bias, return_entropy=True)
    if name.endswith("divergence"):
        layers = other_hidden, other_head.weight, hidden, weight
        return (getattr(nt, f"linear_{name}")(*layers, x_bias=other_head.bias, y_bias=bias),)
    return (nt.linear_cross_entropy(hidden, weight, target, linear_bias=bias, reduction=name),)


def twin(name, hidden, head, target, other_hidden, other_head):
    logits = head(hidden)
    log_q = logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(-1)
    if name == "log_prob":
        entropy = -(log_q.exp() * log_q).sum(-1).masked_fill(target == -100, 0)
        return -F.nll_loss(log_q.mT, target, reduction="none"), entropy
    if not name.endswith("divergence"):
        return (F.nll_loss(log_q.mT, target, reduction=name).clone(),)
    log_p = other_head(other_hidden).to(log_q.dtype).log_softmax(-1)
    if name == "kl_divergence":
        return (kl(log_p, log_q),)
    log_mixture = torch.logaddexp(log_p, log_q) - math.log(2)
    return ((kl(log_p, log_mixture) + kl(log_q, log_mixture)) / 2,)


def kl(log_p, log_q):
    return (log_p.exp() * (log_p - log_q)).sum(-1)


class Model(torch.nn.Module):
    def __init__(self, name, dtype=torch.float64):
        super().__init__()
        self.name, self.function, self.calls = name, ours, 1
        self.body, self.norm = torch.nn.Linear(4, HIDDEN), torch.nn.LayerNorm(HIDDEN)
        self.head = torch.nn.Linear(HIDDEN, CLASSES)
        self.other_head = torch.nn.Linear(HIDDEN, CLASSES) if name.endswith("divergence") else None
        self.to(dtype)

    def heads(self):
        return [self.head] if self.other_head is None else [self.head, self.other_head]

    def forward(self, x, target=None):
        """Return the results of every call. With no target, return the hidden states."""
        hidden = self.norm(self.body(x))
        return hidden if target is None else self.losses(hidden, target)

    def losses(self, hidden, target):
        results = []
        for part, labels in zip(*(t.chunk(self.calls, 1) for t in (hidden, target)), strict=True):
            other = part.cos(), self.other_head
            results += self.function(self.name, part, self.head, labels, *other)
        return results


def with_its_twin(model):
    plain = copy.deepcopy(model)
    plain.function = twin
    return model, plain


def batch(ignored, dtype=torch.float64):
    """Its 16 tokens have early gradients in one call, and not when split over four."""
    target = torch.randint(CLASSES, (2, 8))
    target.view(-1)[torch.randperm(16)[: round(16 * IGNORED[ignored])]] = -100
    return torch.randn(2, 8, 4, dtype=dtype), target


def total(name, results, target):
    """Change each result in place, as a loop that accumulates gradients does, and add them up."""
    for result in results:
        assert result._base is None
        result /= 4
    if name.endswith("divergence"):
        return torch.cat(results, 1).masked_fill(target == -100, 0).sum()
    return sum(result.sum() for result in results)


def assert_same_where_finite(found, expected, what):
    """Whether an overflow is infinity or NaN depends on the order of the sums."""
    for each, wanted in zip(found, expected, strict=True):
        each, wanted = (t.where(t.isfinite(), torch.nan) for t in (each, wanted))
        torch.testing.assert_close(each, wanted, equal_nan=True, msg=lambda m: f"{what}: {m}")


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("can_wait", [True, False], ids=["eagerly", "as_in_a_graph"])
def test_in_one_process(device, name, can_wait, monkeypatch):  # noqa: F811
    monkeypatch.setattr(table, "MIN_LINEAR_CHUNK_TOKENS", 1)  # So there are several chunks.
    for module in (nt._linear_chunks, nt._linear_operator):
        monkeypatch.setattr(module, "cannot_wait", lambda tensor: not can_wait)
    models = with_its_twin(Model(name))
    for what in itertools.product(IGNORED, (1, 4), (2.5, 0.0, math.inf, math.nan)):
        ignored, calls, upstream = what
        x, target = batch(ignored)
        outcomes = []
        for model in models:
            model.calls = calls
            loss = total(name, model(x.requires_grad_(), target), target)
            gradients = torch.autograd.grad(loss * upstream, (x, *model.parameters()))
            outcomes.append((loss, *gradients))
        assert_same_where_finite(*outcomes, what)


# ---- FSDP2. Each wrapping takes a model and `fully_shard`.


def root_only(model, shard):
    shard(model)


def root_that_reshards(model, shard):
    shard(model, reshard_after_forward=True)


def heads_on_their_own(model, shard, **options):
    for module in (model.body, *model.heads()):
        shard(module, **options)
    shard(model)


def heads_that_stay_gathered(model, shard):
    heads_on_their_own(model, shard, reshard_after_forward=False)


def heads_in_one_group(model, shard):
    shard(model.heads())
    shard(model)


def heads_grouped_with_the_norm(model, shard):
    shard([model.norm, *model.heads()])
    shard(model)


def no_root(model, shard):
    for module in model.children():
        shard(module)


def a_frozen_teacher_apart(model, shard):
    """Its weight is freed after the call, and must be back if the logits are computed again."""
    model.other_head.requires_grad_(False)
    no_root(model, partial(shard, reshard_after_forward=True))


WRAPPINGS = (
    root_only,
    root_that_reshards,
    heads_on_their_own,
    heads_that_stay_gathered,
    heads_in_one_group,
    no_root,
)


def summed(module):
    module.set_gradient_divide_factor(1.0)
    module.set_force_sum_reduction_for_comms(True)  # Gloo cannot scale as it reduces.


def divided_by_three(module):
    summed(module)
    module.set_gradient_divide_factor(3.0)


def averaged(module):
    """This is FSDP's default."""


def train(model, batches, reduce, forward):
    """Evaluate, and then take two steps of two batches each. Return the gradients of both."""
    wrapped = [each for each in model.modules() if isinstance(each, fsdp.FSDPModule)]
    for module in wrapped:
        reduce(module)
    with torch.no_grad():
        forward(model, *batches[0])
    gradients = []
    for _ in range(2):
        for (x, target), is_last in zip(batches, (False, True), strict=True):
            for module in wrapped:
                module.set_requires_gradient_sync(is_last)
            total(model.name, forward(model, x, target), target).backward()
        for parameter in filter(lambda each: each.requires_grad, model.parameters()):
            gradients.append(parameter.grad.to_local().clone())
            parameter.detach().sub_(parameter.grad, alpha=0.1)
        model.zero_grad()
    return gradients


def check_like_its_twin(name, wrap, reduce=averaged, calls=1, forward=Model.__call__, **options):
    """The ranks have different tokens, and the second ignores all of its first batch."""
    dtype = options.pop("dtype", torch.float64)
    shard = partial(fsdp.fully_shard, **{"mesh": dist.init_device_mesh("cpu", (2,))} | options)
    batches = [[batch(each, dtype) for each in (first, "some")] for first in ("none", "all")]
    outcomes = []
    for model in with_its_twin(Model(name, dtype)):
        model.calls = calls
        wrap(model, shard)
        outcomes.append(train(model, batches[dist.get_rank()], reduce, forward))
    what = name, wrap.__name__, reduce.__name__, calls
    assert all(each.isfinite().all() for each in outcomes[1]), what
    assert_same_where_finite(*outcomes, what)


def check_wrappings_and_reductions(*_):
    """The settings take turns, so that each meets every loss and every wrapping."""
    settings = (averaged, 1), (summed, 1), (divided_by_three, 2)
    for (j, name), (k, wrap) in itertools.product(enumerate(LOSSES), enumerate(WRAPPINGS)):
        check_like_its_twin(name, wrap, *settings[(j + k) % len(settings)])


def check_other_ways_to_call(*_):
    def outside(model, x, target):
        return model.losses(model(x), target)

    def checkpointed(model, x, target):
        return torch.utils.checkpoint.checkpoint(
            model.losses, model(x), target, use_reentrant=False
        )

    def compiled(model, x, target):
        if model.function is twin:
            return outside(model, x, target)
        return torch.compile(model.losses, backend="aot_eager")(model(x), target)

    hybrid = dist.init_device_mesh("cpu", (2, 1), mesh_dim_names=("replicate", "shard"))
    policy = fsdp.MixedPrecisionPolicy(param_dtype=torch.float64, reduce_dtype=torch.float32)
    for name in ("sum", "kl_divergence"):
        check = partial(check_like_its_twin, name, reduce=summed)
        check(root_only, forward=outside)
        for forward in (outside, checkpointed):
            check(heads_on_their_own, forward=forward)
        check(no_root, forward=compiled)
        check(heads_on_their_own, mesh=hybrid)
        if torch.__version__ >= (2, 13):  # It lets a forward pass skip a module of a group.
            check(heads_grouped_with_the_norm)
        check(heads_on_their_own, mp_policy=policy, dtype=torch.float32)
    check_like_its_twin("kl_divergence", a_frozen_teacher_apart, calls=4)


def check_dtensors_that_fsdp_does_not_manage(*_):
    head, (_, target) = torch.nn.Linear(4, CLASSES).double(), batch("some")
    x, whole = torch.randn(2, 8, 4, dtype=torch.float64), head.weight.detach().clone()
    fsdp.fully_shard(head, mesh=dist.init_device_mesh("cpu", (2,)))
    with pytest.raises(ValueError, match=r"linear_weight is a DTensor .* parameter itself"):
        nt.linear_cross_entropy(x, 2 * head.weight, target)
    with pytest.raises(ValueError, match=r"y_weight is a DTensor .* y_weight\.full_tensor"):
        nt.linear_kl_divergence(x, whole, x, 2 * head.weight)
    frozen = nt.linear_cross_entropy(x, head.weight.detach(), target)
    torch.testing.assert_close(frozen, F.cross_entropy(F.linear(x, whole).mT, target))

    # A call that is refused leaves FSDP ready for the next.
    with pytest.raises(ValueError, match="target has shape"):
        nt.linear_cross_entropy(x, head.weight, target[0])
    nt.linear_cross_entropy(x, head.weight, target).backward()
    F.cross_entropy(F.linear(x, whole.requires_grad_()).mT, target).backward()
    torch.testing.assert_close(head.weight.grad.full_tensor(), whole.grad)


def check_fsdp(*arguments):
    check_wrappings_and_reductions(*arguments)
    check_other_ways_to_call(*arguments)
    check_dtensors_that_fsdp_does_not_manage(*arguments)


@pytest.mark.exhaustive
def test_under_fsdp_on_two_processes(tmp_path):
    on_each_rank(check_fsdp, tmp_path)
