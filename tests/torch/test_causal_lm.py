"""`causal_lm_loss` against Transformers' own loss."""

import pytest

torch = pytest.importorskip("torch")

from numba_softmax import torch as nt  # noqa: E402

LABELS = torch.tensor([[3, 1, -100, 6, 2], [0, 4, 4, -100, -100]])


def test_shifted_labels_take_the_place_of_labels():
    logits, shifted = torch.tensor([[[0.0, 2, 0], [3, 0, 0]]]), torch.tensor([[1, 2]])
    for labels in (torch.tensor([[0, 1]]), None):
        loss = nt.causal_lm_loss(logits, labels, 3, shift_labels=shifted)
        assert loss.item() == pytest.approx(1.6672, abs=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"num_items_in_batch": 11},
        {"num_items_in_batch": torch.tensor(11), "unrelated": 1},
        {"shift_labels": LABELS.flip(1)},
        {"shift_labels": LABELS.flatten(), "labels": None},
        {"ignore_index": 4, "labels": LABELS.clamp(min=0)},
    ],
)
def test_the_loss_and_its_gradient(arguments, dtype):
    theirs = pytest.importorskip("transformers.loss.loss_utils").ForCausalLMLoss
    torch.manual_seed(0)
    logits = torch.randn(2, 5, 7, dtype=dtype, requires_grad=True)
    arguments = {"logits": logits, "labels": LABELS, "vocab_size": 7} | arguments
    losses = nt.causal_lm_loss(**arguments), theirs(**arguments)
    torch.testing.assert_close(*((each, *torch.autograd.grad(each, logits)) for each in losses))


@pytest.mark.exhaustive
def test_as_a_models_loss_function():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=7, n_embd=8, n_layer=1, n_head=1)
    model = transformers.GPT2LMHeadModel(config).eval()
    expected = model(LABELS.clamp(min=0), labels=LABELS).loss
    model.loss_function = nt.causal_lm_loss
    torch.testing.assert_close(model(LABELS.clamp(min=0), labels=LABELS).loss, expected)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((None,), TypeError, "labels must be a"),
        ((LABELS[:, 1:],), ValueError, r"labels has shape \(2, 4\)"),
        ((LABELS.float(),), TypeError, "labels must hold integers"),
        ((LABELS, 8), ValueError, "vocab_size is 8"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        nt.causal_lm_loss(torch.zeros(2, 5, 7), *arguments)
