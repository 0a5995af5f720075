"""`numba_softmax.jax` against JAX's own functions, on the CPU and on a GPU."""

import os
from functools import partial

import numpy as np
import pytest

import numba_softmax as ns

from ..reference import assert_right, logits
from ..targets import needs_gpu
from ..tiers import exhaustive

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")

from jax import numpy as jnp  # noqa: E402
from jax.test_util import check_grads  # noqa: E402

from numba_softmax import jax as nj  # noqa: E402

assert_close = partial(np.testing.assert_allclose, rtol=2e-5, atol=2e-6)


@pytest.fixture(autouse=True, params=["cpu", pytest.param("gpu", marks=needs_gpu)])
def device(request):
    with jax.default_device(jax.devices(request.param)[0]):
        yield request.param


def with_gradient(function, x):
    y, pull = jax.vjp(function, x)
    return y, *pull(jnp.asarray(logits(y.shape, seed=1)))


@pytest.mark.parametrize("name", ["softmax", exhaustive("log_softmax"), exhaustive("logsumexp")])
@pytest.mark.parametrize("axis", [-1, exhaustive(0)])
def test_jit_grad_and_vmap(device, name, axis):
    x = jnp.asarray(logits((3, 4, 70)))
    ours, theirs = (
        jax.jit(jax.vmap(partial(with_gradient, partial(getattr(module, name), axis=axis)), 1))(x)
        for module in (nj, jax.nn)
    )
    assert ours[0].device.platform == device
    for each, expected in zip(ours, theirs, strict=True):
        assert_close(each, expected)


@pytest.mark.exhaustive
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy(reduction):
    x, targets = logits((2, 6, 37)), np.int32([[0, 5, -100, 36, 2, 2], [1] * 6])
    ours = partial(nj.cross_entropy, reduction=reduction)

    def theirs(x, targets):
        losses = -(jax.nn.log_softmax(x) * jax.nn.one_hot(targets, 37)).sum(-1)
        means = {"mean": losses.sum() / (targets >= 0).sum()}
        return (means | {"sum": losses.sum(), "none": losses})[reduction]

    def step(loss):
        return jax.vmap(lambda x, t: with_gradient(lambda x: loss(x, t), x))(x, targets)

    assert_right(np.asarray(ours(x, targets)), "cross_entropy", x, targets, reduction=reduction)
    for each, expected in zip(step(ours), step(theirs), strict=True):
        assert_close(each, expected)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["softmax", "logsumexp"])
def test_every_option_and_every_gradient(name):
    constants = {"scale": -0.7, "softcap": 2.0, "where": np.arange(5) != 1, "causal": True}
    shapes = {"x": (2, 6, 5), "bias": (2, 1, 5), "sinks": (2, 1, 1)}
    operands = {name: logits(shape, np.float64) for name, shape in shapes.items()}

    def function(operands):
        return getattr(nj, name)(**constants, **operands)

    with jax.enable_x64(True):
        options = {**constants, **operands}
        assert_right(np.asarray(function(operands)), name, options.pop("x"), **options)
        check_grads(function, (operands,), 1, ["rev"])
        check_grads(function, (operands | {"temperature": np.array(1.3)},), 1, ["rev"])


@pytest.mark.exhaustive
def test_weights_and_their_gradient():
    x, b = logits((4,), np.float64), np.array([[1.0, 0, -2, 3], [-1, -1, 0, 0.5]])
    with jax.enable_x64(True):
        check_grads(lambda x, b: nj.logsumexp(x, b=b, return_sign=True)[0], (x, b), 1, ["rev"])


@pytest.mark.exhaustive
def test_a_traced_scale():
    x = logits((3, 70))
    assert_close(jax.jit(lambda s: nj.softmax(x, scale=s))(0.5), jax.nn.softmax(x / 2))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["softmax", "logsumexp"])
def test_transforms_in_any_order(name):
    x = jnp.asarray(logits((2, 5)))

    def in_a_scan(f):
        return lambda x: jax.lax.scan(lambda total, row: (total + f(row), 0), 0 * f(x[0]), x)[0]

    transforms = [
        jax.hessian,
        lambda f: jax.jacrev(jax.jacrev(f)),
        lambda f: jax.jacfwd(jax.jacfwd(f)),
        lambda f: jax.jacrev(jax.jacfwd(jax.vmap(f))),
        lambda f: jax.jacrev(jax.vmap(jax.jacrev(jax.checkpoint(f)))),
        lambda f: jax.hessian(in_a_scan(f)),
        lambda f: lambda x: jax.linearize(f, x)[1](x),
    ]
    for transform in transforms:
        assert_close(
            *(transform(partial(getattr(module, name), axis=-1))(x) for module in (nj, jax.nn))
        )


@pytest.mark.exhaustive
def test_a_first_gradient_is_one_kernel_even_under_vmap():
    gradient = jax.grad(lambda x: jax.vmap(nj.softmax)(x)[0, 0])
    program = jax.jit(gradient).lower(jnp.zeros((2, 5))).as_text()
    assert program.count("xla_buffer_python") == 2
    assert "stablehlo.multiply" not in program


