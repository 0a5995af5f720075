"""Taking tokens through the output layer and its loss, a chunk at a time.

For each chunk, a matrix product gives the logits, and a kernel their row outputs. For gradients, a
second kernel gives the gradient in the logits, and two more products pass that on to the input and
the weight. The logits are as precise as the results, and their gradient has the layer's type.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .._autodiff.calls import Arrays, Call
from .._autodiff.records import derivatives_of, upstream_names, with_outputs_to_save
from .._plan import table
from .._support.integers import ceil_div
from ._direct import acc_dtype, run_checked
from ._ranks import group_named, run_over_ranks


class Layer(NamedTuple):
    input: Tensor  # (tokens, hidden)
    weight: Tensor  # (classes, hidden)
    bias: Tensor | None


def call_of_rows(call: Call, layer: Layer) -> Call:
    """Return the call that gives each token's results, unrounded, and all that gradients need."""
    row_outputs = call.row_outputs + ("target_weight",) * (call.reduction == "mean")
    dtype = acc_dtype(layer.input.dtype, call.dtype)
    of_rows = call._replace(dtype=dtype, keepdims=True, row_outputs=row_outputs, reduction="none")
    return with_outputs_to_save(of_rows)


def new_rows(call: Call, layer: Layer) -> Tensor:
    """Return room for the outputs of `call_of_rows`, as `(outputs, tokens, 1)`."""
    return layer.input.new_empty(len(call.output_names), layer.input.shape[0], 1, dtype=call.dtype)


def new_gradients(layer: Layer, wanted: Sequence[bool]) -> Arrays:
    """Those of the weight and the bias are sums over the chunks, which halves would round badly."""
    input, weight, _ = layer
    dtype = acc_dtype(weight.dtype)
    gradients = {}
    if wanted[0]:
        gradients["input"] = input.new_empty(input.shape)
    if wanted[1]:
        gradients["weight"] = weight.new_zeros(weight.shape, dtype=dtype)
    if wanted[2]:
        gradients["bias"] = weight.new_zeros(weight.shape[:1], dtype=dtype)
    return gradients


def run_in_chunks(
    call: Call, layer: Layer, arrays: Arrays, rows: Tensor, gradients: Arrays, *, fills_rows: bool
) -> None:
    """Fill the `gradients`, of which there may be none, and before them maybe the `rows`.

    `arrays` has the call's options, and the upstream gradients: each as `(tokens, 1)`, or as one
    number for all.
    """
    logits_dtype = torch.promote_types(layer.input.dtype, call.dtype)
    call = call_of_rows(call, layer)
    backward, names = derivatives_of(call).backward_call(
        call, "x", layer.input.dtype, (), upstream_names(call)
    )
    arrays = arrays | dict(zip(call.output_names, rows, strict=True))
    for tokens, logits in _logits_by_chunk(layer, logits_dtype):
        # Every array has the tokens along its first axis, but numbers and the classes' weights.
        of_chunk = {
            name: array[tokens] if array.ndim and name != "weight" else array
            for name, array in arrays.items()
        }
        of_chunk["x"] = logits
        if fills_rows:
            rows[:, tokens] = _rows_of(call, [of_chunk[name] for name in ("x", *call.array_names)])
        if gradients:
            operands = [of_chunk[name] for name in names]
            out = logits if logits.dtype == layer.input.dtype else None
            _pass_on(run_checked(backward, operands, out)[0], layer, tokens, gradients)
    if call.group and "input" in gradients:
        dist.all_reduce(gradients["input"], group=group_named(call.group))


def _logits_by_chunk(layer: Layer, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor]]:
    """A chunk's size ignores the number of classes, which may differ from rank to rank."""
    input, weight, bias = layer
    share = ceil_div(len(input), table.MIN_LINEAR_CHUNKS)
    size = min(max(share, table.MIN_LINEAR_CHUNK_TOKENS), table.MAX_LINEAR_CHUNK_TOKENS)
    buffer = input.new_empty(min(size, len(input)), len(weight), dtype=dtype)
    widening = {"out_dtype": dtype} if _products_widen(input.device, input.dtype, dtype) else {}
    factor_dtype = input.dtype if widening else dtype
    # A weight that has to be converted is taken a few classes at a time, and never copied whole.
    classes_at_once = table.WIDENED_CLASSES if factor_dtype != input.dtype else max(len(weight), 1)
    for first in range(0, len(input), size):
        tokens = slice(first, first + size)
        states = input[tokens].to(factor_dtype)
        logits = buffer[: len(states)]
        for first_class in range(0, len(weight), classes_at_once):
            classes = slice(first_class, first_class + classes_at_once)
            factors = states, weight[classes].to(factor_dtype).T
            if bias is None:
                torch.mm(*factors, **widening, out=logits[:, classes])
            else:
                torch.addmm(bias[classes].to(dtype), *factors, **widening, out=logits[:, classes])
        yield tokens, logits


def _rows_of(call: Call, operands: Sequence[Tensor]) -> Tensor:
    run = run_over_ranks if call.group else run_checked
    result, *row_outputs = run(call, operands)
    if call.has("batch_invariant") and "entropy" in call.row_outputs:  # As in `log_prob`.
        (result,) = run(call._replace(row_outputs=()), operands)
    return torch.stack([result, *row_outputs])


def _pass_on(of_logits: Tensor, layer: Layer, tokens: slice, gradients: Arrays) -> None:
    """Add what the gradient in a chunk's logits gives to the `gradients`."""
    if "input" in gradients:
        torch.mm(of_logits, layer.weight, out=gradients["input"][tokens])
    if (total := gradients.get("weight")) is not None:
        # A token with no gradient may be padding that holds anything, and 0 times NaN is NaN. A
        # counted token that is not finite has NaN in `of_logits` too, and so is not lost.
        input = layer.input[tokens].nan_to_num(0, 0, 0)
        if _products_widen(input.device, input.dtype, total.dtype):
            torch.addmm(total, of_logits.T, input, out_dtype=total.dtype, out=total)
        else:
            total.addmm_(of_logits.T.to(total.dtype), input.to(total.dtype))
    if (total := gradients.get("bias")) is not None:
        total += of_logits.sum(0, dtype=total.dtype)


@cache
def _products_widen(device: torch.device, narrow: torch.dtype, wide: torch.dtype) -> bool:
    """PyTorch can give a product of halves in float32 on a GPU alone, and not in every version."""
    if narrow == wide:
        return False
    total = torch.zeros(8, 8, dtype=wide, device=device)
    factor = total.to(narrow)
    try:
        torch.addmm(total, factor, factor, out_dtype=wide, out=total)
    except RuntimeError:
        return False
    return True
