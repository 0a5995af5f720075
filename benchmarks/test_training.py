"""The PyTorch operators in training: a language model's loss, and a small transformer's curve."""

from functools import partial
from importlib.util import find_spec

import pytest

from numba_softmax.bench._timers import by_the_clock

from .machines import needs_gpu, peak_bytes

pytestmark = needs_gpu
torch = pytest.importorskip("torch")

from numba_softmax import torch as nt  # noqa: E402

nn = torch.nn
F = nn.functional
TOKENS, VOCABULARY = 8192, 128256
STEPS_IN_A_ROUND = 4


def test_loss_and_gradient(rig, race, publish):
    """The time of a forward and backward pass, and its peak memory beyond the logits."""
    losses = {"ours": nt.cross_entropy, "PyTorch": F.cross_entropy}
    if find_spec("triton"):
        losses["`torch.compile`"] = torch.compile(F.cross_entropy, dynamic=False)
    if find_spec("liger_kernel"):
        from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction

        # It overwrites the logits with their gradient.
        losses["Liger"] = lambda x, targets: LigerCrossEntropyFunction.apply(x, targets, None)[0]
    logits = torch.empty(TOKENS, VOCABULARY, dtype=torch.bfloat16, device="cuda").normal_(0, 3)
    targets, x = torch.randint(VOCABULARY, (TOKENS,), device="cuda"), torch.empty_like(logits)
    expected = logits[-64:].double().softmax(1) - F.one_hot(targets[-64:], VOCABULARY)

    def step(loss):
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(loss(leaf, targets), leaf)[0]

    def on_fresh_logits(timer):
        return lambda: rig.wait(x.copy_(logits)) or timer()

    peaks, timers = {}, {}
    for name, loss in losses.items():
        x.copy_(logits)
        slack = 2**-7 if name == "ours" else 0.5  # Peers round the log-probabilities to bfloat16.
        torch.testing.assert_close(
            step(loss)[-64:].double() * TOKENS, expected, rtol=slack, atol=1e-20
        )
        peaks[name] = peak_bytes(partial(step, loss))
        timers[name] = on_fresh_logits(
            by_the_clock(step, [(loss,)], rig.wait, calls=STEPS_IN_A_ROUND)
        )
    times = race(timers)
    for name, time in times.items():
        cells = {"By": name, "Time, ms": 1e3 * time, "Its time / ours": time / times["ours"]}
        publish("cross entropy", cells | {"Memory": peaks[name] / logits.nbytes}, rig.device)


class Layer(nn.Module):
    def __init__(self, width, heads, attend):
        super().__init__()
        self.heads, self.attend = heads, attend
        self.split = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.join = nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        q, k, v = self.split(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        weights = self.attend(q @ k.mT, q.shape[-1] ** -0.5)
        x = x + self.join((weights @ v).transpose(1, 2).flatten(2))
        return x + self.mix(x)


def curve(attend, loss, steps=50, symbols=97, width=128):
    """Return the losses of a transformer that learns to continue arithmetic progressions."""
    torch.manual_seed(0)
    layers = (Layer(width, 4, attend) for _ in range(2))
    model = nn.Sequential(nn.Embedding(symbols, width), *layers, nn.Linear(width, symbols)).cuda()
    optimiser, losses = torch.optim.AdamW(model.parameters(), 3e-3), []
    for _ in range(steps):
        start, stride = torch.randint(symbols, (32, 1)), torch.randint(1, 5, (32, 1))
        text = ((start + stride * torch.arange(65)) % symbols).cuda()
        value = loss(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
        losses.append(value.item())
    return losses


def test_loss_curves(publish):
    def attend_in_torch(scores, scale):
        future = torch.ones_like(scores[0, 0], dtype=torch.bool).triu(1)
        return (scores * scale).masked_fill(future, -torch.inf).softmax(-1)

    ours = curve(lambda x, scale: nt.softmax(x, -1, scale=scale, causal=True), nt.cross_entropy)
    theirs = curve(attend_in_torch, F.cross_entropy)
    difference = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    assert difference < 1e-4
    cells = {
        "First loss": f"{ours[0]:.4f}",
        "Last": f"{ours[-1]:.4f}",
        "Most from PyTorch's": f"{difference:.0e}",
    }
    publish("loss curve", cells, torch.cuda.get_device_name())
