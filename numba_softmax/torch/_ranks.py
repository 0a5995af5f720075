"""A loss whose classes are split over the ranks of a process group.

Each rank's range of classes is a shard, in the sense of `_runtime/sharded.py`. A rank reduces its
own classes to a state for each row, and every rank gathers all the states. The rank that holds a
row's target then computes that row's outputs, while the others give zeros. A sum over the ranks
hands the outputs to all of them. The backward pass needs no exchange.

Within a `Call`, targets count from the rank's own first class. So a target that another rank holds
is simply out of range, and the backward kernels never match it.
"""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ProcessGroup

from .._autodiff.calls import Call
from .._operations.modes import Mode
from .._options.table import Options, check_type
from .._problem.shapes import LIKE_THE_RESULT, reduced_axes
from .._runtime import dispatch, sharded
from .._support.dtypes import name_of
from ._direct import acc_dtype, result_dtype, total_of_rows


def in_own_classes(
    options: Options, group: ProcessGroup | None, first_class: int | None, classes: int
) -> Options:
    """Return the options for this rank, which holds `classes` of the classes.

    The targets are shifted to count from its first class, and `weight` is cut to its range. The
    added options `first_class` and `all_weights` are for `RankShards`.
    """
    if group is None:
        raise ValueError(f"first_class is {first_class}, which needs a group, but group is None")
    if not isinstance(group, ProcessGroup):
        raise TypeError(f"group must be a torch.distributed process group; got {group!r}")
    if first_class is None:
        first_class = dist.get_rank(group) * classes
    elif isinstance(first_class, bool) or not hasattr(first_class, "__index__"):
        raise TypeError(f"first_class must be an integer; got {first_class!r}")
    first_class = int(first_class)

    own = options | {"first_class": float(first_class)}
    if "targets" in options:
        check_type("targets", name_of(options["targets"].dtype))
        own["targets"] = options["targets"].long() - first_class
        own["ignore_index"] = options["ignore_index"] - first_class
    if isinstance(weight := options.get("weight"), Tensor) and weight.numel() > classes:
        # These are the weights of all the classes, but whether there are enough is known only after
        # the ranks' exchange. If there are too few, pad them for now: an error on this rank alone
        # would leave the others waiting.
        own_weight = weight[first_class : first_class + classes]
        if weight.ndim == 1 and len(own_weight) < classes:
            own_weight = torch.nn.functional.pad(own_weight, (0, classes - len(own_weight)))
        own["weight"] = own_weight
        own["all_weights"] = float(weight.numel())
    return own


def name_of_group(group: ProcessGroup | None) -> str:
    """Return a process group's name, which an operator can take in place of the group."""
    return "" if group is None else str(group.group_name)


def group_named(name: str) -> ProcessGroup:
    return dist.distributed_c10d._resolve_process_group(name)


