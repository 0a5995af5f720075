"""Losses on DTensors. Each rank works on its local shard, and the logits are never gathered.

Along each dimension of the mesh, the logits are replicated, sharded by tokens, or sharded by
classes. Sharded classes are handled by `_ranks.py`, with that dimension's process group. Sharded
tokens need no exchange between ranks, except to add up a loss.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from numpy.exceptions import AxisError
from torch import Tensor
from torch.distributed import ProcessGroup

from .._autodiff.calls import mean_of
from .._operations.sums import LOSS_SCALE
from .._options.table import Options, matched_axes, option
from .._support.integers import ceil_div
from ._autograd import TORCH
from ._caller import (
    Dim,
    Ranks,
    TensorCaller,
    check_broadcast,
    check_plain_tensor,
    check_tensor,
    is_dtensor,
)
from ._direct import acc_dtype
from ._linear_caller import (
    LINEAR_NAMES,
    X_NAMES,
    Y_NAMES,
    LayerArguments,
    LayerCaller,
    check_layer_shapes,
)

Axes = list[int | None]  # For each dimension of a mesh, the tensor's axis that it shards, if any.


def logits_caller(
    x: Tensor, dim: Dim, dtype: torch.dtype | None, name: str, ranks: Ranks
) -> TensorCaller:
    """Return the caller for logits that are either a plain tensor or a DTensor."""
    if type(x) is Tensor or not is_dtensor(x):
        return TensorCaller(x, dim, dtype, name, ranks)
    local = TensorCaller(x.to_local(), dim, dtype, name)
    local.check_one_axis()
    if not -x.ndim <= local.axis < x.ndim:
        raise AxisError(local.axis, x.ndim)
    axis = _constant_axis(local.axis, x.ndim)
    return _ShardsCaller(local, x.device_mesh, _sharded_axes(name, x), x.shape, axis, ranks)


def layer_caller(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype | None,
    group: ProcessGroup | None,
    first_class: int | None,
) -> TensorCaller:
    """Return the caller for an output layer, whose input is a plain tensor or a DTensor."""
    if not is_dtensor(input):
        return LayerCaller(_whole((input, weight, bias), LINEAR_NAMES), dtype, (group, first_class))

    check_tensor("linear_weight", weight)
    if bias is not None:
        check_tensor("linear_bias", bias)
    check_layer_shapes((input, weight, bias), LINEAR_NAMES)
    mesh, last, shape = input.device_mesh, input.ndim - 1, (*input.shape[:-1], weight.shape[0])
    tokens = _sharded_axes("input", input)
    weight = _on_mesh("linear_weight", weight, mesh)
    classes = _sharded_axes("linear_weight", weight)
    if last in tokens or 1 in classes:
        name = "input" if last in tokens else "linear_weight"
        raise ValueError(f"{name} is sharded along its hidden axis; redistribute it")
    # If one dimension of the mesh shards both the tokens and the classes, the weight is gathered
    # along it, as in data parallelism.
    classes = [None if token is not None else c for token, c in zip(tokens, classes, strict=True)]
    weight = _local(weight, classes, tokens)
    bias = None if bias is None else _local(_on_mesh("linear_bias", bias, mesh), classes, tokens)
    local = LayerCaller((input.to_local(), weight, bias), dtype)
    axes = [token if c is None else last for token, c in zip(tokens, classes, strict=True)]
    return _ShardsCaller(local, mesh, axes, shape, last, (group, first_class))


def two_layer_caller(
    x: LayerArguments, y: LayerArguments, dtype: torch.dtype | None
) -> TensorCaller:
    return LayerCaller(_whole(x, X_NAMES), dtype, y=_whole(y, Y_NAMES))


def _whole(layer: LayerArguments, names: Sequence[str]) -> LayerArguments:
    """Gather the DTensors among the parameters of a layer whose input is a plain tensor.

    FSDP's parameters have been gathered by `_fsdp.py`. For any other, nothing says whether the
    ranks hold the same tokens, and so whether their gradients are to be summed or averaged.
    """
    input, weight, bias = layer
    check_plain_tensor(names[0], input)

    def gathered(name: str, parameter: Any) -> Any:
        if not is_dtensor(parameter):
            return parameter
        if parameter.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"{name} is a DTensor that requires a gradient, but it is not a parameter of "
                f"FSDP2's and {names[0]} is a plain tensor, so how to reduce its gradient over the "
                "ranks is unknown. Under FSDP2, pass the module's parameter itself, and not a cast "
                f"or a slice of it. Otherwise pass {name}.full_tensor(grad_placements=...), with "
                'Partial("avg") where the ranks have different tokens and Replicate() elsewhere'
            )
        return parameter.full_tensor().to(input.dtype)

    return input, gathered(names[1], weight), gathered(names[2], bias)


class _ShardsCaller(TensorCaller):
    """Hands each operand's local shard to the caller `local`, and makes its results DTensors."""

    def __init__(
        self,
        local: TensorCaller,
        mesh: Any,
        axes: Axes,
        shape: Sequence[int],
        class_axis: int,
        ranks: Ranks,
    ) -> None:
        """`axes` and `shape` are those of the whole logits."""
        if ranks[0] is not None or ranks[1] is not None:
            raise ValueError(
                "a DTensor says where its classes are, so leave out group and first_class"
            )
        if axes.count(class_axis) > 1:
            raise ValueError("the classes are sharded over several dimensions of the mesh; use one")
        super().__init__(local.x, class_axis, local.dtype)
        self.local, self.mesh, self.axes, self.shape = local, mesh, axes, tuple(shape)
        self.token_axes = [None if axis == class_axis else axis for axis in axes]
        if class_axis in axes:
            k, classes = axes.index(class_axis), shape[class_axis]
            first_class = mesh.get_local_rank(k) * ceil_div(classes, mesh.size(k))
            local.ranks = mesh.get_group(k), min(first_class, classes)

    def run(
        self,
        operation: str,
        options: Options,
        keepdims: bool = False,
        row_outputs: tuple[str, ...] = (),
        reduction: str = "none",
    ) -> Sequence[Tensor]:
        from torch.distributed.tensor import DTensor

        shards = {name: self._shard_of(name, value) for name, value in options.items()}
        if reduction != "none":
            return [self._total(operation, options, shards, reduction)]
        results = self.local.run(operation, shards, row_outputs=row_outputs)
        kept = matched_axes("targets", len(self.shape), (self.axis,))
        placements = _placements([kept.index(a) if a in kept else None for a in self.axes])
        whole = torch.empty([self.shape[axis] for axis in kept], device="meta")
        return [
            DTensor.from_local(
                each, self.mesh, placements, shape=whole.shape, stride=whole.stride()
            )
            for each in results[: 1 + len(row_outputs)]
        ]

    def _total(self, operation: str, options: Options, shards: Options, reduction: str) -> Tensor:
        from torch.distributed.tensor import DTensor

        default = self.x.dtype if self.x.is_floating_point() else torch.float64
        dtype = self.local.call(operation, {})[0].dtype or default
        self.local.dtype = acc_dtype(dtype, self.x.dtype)  # The loss is rounded once, at the end.
        # An output layer is always asked for the sum. With a loss for each token, it could not
        # compute its gradients in the forward pass.
        is_summed = reduction == "sum" or type(self.local) is not TensorCaller
        losses = self.local.run(operation, shards, reduction="sum" if is_summed else "none")[0]
        total, scaled = losses.sum(), (losses * LOSS_SCALE).sum()
        sums = torch.stack([total, scaled, self._divisor(options, shards).to(total)])
        replicated = [None] * self.mesh.ndim
        parts = DTensor.from_local(sums, self.mesh, _placements(replicated, self.token_axes))
        loss, scaled, divisor = parts.full_tensor()
        if reduction == "mean":  # The plain sum may overflow where the mean does not.
            of_scaled = mean_of(TORCH, scaled, divisor * LOSS_SCALE)
            loss = torch.where(loss.isfinite(), mean_of(TORCH, loss, divisor), of_scaled)
        return DTensor.from_local(loss.to(dtype), self.mesh, _placements(replicated))

    def _divisor(self, options: Options, shards: Options) -> Tensor:
        """Return what this rank's tokens add to the divisor of a mean."""
        if "targets" not in shards:
            sizes = enumerate(shards["probabilities"].shape)
            count = math.prod([size for axis, size in sizes if axis != self.axis])
            return torch.full((), count, device=self.x.device)
        targets = shards["targets"].long()
        is_counted = targets != int(options["ignore_index"])
        if (weight := options.get("weight")) is None:
            return is_counted.sum()
        weight = weight.full_tensor() if is_dtensor(weight) else weight
        return (weight.double()[targets.clamp(0, len(weight) - 1)] * is_counted).sum()

    def _shard_of(self, name: str, value: Any) -> Any:
        """Return this rank's part of an option. A plain tensor counts as replicated."""
        if not isinstance(value, Tensor):
            return value
        own_axes = matched_axes(name, len(self.shape), (self.axis,))
        whole = tuple(self.shape[axis] for axis in own_axes)
        if option(name).shape in ("per row", "per element", "number"):
            check_broadcast(name, value, whole)
        elif value.shape != whole:
            raise ValueError(
                f"{name} has shape {tuple(value.shape)}, but the whole logits have shape "
                f"{self.shape}, so it must have shape {whole}"
            )
        pairs = enumerate(zip(value.shape, own_axes[len(own_axes) - value.ndim :], strict=True))
        places = {axis: k for k, (size, axis) in pairs if size == self.shape[axis]}
        axes = [None if axis is None else places.get(axis) for axis in self.axes]
        return _local(_on_mesh(name, value, self.mesh), axes, self.token_axes)


