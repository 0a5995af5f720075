"""Computing an output layer and its loss for one chunk of tokens at a time.

For each chunk, a matrix product gives the logits, and a kernel reduces them to a few numbers for
each token, such as its loss and its largest logit. The tensor `rows` keeps those numbers for all
the tokens.

If gradients are wanted, a kernel gives the gradient with respect to the logits, and two more
products turn that into the gradients of the input and the weight. The logits are at least as
precise as the results, but their gradient has the layer's type.

A divergence has two layers, one for each *side*: "x" and "y".
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .._autodiff.calls import Arrays, Call, split_call
from .._autodiff.records import derivatives_of, upstream_names, with_outputs_to_save
from .._losses import steps, table
from .._losses.divergences import NORMALISERS
from .._options.table import Options, option
from .._problem.caller import Caller
from ._direct import acc_dtype, run_checked
from ._ranks import group_named, run_over_ranks


class Layer(NamedTuple):
    input: Tensor  # (tokens, hidden)
    weight: Tensor  # (classes, hidden)
    bias: Tensor | None


Layers = dict[str, Layer]  # By side.


def call_of_rows(call: Call, layers: Layers) -> Call:
    """Return the call to make on a chunk: it gives each token's results and what gradients need.

    Its results are in the working type, so that they are rounded only once, at the end.
    """
    row_outputs = call.row_outputs + ("target_weight",) * (call.reduction == "mean")
    dtype = acc_dtype(call.dtype, *(layer.input.dtype for layer in layers.values()))
    call = call._replace(dtype=dtype, keepdims=True, row_outputs=row_outputs, reduction="none")
    of_steps = ("y",) * ("y" in layers) + NORMALISERS * (call.name == "js_divergence")
    return with_outputs_to_save(call._replace(array_names=call.array_names + of_steps))


def row_names(of_rows: Call) -> tuple[str, ...]:
    """Return the names of all the numbers that are kept for each token."""
    return of_rows.output_names + NORMALISERS * (of_rows.name == "js_divergence")


def new_rows(of_rows: Call, x: Layer) -> Tensor:
    """Return zeros of shape `(numbers, tokens, 1)` for `row_names`. Ignored tokens keep them."""
    return x.input.new_zeros(len(row_names(of_rows)), x.input.shape[0], 1, dtype=of_rows.dtype)


def new_gradients(layer: Layer, wanted: Sequence[bool]) -> Arrays:
    """Allocate the wanted gradients of a layer's input, weight and bias.

    The last two are sums over the chunks, so they are at least float32.
    """
    input, weight, _ = layer
    dtype = acc_dtype(weight.dtype)
    gradients = {}
    if wanted[0]:
        gradients["input"] = input.new_empty(input.shape)
    if wanted[1]:
        gradients["weight"] = weight.new_empty(weight.shape, dtype=dtype)
    if wanted[2]:
        gradients["bias"] = weight.new_zeros(weight.shape[:1], dtype=dtype)
    return gradients


def run_in_chunks(
    call: Call,
    layers: Layers,
    arrays: Arrays,
    rows: Tensor,
    gradients: dict[str, Arrays],
    *,
    fills_rows: bool,
) -> None:
    """Go through all the chunks, and fill `rows`, `gradients` or both.

    A forward pass sets `fills_rows`. A backward pass reads the `rows` that the forward pass filled.
    `gradients` has the tensors to fill for each side, which may be none.

    `arrays` has the call's options and the upstream gradients. An upstream gradient has the shape
    `(tokens, 1)`, or is one number for all the tokens.
    """
    of_rows = call_of_rows(call, layers)
    names = row_names(of_rows)
    counted = _counted_tokens(call, arrays)
    count = len(layers["x"].input) if counted is None else len(counted)
    size = _chunk_size(layers)
    buffers = {
        side: input.new_empty(
            min(size, count), len(weight), dtype=torch.promote_types(input.dtype, call.dtype)
        )
        for side, (input, weight, _) in layers.items()
    }
    if counted is not None and "input" in gradients["x"]:
        gradients["x"]["input"].zero_()
    for of_layer in gradients.values():
        if not count and "weight" in of_layer:  # Otherwise the first chunk overwrites it.
            of_layer["weight"].zero_()

    for first in range(0, count, size):
        tokens = slice(first, first + size) if counted is None else counted[first : first + size]
        states = {side: layer.input[tokens] for side, layer in layers.items()}
        chunk = {side: _logits(states[side], layers[side], buffers[side]) for side in layers}
        for name, array in arrays.items():
            chunk[name] = array[tokens] if array.ndim and option(name).shape != "classes" else array
        of_logits = {}
        if fills_rows:
            on = _ChunkCaller(of_rows, chunk)
            if gradients["x"] and call.reduction != "none" and not call.group:
                of_logits["x"] = on.loss_and_gradient(_room(chunk["x"], layers["x"]))
            else:
                on.forward()
            rows[:, tokens] = torch.stack([on.outputs[name] for name in names])
        for side, layer in layers.items():
            if gradients[side] and side not in of_logits:
                saved = dict(zip(names, rows[:, tokens], strict=True))
                out = _room(chunk[side], layer) if len(layers) == 1 else None
                of_logits[side] = _gradient(of_rows, side, chunk | saved, layer.input.dtype, out)
            if gradients[side]:
                _pass_on(
                    of_logits.pop(side),
                    states[side],
                    layer,
                    tokens,
                    gradients[side],
                    is_first=first == 0,
                )
    if call.group and "input" in gradients["x"]:
        dist.all_reduce(gradients["x"]["input"], group=group_named(call.group))


def cannot_wait(tensor: Tensor) -> bool:
    """Whether the host cannot read a tensor's values, since a CUDA graph is being captured."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def _counted_tokens(call: Call, arrays: Arrays) -> Tensor | None:
    """Return the indices of the tokens that are not ignored, or None to take all of them."""
    targets = arrays.get("targets")
    if targets is None or cannot_wait(targets):
        return None
    counted = (targets.long() != int(dict(call.scalars)["ignore_index"])).nonzero()[:, 0]
    if len(counted) == len(targets):
        return None
    # If all are ignored, one token is computed anyway, so that the options are still checked.
    return counted if len(counted) else counted.new_zeros(1)


