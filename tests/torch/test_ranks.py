"""Classes that are split over the ranks of a process group, against the same calls on all of them.

Each test starts its own processes, which meet through a file and talk over the loopback device.
"""

import datetime
import os
import socket
from functools import partial

import pytest

from ..targets import needs_gpu
from .test_torch import F, leaf, nt, torch
from .test_training import some_indices

dist = torch.distributed
CLASSES = 37
RUNS = {1: [range(CLASSES)], 2: [range(17, CLASSES), range(17)]}  # Uneven, and not in rank order.


def on_each_rank(check, tmp_path, backend="gloo", ranks=2):
    torch.multiprocessing.spawn(_main, (check, backend, ranks, tmp_path / "store"), ranks)


def _main(rank, check, backend, ranks, store):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = socket.if_indextoname(1)
    timeout = datetime.timedelta(minutes=5)
    dist.init_process_group(backend, store.as_uri(), timeout, world_size=ranks, rank=rank)
    torch.manual_seed(0)  # So every rank makes the same tensors.
    run = RUNS[ranks][rank]
    with torch.device("cuda" if backend == "nccl" else "cpu"):
        check(slice(run.start, run.stop), {"group": dist.group.WORLD, "first_class": run.start})
    dist.destroy_process_group()


def assert_like_the_whole(ours, whole, x, own):
    """`ours` used only the classes `own` along `x`'s last axis, and gives only their gradient."""
    torch.testing.assert_close(ours, whole)
    upstream = torch.randn_like(ours)
    gradients = (torch.autograd.grad(each, x, upstream)[0][..., own] for each in (ours, whole))
    torch.testing.assert_close(*gradients)


def check_log_prob(own, split):
    x, indices = leaf(2, 6, CLASSES, dtype=torch.float32), some_indices(2, 6, classes=CLASSES)
    both = partial(nt.log_prob, indices=indices, return_entropy=True)
    assert_like_the_whole(torch.stack(both(x[..., own], **split)), torch.stack(both(x)), x, own)


def check_cross_entropy(own, split):
    x, target = leaf(12, CLASSES), torch.randint(CLASSES, (12,), dtype=torch.uint8)
    weight, where = torch.rand(CLASSES).double(), torch.rand(12, CLASSES) < 0.8
    where[range(12), target.long()] = True
    options = {"ignore_index": int(target[0]), "label_smoothing": 0.2, "z_loss": 0.1}
    options |= {"softcap": 3.0, "temperature": 0.7}
    loss = partial(nt.cross_entropy, target=target, **options)
    whole = partial(loss, x, weight=weight)

    assert_like_the_whole(loss(x[:, own], weight=weight, **split), whole(), x, own)
    ours = loss(x[:, own], weight=weight[own], where=where[:, own], reduction="none", **split)
    assert_like_the_whole(ours, whole(where=where, reduction="none"), x, own)
    soft = torch.rand(12, CLASSES)
    summed = partial(loss, weight=weight, ignore_index=-100, reduction="sum")
    ours = summed(x[:, own], target=soft[:, own], **split)
    assert_like_the_whole(ours, summed(x, target=soft), x, own)
    # Only the rank with the last classes hides any, as when a vocabulary is padded.
    is_real = torch.arange(CLASSES) < CLASSES - 2
    own_where = is_real[own] if own.stop == CLASSES else None
    ours = loss(x[:, own], target=target % 35, where=own_where, **split)
    assert_like_the_whole(ours, loss(x, target=target % 35, where=is_real), x, own)

    compiled = torch.compile(nt.cross_entropy, fullgraph=True, backend="aot_eager")
    ours = compiled(x[:, own], target, weight, **options, **split)
    assert_like_the_whole(ours, whole(), x, own)


def check_linear(own, split):
    x, weight, target = leaf(1100, 6), leaf(CLASSES, 6), some_indices(1100, classes=CLASSES)
    for reduction in ("mean", "none"):
        ours = nt.linear_cross_entropy(x, weight[own], target, reduction=reduction, **split)
        theirs = F.cross_entropy(F.linear(x, weight), target, reduction=reduction)
        torch.testing.assert_close(ours, theirs)
        upstream = torch.randn_like(ours)
        ours, theirs = (torch.autograd.grad(each, (x, weight), upstream) for each in (ours, theirs))
        torch.testing.assert_close((ours[0], ours[1][own]), (theirs[0], theirs[1][own]))

        if own.stop == CLASSES:  # The other ranks train nothing, and so have no backward pass.
            ours = nt.linear_cross_entropy(
                x.detach(), weight[own], target, reduction=reduction, **split
            )
            (gradient,) = torch.autograd.grad(ours, weight, upstream)
            torch.testing.assert_close(gradient[own], theirs[1][own])
        else:
            nt.linear_cross_entropy(
                x.detach(), weight[own].detach(), target, reduction=reduction, **split
            )


def check_refusals(own, split):
    x, indices, group = leaf(3, CLASSES), torch.tensor([0, 20, 36]), split["group"]
    evenly = x[:, :36].chunk(2, 1)[group.rank()]
    ours = nt.log_prob(evenly, indices % 36, group=group)
    torch.testing.assert_close(ours, nt.log_prob(x[:, :36], indices % 36))
    with pytest.raises(ValueError, match="indices holds 36, which is neither one of the 36"):
        nt.log_prob(evenly, indices, group=group)
    with pytest.raises(ValueError, match=r"\[range\(0, 20\), range\(17, 34\)\], which do not"):
        nt.log_prob(x[:, own], indices, group=group)
    with pytest.raises(ValueError, match="weight has 50 values, but this rank has"):
        nt.cross_entropy(x[:, own], indices, torch.ones(50), **split)
    with pytest.raises(ValueError, match="weight has 30 values"):  # They cover one rank's run.
        nt.cross_entropy(x[:, own], indices, torch.ones(30), **split)
    with pytest.raises(TypeError, match="with a group there are only first gradients"):
        torch.autograd.grad(ours.sum(), x, create_graph=True)
    with pytest.raises(TypeError, match="a group has no forward mode"):
        torch.func.jacfwd(partial(nt.log_prob, indices=indices, **split))(x[:, own])


def check_bad_values_on_a_gpu(own, split):
    x, indices = leaf(3, CLASSES), torch.tensor([0, CLASSES, -100])
    assert nt.log_prob(x, indices, **split).isnan().tolist() == [False, True, False]
    assert nt.log_prob(x, indices, **split | {"first_class": 1}).isnan().all()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "check", [check_log_prob, check_cross_entropy, check_linear, check_refusals]
)
def test_two_ranks(check, tmp_path):
    on_each_rank(check, tmp_path)


@needs_gpu
@pytest.mark.parametrize(
    "check", [check_log_prob, check_cross_entropy, check_linear, check_bad_values_on_a_gpu]
)
def test_nccl_on_one_gpu(check, tmp_path):
    on_each_rank(check, tmp_path, "nccl", ranks=1)