def _sharded_axes(name: str, tensor: Any) -> Axes:
    from torch.distributed.tensor import Replicate, Shard

    for placement in tensor.placements:
        if type(placement) is not Replicate and type(placement) is not Shard:
            raise ValueError(
                f"{name} has the placement {placement!r}; redistribute it to Replicate or Shard"
            )
    return [
        _constant_axis(each.dim, tensor.ndim) if each.is_shard() else None
        for each in tensor.placements
    ]


def _constant_axis(axis: int, rank: int) -> int:
    """Return `axis % rank` as a plain integer.

    `torch.compile` makes an integer symbolic if it changes between calls, and `in` never finds a
    symbol in a list. Comparing it with each possible value gives a constant again.
    """
    return [each for each in range(rank) if each == axis % rank].pop()


def _placements(axes: Sequence[int | None], token_axes: Axes | None = None) -> list[Any]:
    """Return the placements of a tensor whose `axes` are sharded.

    Pass `token_axes` if the tensor is a sum over the tokens, as a weight's gradient is. It is then
    `Partial` along the dimensions that shard the tokens.
    """
    from torch.distributed.tensor import Partial, Replicate, Shard

    pairs = zip(axes, token_axes or [None] * len(axes), strict=True)
    return [
        Shard(axis) if axis is not None else Replicate() if token_axis is None else Partial()
        for axis, token_axis in pairs
    ]


def _on_mesh(name: str, tensor: Any, mesh: Any) -> Any:
    from torch.distributed.tensor import DTensor

    if not is_dtensor(tensor):
        return DTensor.from_local(tensor, mesh, _placements([None] * mesh.ndim))
    if tensor.device_mesh != mesh:
        raise ValueError(f"{name} is on another device mesh than the input")
    return tensor


def _local(tensor: Any, axes: Axes, token_axes: Axes) -> Tensor:
    """Shard a DTensor's `axes`, and return this rank's shard.

    Its gradient will be summed over the ranks that hold different tokens.
    """
    sharded = tensor.redistribute(placements=_placements(axes))
    return sharded.to_local(grad_placements=_placements(axes, token_axes))
