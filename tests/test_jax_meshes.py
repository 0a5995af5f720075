"""`numba_softmax.jax` on several devices. JAX counts them as it starts, hence another process."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("jax")

START = """
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, PartitionSpec as P
from numba_softmax import jax as nj
mesh = Mesh(np.array(jax.devices()), ("rows",))
x, bias = jnp.array([[0.0, 0], [0, 2]]), jnp.zeros(2)

def gradients(of_shard):
    total = lambda x, bias: jax.lax.psum(of_shard(x, bias).sum(), "rows")
    sharded = jax.shard_map(total, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P())
    return jax.jit(jax.grad(sharded, (0, 1)))(x, bias)

def agree(ours, theirs):
    np.testing.assert_allclose(*(np.append(*gradients(f)) for f in (ours, theirs)), atol=1e-6)
"""


def run(script):
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    command = [sys.executable, "-c", START + script]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_a_replicated_operand_gets_the_gradient_from_every_device():
    run("""
of_bias = gradients(lambda x, bias: nj.softmax(x, bias=bias)[:, 0])[1]
np.testing.assert_allclose(of_bias, [0.355, -0.355], atol=1e-4)
agree(lambda x, b: nj.softmax(x, bias=b)[:, 0], lambda x, b: jax.nn.softmax(x + b)[:, 0])
""")


@pytest.mark.exhaustive
def test_every_function_inside_shard_map():
    run("""
log_p = lambda x, b: jax.nn.log_softmax(x / (1 + b[0]))
first = jnp.zeros(1, int)
agree(lambda x, b: nj.log_softmax(x, temperature=1 + b[0]), log_p)
agree(lambda x, b: nj.logsumexp(b[None], bias=x), lambda x, b: jax.nn.logsumexp(x + b))
agree(lambda x, b: nj.log_prob(x, first, temperature=1 + b[0]), lambda *a: log_p(*a)[:, 0])
agree(lambda x, b: nj.cross_entropy(x, first, temperature=1 + b[0]), lambda *a: -log_p(*a)[:, 0])
agree(lambda x, b: nj.entropy(x, temperature=1 + b[0]), lambda *a: -jnp.exp(log_p(*a)) * log_p(*a))
""")
