"""Log-probabilities, entropy, divergences, losses and routing, against PyTorch's own."""

from functools import partial

import pytest

import numba_softmax as ns

from ..targets import needs_gpu
from ..tiers import exhaustive
from .test_torch import F, assert_same_with_gradients, constants, device, leaf, nt, torch  # noqa: F401
from .test_transforms import assert_all_derivatives

pytestmark = pytest.mark.usefixtures("device")


def their_log_prob(x, indices):
    """Return the log-probabilities and the entropies, stacked."""
    log_p = x.log_softmax(-1)
    at_indices = log_p.gather(-1, indices.clamp(min=0)[..., None])[..., 0]
    return torch.stack([at_indices, -(log_p.exp() * log_p).sum(-1)]) * (indices != -100)


def our_log_prob(x, indices, **options):
    return torch.stack(nt.log_prob(x, indices, return_entropy=True, **options))


def their_kl(x, y):
    return (x.softmax(-1) * (x.log_softmax(-1) - y.log_softmax(-1))).sum(-1)


def their_js(x, y, beta):
    mixture = (beta * x.softmax(-1) + (1 - beta) * y.softmax(-1)).log()
    return beta * their_kl(x, mixture) + (1 - beta) * their_kl(y, mixture)


def some_indices(*shape, classes):
    indices = torch.randint(classes, shape)
    indices.view(-1)[1] = -100
    return indices


def all_of_them(x, y, indices, probabilities):
    """A loss that uses every function."""
    log_p, entropy = nt.log_prob(x, indices, return_entropy=True)
    rows = log_p - 0.3 * entropy + nt.entropy(y) + nt.kl_divergence(x, y) + nt.js_divergence(y, x)
    return rows.square().sum() + nt.cross_entropy(x, probabilities, dim=-1, z_loss=0.1)


def test_log_prob_and_entropy():
    x, indices = leaf(2, 3, 70, dtype=torch.float32), some_indices(2, 3, classes=70)
    assert_same_with_gradients(our_log_prob(x, indices), their_log_prob(x, indices), x)


@pytest.mark.exhaustive
def test_each_of_them_alone():
    x, indices = leaf(2, 3, 70), some_indices(2, 3, classes=70)
    assert_same_with_gradients(nt.log_prob(x, indices), their_log_prob(x, indices)[0], x)
    for k in (0, 1):
        ours = nt.log_prob(x.mT, indices, 1, return_entropy=True)[k]
        assert_same_with_gradients(ours, their_log_prob(x, indices)[k], x)
    assert_same_with_gradients(nt.entropy(x), their_log_prob(x, indices.abs() % 70)[1], x)


@pytest.mark.exhaustive
def test_gradients_at_special_values():
    x = torch.tensor([[0, -torch.inf, 0], [0, 18, 1], [torch.nan] * 3], requires_grad=True)
    for create_graph in (False, True):
        gradient = partial(torch.autograd.grad, inputs=x, create_graph=create_graph)
        assert gradient(nt.entropy(x[0]))[0][0].tolist() == [0, 0, 0]
        (of_log_prob,) = gradient(nt.log_prob(x, torch.tensor([0, 1, -100])).sum())
        assert of_log_prob[1, 1].item() == pytest.approx(5.6629e-8, rel=1e-4)
        assert of_log_prob[2].tolist() == [0, 0, 0]


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["kl_divergence", "js_divergence"])
def test_an_invalid_teacher_gives_the_student_nan_gradients(device, name):  # noqa: F811
    teacher = torch.tensor([[0, torch.nan, 0], [0, torch.inf, 0], [-torch.inf] * 3])
    student = torch.tensor([[0.0, 1, 2]] * 3, requires_grad=True)
    for pair in ((teacher, student), (student, teacher)):
        (gradient,) = torch.autograd.grad(getattr(nt, name)(*pair).sum(), student)
        assert gradient.isnan().all()


@pytest.mark.parametrize("beta", [None, exhaustive(0.2)])
def test_divergences(beta):
    x, y = leaf(3, 70, dtype=torch.float32), leaf(3, 70, dtype=torch.float32)
    if beta is None:
        assert_same_with_gradients(nt.kl_divergence(x, y), their_kl(x, y), x, y)
    else:
        assert_same_with_gradients(nt.js_divergence(x, y, beta=beta), their_js(x, y, beta), x, y)