def _chunk_size(layers: Layers) -> int:
    """Return the number of tokens in a chunk: the hidden size, within fixed bounds.

    A chunk's logits then have as many elements as the weight's gradient. The size must not depend
    on the number of classes, because that may differ from rank to rank.
    """
    hidden = max(layer.input.shape[1] for layer in layers.values())
    return min(max(hidden, table.MIN_LINEAR_CHUNK_TOKENS), table.MAX_LINEAR_CHUNK_TOKENS)


def _logits(states: Tensor, layer: Layer, buffer: Tensor) -> Tensor:
    """Compute a chunk's logits into `buffer`, in its type, which may be wider than the layer's."""
    _, weight, bias = layer
    logits, dtype = buffer[: len(states)], buffer.dtype
    widening = {"out_dtype": dtype} if _products_widen(states.device, states.dtype, dtype) else {}
    factor_dtype = states.dtype if widening else dtype
    # A weight that has to be converted is taken a few classes at a time, and never copied whole.
    classes_at_once = table.WIDENED_CLASSES if factor_dtype != states.dtype else max(len(weight), 1)
    states = states.to(factor_dtype)
    for first_class in range(0, len(weight), classes_at_once):
        classes = slice(first_class, first_class + classes_at_once)
        factors = states, weight[classes].to(factor_dtype).T
        if bias is None:
            torch.mm(*factors, **widening, out=logits[:, classes])
        else:
            torch.addmm(bias[classes].to(dtype), *factors, **widening, out=logits[:, classes])
    return logits


def _room(logits: Tensor, layer: Layer) -> Tensor:
    """Return the tensor for the logits' gradient. It is `logits` itself if the types match."""
    dtype = layer.input.dtype
    return logits if logits.dtype == dtype else torch.empty_like(logits, dtype=dtype)


