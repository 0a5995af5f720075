"""Lowering a call so that XLA can divide its rows among devices, on a mesh with automatic axes.

`custom_partitioning` lowers the code for one shard as a separate module, and loses any Python
callback in that module. So the callback is added to the whole program's module instead. The code
for a shard is a custom call that refers to the callback by its index there.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.dispatch import prim_requires_devices_during_lowering
from jax.experimental.custom_partitioning import SdyShardingRule, custom_partitioning
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, NamedSharding

from .._autodiff.calls import Call
from ._buffers import callback_for, run_through
from ._linear_maps import LINEAR_MAP
from ._meshes import RowAxes, row_axes, specs_like

Arrays = Sequence[jax.Array]


def register_lowering(primitive: Primitive) -> None:
    mlir.register_lowering(primitive, _lower)
    # Partitioning needs to know the devices during lowering. JAX looks for the primitives that need
    # them beforehand, when the calls inside a linear map are not yet visible. So the linear map is
    # listed too.
    prim_requires_devices_during_lowering.update((primitive, LINEAR_MAP))


def _lower(context: Any, *values: Any, call: Call) -> Any:
    module = context.module_context
    variants = [call, _with_causal_as_mask(call)] if call.has("causal") else [call]
    indices = {}
    for variant in variants:
        indices[variant] = np.uint64(len(module.host_callbacks))
        module.add_host_callback(_callback_for_any_shard(variant))
    target = f"xla_buffer_python_{'cpu' if module.platforms[0] == 'cpu' else 'gpu'}_callback"

    def run(call: Call, arrays: Arrays) -> Arrays:
        def custom_call(types: Any) -> Callable[..., Arrays]:
            return partial(jax.ffi.ffi_call(target, types), index=indices[call])

        return run_through(custom_call, call, arrays)

    of_operands, of_outputs = row_axes(call, context.avals_in)

    def partition(mesh: Any, operands: Any, results: Any) -> Any:
        given = [each.sharding.spec for each in (*operands, *results)]
        specs = specs_like(given, of_operands + of_outputs, of_operands + of_outputs)
        shardings = [NamedSharding(mesh, spec) for spec in specs]

        def of_shards(*shards: jax.Array) -> Arrays:
            query_axes = specs[0][-2] if call.has("causal") else None
            # Under the program's own mesh, JAX would annotate a shard's code with shardings.
            with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
                return run(*_with_queries_on(query_axes, call, shards))

        return mesh, of_shards, shardings[len(operands) :], tuple(shardings[: len(operands)])

    whole = custom_partitioning(lambda *arrays: run(call, arrays))
    whole.def_partition(partition, sharding_rule=_sharding_rule(of_operands, of_outputs))
    return mlir.lower_fun(whole)(context, *values)


def _with_queries_on(mesh_axes: Any, call: Call, shards: Arrays) -> tuple[Call, Arrays]:
    """Return the call for one shard, if the queries are sharded over `mesh_axes`.

    The kernels work out the causal mask from the array's shape, and a shard's shape does not say
    which queries it holds. So `causal` is replaced with an explicit `where`.
    """
    if not mesh_axes:
        return call, shards
    queries, keys = shards[0].shape[-2:]
    queries_after = (jax.lax.axis_size(mesh_axes) - jax.lax.axis_index(mesh_axes)) * queries
    where = jnp.arange(keys) <= jnp.arange(queries)[:, None] + (keys - queries_after)
    inputs = call.input_count(shards)
    options = dict(zip(call.array_names, shards[inputs:], strict=True))
    where &= options.pop("where", True) & bool(dict(call.scalars).get("where", True))
    return _with_causal_as_mask(call), [*shards[:inputs], *options.values(), where]


def _with_causal_as_mask(call: Call) -> Call:
    call = call.without("causal", "where")
    return call._replace(array_names=(*call.array_names, "where"))


def _sharding_rule(of_operands: RowAxes, of_outputs: RowAxes) -> SdyShardingRule:
    """Tell XLA which axes must be sharded alike, by giving them the same name, or *factor*."""
    factors = [
        tuple(f"own{k}_{i}" if axis is None else f"row{axis}" for i, axis in enumerate(axes))
        for k, axes in enumerate(of_operands + of_outputs)
    ]
    return SdyShardingRule(tuple(factors[: len(of_operands)]), tuple(factors[len(of_operands) :]))


def _callback_for_any_shard(call: Call) -> Callable[..., tuple[()]]:
    """Return a callback that prepares the call when it first sees each shape.

    The shape of a shard is not known until XLA has partitioned the program.
    """
    output_count = len(call.output_names)
    by_shape: dict[tuple[int, ...], Callable[..., None]] = {}

    def callback(context: Any, *buffers: Any) -> tuple[()]:
        operands, results = buffers[:-output_count], buffers[-output_count:]
        shape = tuple(operands[0].shape)
        if shape not in by_shape:
            by_shape[shape] = callback_for(call, operands)
        by_shape[shape](context, results, *operands)
        return ()

    return callback
