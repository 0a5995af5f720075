"""The output layer with its loss, against the same computed on all the logits at once."""

from functools import partial

import pytest

from numba_softmax._losses import table

from ..targets import needs_gpu
from ..tiers import exhaustive
from .test_torch import F, assert_same_with_gradients, device, leaf, nt, torch  # noqa: F401
from .test_training import some_indices, their_log_prob

pytestmark = pytest.mark.usefixtures("device")
CLASSES = 37


@pytest.fixture(autouse=True)
def tiny_chunks(monkeypatch):
    monkeypatch.setattr(table, "MIN_LINEAR_CHUNK_TOKENS", 1)
    monkeypatch.setattr(table, "MAX_LINEAR_CHUNK_TOKENS", 4)
    monkeypatch.setattr(table, "WIDENED_CLASSES", 16)


def layer(dtype=torch.float64):
    """Return an input of 14 tokens, a weight and a bias."""
    return leaf(2, 7, 6, dtype=dtype), leaf(CLASSES, 6, dtype=dtype), leaf(CLASSES, dtype=dtype)


@pytest.mark.parametrize("reduction", ["mean", exhaustive("sum"), "none"])
def test_cross_entropy(reduction):
    leaves = x, weight, bias = layer()
    target = some_indices(2, 7, classes=CLASSES)
    options = {"weight": torch.rand(CLASSES).double(), "label_smoothing": 0.2}
    ours = nt.linear_cross_entropy(
        x, weight, target, linear_bias=bias, reduction=reduction, **options
    )
    theirs = F.cross_entropy(F.linear(*leaves).mT, target, reduction=reduction, **options)
    assert_same_with_gradients(ours, theirs, *leaves)


@pytest.mark.exhaustive
@pytest.mark.parametrize("is_soft", [False, True])
def test_our_own_options(is_soft):
    x, weight, _ = layer()
    target = torch.rand(2, 7, CLASSES) if is_soft else some_indices(2, 7, classes=CLASSES)
    options = {"z_loss": 0.1, "softcap": 2.0, "temperature": torch.rand(7, 1).double() + 0.5}
    ours = nt.linear_cross_entropy(x, weight, target, **options)
    theirs = nt.cross_entropy(F.linear(x, weight), target, dim=-1, **options)
    assert_same_with_gradients(ours, theirs, x, weight)


def test_log_prob_and_entropy_with_a_frozen_weight():
    x, weight, _ = layer(torch.float32)
    weight, indices = weight.detach(), some_indices(2, 7, classes=CLASSES)
    ours = torch.stack(nt.linear_log_prob(x, weight, indices, return_entropy=True))
    assert_same_with_gradients(ours, their_log_prob(F.linear(x, weight), indices), x)


@pytest.mark.exhaustive
def test_one_token_none_and_all_ignored(request):
    torch.use_deterministic_algorithms(True)  # New tensors are then full of NaN.
    request.addfinalizer(partial(torch.use_deterministic_algorithms, False))
    x, weight, _ = layer()
    index = torch.tensor(3)
    theirs = F.linear(x[0, 0], weight).log_softmax(0)[3]
    assert_same_with_gradients(nt.linear_log_prob(x[0, 0], weight, index), theirs, x, weight)
    for tokens in (x[:, :0], x):
        loss = nt.linear_cross_entropy(tokens, weight, torch.full(tokens.shape[:2], -100))
        assert loss.isnan()
        assert not any(each.any() for each in torch.autograd.grad(loss, (x, weight)))
    with pytest.raises(ValueError, match="weight has shape"):
        nt.linear_cross_entropy(x, weight, torch.full((2, 7), -100), weight=torch.ones(3))


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_gradients_are_as_accurate_as_those_from_all_the_logits(dtype):
    def gradients(loss, dtype):
        leaves = [each.to(dtype).requires_grad_() for each in (x, weight)]
        return torch.autograd.grad(1000.3 * loss(*leaves), leaves)

    def unchunked(x, weight):
        logits = F.linear(x, weight)
        return F.cross_entropy(logits if x.dtype == torch.float64 else logits.float(), target)

    x, weight = torch.randn(400, 16, dtype=dtype), torch.randn(50, 16, dtype=dtype) / 4
    target = torch.randint(50, (400,))
    ours = gradients(partial(nt.linear_cross_entropy, target=target), dtype)
    results = ours, gradients(unchunked, dtype), gradients(unchunked, torch.float64)
    for chunked, whole, exact in zip(*results, strict=True):
        assert (chunked - exact).norm() <= 2 * (whole - exact).norm()


