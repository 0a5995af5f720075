"""The operators for the output layer with its loss, and their gradients.

A summed or averaged loss has one upstream gradient for all its tokens. So the forward pass can
compute *early* gradients, for an upstream gradient of 1, while each chunk's logits are at hand. The
backward pass then only scales them. Otherwise it computes the logits again.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._autodiff.calls import Call
from .._autodiff.records import upstream_names
from ._autograd import Context, no_gradients
from ._direct import total_of_rows
from ._linear_chunks import Layer, call_of_rows, new_gradients, new_rows, run_in_chunks
from ._operator import CALL_SCHEMA, arguments_of, call_of, checked

# `wanted` says which of the layer's three tensors get gradients from the call.
_LAYER = "Tensor input, Tensor weight, Tensor? bias, Tensor[] options, bool[] wanted"


def run_linear(call: Call, layer: Layer, options: Sequence[Tensor]) -> list[Tensor]:
    """Return the call's results."""
    # In float16, small gradients underflow unless the loss scale is in them from the start.
    is_early = call.reduction != "none" and layer.input.dtype != torch.float16
    is_early = is_early and torch.is_grad_enabled()
    wanted = [is_early and each is not None and each.requires_grad for each in layer]
    outputs = _forward(*layer, list(options), wanted, *arguments_of(call))
    return outputs[: len(upstream_names(call))]


@torch.library.custom_op(
    "numba_softmax::linear", mutates_args=(), schema=f"({_LAYER}, {CALL_SCHEMA}) -> Tensor[]"
)
def _forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    options: list[Tensor],
    wanted: list[bool],
    *arguments: Any,
) -> list[Tensor]:
    """Return the results, the loss's divisor (1 but for a mean), the rows, and early gradients."""
    call = checked(call_of(*arguments))
    layer = Layer(input, weight, bias)
    of_rows = call_of_rows(call, layer)
    rows = new_rows(of_rows, layer)
    gradients = new_gradients(layer, wanted)
    arrays = dict(zip(call.array_names, options, strict=True)) | {"upstream": rows.new_ones(())}
    run_in_chunks(call, layer, arrays, rows, gradients, fills_rows=True)

    divisor = rows.new_ones(())
    if call.reduction == "none":
        results = [row.to(call.dtype, copy=True) for row in rows[: len(upstream_names(call)), :, 0]]
    else:
        named = dict(zip(of_rows.output_names, rows, strict=True))
        loss, divisor = total_of_rows(call.reduction, named, call.dtype)
        results = [loss]
    return [*results, divisor, rows, *gradients.values()]


@_forward.register_fake
def _forward_without_values(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    options: list[Tensor],
    wanted: list[bool],
    *arguments: Any,
) -> list[Tensor]:
    call = call_of(*arguments)
    layer = Layer(input, weight, bias)
    shape = input.shape[:1] if call.reduction == "none" else ()
    results = [input.new_empty(shape, dtype=call.dtype) for _ in upstream_names(call)]
    rows = new_rows(call_of_rows(call, layer), layer)
    return [*results, rows.new_empty(()), rows, *new_gradients(layer, wanted).values()]


@torch.library.custom_op(
    "numba_softmax::linear_backward",
    mutates_args=(),
    schema=f"({_LAYER}, Tensor rows, Tensor[] upstreams, {CALL_SCHEMA}) -> Tensor[]",
)
def _late_gradients(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    options: list[Tensor],
    wanted: list[bool],
    rows: Tensor,
    upstreams: list[Tensor],
    *arguments: Any,
) -> list[Tensor]:
    call = call_of(*arguments)
    layer = Layer(input, weight, bias)
    gradients = new_gradients(layer, wanted)
    arrays = dict(zip(call.array_names + upstream_names(call), options + upstreams, strict=True))
    run_in_chunks(call, layer, arrays, rows, gradients, fills_rows=False)
    return list(gradients.values())


@_late_gradients.register_fake
def _late_gradients_without_values(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    options: list[Tensor],
    wanted: list[bool],
    *_: Any,
) -> list[Tensor]:
    return list(new_gradients(Layer(input, weight, bias), wanted).values())


def _keep(ctx: Context, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
    input, weight, bias, options, ctx.wanted_early, *arguments = inputs
    ctx.call = call = call_of(*arguments)
    for name, option in zip(call.array_names, options, strict=True):
        if option.requires_grad:
            name = "target" if name == "probabilities" else name
            raise TypeError(f"{name} requires a gradient, which the linear functions cannot give")
    for_backward = output[len(upstream_names(call)) :]
    ctx.mark_non_differentiable(*for_backward)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(input, weight, bias, *options, *for_backward)


def _backward(ctx: Context, of_outputs: Sequence[Tensor | None]) -> tuple[Any, ...]:
    if torch.is_grad_enabled():
        raise TypeError("the linear functions have no second derivatives, so no create_graph")
    call = ctx.call
    input, weight, bias, *saved = ctx.saved_tensors
    options = saved[: len(call.array_names)]
    divisor, rows, *early = saved[len(options) :]
    wanted = list(ctx.needs_input_grad[:3])

    upstreams = []
    for upstream in of_outputs[: len(upstream_names(call))]:
        if upstream is None:
            upstreams.append(rows.new_zeros(()))
        elif call.reduction == "none":
            upstreams.append(upstream[:, None])
        else:  # The divisor is 0 if every token is ignored.
            upstreams.append(torch.where(divisor == 0, 0, upstream / divisor))
    if wanted == list(ctx.wanted_early):  # An exported program may have been traced otherwise.
        gradients = [_scaled(gradient, upstreams[0], input.dtype) for gradient in early]
    else:
        unrounded = _late_gradients(
            input, weight, bias, options, wanted, rows, upstreams, *arguments_of(call)
        )
        gradients = [gradient.to(input.dtype) for gradient in unrounded]
    of_layer = [gradients.pop(0) if is_wanted else None for is_wanted in wanted]
    return *of_layer, *no_gradients(ctx.needs_input_grad[3:])


def _scaled(gradient: Tensor, factor: Tensor, dtype: torch.dtype) -> Tensor:
    """Round the product once; a GPU needs no temporary. A factor with no axes would be rounded."""
    return torch.mul(gradient, factor[None], out=torch.empty_like(gradient, dtype=dtype))


_forward.register_autograd(_backward, setup_context=_keep)
