"""Training steps of unchanged models, with and without our kernels."""

from contextlib import contextmanager, nullcontext

import pytest

from numba_softmax.bench._timers import by_the_clock

from .machines import needs_gpu

pytestmark = needs_gpu
torch = pytest.importorskip("torch")

from numba_softmax import torch as nt  # noqa: E402

from .test_calls import enabled, inside  # noqa: E402

nn = torch.nn
STEPS_IN_A_ROUND = 4
CONTEXTS = {"unchanged": nullcontext, "with `nt.enable()`": enabled}


@pytest.fixture
def compare_steps(rig, race, publish):
    """Return a function that times both passes in each context."""

    def compare(title, model, loss_of, contexts):
        def step():
            model.zero_grad()
            (loss := loss_of()).backward()
            return loss

        timers, losses = {}, {}
        for name, context in contexts.items():
            with context():
                losses[f"Loss {name}"] = f"{step().item():.7g}"
                timer = by_the_clock(step, wait=rig.wait, calls=STEPS_IN_A_ROUND)
            timers[name] = inside(context, timer)
        times = race(timers, rounds=5)
        cells = {f"Step {name} (ms)": 1e3 * seconds for name, seconds in times.items()}
        publish("models", {"Model": title} | cells | losses, rig.device)

    return compare


@pytest.mark.parametrize("attention", ["eager", "fused"])
def test_a_language_model(compare_steps, attention):
    transformers = pytest.importorskip("transformers")
    config = transformers.Qwen2Config(
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=6,
        num_attention_heads=14,
        num_key_value_heads=2,
    )
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation=attention.replace("fused", "sdpa"), dtype=torch.bfloat16
        )
    text = torch.randint(config.vocab_size, (8, 2048)).cuda()

    @contextmanager
    def with_our_loss():
        usual, model.loss_function = model.loss_function, nt.causal_lm_loss
        yield
        model.loss_function = usual

    compare_steps(
        f"Qwen2, {attention} attention",
        model,
        lambda: model(text, labels=text).loss,
        CONTEXTS | {"with `nt.causal_lm_loss`": with_our_loss},
    )


@pytest.mark.parametrize("classes", [150, 21])
def test_a_segmentation_head(compare_steps, classes):
    head = nn.Sequential(nn.Conv2d(256, classes, 1), nn.Upsample(scale_factor=4)).cuda()
    features = torch.randn(8, 256, 128, 128, device="cuda")
    labels = torch.randint(classes, (8, 512, 512), device="cuda")
    compare_steps(
        f"segmentation, {classes} classes",
        head,
        lambda: nn.functional.cross_entropy(head(features), labels),
        CONTEXTS,
    )
