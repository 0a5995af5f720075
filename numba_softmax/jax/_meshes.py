"""Keeping track of the mesh axes that arrays vary over, inside `jax.shard_map`.

JAX adds up a gradient over the devices where an operand was marked as varying, and its own
operations mark theirs. A callback does not, and its results claim to be the same on every device.
"""

from collections.abc import Hashable, Sequence

import jax


def varying_like(arrays: Sequence[jax.Array], operands: Sequence[jax.Array]) -> list[jax.Array]:
    """Mark the arrays as varying over every mesh axis that any of the operands varies over."""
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