@pytest.mark.exhaustive
def test_a_student_and_a_teacher_of_different_types():
    teacher, student = torch.randn(3, 70), leaf(3, 70, dtype=torch.bfloat16)
    ours = nt.kl_divergence(teacher, student, temperature=2.0)
    assert_same_with_gradients(ours, their_kl(teacher / 2, student.float() / 2), student)
    assert nt.js_divergence(student.to("meta"), teacher.to("meta").double()).dtype == torch.float64


@pytest.mark.parametrize("reduction", ["mean", exhaustive("sum"), exhaustive("none")])
def test_probabilities_as_targets_are_pytorchs(reduction):
    x, probabilities, weight = leaf(3, 37, 4), leaf(3, 37, 4).exp(), torch.rand(37).double()
    options = {"weight": weight, "label_smoothing": 0.2, "reduction": reduction}
    for target, leaves in ((probabilities.detach(), [x]), (probabilities, [x, probabilities])):
        ours, theirs = (each.cross_entropy(x, target, **options) for each in (nt, F))
        assert_same_with_gradients(ours, theirs, *leaves)


@pytest.mark.exhaustive
def test_z_loss_and_a_padded_vocabulary():
    x, target = leaf(2, 3, 40), some_indices(2, 3, classes=37)
    x.data[..., 37:] = torch.nan
    options = {"label_smoothing": 0.1, "z_loss": 0.01, "where": torch.arange(40) < 37}
    real = x[..., :37]
    z_loss = 0.01 * real.logsumexp(-1).square()[target >= 0].mean()
    theirs = F.cross_entropy(real.mT, target, label_smoothing=0.1) + z_loss
    assert_same_with_gradients(nt.cross_entropy(x, target, dim=-1, **options), theirs, x)


def test_the_module():
    x, target, weight = leaf(3, 37), torch.tensor([0, 7, 36]), torch.rand(37)
    arguments = (weight, None, 7, None, "mean", 0.2)
    ours = nt.CrossEntropyLoss(*arguments).double()
    theirs = torch.nn.CrossEntropyLoss(*arguments).double()
    assert_same_with_gradients(ours(x, target), theirs(x, target), x)
    tempered = nt.CrossEntropyLoss(temperature=torch.nn.Parameter(torch.ones(())), where=x > 0)
    assert list(tempered.state_dict()) == ["temperature"]
    assert tempered.to("meta").where.is_meta


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "name", ["log_prob", "entropy", "kl_divergence", "js_divergence", "hard loss", "soft loss"]
)
def test_all_derivatives_with_every_option(name):
    indices, weight = torch.tensor([0, -100, 4, 2]), torch.rand(5).double()
    where = torch.tensor([True, False, True, True, True]).repeat(4, 1)
    where[3] = name in ("log_prob", "hard loss")  # A hidden index has no finite derivative.
    loss = partial(nt.cross_entropy, weight=weight, label_smoothing=0.2, z_loss=0.1, softcap=1.5)
    function = {
        "log_prob": lambda x, y, **options: our_log_prob(x, indices, softcap=1.5, **options),
        "entropy": lambda x, y, **options: nt.entropy(x, softcap=1.5, **options),
        "kl_divergence": nt.kl_divergence,
        "js_divergence": partial(nt.js_divergence, beta=0.3),
        "hard loss": lambda x, y, **options: loss(x, indices, **options),
        "soft loss": lambda x, y, **options: loss(x, y.exp(), **options),
    }[name]
    x, y, temperature = leaf(4, 5), leaf(4, 5), leaf(4, 1).exp().detach()
    with_options = partial(function, where=where, temperature=temperature)
    assert torch.autograd.gradcheck(partial(with_options, y=y.detach()), x)  # From the kernels.
    assert torch.autograd.gradcheck(with_options, (x, y))
    assert_all_derivatives(
        lambda x, y, t: with_options(x, y, temperature=t), x, y, temperature.requires_grad_()
    )


@pytest.mark.exhaustive
def test_a_gradient_for_each_member_of_a_batch():
    batch, y, indices = leaf(4, 3, 5), leaf(3, 5), some_indices(3, classes=5)
    gradient = torch.func.grad(lambda x: all_of_them(x, y, indices, y.softmax(-1)))
    one_by_one = torch.stack([gradient(x) for x in batch])
    torch.testing.assert_close(torch.func.vmap(gradient)(batch), one_by_one)


