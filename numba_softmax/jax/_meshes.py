"""Calls on arrays that are sharded over a mesh. Each device works on its own rows.

| The mesh's axes are | Who cuts the arrays up |
|---|---|
| manual, inside `jax.shard_map` | the user. `varying_like` keeps track of the axes. |
| automatic: the sharding is known only to XLA | XLA, by the rule in `_partitioned.py` |
| explicit: an array's type has its sharding | XLA too. `specs_like` gives the results' types. |
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
from jax.sharding import PartitionSpec

from .._autodiff.calls import Call
from .._options.table import matched_axes
from .._problem.shapes import reduced_axes
from ._buffers import output_types

Arrays = Sequence[jax.Array]
# For each array, and each of its axes: the input's axis that it corresponds to, or None.
RowAxes = list[list[int | None]]


def may_be_partitioned() -> bool:
    return jax.device_count() > 1 and not jax.sharding.get_abstract_mesh().manual_axes


def row_axes(call: Call, arrays: Arrays) -> tuple[RowAxes, RowAxes]:
    """Return which of the input's axes each axis of the operands and the outputs corresponds to.

    Corresponding axes can be sharded alike. An axis that is reduced or broadcast cannot be sharded,
    and gets None.
    """
    shape = arrays[0].shape
    reduced = reduced_axes(call.axis, len(shape))
    kept = [axis for axis in range(len(shape)) if axis not in reduced]

    def following(own_shape: Sequence[int], axes: Sequence[int]) -> list[int | None]:
        pairs = zip(own_shape, axes[len(axes) - len(own_shape) :], strict=True)
        return [axis if axis in kept and size == shape[axis] else None for size, axis in pairs]

    outputs = output_types(call, arrays)  # This checks the operands' shapes too.
    names = ("x",) * call.input_count(arrays) + call.array_names
    of_operands = [
        following(array.shape, matched_axes(name, len(shape), reduced))
        for name, array in zip(names, arrays, strict=True)
    ]
    every_axis = range(len(shape))
    return of_operands, [
        following(y.shape, every_axis if y.ndim == len(shape) else kept) for y in outputs
    ]


def specs_like(
    specs: Sequence[PartitionSpec], their_axes: RowAxes, wanted_axes: RowAxes
) -> list[PartitionSpec]:
    """Return partition specs for arrays with `wanted_axes`, sharded like the given arrays.

    The given arrays have `specs` and `their_axes`. If they shard an axis in different ways, the
    first that shards it decides.
    """
    mesh_axes: dict[int | None, Any] = {}
    for spec, axes in zip(specs, their_axes, strict=True):
        for axis, names in zip(axes, spec, strict=False):
            if names and axis is not None and names not in mesh_axes.values():
                mesh_axes.setdefault(axis, names)
    return [PartitionSpec(*map(mesh_axes.get, axes)) for axes in wanted_axes]


def with_automatic_axes(function: Callable[..., Arrays], like: Arrays) -> Callable[..., Any]:
    """Make `function` leave explicit sharding to XLA, and return arrays sharded as `like` are."""
    shardings = [jax.typeof(array).sharding for array in jax.tree.leaves(like)]
    mesh = next((each.mesh for each in shardings if each.mesh.explicit_axes), None)
    if mesh is None:
        return function
    specs = jax.tree.map(lambda array: jax.typeof(array).sharding.spec, like)

    def on_the_mesh(*arguments: Any) -> Any:
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(function, out_sharding=specs)(*arguments)

    return on_the_mesh


def varying_like(arrays: Sequence[jax.Array], operands: Sequence[jax.Array]) -> list[jax.Array]:
    """Mark the arrays as varying over every manual axis that any of the operands varies over.

    JAX adds up a gradient over the devices where an operand was marked as varying.
    """
    axes = frozenset[Hashable]().union(*map(_varying_axes, operands))
    return [_varying_over(array, tuple(axes - _varying_axes(array))) for array in arrays]


def _varying_axes(array: jax.Array) -> frozenset[Hashable]:
    kind = jax.typeof(array)
    return kind.manual_axis_type.varying if jax.__version_info__ >= (0, 10) else kind.vma


def _varying_over(array: jax.Array, axes: tuple[Hashable, ...]) -> jax.Array:
    if not axes:
        return array
    if not hasattr(jax.lax, "pcast"):  # JAX 0.8.0 and 0.8.1
        return jax.lax.pvary(array, axes)
    return jax.lax.pcast(array, axes, to="varying")
