"""Training steps of unchanged models, with and without our kernels. It needs Transformers.

python -m benchmarks.models
"""

import statistics
import time
from contextlib import contextmanager, nullcontext

import torch
from torch import nn
from transformers import AutoModelForCausalLM, Qwen2Config

from numba_softmax import torch as nt

from .calls import enabled

ROUNDS, STEPS_IN_A_ROUND = 5, 4


def compare_steps(title, model, loss_of, contexts):
    """Print the loss, the gradient's norm, and the time of both passes, in each context."""
    times, values = {name: [] for name in contexts}, {}
    for _ in range(1 + ROUNDS):
        for name, context in contexts.items():
            with context():
                torch.cuda.synchronize()
                start = time.perf_counter()
                for _ in range(STEPS_IN_A_ROUND):
                    model.zero_grad()
                    loss = loss_of()
                    loss.backward()
                torch.cuda.synchronize()
                times[name].append((time.perf_counter() - start) / STEPS_IN_A_ROUND)
            norm = nn.utils.get_total_norm([each.grad.float() for each in model.parameters()])
            values[name] = loss.item(), norm.item()
    print(title)
    for name, (loss, norm) in values.items():
        milliseconds = 1e3 * statistics.median(times[name][1:])
        print(f"  {name}: {milliseconds:.2f} ms, loss {loss:.6f}, gradient's norm {norm:.5f}")


def language_model(attention):
    config = Qwen2Config(
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=6,
        num_attention_heads=14,
        num_key_value_heads=2,
    )
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(
            config, attn_implementation=attention, dtype=torch.bfloat16
        )
    text = torch.randint(config.vocab_size, (8, 2048)).cuda()

    @contextmanager
    def with_our_loss():
        usual, model.loss_function = model.loss_function, nt.causal_lm_loss
        yield
        model.loss_function = usual

    compare_steps(
        f"Qwen2, 6 layers, {attention} attention, bf16, 8 x 2048 tokens",
        model,
        lambda: model(text, labels=text).loss,
        {"PyTorch": nullcontext, "nt.enable()": enabled, "loss_function": with_our_loss},
    )


def segmentation_head(classes):
    head = nn.Sequential(nn.Conv2d(256, classes, 1), nn.Upsample(scale_factor=4)).cuda()
    features = torch.randn(8, 256, 128, 128).cuda()
    labels = torch.randint(classes, (8, 512, 512)).cuda()
    compare_steps(
        f"segmentation head, f32, 8 x {classes} x 512 x 512",
        head,
        lambda: nn.functional.cross_entropy(head(features), labels),
        {"PyTorch": nullcontext, "nt.enable()": enabled},
    )


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    torch.manual_seed(0)
    language_model("eager")
    language_model("sdpa")
    segmentation_head(21)
    segmentation_head(150)
