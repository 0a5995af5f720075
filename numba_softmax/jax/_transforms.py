"""The rules for `jax.grad` and `jax.vmap`, around the callback that runs the kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import jax
import jax.numpy as jnp
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.typing import DTypeLike

from .._autodiff.batching import run_batched
from .._autodiff.calls import Arrays, Call
from .._autodiff.composed import composed_gradients
from .._autodiff.kernel_gradients import kernel_gradients
from .._autodiff.saved import FROM_KERNELS, Saved, save, with_outputs_to_save
from .._support.dtypes import accumulator_type
from ._callback import run_in_callback
from ._meshes import varying_like

Outputs = list[jax.Array]


@partial(jax.jit, static_argnums=0)
def run(call: Call, arrays: Sequence[jax.Array]) -> Outputs:
    """Return a call's outputs. Gradients flow only from those in `call.upstream_names`."""
    names = ("x", *call.array_names)

    @jax.custom_vjp
    def differentiable(*arrays: jax.Array) -> Outputs:
        return _batchable(call, arrays)

    def forward(*primals: CustomVJPPrimal) -> tuple[Outputs, "_Residuals"]:
        arrays = [primal.value for primal in primals]
        wanted = tuple(name for name, each in zip(names, primals, strict=True) if each.perturbed)
        saving = with_outputs_to_save(call)
        outputs = _batchable(saving, arrays)
        saved = save(saving, arrays, outputs, wanted)
        residuals = _Residuals(saved.arrays, saving, tuple(saved.types.items()), wanted)
        return outputs[: len(call.output_names)], residuals

    def backward(residuals: _Residuals, of_outputs: Outputs) -> tuple[jax.Array | None, ...]:
        wanted = residuals.wanted
        pairs = zip(call.upstream_names, of_outputs, strict=False)
        upstreams = {name: each for name, each in pairs if not isinstance(each, SymbolicZero)}
        if not upstreams:
            return (None,) * len(names)
        saved = Saved(residuals.call, dict(residuals.types), residuals.arrays)
        rule = kernel_gradients if FROM_KERNELS.issuperset(wanted) else composed_gradients
        gradients = rule(_JAX, saved, upstreams, wanted)
        return tuple(gradients[name] if name in wanted else None for name in names)

    differentiable.defvjp(forward, backward, symbolic_zeros=True)
    return differentiable(*varying_like(arrays, arrays))


@partial(
    jax.tree_util.register_dataclass,
    data_fields=["arrays"],
    meta_fields=["call", "types", "wanted"],
)
@dataclass
class _Residuals:
    arrays: Arrays
    call: Call
    types: tuple[tuple[str, tuple[tuple[int, ...], DTypeLike]], ...]
    wanted: tuple[str, ...]


def _batchable(call: Call, arrays: Sequence[jax.Array]) -> Outputs:
    @jax.custom_batching.custom_vmap
    def kernels(*arrays: jax.Array) -> Outputs:
        return run_in_callback(call, arrays)

    @kernels.def_vmap
    def batched(
        size: int, is_batched: list[bool], *arrays: jax.Array
    ) -> tuple[Outputs, list[bool]]:
        outputs = run_batched(_JAX, call, arrays, is_batched, size)
        return outputs, [True] * len(outputs)

    once_differentiable = jax.custom_jvp(kernels)
    once_differentiable.defjvp(_refuse_derivative)
    return once_differentiable(*arrays)


def _refuse_derivative(*_: object) -> NoReturn:
    raise TypeError(
        "numba_softmax.jax has first derivatives in reverse mode only; "
        "use jax.nn's function where you differentiate twice"
    )


class _Jax:
    """The `Backend` of the rules in `_autodiff`."""

    xp = jnp
    run = staticmethod(_batchable)

    def astype(self, array: jax.Array, dtype: DTypeLike) -> jax.Array:
        return array.astype(dtype)

    def arange(self, count: int, like: jax.Array) -> jax.Array:
        return jnp.arange(count)

    def constant(self, array: jax.Array) -> jax.Array:
        return jax.lax.stop_gradient(array)

    def acc_dtype(self, *dtypes: DTypeLike) -> DTypeLike:
        name = accumulator_type(jnp.dtype(each).name for each in dtypes)
        return jax.dtypes.canonicalize_dtype(name)


_JAX = _Jax()