@pytest.mark.exhaustive
@pytest.mark.parametrize("x64", [False, True])
def test_indices_under_jit_and_vmap(x64):
    x, uniform = logits((2, 3, 70)), np.float32([[0.1, 0.5, 0.9], [0.3, 0.2, 0.7]])
    settings = {"top_p": 0.9, "return_log_prob": True}
    with jax.enable_x64(x64):
        draw = jax.jit(jax.vmap(lambda x, u: nj.sample(x, u, **settings)))
        ours = *draw(x, uniform), *jax.jit(jax.vmap(lambda x: nj.softmax_top_k(x, 4)))(x)
        assert ours[0].dtype == ours[3].dtype == jnp.asarray(0).dtype
    expected = *ns.sample(x, uniform, **settings), *ns.softmax_top_k(x, 4)
    for each, wanted in zip(ours, expected, strict=True):
        assert_close(each, wanted)


@pytest.mark.exhaustive
@pytest.mark.parametrize("batch_invariant", [False, True])
def test_a_draw_is_a_constant_and_its_settings_may_be_traced(batch_invariant):
    x = logits((3, 70))
    draw = partial(nj.sample, return_log_prob=True, batch_invariant=batch_invariant)
    indices, _ = jax.jit(lambda u, t, k: draw(x, u, temperature=t, top_k=k))(0.5, 0.7, 5)
    assert np.array_equal(indices, ns.sample(x, 0.5, temperature=0.7, top_k=5))
    assert not jax.grad(lambda x: draw(x, 0.5)[1].sum())(x).any()


@pytest.mark.exhaustive
def test_arrays_as_users_hold_them():
    assert_close(nj.softmax([0, 0]), [0.5, 0.5])
    assert_close(nj.softmax(np.ma.array([0.0, 9, 0], mask=[0, 1, 0])), [0.5, 0, 0.5])
    assert nj.softmax(jnp.zeros((0, 3))).shape == (0, 3)
    assert nj.softmax(jnp.zeros(3, jnp.bfloat16)).dtype == jnp.bfloat16


def test_errors_come_while_tracing():
    x = jnp.zeros((3, 5))
    with pytest.raises(np.exceptions.AxisError):
        nj.softmax(x, 2)
    with pytest.raises(ValueError, match="bias"):
        jax.jit(nj.softmax)(x, bias=jnp.zeros(4))
    with pytest.raises(TypeError, match="scale requires a gradient"):
        jax.grad(lambda scale: nj.softmax(x, scale=scale)[0, 0])(1.0)
    with pytest.raises(TypeError, match=r"a JAX tracer.*call numba_softmax\.jax"):
        jax.jit(ns.softmax)(x)


@pytest.mark.parametrize("batch_invariant", [False, exhaustive(True)])
def test_log_prob_and_entropy(batch_invariant):
    def ours(x, indices):
        pair = nj.log_prob(x, indices, return_entropy=True, batch_invariant=batch_invariant)
        return jnp.stack([*pair, nj.entropy(x)])

    def theirs(x, indices):
        log_p = jax.nn.log_softmax(x)
        entropy = -(jnp.exp(log_p) * log_p).sum(-1)
        at_indices = (log_p * jax.nn.one_hot(indices, 37)).sum(-1)
        return jnp.stack([at_indices, entropy * (indices >= 0), entropy])

    def step(function):
        def of_member(x, indices):
            return with_gradient(partial(function, indices=indices), x)

        return jax.jit(jax.vmap(of_member))(x, indices)

    x, indices = logits((2, 3, 37)), np.int32([[0, -100, 36], [1] * 3])
    for each, expected in zip(step(ours), step(theirs), strict=True):
        assert_close(each, expected)


@pytest.mark.exhaustive
def test_gradients_of_entropy_and_of_probabilities_as_targets():
    def loss(x, probabilities, temperature):
        options = {"temperature": temperature, "where": np.arange(5) != 1}
        entropy = nj.log_prob(x, np.int32([0, -100, 4]), return_entropy=True, **options)[1]
        return entropy.sum() + nj.cross_entropy(x, probabilities, z_loss=0.1, **options)

    with jax.enable_x64():
        x, probabilities = logits((3, 5), float), abs(logits((3, 5), float, seed=1))
        check_grads(loss, (x, probabilities, np.float64(0.7)), 1, modes=["rev"])
        check_grads(lambda x: loss(x, probabilities, 0.7), (x,), 1, modes=["rev"])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["segment_softmax", "segment_logsumexp"])
def test_unsorted_groups(name):
    @jax.jit
    def function(x, temperature):
        groups = ns.groups_of(jnp.array([2, 0, 2, 1, 0]), 3)
        return getattr(nj, name)(x, groups, temperature=temperature)

    with jax.enable_x64(True):
        x, temperature = logits((5,), np.float64), np.array([0.5, 1, 2])
        expected = getattr(ns, name)(x, ns.groups_of([2, 0, 2, 1, 0]), temperature=temperature)
        assert_close(function(x, temperature), expected)
        check_grads(function, (x, temperature), 2)
        check_grads(lambda x: function(x, temperature), (x,), 1)


@pytest.mark.exhaustive
def test_without_jit_and_with_a_gradient_that_is_transposed():
    x = jnp.asarray(logits((5,)))
    with jax.disable_jit():
        assert_close(*(with_gradient(module.softmax, x) for module in (nj, jax.nn)))
    pulls = (jax.vjp(module.softmax, x)[1] for module in (nj, jax.nn))
    assert_close(*(jax.linear_transpose(pull, x)((x,)) for pull in pulls))