class _ChunkCaller(Caller):
    """Runs a function's steps on a chunk's logits, and collects their row outputs by name."""

    def __init__(self, of_rows: Call, chunk: Arrays) -> None:
        self.of_rows = of_rows
        self.logits = chunk["x"]
        self.given: Options = dict(of_rows.scalars)
        self.given |= {name: chunk[name] for name in of_rows.array_names if name in chunk}
        self.outputs: Arrays = {}

    def forward(self) -> None:
        if self.of_rows.name == "js_divergence":
            steps.js_steps(self, self.given)
        elif "entropy" in self.of_rows.row_outputs:
            steps.log_prob_and_entropy(self, self.given)
        else:
            self.run(self.of_rows.name, self.given, row_outputs=self.of_rows.row_outputs)

    def loss_and_gradient(self, out: Tensor) -> Tensor:
        options = steps.gradient_options(self, self.given, self.logits, is_mean=False)
        call, tensors = self._call(
            "cross_entropy_and_gradient", options, ("loss", *self.of_rows.row_outputs)
        )
        _, *of_rows = run_checked(call, tensors, out)
        self.outputs = dict(zip(self.of_rows.output_names, of_rows, strict=True))
        return out

    def run(
        self,
        operation: str,
        options: Options,
        keepdims: bool = True,
        row_outputs: tuple[str, ...] = (),
        reduction: str = "none",
    ) -> Sequence[Tensor]:
        call, tensors = self._call(operation, options, row_outputs)
        return self._collect(with_outputs_to_save(call), tensors)

    def run_first(self, operation: str, options: Options, **fields: Any) -> Sequence[Tensor]:
        return self._collect(*self._call(operation, options, fields["row_outputs"]))

    def _call(
        self, operation: str, options: Options, row_outputs: tuple[str, ...]
    ) -> tuple[Call, list[Tensor]]:
        fields = {"dtype": self.of_rows.dtype, "group": self.of_rows.group, "keepdims": True}
        return split_call(operation, (self.logits,), -1, options, row_outputs=row_outputs, **fields)

    def _collect(self, call: Call, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Run a step, and record its outputs by name.

        The result is that of the latest step. Any other output is that of the first step to give
        it.
        """
        outputs = (run_over_ranks if call.group else run_checked)(call, tensors)
        self.outputs = dict(zip(call.output_names, outputs, strict=True)) | self.outputs
        self.outputs["result"] = outputs[0]
        return outputs


def _gradient(
    of_rows: Call, side: str, arrays: Arrays, dtype: torch.dtype, out: Tensor | None
) -> Tensor:
    record = derivatives_of(of_rows)
    call, names = record.backward_call(of_rows, side, dtype, (), upstream_names(of_rows))
    return run_checked(call, [arrays[name] for name in names], out)[0]


def _pass_on(
    of_logits: Tensor,
    states: Tensor,
    layer: Layer,
    tokens: slice | Tensor,
    gradients: Arrays,
    is_first: bool,
) -> None:
    """Add a chunk's part to the layer's `gradients`, given the gradient of its logits."""
    if "input" in gradients and isinstance(tokens, slice):
        torch.mm(of_logits, layer.weight, out=gradients["input"][tokens])
    elif "input" in gradients:
        gradients["input"][tokens] = torch.mm(of_logits, layer.weight).to(states.dtype)
    if (total := gradients.get("weight")) is not None:
        # The hidden state of a padding token may be NaN, and although its gradient is 0, 0 times
        # NaN would spoil the whole sum. This hides no real NaN: a token that counts has it in
        # `of_logits` too.
        states = states.nan_to_num(0, 0, 0)
        beta = 0 if is_first else 1  # With 0, the uninitialized total is not read.
        if _products_widen(states.device, states.dtype, total.dtype):
            torch.addmm(total, of_logits.T, states, beta=beta, out_dtype=total.dtype, out=total)
        else:
            total.addmm_(of_logits.T.to(total.dtype), states.to(total.dtype), beta=beta)
    if (total := gradients.get("bias")) is not None:
        total += of_logits.sum(0, dtype=total.dtype)


def _products_widen(device: torch.device, narrow: torch.dtype, wide: torch.dtype) -> bool:
    """Whether PyTorch can multiply `narrow` matrices into a `wide` result on this device.

    It can only on a GPU, and not in every version. It also refuses for float16 while
    `allow_fp16_accumulation` is set, which users may change at any time.
    """
    if narrow == wide:
        return False
    return _try_to_widen(device, narrow, wide, torch.backends.cuda.matmul.allow_fp16_accumulation)


@cache
def _try_to_widen(
    device: torch.device, narrow: torch.dtype, wide: torch.dtype, fp16_accumulation: bool
) -> bool:
    """Find out by trying. `fp16_accumulation` is unused, but must be part of the cache's key."""
    total = torch.zeros(8, 8, dtype=wide, device=device)
    factor = total.to(narrow)
    try:
        torch.addmm(total, factor, factor, out_dtype=wide, out=total)
    except RuntimeError:
        return False
    return True