@pytest.mark.exhaustive
def test_compile(device):  # noqa: F811
    x, y = leaf(3, 40, dtype=torch.bfloat16), leaf(3, 40, dtype=torch.float32)
    others = some_indices(3, classes=40), torch.rand(3, 40)
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(all_of_them, fullgraph=True, backend=backend)
    ours, eager = (each(x, y, *others) for each in (compiled, all_of_them))
    assert_same_with_gradients(ours, eager, y)


@needs_gpu
def test_in_a_cuda_graph(device):  # noqa: F811
    if device != "cuda":
        pytest.skip("graphs are the GPU's")

    def step():
        return torch.autograd.grad(all_of_them(x, y, indices, probabilities), (x, y))

    with torch.cuda.stream(torch.cuda.Stream()):
        x, y = leaf(8, 300, dtype=torch.float32), leaf(8, 300, dtype=torch.float32)
        indices, probabilities = some_indices(8, classes=300), torch.rand(8, 300)
        step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
            gradients = step()
        x.data.normal_()
        graph.replay()
        torch.testing.assert_close(gradients, step())


@pytest.mark.exhaustive
@pytest.mark.parametrize("length", [50257, 151936])
@pytest.mark.parametrize(
    "name", ["softmax", "log_softmax", "logsumexp", "entropy", "log_prob", "cross_entropy"]
)
def test_batch_invariant_results_and_gradients(device, name, length):  # noqa: F811
    def result_and_gradient(batch, place):
        batch.requires_grad_()
        indices = torch.full((len(batch),), 11)
        if name == "log_prob":
            result = our_log_prob(batch, indices, batch_invariant=True).T
        elif name == "cross_entropy":
            result = nt.cross_entropy(batch, indices, reduction="none", batch_invariant=True)
        else:
            result = getattr(nt, name)(batch, -1, batch_invariant=True)
        upstream = torch.linspace(-1, 2, result[0].numel()).to(result.dtype).view(result[0].shape)
        (gradient,) = torch.autograd.grad(result, batch, upstream.expand_as(result))
        return result[place], gradient[place]

    row = 3 * torch.randn(length, dtype=torch.bfloat16)
    alone = result_and_gradient(row[None], 0)
    for rows in (2, 19, 133, 1000, 4096) if device == "cuda" else (2, 19, 133):
        memory = torch.randn(rows * length + rows % 8, dtype=torch.bfloat16)
        batch = memory[rows % 8 :].view(rows, length)
        batch[rows // 2] = row
        torch.testing.assert_close(result_and_gradient(batch, rows // 2), alone, rtol=0, atol=0)


def test_bad_arguments():
    x, indices = torch.zeros(3, 5), torch.tensor([0, 1, 2])
    with pytest.raises(ValueError, match=r"y has shape \(1, 5\), but x has shape \(3, 5\)"):
        nt.kl_divergence(x, x[:1])
    with pytest.raises(ValueError, match="beta must be between 0 and 1"):
        nt.js_divergence(x, x, beta=1)
    with pytest.raises(ValueError, match=r"indices has shape \(2,\)"):
        nt.log_prob(x, indices[:2])
    with pytest.raises(TypeError, match="indices must hold integers"):
        nt.log_prob(x, indices.float())
    with pytest.raises(TypeError, match="dim must be one integer"):
        nt.cross_entropy(x, indices, dim=(0, 1))
    with pytest.raises(ValueError, match="z_loss must not be negative"):
        nt.cross_entropy(x, indices, z_loss=-1)
    with pytest.raises(ValueError, match="first_class is 5, which needs a group"):
        nt.log_prob(x, indices, first_class=5)


@pytest.mark.parametrize("renormalize", [True, exhaustive(False)])
def test_routing(renormalize):
    x = leaf(6, 16, dtype=torch.float32)
    ours, theirs = nt.softmax_top_k(x, 3, renormalize=renormalize), x.softmax(-1).topk(3)
    assert torch.equal(ours[1], theirs.indices)
    expected = theirs.values / (theirs.values.sum(-1, keepdim=True) if renormalize else 1)
    assert_same_with_gradients(ours[0], expected, x)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("log", "renormalize"), [(False, False), (True, True)])
def test_all_derivatives_of_top_k_with_every_option(log, renormalize):
    def function(x, bias, sinks, temperature):
        options = constants() | {"bias": bias, "sinks": sinks, "temperature": temperature}
        values, _ = nt.softmax_top_k(x, 2, log=log, renormalize=renormalize, **options)
        return values.masked_fill(values.isinf(), 0)

    temperature = constants()["temperature"].requires_grad_()
    assert_all_derivatives(function, leaf(2, 6, 5), leaf(2, 1, 5), leaf(2, 1, 1), temperature)


@pytest.mark.exhaustive
@pytest.mark.parametrize("renormalize", [False, True])
def test_recording_a_gradient_leaves_top_k_of_special_rows_as_it_was(renormalize):
    lowest = torch.finfo(torch.float32).min
    x = torch.tensor([[lowest] * 3, [1, 2, torch.nan], [1, -torch.inf, -torch.inf]])
    top_k = partial(nt.softmax_top_k, k=2, temperature=0.5, renormalize=renormalize)
    torch.testing.assert_close(top_k(x.clone().requires_grad_()), top_k(x), equal_nan=True)


@pytest.mark.exhaustive
def test_routing_compiled_and_batched(device):  # noqa: F811
    def route(x):
        return nt.softmax_top_k(x, 3, renormalize=True)

    x = leaf(6, 16, dtype=torch.float32)
    compiled = torch.compile(
        route, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    for each in (compiled, torch.func.vmap(route)):
        assert torch.equal(each(x)[1], route(x)[1])
        assert_same_with_gradients(each(x)[0], route(x)[0], x)


@pytest.mark.parametrize("name", ["softmax", exhaustive("log_softmax"), exhaustive("logsumexp")])
@pytest.mark.parametrize("columns", [3, exhaustive(8)])
def test_ragged_groups(name, columns):
    x, sizes = leaf(90, columns, dtype=torch.float32), [3, 0, 80, 1, 6]
    offsets = torch.tensor([0, *sizes]).cumsum(0)
    ours = getattr(nt, f"segment_{name}")(x, offsets, temperature=0.5)
    plain = partial(torch.logsumexp, keepdim=True) if name == "logsumexp" else getattr(torch, name)
    assert_same_with_gradients(ours, torch.cat([plain(2 * each, 0) for each in x.split(sizes)]), x)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("shape", [(), (2,), (4, 1)])
def test_all_derivatives_of_ragged_groups(name, shape):
    def function(x, temperature):
        offsets = torch.tensor([0, 3, 3, 4, 7])
        result = getattr(nt, f"segment_{name}")(x, offsets, temperature=temperature.exp())
        return result.masked_fill(result.isinf(), 0)

    assert_all_derivatives(function, leaf(7, 2), leaf(*shape))


@pytest.mark.exhaustive
def test_ragged_groups_compiled_and_batched(device):  # noqa: F811
    def function(x, offsets):
        return nt.segment_logsumexp(nt.segment_softmax(x, offsets), offsets)

    x, offsets = leaf(9, 2, dtype=torch.float32), torch.tensor([0, 4, 5, 9])
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(function, fullgraph=True, backend=backend, dynamic=True)
    for each in (compiled, torch.func.vmap(function, (1, None), 1)):
        assert_same_with_gradients(each(x, offsets), function(x, offsets), x)
    assert nt.segment_logsumexp(x.bfloat16().to("meta"), offsets.to("meta")).dtype == torch.float32


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["softmax", "logsumexp"])
def test_unsorted_groups(device, name):  # noqa: F811
    ids, where = torch.tensor([3, 0, 3, 2, 0, 3, 3]), torch.arange(7)[:, None] != 2

    def function(x, temperature):
        groups = ns.groups_of(ids, 4)
        result = getattr(nt, f"segment_{name}")(
            x, groups, temperature=temperature.exp(), where=where
        )
        return result.masked_fill(result.isinf(), 0)

    x, temperature = leaf(7, 2), leaf(4, 1)
    assert_all_derivatives(function, x, temperature)
    assert torch.autograd.gradcheck(function, (x, temperature.detach()))
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_same_with_gradients(compiled(x, temperature), function(x, temperature), x, temperature)
