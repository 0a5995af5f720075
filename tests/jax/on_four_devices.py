"""The cases of `test_meshes.py`, for a process in which JAX has four CPU devices."""

from functools import partial

import jax
import numpy as np
import pytest
from jax import numpy as jnp
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from numba_softmax import jax as nj

from ..reference import logits

assert_close = partial(np.testing.assert_allclose, rtol=2e-5, atol=2e-6)
# Each takes two arrays of logits, targets, and an array with a value for each class.
FUNCTIONS = {
    "softmax": lambda x, y, t, v: nj.softmax(x, bias=v),
    "causal": lambda x, y, t, v: nj.log_softmax(x, causal=True, temperature=1 + v[0] ** 2)[..., 0],
    "logsumexp": lambda x, y, t, v: nj.logsumexp(x, causal=True, where=y > -1, sinks=y[..., :1]),
    "input is replicated": lambda x, y, t, v: nj.logsumexp(jnp.zeros(y.shape), bias=y),
    "mean loss": lambda x, y, t, v: nj.cross_entropy(x, t, weight=np.arange(12.0)),
    "soft loss": lambda x, y, t, v: nj.cross_entropy(x, abs(y) / 1000, reduction="sum"),
    "log_prob": lambda x, y, t, v: sum(nj.log_prob(x, t, return_entropy=True)),
    "entropy": lambda x, y, t, v: nj.entropy(x, temperature=1 + v[0] ** 2),
    "kl": lambda x, y, t, v: nj.kl_divergence(x, y),
    "js": lambda x, y, t, v: nj.js_divergence(x, y),
    "top k": lambda x, y, t, v: nj.softmax_top_k(x, 3, bias=v)[0],
    "router": lambda x, y, t, v: nj.softmax_top_k(x, 3, renormalize=True)[0],
    "sample": lambda x, y, t, v: nj.sample(x, t / 12, top_k=5) * x[..., 0],
    "segments": lambda x, y, t, v: nj.segment_softmax(x, np.int32([0, 5, 12]), -1),
    "segment sums": lambda x, y, t, v: nj.segment_logsumexp(x, np.int32([0, 5, 12]), -1),
    "vmap": lambda x, y, t, v: jax.vmap(nj.cross_entropy)(x, t),
}
ARRAYS = (
    logits((4, 6, 12)),
    logits((4, 6, 12), seed=1),
    np.arange(24, dtype=np.int32).reshape(4, 6) % 12,
    logits((12,), seed=2),
)
SPECS = (P("a", "b"), P("a", "b"), P("a", "b"), P())


def mesh_of(axis_type):
    return Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b"), axis_types=(axis_type,) * 2)


def both_passes(function):
    def loss(x, y, t, v):
        return jnp.sin(function(x, y, t, v)).sum() + jnp.sin(x * y).sum()

    return jax.jit(jax.value_and_grad(loss, (0, 1, 3)))


def assert_same(got, expected):
    for each, wanted in zip(*map(jax.tree.leaves, (got, expected)), strict=True):
        assert_close(each, wanted, atol=2e-5)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_sharded_batch_stays_sharded_under_jit(name, axis_type):
    step, mesh = both_passes(FUNCTIONS[name]), mesh_of(axis_type)
    expected = step(*ARRAYS)
    sharded = jax.device_put(ARRAYS, tuple(NamedSharding(mesh, spec) for spec in SPECS))
    with jax.set_mesh(mesh):
        compiled = step.lower(*sharded).compile()
        got = compiled(*sharded)
    assert_same(got, expected)
    assert not any(f"all-{kind}" in compiled.as_text() for kind in ("gather", "to-all"))
    assert "f32[4,6,12]" not in compiled.as_text()


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("spec", [P(("a", "b")), P("a", None, "b"), P(None, None, "a")])
def test_without_a_current_mesh_and_with_the_reduced_axis_sharded(spec, axis_type):
    x = jax.device_put(ARRAYS[0], NamedSharding(mesh_of(axis_type), spec))
    for function in (nj.softmax, jax.jit(nj.softmax)):
        result = function(x)
        assert_close(result, jax.nn.softmax(ARRAYS[0]))
        assert result.sharding.shard_shape(x.shape)[0] == x.sharding.shard_shape(x.shape)[0]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_inside_shard_map_a_replicated_operand_gets_every_devices_gradient(name):
    def of_shard(*arrays):
        return jnp.sin(FUNCTIONS[name](*arrays)).sum()

    def mapped(*arrays):
        def total(*shards):
            return jax.lax.psum(of_shard(*shards), ("a", "b"))

        mesh = mesh_of(AxisType.Auto)
        return jax.shard_map(total, mesh=mesh, in_specs=SPECS, out_specs=P())(*arrays)

    def in_turn(x, y, t, v):
        blocks = [np.s_[i : i + 2, j : j + 3] for i in (0, 2) for j in (0, 3)]
        return sum(of_shard(x[at], y[at], t[at], v) for at in blocks)

    for transform in (lambda f: jax.grad(f, (0, 1, 3)), lambda f: jax.jacfwd(f, 3)):
        assert_same(*(jax.jit(transform(f))(*ARRAYS) for f in (mapped, in_turn)))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_forward_mode_and_a_gradient_alone(axis_type):
    def derivatives(f, x):
        gradient = jax.grad(lambda x: jnp.sin(f(x, -1)).sum())
        return jax.jvp(lambda x: f(x, -1), (x,), (x,))[1], *jax.jvp(gradient, (x,), (x,))

    expected = derivatives(jax.nn.logsumexp, jnp.asarray(ARRAYS[0]))
    assert_same(derivatives(nj.logsumexp, jnp.asarray(ARRAYS[0])), expected)
    with jax.set_mesh(mesh := mesh_of(axis_type)):
        x = jax.device_put(ARRAYS[0], NamedSharding(mesh, SPECS[0]))
        assert_same(derivatives(nj.logsumexp, x), expected)
        assert_same(jax.grad(lambda x: jnp.sin(nj.logsumexp(x)).sum())(x), expected[1])
        assert_same(jax.jit(partial(derivatives, nj.logsumexp))(x), expected)
