"""A call on a batch of operands, for `vmap`: the batch becomes one more axis of rows."""

from collections.abc import Sequence
from math import prod

from .._operations.sums import LOSS_SCALE
from .._options.table import option
from .._problem.shapes import reduced_axes
from .._support.dtypes import FLOATS, Array, name_of
from .calls import Backend, Call, mean_of

# The shapes, in the table of options, of arrays that lie along the reduced axis and serve all rows.
_ALONG_ROWS = ("classes", "offsets")


def run_batched(
    backend: Backend, call: Call, arrays: Sequence[Array], is_batched: Sequence[bool], size: int
) -> list[Array]:
    """Run a call for each of `size` members of a batch, in one launch where that is possible.

    `is_batched` says which arrays have the batch as their first axis. All the outputs have it.
    """
    xp = backend.xp
    names = ("input",) * call.input_count(arrays) + call.array_names
    operands = list(zip(names, arrays, is_batched, strict=True))
    shapes = {name: option(name).shape for name in call.array_names} | {"input": "like x"}
    if size and any(shapes[name] in _ALONG_ROWS and batched for name, _, batched in operands):
        # All the rows of a launch share one such array, so each member needs a call of its own.
        members = [
            backend.run(call, [array[i] if batched else array for _, array, batched in operands])
            for i in range(size)
        ]
        return [xp.stack(outputs) for outputs in zip(*members, strict=True)]

    x_shape = arrays[0].shape[is_batched[0] :]
    rank = len(x_shape)
    reduced = reduced_axes(call.axis, rank)
    with_batch = []
    for name, array, batched in operands:
        if shapes[name] == "rows" and array.ndim == batched and name != "targets":
            # One number serves all of a member's rows.
            rows = [n for axis, n in enumerate(x_shape) if axis not in reduced]
            array = xp.broadcast_to(array.reshape((-1, *[1] * len(rows))), (size, *rows))
        elif shapes[name] in ("like x", "rows"):
            array = array if batched else xp.broadcast_to(array, (size, *array.shape))
        elif shapes[name] in _ALONG_ROWS and batched:  # The batch is empty.
            array = _stand_in(backend, name, array, prod(x_shape[axis] for axis in reduced))
        elif array.ndim - batched > rank:  # It would be matched with the batch axis.
            raise ValueError(f"{name} has {array.ndim - batched} axes, but x has only {rank}")
        elif batched:  # An option broadcasts from the last axis on.
            array = array.reshape((size, *[1] * (rank + 1 - array.ndim), *array.shape[1:]))
        with_batch.append(array)
    call = call._replace(axis=tuple(1 + axis for axis in reduced))
    if call.reduction == "none":
        return list(backend.run(call, with_batch))
    return loss_from_rows(backend, call, with_batch, batch_axes=1)


def _stand_in(backend: Backend, name: str, empty_batch: Array, length: int) -> Array:
    """Return valid offsets, weights or an order for rows of this length.

    An empty batch has no member to take them from, but the call still checks their shape.
    """
    shape = empty_batch.shape[1:]
    values = backend.arange(prod(shape), empty_batch)
    if name == "offsets":  # The first segment has all the elements.
        values = (values > 0) * length
    return backend.astype(values.reshape(shape), empty_batch.dtype)


def loss_from_rows(
    backend: Backend, call: Call, arrays: Sequence[Array], batch_axes: int
) -> list[Array]:
    """Return a summed or averaged loss, with the rows' losses added up by PyTorch or JAX.

    The first `batch_axes` axes are not summed over. Because the sum is the library's own, an outer
    transform can differentiate it and shard it.
    """
    x_dtype = arrays[0].dtype
    acc_dtype = backend.acc_dtype(x_dtype, x_dtype if call.dtype is None else call.dtype)
    dtype = call.dtype
    if dtype is None:
        dtype = x_dtype if name_of(x_dtype) in FLOATS else acc_dtype
    of_rows = call._replace(
        dtype=acc_dtype,
        row_outputs=(*call.row_outputs, "target_weight"),
        reduction="none",
    )
    losses, *row_outputs, weights = backend.run(of_rows, arrays)[: len(of_rows.output_names)]
    # A member may be a single row. PyTorch's `sum(())` would add up the batch, so add an axis.
    axes = tuple(range(batch_axes, losses.ndim + 1))
    loss = losses[..., None].sum(axes)
    divisor = weights[..., None].sum(axes)
    if call.reduction == "mean":
        # The sum can overflow although the mean does not. A scaled sum is then used instead.
        scaled = mean_of(backend, (losses[..., None] * LOSS_SCALE).sum(axes), divisor * LOSS_SCALE)
        loss = backend.xp.where(backend.xp.isfinite(loss), mean_of(backend, loss, divisor), scaled)
    return [backend.astype(loss, dtype), *row_outputs, divisor][: len(call.output_names)]
