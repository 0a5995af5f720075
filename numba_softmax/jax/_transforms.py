"""A call as a JAX primitive, with its rules for derivatives and for `jax.vmap`."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.typing import DTypeLike

from .._autodiff.batching import loss_from_rows, run_batched
from .._autodiff.calls import Arrays, Call, with_length
from .._autodiff.records import derivatives_of, save, upstream_names, with_outputs_to_save
from .._autodiff.saved import Saved
from .._support.dtypes import accumulator_type
from ._buffers import callback_for, output_types, run_through
from ._linear_maps import LinearMap
from ._meshes import may_be_partitioned, row_axes, specs_like, varying_like

Outputs = list[jax.Array]


@partial(jax.jit, static_argnums=0)
def _run(call: Call, arrays: Sequence[jax.Array]) -> Outputs:
    if call.reduction != "none" and may_be_partitioned():  # The devices add up their rows' losses.
        return loss_from_rows(JAX, call, arrays, batch_axes=0)
    return _primitive(may_be_partitioned()).bind(*varying_like(arrays, arrays), call=call)


@cache
def _primitive(is_partitioned: bool) -> Primitive:
    primitive = Primitive("numba_softmax")
    primitive.multiple_results = True
    primitive.def_impl(partial(_compiled_alone, primitive))
    primitive.def_abstract_eval(_output_types)
    ad.primitive_jvps[primitive] = _with_tangents
    batching.primitive_batchers[primitive] = _batched
    if is_partitioned:
        from ._partitioned import register_lowering  # It rests on JAX's internals.

        register_lowering(primitive)
    else:
        mlir.register_lowering(primitive, mlir.lower_fun(_in_callback))
    return primitive


def _compiled_alone(primitive: Primitive, *arrays: jax.Array, call: Call) -> Outputs:
    with jax.disable_jit(False):  # Only a compiled program can reach the kernels.
        return jax.jit(partial(primitive.bind, call=call))(*arrays)


def _output_types(*operands: Any, call: Call) -> list[Any]:
    """Return the outputs' abstract values.

    Inside `shard_map`, they vary over the same mesh axes as `x`. Their rows are sharded like those
    of the operands.
    """
    x, shardings = operands[0], [each.sharding for each in operands]
    sharding = next((each for each in shardings if any(each.spec)), x.sharding)
    specs = specs_like([each.spec for each in shardings], *row_axes(call, operands))
    return [
        x.update(shape=y.shape, dtype=y.dtype, sharding=sharding.update(spec=spec), weak_type=False)
        for y, spec in zip(output_types(call, operands), specs, strict=True)
    ]


def _in_callback(*arrays: jax.Array, call: Call) -> Outputs:
    return run_through(partial(buffer_callback, callback_for(call, arrays)), call, arrays)


def _with_tangents(
    arrays: Sequence[jax.Array], tangents: Sequence[jax.Array], *, call: Call
) -> tuple[Outputs, Outputs]:
    """The forward-mode rule, from which JAX also derives reverse mode.

    The outputs' tangents are a `LinearMap` of the operands' tangents. For a gradient, JAX
    transposes that map, and its transpose runs the backward kernels.
    """
    record = derivatives_of(call)
    pairs = zip(("x", *call.array_names), tangents, strict=True)
    moving = {name: each for name, each in pairs if type(each) is not ad.Zero}
    wanted = tuple(moving)
    saving = with_outputs_to_save(call)
    outputs = _run(saving, arrays)
    _, types, residuals = save(saving, arrays, outputs, wanted)
    names = upstream_names(call)

    def push(residuals: Arrays, tangents: Sequence[jax.Array]) -> Outputs:
        by_name = dict(zip(wanted, tangents, strict=True))
        return record.tangents(JAX, Saved(saving, types, residuals), by_name, call.dtype)

    def pull(residuals: Arrays, of_outputs: Sequence[jax.Array | None], is_final: bool) -> Outputs:
        pairs = zip(names, of_outputs, strict=True)
        upstreams = {name: each for name, each in pairs if each is not None}
        saved = Saved(saving, types, residuals)
        gradients = record.gradients(JAX, saved, upstreams, wanted, is_final=is_final)
        return [
            gradients[name] if name in gradients else jnp.zeros(*types[name]) for name in wanted
        ]

    transpose = LinearMap(partial(pull, is_final=True), partial(pull, is_final=False))
    outputs = outputs[: len(call.output_names)]
    like, others = outputs[: len(names)], outputs[len(names) :]
    of_first = LinearMap(push, push, transpose).apply(residuals, [*moving.values()], like)
    return outputs, of_first + [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in others]


def _batched(
    arrays: Sequence[jax.Array], axes: Sequence[int | None], *, call: Call
) -> tuple[Outputs, list[int]]:
    pairs = list(zip(arrays, axes, strict=True))
    size = next(array.shape[axis] for array, axis in pairs if axis is not None)
    batch_first = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    outputs = run_batched(JAX, call, batch_first, [axis is not None for axis in axes], size)
    return outputs, [0] * len(outputs)


class _Jax:
    """JAX as a `Backend`: the array functions that the rules in `_autodiff` are written in."""

    xp = jnp
    run = staticmethod(_run)

    def astype(self, array: jax.Array, dtype: DTypeLike) -> jax.Array:
        return array.astype(dtype)

    def arange(self, count: int, like: jax.Array) -> jax.Array:
        return jnp.arange(count)

    def sum(self, array: jax.Array, axes: tuple[int, ...], dtype: DTypeLike) -> jax.Array:
        return array.sum(axes, self.acc_dtype(array.dtype), keepdims=True).astype(dtype)

    def gather(self, array: jax.Array, indices: jax.Array, axis: int, length: int) -> jax.Array:
        array = jnp.broadcast_to(array, with_length(indices.shape, axis, length))
        return jnp.take_along_axis(array, indices, axis, mode="promise_in_bounds")

    def scatter_add(
        self, values: jax.Array, indices: jax.Array, axis: int, length: int
    ) -> jax.Array:
        shape = with_length(values.shape, axis, length)
        (zeros,) = varying_like([jnp.zeros(shape, values.dtype)], [values, indices])
        return jax.vjp(lambda array: self.gather(array, indices, axis, length), zeros)[1](values)[0]

    def constant(self, array: jax.Array) -> jax.Array:
        return jax.lax.stop_gradient(array)

    def acc_dtype(self, *dtypes: DTypeLike) -> DTypeLike:
        name = accumulator_type(jnp.dtype(each).name for each in dtypes)
        return jax.dtypes.canonicalize_dtype(name)


JAX = _Jax()
