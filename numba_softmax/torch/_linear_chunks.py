"""The operator that takes tokens through the output layer and its loss, a chunk at a time.

For each chunk, a matrix product gives the logits, and a kernel their results. If gradients are
wanted, a second kernel overwrites the logits with their gradient, and two more products pass that
on to the input and the weight.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._autodiff.calls import Call
from .._autodiff.kernel_gradients import backward_call, backward_operands
from .._autodiff.saved import with_outputs_to_save
from .._plan import table
from .._support.integers import ceil_div
from ._direct import acc_dtype, run_checked, total_of_rows
from ._operator import CALL_SCHEMA, arguments_of, call_of, with_checked_scalars
from ._ranks import group_named, run_over_ranks

_SCHEMA = (
    "(Tensor input, Tensor weight, Tensor? bias, Tensor[] options, Tensor[] upstreams, "
    f"bool[] wanted, {CALL_SCHEMA}) -> Tensor[]"
)


def run_in_chunks(
    call: Call, tensors: Sequence[Tensor], upstreams: Sequence[Tensor], wanted: Sequence[bool]
) -> tuple[list[Tensor], Tensor, list[Tensor]]:
    """Return the results, a mean's divisor (or else 1), and the gradients that are `wanted`.

    Args:
        tensors: The input as `(tokens, hidden)`, the weight, the bias or None, and the options.
        upstreams: For each result, the gradient in each token's value, or one for them all.
        wanted: For the input, the weight and the bias. The last two get the accumulator type.
    """
    input, weight, bias, *options = tensors
    outputs = _operator(
        input, weight, bias, options, list(upstreams), list(wanted), *arguments_of(call)
    )
    results = len(call.upstream_names)
    return outputs[:results], outputs[results], outputs[results + 1 :]


@torch.library.custom_op("numba_softmax::linear", mutates_args=(), schema=_SCHEMA)
def _operator(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    options: list[Tensor],
    upstreams: list[Tensor],
    wanted: list[bool],
    *arguments: Any,
) -> list[Tensor]:
    call = with_checked_scalars(call_of(*arguments))
    # Each token's results, then its weight if there is a mean to take.
    row_outputs = call.row_outputs + ("target_weight",) * (call.reduction == "mean")
    work_dtype = acc_dtype(input.dtype, call.dtype)
    of_rows = call._replace(
        dtype=work_dtype, keepdims=True, row_outputs=row_outputs, reduction="none"
    )
    forward = with_outputs_to_save(of_rows) if any(wanted) else of_rows
    rows = input.new_empty((1 + len(row_outputs), len(input)), dtype=work_dtype)
    gradients = _new_gradients(input, weight, wanted)

    chunk_tokens = _chunk_tokens(len(input))
    buffer = input.new_empty(min(chunk_tokens, len(input)), len(weight))
    per_token = {
        name: each[:, None] if each.ndim else each
        for name, each in zip(call.upstream_names, upstreams, strict=False)
    }
    for first in range(0, len(input), chunk_tokens):
        tokens = slice(first, first + chunk_tokens)
        logits = buffer[: len(input[tokens])]
        if bias is None:
            torch.mm(input[tokens], weight.T, out=logits)
        else:
            torch.addmm(bias, input[tokens], weight.T, out=logits)

        arrays = _of_chunk(dict(zip(call.array_names, options, strict=True)) | per_token, tokens)
        operands = [logits, *(arrays[name] for name in call.array_names)]
        outputs = (run_over_ranks if call.group else run_checked)(forward, operands)
        rows[:, tokens] = torch.stack(outputs[: len(rows)]).squeeze(2)
        if any(wanted):
            arrays |= dict(zip(forward.output_names, outputs, strict=True)) | {"x": logits}
            backward = backward_call(forward, "x", logits.dtype, (), call.upstream_names)
            operands = [arrays[name] for name in backward_operands(forward, backward)]
            run_checked(backward, operands, out=logits)
            _pass_on(logits, input[tokens], weight, tokens, gradients)

    if call.group and "input" in gradients:
        dist.all_reduce(gradients["input"], group=group_named(call.group))
    if call.reduction == "none":
        results = [row.to(call.dtype, copy=True) for row in rows]
    else:
        results = total_of_rows(call.reduction, rows[0], rows[-1], call.dtype)
    divisor = [] if call.reduction == "mean" else [rows.new_ones(())]
    return [*results, *divisor, *gradients.values()]


@_operator.register_fake
def _outputs_without_values(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    options: list[Tensor],
    upstreams: list[Tensor],
    wanted: list[bool],
    *arguments: Any,
) -> list[Tensor]:
    call = call_of(*arguments)
    shape = input.shape[:1] if call.reduction == "none" else ()
    results = [input.new_empty(shape, dtype=call.dtype) for _ in call.upstream_names]
    divisor = input.new_empty((), dtype=acc_dtype(input.dtype, call.dtype))
    return [*results, divisor, *_new_gradients(input, weight, wanted).values()]


def _chunk_tokens(tokens: int) -> int:
    """It must not depend on the number of classes, which may differ from rank to rank."""
    share = ceil_div(tokens, table.MIN_LINEAR_CHUNKS)
    return min(max(share, table.MIN_LINEAR_CHUNK_TOKENS), table.MAX_LINEAR_CHUNK_TOKENS)


def _of_chunk(arrays: dict[str, Tensor], tokens: slice) -> dict[str, Tensor]:
    """Every array has the tokens along its first axis, but the classes' `weight` and numbers."""
    return {
        name: array[tokens] if array.ndim and name != "weight" else array
        for name, array in arrays.items()
    }


def _new_gradients(input: Tensor, weight: Tensor, wanted: Sequence[bool]) -> dict[str, Tensor]:
    """Those of the weight and the bias are sums over the chunks, which halves would round badly."""
    dtype = acc_dtype(weight.dtype)
    gradients = {}
    if wanted[0]:
        gradients["input"] = input.new_empty(input.shape)
    if wanted[1]:
        gradients["weight"] = weight.new_zeros(weight.shape, dtype=dtype)
    if wanted[2]:
        gradients["bias"] = weight.new_zeros(weight.shape[:1], dtype=dtype)
    return gradients


def _pass_on(
    of_logits: Tensor, input: Tensor, weight: Tensor, tokens: slice, gradients: dict[str, Tensor]
) -> None:
    """Add what the gradient in a chunk's logits gives to the `gradients`."""
    if "input" in gradients:
        torch.mm(of_logits, weight, out=gradients["input"][tokens])
    if (total := gradients.get("weight")) is not None:
        if total.dtype != input.dtype and _can_add_halves_to_float32(input.device):
            torch.addmm(total, of_logits.T, input, out_dtype=total.dtype, out=total)
        else:
            total.addmm_(of_logits.T.to(total.dtype), input.to(total.dtype))
    if (total := gradients.get("bias")) is not None:
        total += of_logits.sum(0, dtype=total.dtype)


@cache
def _can_add_halves_to_float32(device: torch.device) -> bool:
    """PyTorch can on a GPU alone, and its first versions with `out_dtype` cannot even there."""
    total = torch.zeros(8, 8, dtype=torch.float32, device=device)
    half = total.bfloat16()
    try:
        torch.addmm(total, half, half, out_dtype=total.dtype, out=total)
    except RuntimeError:
        return False
    return True