def run_over_ranks(call: Call, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Return the outputs of a call with a group. Every rank must make it."""
    dtype = result_dtype(call, tensors)
    row_outputs = call.row_outputs + ("target_weight",) * (call.reduction == "mean")
    shards = RankShards(call._replace(row_outputs=row_outputs), tensors)
    rows = sharded.run(shards)
    if not call.keepdims:
        rows = rows.squeeze(1 + shards.axis)
    outputs = dict(zip(("result", *row_outputs), rows, strict=True))
    if call.reduction != "none":
        outputs["result"], outputs["divisor"] = total_of_rows(call.reduction, outputs, dtype)

    # An operator's outputs may not share memory, so each is a copy.
    return [
        outputs[name].to(dtype if name in ("result", *LIKE_THE_RESULT) else rows.dtype, copy=True)
        for name in call.output_names
    ]


class RankShards:
    """The ranks' classes as `sharded.Shards`. The result stacks the outputs on a new first axis."""

    def __init__(self, call: Call, tensors: Sequence[Tensor]) -> None:
        self.call = call
        self.group = group_named(call.group)
        self.x, *arrays = tensors
        self.options: Options = dict(call.scalars)
        self.options.update(zip(call.array_names, arrays, strict=True))
        self.first_class = int(self.options["first_class"])
        self.axes = reduced_axes(call.axis, self.x.ndim)
        (self.axis,) = self.axes
        self.classes = self.x.shape[self.axis]
        self.acc_dtype = name_of(acc_dtype(self.x.dtype, result_dtype(call, tensors)))

    def map_partial(self) -> Tensor:
        """Gather every rank's states. The same message says which classes each rank holds."""
        states = sharded.partial(self._compute, [self.x], self.options, self.acc_dtype, torch.stack)
        message = states.new_empty(2 + states.numel(), dtype=torch.float64)
        message[0].fill_(self.first_class)
        message[1].fill_(self.first_class + self.classes)
        message[2:] = states.flatten()
        messages = message.new_empty(self.group.size(), len(message))
        dist.all_gather(list(messages), message, self.group)
        self.ranges = messages[:, :2]
        return torch.cat([each[2:].view(states.shape) for each in messages], 1 + self.axis)

    def map_merge(self, states: Tensor) -> Tensor:
        return sharded.merge(self._compute, states, self.options, torch.stack)

    def map_apply(self, states: Tensor) -> Tensor:
        all_classes = self.ranges[:, 1].max()
        is_wrong = self._ranges_are_wrong()
        options = dict(self.options)
        if "all_weights" in options:
            is_wrong = is_wrong | self._weights_are_wrong(all_classes)
        if (targets := options.get("targets")) is not None:
            is_wrong = is_wrong | self._targets_are_wrong(targets, all_classes)
            is_own = (targets >= 0) & (targets < self.classes)
            options["targets"] = targets.where(is_own, int(options["ignore_index"]))

        rows = torch.stack(sharded.apply(self._compute, [self.x], options, states))
        if targets is not None:  # With probabilities, every rank has all the outputs already.
            dist.all_reduce(rows, group=self.group)
        return rows.masked_fill_(is_wrong, torch.nan)

    def _ranges_are_wrong(self) -> Tensor:
        """Whether the ranks' ranges of classes overlap or leave a gap.

        On the CPU, that raises an error. On a GPU, raising would have to wait, so the result is
        used to make the outputs NaN. The two checks below work in the same way.
        """
        # Sorted by first + end, an empty range comes before the one that starts where it does.
        firsts, ends = self.ranges[self.ranges.sum(1).argsort()].unbind(1)
        is_wrong = (firsts[0] != 0) | (firsts[1:] != ends[:-1]).any()
        if not is_wrong.is_cuda and is_wrong:
            ranges = [range(*bounds) for bounds in self.ranges.long().tolist()]
            raise ValueError(
                f"the ranks hold the classes {ranges}, which do not follow each other from 0; "
                "give each rank its first_class"
            )
        return is_wrong

    def _weights_are_wrong(self, all_classes: Tensor) -> Tensor:
        count = int(self.options["all_weights"])
        if not all_classes.is_cuda and all_classes != count:
            raise ValueError(
                f"weight has {count} values, but this rank has {self.classes} classes, "
                f"and all of them have {int(all_classes)}"
            )
        return all_classes != count

    def _targets_are_wrong(self, targets: Tensor, all_classes: Tensor) -> Tensor:
        given = targets + self.first_class
        is_counted = targets != int(self.options["ignore_index"])
        is_wrong = ((given < 0) | (given >= all_classes.long())) & is_counted
        if not is_wrong.is_cuda and is_wrong.any():
            name = "indices" if self.call.name == "log_prob" else "target"
            raise ValueError(
                f"{name} holds {int(given[is_wrong][0])}, which is neither one of "
                f"the {int(all_classes)} classes nor ignore_index"
            )
        return is_wrong.unsqueeze(self.axis)

    def _compute(
        self, mode: Mode, inputs: Sequence[Tensor], options: Options, dtype: str | None
    ) -> Sequence[Tensor]:
        return dispatch.call(
            self.call.name,
            (*inputs, None),
            self.axis,
            options,
            dtype=dtype or self.acc_dtype,
            device=None if self.x.is_cuda else "cpu",
            keepdims=True,
            row_outputs=self.call.row_outputs,
            mode=mode,
        )