def test_the_logits_are_as_precise_as_the_result():
    x, weight = torch.ones(1, 2).bfloat16(), torch.tensor([[16, 0.0625], [16, -0.03125]]).bfloat16()
    assert nt.linear_log_prob(x, weight, torch.tensor([0])).item() == pytest.approx(-0.6474, 1e-4)
    in_halves = nt.linear_log_prob(x, weight, torch.tensor([0]), dtype=x.dtype)
    assert in_halves.item() == pytest.approx(-0.6931, 2**-7)


@pytest.mark.exhaustive
def test_an_ignored_token_may_hold_anything():
    x, weight, _ = layer()
    target = some_indices(2, 7, classes=CLASSES)
    padded = x.where((target != -100)[..., None], torch.nan)
    assert padded.isnan().any()
    losses = (nt.linear_cross_entropy(each, weight, target) for each in (padded, x))
    assert_same_with_gradients(*losses, x, weight)


@pytest.mark.exhaustive
def test_autocast(device):  # noqa: F811
    x, weight, _ = layer(torch.float32)
    target = some_indices(2, 7, classes=CLASSES)
    with torch.autocast(device, torch.bfloat16):
        ours = nt.linear_cross_entropy(x, weight, target, reduction="none")
        theirs = nt.cross_entropy(F.linear(x, weight), target, dim=-1, reduction="none")
    assert_same_with_gradients(ours, theirs, x, weight, rtol=1.6e-2, atol=1e-2)  # Of bfloat16.


@pytest.mark.exhaustive
def test_compile(device):  # noqa: F811
    def loss(x, weight, bias, target):
        log_p, entropy = nt.linear_log_prob(x, weight, target, return_entropy=True)
        mean = nt.linear_cross_entropy(x, weight, target, linear_bias=bias)
        return (log_p * entropy).sum() + mean

    leaves, target = layer(), some_indices(2, 7, classes=CLASSES)
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(loss, fullgraph=True, backend=backend, dynamic=True)
    assert_same_with_gradients(compiled(*leaves, target), loss(*leaves, target), *leaves)


@pytest.mark.exhaustive
def test_an_exported_program_has_gradients_that_it_was_not_traced_with():
    class Head(torch.nn.Linear):
        def forward(self, x):
            return nt.linear_cross_entropy(x, self.weight, target)

    (x, _, _), target = layer(), some_indices(2, 7, classes=CLASSES)
    head = Head(6, CLASSES, bias=False).double()
    exported = torch.export.export(head, (x.detach(),)).module()
    gradients = [torch.autograd.grad(each(x), (x, each.weight)) for each in (exported, head)]
    torch.testing.assert_close(*gradients)


@pytest.mark.exhaustive
def test_the_entropy_does_not_change_batch_invariant_bits():
    x, weight, indices = torch.randn(64, 16), torch.randn(5000, 16), torch.randint(5000, (64,))
    log_prob = partial(nt.linear_log_prob, x, weight, indices, batch_invariant=True)
    assert torch.equal(log_prob(return_entropy=True)[0], log_prob())


@needs_gpu
def test_in_a_cuda_graph(device):  # noqa: F811
    if device != "cuda":
        pytest.skip("graphs are the GPU's")

    def step():
        return torch.autograd.grad(nt.linear_cross_entropy(x, weight, target), (x, weight))

    with torch.cuda.stream(torch.cuda.Stream()):
        (x, weight, _), target = layer(torch.bfloat16), some_indices(2, 7, classes=CLASSES)
        step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
            gradients = step()
        x.data.normal_()
        graph.replay()
        torch.testing.assert_close(gradients, step())


def test_bad_arguments():
    (x, weight, bias), target = layer(), torch.zeros(2, 7, dtype=torch.int64)
    with pytest.raises(ValueError, match=r"linear_weight \(classes, hidden\); they have"):
        nt.linear_cross_entropy(x, weight.T, target)
    with pytest.raises(ValueError, match=r"linear_bias has shape \(3,\), but there are 37"):
        nt.linear_cross_entropy(x, weight, target, linear_bias=bias[:3])
    with pytest.raises(ValueError, match=r"indices has shape \(14,\), .* must have shape \(2, 7\)"):
        nt.linear_log_prob(x, weight, target.flatten())
    with pytest.raises(TypeError, match=r"linear_weight holds torch\.float32, but input holds"):
        nt.linear_log_prob(x, weight.float(), target)
    with pytest.raises(TypeError, match="dtype must be one of PyTorch's float types"):
        nt.linear_log_prob(x, weight, target, dtype=torch.int32)
    with pytest.raises(ValueError, match=r"temperature has shape \(7,\)"):
        nt.linear_log_prob(x, weight, target, temperature=torch.ones(7))


