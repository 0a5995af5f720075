"""The loss with its gradient, ignored tokens, distillation and unsorted graphs.

On the CPU the sizes are smaller, and the layers are float32.
"""

from functools import partial

import pytest

import numba_softmax as ns
from numba_softmax.bench._timers import by_the_clock

from .machines import CPU, each_device, peak_bytes

torch = pytest.importorskip("torch")

from numba_softmax import torch as nt  # noqa: E402

F = torch.nn.functional


@pytest.fixture
def report(rig, race, publish, device):
    """Race steps whose first is ours, and publish one line."""

    def publish_line(work, steps, *, in_a_graph=False):
        timers = {
            who: rig.timer(step, [()])[0] if in_a_graph else by_the_clock(step, wait=rig.wait)
            for who, step in steps.items()
        }
        (_, ours), (peer, theirs) = race(timers).items()
        cells = {
            "Work": work,
            "Ours, ms": 1e3 * ours,
            "Beside": peer,
            "Its time / ours": theirs / ours,
        }
        if device == "cuda":
            for column, step in zip(("Ours, MiB", "Its, MiB"), steps.values(), strict=True):
                cells[column] = peak_bytes(step) / 2**20
            publish("fine-tuning", cells, rig.device)
        else:
            publish("fine-tuning on the CPU", cells, CPU)

    return publish_line


def output_layer(tokens, hidden, device):
    tokens, hidden, classes = (tokens, hidden, 151936) if device == "cuda" else (1024, 256, 16384)
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    x = torch.randn(tokens, hidden, dtype=dtype, device=device)
    return x, torch.randn(classes, hidden, dtype=dtype, device=device) * hidden**-0.5


def both_passes(loss, *tensors):
    leaves = [each.detach().requires_grad_() for each in tensors]
    return torch.autograd.grad(loss(*leaves), leaves)


def assert_alike(steps):
    for ours, theirs in zip(*(step() for step in steps.values()), strict=True):
        assert (ours - theirs).float().norm() < 0.02 * theirs.float().norm()


@each_device
@pytest.mark.parametrize(
    ("rows", "classes", "dtype"),
    [(32768, 4096, "float32"), (4096, 65536, "bfloat16"), (4096, 50257, "bfloat16")],
)
def test_loss_and_gradient(report, device, rows, classes, dtype):
    rows = rows if device == "cuda" else rows // 8
    x = torch.randn(rows, classes, dtype=getattr(torch, dtype), device=device)
    targets, out = torch.randint(classes, (rows,), device=device), torch.empty_like(x)
    ours = partial(ns.cross_entropy_and_gradient, x, targets, out=out)
    expected = (x[:8].double().softmax(1) - F.one_hot(targets[:8], classes)) / rows
    torch.testing.assert_close(ours()[1][:8].double(), expected, rtol=2**-7, atol=0)
    # In a graph, `copy_` itself is slower than an elementwise pass on large arrays.
    steps = {"ours": ours, "an elementwise pass": partial(torch.mul, x, 2, out=out)}
    report(f"loss and gradient, {dtype} {rows} x {classes}", steps, in_a_graph=True)


@each_device
@pytest.mark.parametrize("ignored", [0, 0.8])
def test_ignored_tokens(report, device, ignored):
    x, weight = output_layer(8192, 2048, device)
    targets = torch.randint(len(weight), (len(x),), device=device)
    targets[torch.rand(len(x), device=device) < ignored] = -100

    def on_the_kept_tokens(x, weight):
        kept = targets != -100
        return F.cross_entropy(F.linear(x[kept], weight), targets[kept])

    losses = {
        "ours": lambda x, weight: nt.linear_cross_entropy(x, weight, targets),
        "PyTorch on the kept tokens": on_the_kept_tokens,
    }
    steps = {who: partial(both_passes, loss, x, weight) for who, loss in losses.items()}
    assert_alike(steps)
    report(f"output layer, {len(x)} tokens, {ignored:.0%} ignored", steps)


@each_device
def test_distillation(report, device):
    teacher, student = (output_layer(4096, 1024, device) for _ in range(2))
    losses = {
        "ours": lambda *layer: nt.linear_kl_divergence(*teacher, *layer).mean(),
        "all the logits": lambda *layer: nt.kl_divergence(
            F.linear(*teacher), F.linear(*layer)
        ).mean(),
    }
    steps = {who: partial(both_passes, loss, *student) for who, loss in losses.items()}
    assert_alike(steps)
    report(f"KL from {len(student[0])} hidden states", steps)


@each_device
def test_graph_attention(report, device, monkeypatch):
    gat_conv = pytest.importorskip("torch_geometric.nn.conv.gat_conv")
    nodes, edges = (200_000, 2_400_000) if device == "cuda" else (10_000, 120_000)
    x = torch.randn(nodes, 64, device=device)
    edge_index = torch.randint(nodes, (2, edges), device=device)
    layer = gat_conv.GATConv(64, 16, heads=8, add_self_loops=False).to(device)
    groups = ns.groups_of(edge_index[1], nodes)

    def step(softmax):
        monkeypatch.setattr(gat_conv, "softmax", softmax)
        return both_passes(lambda x: layer(x, edge_index).square().sum(), x)

    steps = {
        "ours": partial(step, lambda scores, *_: nt.segment_softmax(scores, groups)),
        "PyG": partial(step, gat_conv.softmax),
    }
    assert_alike(steps)
    report(f"`GATConv`, {edges:,} unsorted edges", steps)
