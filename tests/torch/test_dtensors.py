"""DTensors on two gloo processes, against the same calls on whole tensors."""

from functools import partial

import pytest

from .test_ranks import CLASSES, on_each_rank
from .test_torch import F, leaf, nt, torch
from .test_training import some_indices

pytestmark = pytest.mark.exhaustive
dist = torch.distributed
tensor = pytest.importorskip("torch.distributed.tensor")
debug = pytest.importorskip("torch.distributed.tensor.debug")
Replicate, Shard = tensor.Replicate, tensor.Shard


def distributed(whole, mesh, *placements):
    return tensor.distribute_tensor(whole.detach(), mesh, placements).requires_grad_(
        whole.requires_grad
    )


def assert_like_whole(ours, shards, theirs, wholes):
    assert not ours._is_view()
    ours *= 2  # A training loop may change it in place.
    ours, theirs = ours.full_tensor(), 2 * theirs
    torch.testing.assert_close(ours, theirs)
    got, expected = (
        torch.autograd.grad(y.sin().sum(), x) for y, x in ((ours, shards), (theirs, wholes))
    )
    for each, shard, wanted in zip(got, shards, expected, strict=True):
        if isinstance(shard, tensor.DTensor):
            assert each.placements == shard.placements
            each = each.full_tensor()
        torch.testing.assert_close(each, wanted)


def check_logits(*_):
    mesh = dist.init_device_mesh("cpu", (2,))
    x, target = leaf(3, CLASSES, 5), some_indices(3, 5, classes=CLASSES)
    options = {"weight": torch.rand(CLASSES).double(), "label_smoothing": 0.1}
    for placement in (Replicate(), Shard(0), Shard(1), Shard(2)):  # None divides evenly.
        shard = distributed(x, mesh, placement)
        for reduction in ("mean", "sum", "none"):
            for labels in (target, distributed(target, mesh, Shard(0)), x.detach().exp()):
                whole = labels.full_tensor() if isinstance(labels, tensor.DTensor) else labels
                ours = nt.cross_entropy(shard, labels, reduction=reduction, **options)
                theirs = F.cross_entropy(x, whole, reduction=reduction, **options)
                assert_like_whole(ours, [shard], theirs, [x])
        where = (torch.arange(CLASSES) < 30)[:, None]
        both = partial(nt.log_prob, indices=target % 30, dim=1, return_entropy=True, where=where)
        with debug.CommDebugMode() as exchanges:
            ours = sum(both(shard))
        assert exchanges.get_total_counts() == 0  # No DTensor was redistributed.
        assert_like_whole(ours, [shard], sum(both(x)), [x])

    shard, temperature = distributed(x, mesh, Shard(0)), torch.tensor(0.7).double().requires_grad_()
    ours, theirs = (nt.cross_entropy(each, target, temperature=temperature) for each in (shard, x))
    assert_like_whole(ours, [temperature], theirs, [temperature])

    masked = torch.full((64, 4), torch.finfo().min).index_fill(1, torch.tensor(0), 0)
    smoothed = partial(nt.cross_entropy, target=torch.zeros(64).long(), label_smoothing=0.5)
    mean = smoothed(distributed(masked, mesh, Shard(0))).full_tensor()
    torch.testing.assert_close(mean, torch.tensor(0.375 * torch.finfo().max))


def check_layers(*_):
    wholes = x, weight, bias = leaf(3, 5, 4), leaf(CLASSES, 4), leaf(CLASSES)
    target = some_indices(3, 5, classes=CLASSES)
    line, square = dist.init_device_mesh("cpu", (2,)), dist.init_device_mesh("cpu", (1, 2))
    for mesh, of_input, of_weight in [
        (line, [Replicate()], [Shard(0)]),
        (line, [Shard(0)], [Replicate()]),
        (line, [Shard(1)], [Shard(0)]),
        (square, [Shard(0), Replicate()], [Replicate(), Shard(0)]),
    ]:
        shards = [distributed(x, mesh, *of_input)]
        shards += [distributed(each, mesh, *of_weight) for each in (weight, bias)]
        ours = nt.linear_cross_entropy(*shards[:2], target, linear_bias=shards[2])
        assert_like_whole(ours, shards, F.cross_entropy(F.linear(*wholes).mT, target), wholes)
        ours = nt.linear_log_prob(*shards[:2], target, linear_bias=shards[2])
        assert_like_whole(ours, shards, nt.log_prob(F.linear(*wholes), target), wholes)

    nothing = nt.linear_cross_entropy(*shards[:2], torch.full_like(target, -100)).full_tensor()
    assert nothing.isnan()
    assert not any(each.to_local().any() for each in torch.autograd.grad(nothing, shards[:2]))


def check_compiled(*_):
    mesh, target = dist.init_device_mesh("cpu", (2,)), some_indices(6, classes=CLASSES)
    wholes = x, weight = leaf(6, 4), leaf(CLASSES, 4)
    compiled = partial(torch.compile, fullgraph=True, backend="aot_eager")
    for placement in (Shard(0), Shard(1)):
        shard = distributed(logits := F.linear(x, weight), mesh, placement)
        ours = compiled(nt.cross_entropy)(shard, target)
        assert_like_whole(ours, [shard], F.cross_entropy(logits, target), [logits])
    shards = distributed(x, mesh, Replicate()), distributed(weight, mesh, Shard(0))
    ours = compiled(nt.linear_cross_entropy)(*shards, target)
    assert_like_whole(ours, shards, F.cross_entropy(F.linear(x, weight), target), wholes)


def check_refusals(*_):
    mesh, target = dist.init_device_mesh("cpu", (2,)), torch.arange(4)
    x, weight = distributed(leaf(4, 6), mesh, Shard(0)), leaf(CLASSES, 6)
    partial_sums = tensor.DTensor.from_local(leaf(4, 6), mesh, [tensor.Partial()])
    for error, message, call in [
        (TypeError, "input is a DTensor", lambda: nt.softmax(x, -1)),
        (TypeError, "bias is a DTensor", lambda: nt.softmax(leaf(4, 6), -1, bias=x)),
        (
            TypeError,
            "y_input is a DTensor",
            lambda: nt.linear_kl_divergence(leaf(4, 6), weight, x, weight),
        ),
        (
            TypeError,
            "targets is a DTensor",
            lambda: nt.cross_entropy(leaf(4, 6), distributed(target, mesh, Shard(0))),
        ),
        (ValueError, "placement Partial", lambda: nt.cross_entropy(partial_sums, target)),
        (ValueError, "the whole logits have shape", lambda: nt.cross_entropy(x, target[:2])),
        (ValueError, "leave out group", lambda: nt.log_prob(x, target, group=dist.group.WORLD)),
        (
            ValueError,
            "hidden axis",
            lambda: nt.linear_log_prob(x.redistribute(placements=[Shard(1)]), weight, target),
        ),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize(
    "check",
    [
        check_logits,
        check_layers,
        check_compiled,
        check_refusals,
    ],
)
def test_two_processes(check, tmp_path):
    on_each_rank(check, tmp_path)
