"""`numba_softmax.torch.sample`, eagerly and inside compiled and exported graphs."""

import io

import pytest

import numba_softmax as ns

from ..targets import needs_gpu

torch = pytest.importorskip("torch")
nt = pytest.importorskip("numba_softmax.torch")

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
SETTINGS = {"top_k": 20, "top_p": 0.9, "return_log_prob": True}


class Sampler(torch.nn.Module):
    def forward(self, x, uniform, temperature):
        return nt.sample(2 * x, uniform, temperature=temperature, **SETTINGS)


def inputs(device, rows=5):
    generator = torch.Generator().manual_seed(rows)
    x, uniform = torch.randn(rows, 300, generator=generator), torch.rand(rows, generator=generator)
    return x.to(device), uniform.to(device), torch.linspace(0, 1, rows, device=device)[:, None]


def assert_as_the_main_function(sampler, x, uniform, temperature):
    expected = ns.sample(2 * x.detach(), uniform, temperature=temperature, **SETTINGS)
    torch.testing.assert_close(sampler(x, uniform, temperature), expected, rtol=0, atol=0)


@pytest.mark.exhaustive
def test_eagerly_with_logits_that_require_a_gradient(device):
    x, uniform, temperature = inputs(device)
    assert_as_the_main_function(Sampler(), x.requires_grad_(), uniform, temperature)
    greedy = nt.sample(x.T, 0.5, 0, temperature=0)
    assert torch.equal(greedy, x.argmax(1))


def test_bad_settings_are_named(device):
    x, uniform, _ = inputs(device)
    with pytest.raises(ValueError, match="top_p"):
        nt.sample(x, uniform, top_p=1.5)
    with pytest.raises(TypeError, match="dim must be one integer"):
        nt.sample(x, uniform, (0, 1))


@pytest.mark.exhaustive
def test_one_compiled_graph_serves_changing_temperatures(device):
    torch.compiler.reset()
    x, uniform, _ = inputs(device)
    compiled = torch.compile(Sampler(), fullgraph=True, backend="aot_eager")
    assert_as_the_main_function(compiled, x, uniform, 0.5)
    assert_as_the_main_function(compiled, x, uniform, 2.0)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_as_the_main_function(compiled, x, uniform, 0.25)


@pytest.mark.exhaustive
def test_and_changing_counts_and_random_numbers(device):
    torch.compiler.reset()
    x, _, _ = inputs(device)
    draw = torch.compile(lambda u, k: nt.sample(x, u, top_k=k), fullgraph=True, backend="aot_eager")
    for k in range(2, 14):
        assert torch.equal(draw(k / 15, k), ns.sample(x, k / 15, top_k=k))


@pytest.mark.exhaustive
def test_an_exported_program_takes_any_batch(device):
    rows = {0: torch.export.Dim("rows")}
    program = torch.export.export(Sampler(), inputs(device), dynamic_shapes=(rows,) * 3)
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    assert_as_the_main_function(torch.export.load(file).module(), *inputs(device, 9))


def test_under_vmap_and_into_a_tensor(device):
    x, uniform, _ = inputs(device, 6)
    expected = ns.sample(x, uniform, out=torch.empty(6, dtype=torch.int64, device=device))
    assert torch.equal(
        torch.func.vmap(nt.sample)(x.view(2, 3, -1), uniform.view(2, 3)).flatten(), expected
    )
    assert torch.equal(torch.func.vmap(nt.sample)(x, uniform), expected)