def test_no_derivative_is_silently_lost():
    (x, weight, _), target = layer(), torch.zeros(2, 7, dtype=torch.int64)
    options = {"weight": torch.rand(CLASSES).double(), "label_smoothing": 0.2}
    loss = partial(nt.linear_cross_entropy, linear_weight=weight, target=target, **options)
    with pytest.raises(TypeError, match="temperature requires a gradient"):
        loss(x, temperature=leaf())
    with pytest.raises(TypeError, match="no forward mode"):
        torch.func.jvp(loss, (x,), (x,))
    with pytest.raises(TypeError, match="no second derivatives"):
        torch.autograd.grad(loss(x), x, create_graph=True)


@pytest.mark.parametrize("reduction", ["mean", exhaustive("none")])
def test_ignored_tokens_go_through_no_product(reduction, monkeypatch):
    chunks, taken = nt._linear_chunks, []
    to_logits = chunks._logits
    monkeypatch.setattr(chunks, "_logits", lambda *a: taken.append(len(a[0])) or to_logits(*a))
    x, weight, _ = layer()
    target = torch.where(torch.arange(14).view(2, 7) % 4 == 1, 5, -100)
    padded = torch.where((target == -100)[..., None], torch.nan, x)
    ours = nt.linear_cross_entropy(padded, weight, target, reduction=reduction)
    theirs = F.cross_entropy(F.linear(x, weight).mT, target, reduction=reduction)
    assert_same_with_gradients(ours, theirs, x, weight)

    assert sum(taken) == 4 * (1 if reduction == "mean" else 2)


@pytest.mark.parametrize("name", ["kl_divergence", "js_divergence"])
@pytest.mark.parametrize("learners", ["y", "x", "xy"])
@pytest.mark.exhaustive
def test_divergences(name, learners):
    x, y = layer(), (leaf(2, 7, 3), leaf(CLASSES, 3), leaf(CLASSES))
    x, y = (
        [t.requires_grad_(side in learners) for t in each]
        for side, each in zip("xy", (x, y), strict=True)
    )
    options = {"softcap": 3.0, "temperature": torch.rand(7, 1).double() + 0.5}
    options |= {"beta": 0.3} if name == "js_divergence" else {}
    ours = getattr(nt, f"linear_{name}")(*x[:2], *y[:2], x_bias=x[2], y_bias=y[2], **options)
    theirs = getattr(nt, name)(F.linear(*x), F.linear(*y), **options)
    leaves = [each for each in x + y if each.requires_grad]
    early = torch.autograd.grad(ours.mean(), leaves, retain_graph=True)
    torch.testing.assert_close(early, torch.autograd.grad(theirs.mean(), leaves, retain_graph=True))
    assert_same_with_gradients(ours, theirs, *leaves)


@pytest.mark.exhaustive
def test_a_divergence_compiled_with_a_teacher_of_another_type():
    teacher = [each.detach() for each in layer(torch.bfloat16)[:2]]
    student = layer(torch.float32)[:2]
    compiled = torch.compile(nt.linear_js_divergence, fullgraph=True, backend="aot_eager")
    theirs = nt.js_divergence(F.linear(*(each.float() for each in teacher)), F.linear(*student))
    assert_same_with_gradients(compiled(*teacher, *student), theirs, *student)


def test_layers_that_do_not_match():
    x, weight, _ = layer()
    with pytest.raises(ValueError, match="y_weight has 5 classes, but x_weight has 37"):
        nt.linear_kl_divergence(x, weight, x, weight[:5])
    with pytest.raises(ValueError, match=r"y_input has shape \(7, 6\)"):
        nt.linear_kl_divergence(x, weight, x[0], weight)
    with pytest.raises(ValueError, match=r"y_input must be \(..., hidden\)"):
        nt.linear_js_divergence(x, weight, x, weight[:, :5])


@pytest.mark.exhaustive
@needs_gpu
def test_a_graph_takes_every_token_and_gives_the_same_values(device):  # noqa: F811
    x, weight = (each.detach().cuda() for each in layer(torch.float32)[:2])
    target = some_indices(2, 7, classes=CLASSES).cuda()
    x[target == -100] = torch.nan
    expected = nt.linear_cross_entropy(x, weight, target, reduction="none")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = nt.linear_cross_entropy(x, weight, target, reduction="none")
    graph.replay()
    torch.testing.assert_close(captured, expected)


def test_a_sum_divided_by_a_count_of_no_tokens_has_gradients_of_zero():
    (x, weight, bias), target = layer(), torch.full((2, 7), -100)
    loss = nt.linear_cross_entropy(x, weight, target, linear_bias=bias, reduction="sum") / 0
    assert not any(each.any() for each in torch.autograd.grad(loss, (x, weight, bias)))


