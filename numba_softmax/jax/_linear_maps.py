"""A JAX primitive for a linear function whose transpose we supply ourselves.

JAX gets a gradient by transposing the code that computes tangents. We want the backward kernels to
give the gradient instead. `custom_vjp` would allow that, but it rules out forward mode. A primitive
with its own transpose allows both.

The function is linear in its *vectors*, which are tangents or upstream gradients. It also takes
*residuals*, which are the arrays that the forward pass has saved.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ._meshes import with_automatic_axes

Arrays = list[jax.Array]
Function = Callable[[Any, Sequence[Any]], Arrays]  # It takes the residuals and the vectors.

LINEAR_MAP = Primitive("numba_softmax_linear")
LINEAR_MAP.multiple_results = True


class LinearMap(NamedTuple):
    quick: Function  # Computes the values.
    differentiable: Function  # Gives the same values, in code that has derivatives.
    transpose: "LinearMap | None" = None  # By default, JAX transposes `differentiable`.

    def apply(self, residuals: Any, vectors: Sequence[Any], like: Arrays) -> Arrays:
        """Return the map's results, which have the types of `like`."""
        operands, tree = jax.tree.flatten((residuals, list(vectors), like))
        return LINEAR_MAP.bind(*operands, linear_map=self, tree=tree)

    def batched(self, residual_axes: Any) -> "LinearMap":
        quick, differentiable = (jax.vmap(each, (residual_axes, 0)) for each in self[:2])
        transpose = self.transpose and self.transpose.batched(residual_axes)
        return LinearMap(quick, differentiable, transpose)


def _values(*operands: jax.Array, linear_map: LinearMap, tree: Any) -> Arrays:
    residuals, vectors, like = tree.unflatten(operands)
    return with_automatic_axes(linear_map.quick, like)(residuals, vectors)


def _with_tangents(
    operands: Sequence[Any], tangents: Sequence[Any], *, linear_map: LinearMap, tree: Any
) -> tuple[Arrays, Arrays]:
    """The forward-mode rule. It differentiates only the operands that have a tangent.

    Some of the others, such as integer targets, have no derivative.
    """
    moving = {k: each for k, each in enumerate(tangents) if type(each) is not ad.Zero}

    def of_moving(values: dict[int, jax.Array]) -> Arrays:
        all_values = [values.get(k, operand) for k, operand in enumerate(operands)]
        residuals, vectors, like = tree.unflatten(all_values)
        return with_automatic_axes(linear_map.differentiable, like)(residuals, vectors)

    return jax.jvp(of_moving, ({k: operands[k] for k in moving},), (moving,))


def _transposed(cotangents: Sequence[Any], *operands: Any, linear_map: LinearMap, tree: Any) -> Any:
    """The transpose rule. A cotangent that is all zeros is passed on as None."""
    if all(type(each) is ad.Zero for each in cotangents):
        return [None] * len(operands)
    are_unknown = [ad.is_undefined_primal(each) for each in operands]
    residuals, vectors, like = tree.unflatten(
        ad.instantiate_zeros(ad.Zero(each.aval)) if is_unknown else each
        for each, is_unknown in zip(operands, are_unknown, strict=True)
    )
    if linear_map.transpose:
        given = [None if type(each) is ad.Zero else each for each in cotangents]
        of_vectors = linear_map.transpose.apply(residuals, given, vectors)
    else:
        function = with_automatic_axes(linear_map.differentiable, like)
        pull = jax.vjp(partial(function, residuals), vectors)[1]
        (of_vectors,) = pull([ad.instantiate_zeros(each) for each in cotangents])
    results = jax.tree.leaves((residuals, of_vectors, like))  # In the order of the operands.
    return [
        each if is_unknown else None for each, is_unknown in zip(results, are_unknown, strict=True)
    ]


def _batched(
    operands: Sequence[Any], axes: Sequence[int | None], *, linear_map: LinearMap, tree: Any
) -> tuple[Arrays, list[int]]:
    """The `vmap` rule. The residuals keep their batch axes, and all else gets the batch first."""
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    count = len(jax.tree.leaves(tree.unflatten(operands)[0]))
    batch_first = [batching.bdim_at_front(x, axis, size) for x, axis in pairs[count:]]
    residuals, vectors, like = tree.unflatten([*operands[:count], *batch_first])
    results = linear_map.batched(tree.unflatten(axes)[0]).apply(residuals, vectors, like)
    return results, [0] * len(results)


LINEAR_MAP.def_impl(_values)
LINEAR_MAP.def_abstract_eval(lambda *types, linear_map, tree: tree.unflatten(types)[2])
mlir.register_lowering(LINEAR_MAP, mlir.lower_fun(_values))
ad.primitive_jvps[LINEAR_MAP] = _with_tangents
ad.primitive_transposes[LINEAR_MAP] = _transposed
batching.primitive_batchers[LINEAR_MAP] = _batched
