"""The manual's recipes run, and compute what their headings say."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from .reference import assert_right, exact

PAGE = Path(__file__).parent.parent / "docs" / "recipes.md"


def follow(heading):
    """Run the page's first block and then the one under `heading`, and return their variables."""
    start, *sections = PAGE.read_text().split("\n## ")
    (section,) = (each for each in sections if each.startswith(heading))
    variables = {}
    exec("".join(re.findall(r"```python\n(.*?)```", start + section, re.DOTALL)), variables)
    return variables


def test_attention():
    made = follow("Causal attention")
    options = {"scale": 1 / 8, "where": np.tri(6, 10, 4, bool), "sinks": made["sinks"]}
    assert_right(made["attention"], "softmax", made["scores"], **options)


def test_alibi():
    made = follow("ALiBi")
    offsets = np.arange(10) - np.arange(4, 10)[:, None]
    bias = np.where(offsets > 0, -np.inf, 0.25 ** np.arange(1, 5)[:, None, None] * offsets)
    assert_right(made["alibi"], "softmax", made["scores"], scale=1 / 8, bias=bias)


def test_padding():
    made = follow("Padding")
    padded, scores = made["padded"], made["scores"]
    assert_right(padded[0, ..., :7], "softmax", scores[0, ..., :7])
    assert np.count_nonzero(padded) == scores[0, ..., :7].size


@pytest.mark.exhaustive
def test_sampling():
    made = follow("Sampling")
    warm, cold = made["logits"][:, -1]
    tokens, log_probs = made["next_tokens"], made["their_log_probs"]
    kept = exact("softmax", warm, top_k=50, top_p=0.9, min_p=0.05, temperature=0.8) > 0
    assert_right(log_probs[0], "log_prob", warm, tokens[0], temperature=0.8, where=kept)
    assert (tokens[1], log_probs[1]) == (cold.argmax(), 0)


def test_routing():
    made = follow("Routing")
    logits, experts = made["router_logits"], made["experts"]
    np.testing.assert_array_equal(experts, np.argsort(-logits)[:, :2])
    assert_right(made["expert_weights"], "softmax", np.take_along_axis(logits, experts, 1))


def test_log_probabilities():
    made = follow("Token")
    expected = exact("log_softmax", made["logits"][1, 2])[made["tokens"][1, 3]]
    assert made["log_probabilities"][1, 2] == pytest.approx(float(expected), rel=2e-5)


def test_pixels():
    made = follow("Per-pixel")
    maps, labels = made["maps"], made["labels"]
    assert_right(made["classes"], "softmax", maps, axis=1)
    assert_right(made["pixel_loss"], "cross_entropy", maps[:, :, 1:], labels[:, 1:], axis=1)


def test_a_choice_model_recovers_its_weights():
    fit = follow("A choice")["fit"]
    assert fit.success
    errors = np.sqrt(np.diag(fit.hess_inv))
    assert (abs(fit.x - [-0.5, -1]) < 3 * errors).all()
    assert (errors < 0.2).all()


@pytest.mark.exhaustive
def test_a_sparse_matrix():
    made = follow("The rows of")
    dense = made["affinities"].toarray()
    assert_right(made["transitions"].toarray(), "softmax", dense, where=dense != 0)


@pytest.mark.exhaustive
def test_graph_attention_inside_pyg(monkeypatch):
    torch = pytest.importorskip("torch")
    gat_conv = pytest.importorskip("torch_geometric.nn.conv.gat_conv")
    torch.manual_seed(0)
    x, edges = torch.randn(7, 4, requires_grad=True), torch.randint(7, (2, 20))
    layer, calls = gat_conv.GATConv(4, 3, heads=2), []
    expected, edge_softmax = layer(x, edges), follow("A graph")["edge_softmax"]
    monkeypatch.setattr(gat_conv, "softmax", lambda *a: calls.append(a) or edge_softmax(*a))
    results = layer(x, edges), expected
    assert calls
    torch.testing.assert_close(*((y, *torch.autograd.grad(y.sin().sum(), x)) for y in results))


def test_training():
    pytest.importorskip("torch")
    made = follow("Training")
    seen = made["weights"].detach().sum(-1).numpy()
    expected = (-seen * (1 - seen)).sum((0, 2))
    np.testing.assert_allclose(made["learned_sinks"].grad.ravel(), expected, rtol=2e-5)


@pytest.mark.exhaustive
def test_log_probabilities_of_bfloat16_logits():
    made = follow("Token")
    made["logits"] = made["logits"].astype(ml_dtypes.bfloat16)
    exec(re.findall(r"^log_probabilities = .*", PAGE.read_text(), re.MULTILINE)[0], made)
    expected = exact("log_softmax", made["logits"][1, 2])[made["tokens"][1, 3]]
    assert made["log_probabilities"][1, 2] == pytest.approx(float(expected), rel=2e-5)


@pytest.mark.exhaustive
def test_a_policy_gradient_loss():
    torch = pytest.importorskip("torch")
    made = follow("A policy-gradient")
    logits, tokens = torch.tensor(made["logits"][0], requires_grad=True), torch.arange(6)
    rollout = [
        made["nt"].log_prob(*row, batch_invariant=True) for row in zip(logits, tokens, strict=True)
    ]
    tokens[0], advantages = -100, torch.linspace(-1, 2, 6)
    loss = made["policy_loss"](logits, tokens, torch.stack(rollout).detach(), advantages)

    policy = torch.distributions.Categorical(logits=logits[1:])
    ratio = (policy.log_prob(tokens[1:]) - policy.log_prob(tokens[1:]).detach()).exp()
    expected = -(ratio * advantages[1:] + 0.01 * policy.entropy()).mean()
    torch.testing.assert_close(
        *((each, *torch.autograd.grad(each, logits)) for each in (loss, expected))
    )


@pytest.mark.exhaustive
def test_distillation():
    torch = pytest.importorskip("torch")
    made = follow("Distillation")
    student, teacher = torch.tensor(made["logits"])
    logarithms = ((each / 2).log_softmax(-1) for each in (student, teacher))
    expected = 4 * torch.nn.functional.kl_div(*logarithms, reduction="batchmean", log_target=True)
    torch.testing.assert_close(made["distillation_loss"](student, teacher), expected)