def bytes_held_by(call, *inputs):
    """Return how much autograd holds for the backward pass, beyond the inputs."""
    held = {}

    def pack(tensor):
        held[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        call(*inputs)
    for each in inputs:
        held.pop(each.untyped_storage().data_ptr(), None)
    return sum(each.nbytes() for each in held.values())


@pytest.mark.parametrize("name", ["cross_entropy", exhaustive("kl_divergence")])
def test_early_gradients_are_held_only_if_the_logits_are_no_smaller(name):
    def call(x, weight, teacher):
        if name == "kl_divergence":
            return nt.linear_kl_divergence(x.detach(), teacher, x, weight)
        return nt.linear_cross_entropy(x, weight, torch.zeros(len(x), dtype=torch.int64))

    weights = leaf(500, 32), leaf(500, 32).detach()
    assert bytes_held_by(call, leaf(8, 32), *weights) < weights[0].nbytes / 100
    assert bytes_held_by(call, leaf(32, 32), *weights) > weights[0].nbytes


@pytest.mark.exhaustive
def test_one_program_serves_tokens_on_both_sides_of_the_hidden_size():
    class Head(torch.nn.Linear):
        def forward(self, x, target):
            return nt.linear_cross_entropy(x, self.weight, target)

    head, tokens = Head(6, CLASSES, bias=False).double(), {0: torch.export.Dim("tokens")}
    inputs = [(leaf(count, 6), torch.arange(count)) for count in (9, 3)]
    exported = torch.export.export(head, inputs[0], dynamic_shapes=(tokens, tokens)).module()
    compiled = torch.compile(head, fullgraph=True, backend="aot_eager", dynamic=True)
    for x, target in inputs:
        for program in (exported, compiled):
            theirs = F.cross_entropy(F.linear(x, head.weight), target)
            assert_same_with_gradients(program(x, target), theirs, x)


@pytest.fixture
def matmul():
    """PyTorch's settings of matrix products, which are put back after the test."""
    before = torch.backends.cuda.matmul.allow_fp16_accumulation
    nt._linear_chunks._try_to_widen.cache_clear()
    yield torch.backends.cuda.matmul
    torch.backends.cuda.matmul.allow_fp16_accumulation = before
    nt._linear_chunks._try_to_widen.cache_clear()


def test_whether_products_widen_follows_fp16_accumulation(matmul, monkeypatch):
    def addmm_of_a_gpu(*_, **__):
        if matmul.allow_fp16_accumulation:
            raise RuntimeError("float32 results are not supported with allow_fp16_accumulation")

    monkeypatch.setattr(torch, "addmm", addmm_of_a_gpu)
    for allowed in (False, True, False):
        matmul.allow_fp16_accumulation = allowed
        widens = nt._linear_chunks._products_widen(torch.device("cpu"), torch.half, torch.float)
        assert widens != allowed


@needs_gpu
def test_fp16_accumulation_may_be_switched_between_calls(device, matmul):  # noqa: F811
    if device != "cuda":
        pytest.skip("the setting is the GPU's")
    (x, weight, _), target = layer(torch.float16), some_indices(2, 7, classes=CLASSES)
    theirs = F.cross_entropy(F.linear(x.float(), weight.float()).mT, target)
    for allowed in (False, True, False):
        matmul.allow_fp16_accumulation = allowed
        ours = nt.linear_cross_entropy(x, weight, target)
        torch.testing.assert_close(ours, theirs)
        expected = torch.autograd.grad(theirs, (x, weight), retain_graph=True)
        for each, wanted in zip(torch.autograd.grad(ours, (x, weight)), expected, strict=True):
            assert (each - wanted).norm() <= 2**-8 * wanted.norm()  # A few roundings to float16.


@pytest.mark.exhaustive
@needs_gpu
@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_a_graph_may_be_warmed_up_with_tokens_ignored(device, reduction, monkeypatch):  # noqa: F811
    """The warm-up has one long row and the graph hundreds, so it loads kernels as it captures."""
    if device != "cuda":
        pytest.skip("graphs are the GPU's")

    def step():
        loss = nt.linear_cross_entropy(x, weight, target, reduction=reduction)
        return loss.detach(), *torch.autograd.grad(loss.sum(), (x, weight))

    monkeypatch.setattr(table, "MAX_LINEAR_CHUNK_TOKENS", 512)
    monkeypatch.setattr(table, "MIN_LINEAR_CHUNK_TOKENS", 512)
    with torch.cuda.stream(torch.cuda.Stream()):
        x, weight = leaf(700, 6), leaf(70001, 6)
        target = torch.where(torch.arange(700) == 3, 5, -100)
        step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
            captured = step()
        target.copy_(some_indices(700, classes=70001))
        graph.replay()
        torch.testing.assert_close(captured, step())
