"""The operators for the output layer with its loss, and their gradients.

A summed or averaged loss has one upstream gradient for all its tokens. So the forward pass can
compute *early* gradients, for an upstream gradient of 1, while each chunk's logits are at hand. The
backward pass then only scales them. Otherwise it computes the logits again.

A divergence gives a value for each token, but is nearly always averaged. So it has early gradients
too, which serve if the upstream gradient turns out to be the same for every token.

Early gradients are held until the backward pass, so a call has them only if they are no larger than
the logits that the plain layer would hold.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from .._autodiff.calls import Arrays, Call
from .._autodiff.records import upstream_names
from ._autograd import Context, no_gradients
from ._direct import run_checked, total_of_rows
from ._linear_chunks import (
    Layer,
    Layers,
    call_of_rows,
    cannot_wait,
    new_gradients,
    new_rows,
    row_names,
    run_in_chunks,
)
from ._operator import CALL_SCHEMA, arguments_of, call_of, checked

# `options` has the call's tensors and then, for a divergence, those of the second layer. `wanted`
# has three flags for each layer, which say whether its input, weight and bias get gradients.
_LAYER = "Tensor input, Tensor weight, Tensor? bias, Tensor[] options, bool[] wanted"


def run_linear(call: Call, layers: Layers, options: Sequence[Tensor]) -> list[Tensor]:
    """Return the call's results."""
    is_early = (call.reduction != "none" or "y" in layers) and torch.is_grad_enabled()
    is_early = is_early and all(_suits_early_gradients(call, each) for each in layers.values())
    tensors = [tensor for layer in layers.values() for tensor in layer]
    wanted = [is_early and each is not None and each.requires_grad for each in tensors]
    of_y = [each for each in tensors[3:] if each is not None]
    outputs = _forward(*layers["x"], [*options, *of_y], wanted, *arguments_of(call))
    return outputs[: len(upstream_names(call))]


def _suits_early_gradients(call: Call, layer: Layer) -> bool:
    if layer.input.dtype == torch.float16:
        # Small float16 gradients underflow unless they include the loss scale, which only the
        # upstream gradient has.
        return False
    # With a frozen weight, early gradients take little memory. But ranks must all decide alike,
    # because they sum the input's gradient in the pass that computes it, and another rank's weight
    # may not be frozen.
    if not layer.weight.requires_grad and not call.group:
        return True
    # The weight's gradient is (classes, hidden), and the logits are (tokens, classes).
    tokens, hidden = layer.input.shape
    # An exported program must serve every number of tokens, so there the comparison has to hold for
    # all of them. `torch.compile` can guard on it, and compile again if it changes.
    is_known = statically_known_true if torch.compiler.is_exporting() else guard_or_false
    return is_known(tokens >= hidden)


def _operands(call: Call, x: Layer, options: Sequence[Tensor]) -> tuple[Layers, Arrays]:
    """Return the layers, and the call's own tensors."""
    layers = {"x": x}
    if of_y := options[len(call.array_names) :]:
        layers["y"] = Layer(of_y[0], of_y[1], of_y[2] if len(of_y) > 2 else None)
    return layers, dict(zip(call.array_names, options, strict=False))


def _wanted_tensors(layers: Layers, wanted: Sequence[bool]) -> list[Tensor]:
    return list(compress([tensor for layer in layers.values() for tensor in layer], wanted))


def _new_gradients(layers: Layers, wanted: Sequence[bool]) -> dict[str, Arrays]:
    return {side: new_gradients(layers[side], wanted[3 * k :]) for k, side in enumerate(layers)}


def _as_list(gradients: dict[str, Arrays]) -> list[Tensor]:
    return [each for of_layer in gradients.values() for each in of_layer.values()]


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
    """Return the results, then the loss's divisor, the tensor `rows`, and any early gradients.

    The divisor is 1 unless the loss is a mean.
    """
    call = checked(call_of(*arguments))
    layers, arrays = _operands(call, Layer(input, weight, bias), options)
    gradients = _new_gradients(layers, wanted)
    of_rows = call_of_rows(call, layers)
    rows = new_rows(of_rows, layers["x"])
    arrays["upstream"] = rows.new_ones(())
    run_in_chunks(call, layers, arrays, rows, gradients, fills_rows=True)

    divisor = rows.new_ones(())
    if call.reduction == "none":
        results = [row.to(call.dtype, copy=True) for row in rows[: len(upstream_names(call)), :, 0]]
    else:
        named = dict(zip(row_names(of_rows), rows, strict=True))
        loss, divisor = total_of_rows(call.reduction, named, call.dtype)
        results = [loss]
    return [*results, divisor, rows, *_as_list(gradients)]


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
    layers, _ = _operands(call, Layer(input, weight, bias), options)
    gradients = _new_gradients(layers, wanted)
    shape = input.shape[:1] if call.reduction == "none" else ()
    results = [input.new_empty(shape, dtype=call.dtype) for _ in upstream_names(call)]
    rows = new_rows(call_of_rows(call, layers), layers["x"])
    return [*results, rows.new_empty(()), rows, *_as_list(gradients)]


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
    """Return the gradients, in their layers' types.

    `upstreams` has the upstream gradients, followed by the early gradients if there are any. Those
    are scaled if they can be used. Otherwise the logits are computed again.
    """
    call = call_of(*arguments)
    layers, arrays = _operands(call, Layer(input, weight, bias), options)
    dtypes = [each.dtype for each in _wanted_tensors(layers, wanted)]
    names = upstream_names(call)
    early = upstreams[len(names) :]
    if early and (call.reduction != "none" or _is_uniform(upstreams[0])):
        factor = upstreams[0].flatten()[0]
        return [_scaled(each, factor, dtype) for each, dtype in zip(early, dtypes, strict=True)]
    gradients = _new_gradients(layers, wanted)
    arrays |= dict(zip(names, upstreams, strict=False))
    run_in_chunks(call, layers, arrays, rows, gradients, fills_rows=False)
    return [each.to(dtype) for each, dtype in zip(_as_list(gradients), dtypes, strict=True)]


def _is_uniform(upstream: Tensor) -> bool:
    """Whether every token is known to have the same upstream gradient. This waits for the GPU."""
    if upstream.ndim == 0 or not len(upstream) or cannot_wait(upstream):
        return False
    return bool((upstream == upstream[0]).all())


@_late_gradients.register_fake
def _late_gradients_without_values(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    options: list[Tensor],
    wanted: list[bool],
    rows: Tensor,
    upstreams: list[Tensor],
    *arguments: Any,
) -> list[Tensor]:
    layers, _ = _operands(call_of(*arguments), Layer(input, weight, bias), options)
    return [each.new_empty(each.shape) for each in _wanted_tensors(layers, wanted)]


def _keep(ctx: Context, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
    input, weight, bias, options, ctx.wanted_early, *arguments = inputs
    ctx.option_count = len(options)
    ctx.call = call = call_of(*arguments)
    for name, option in zip(call.array_names, options, strict=False):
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
    options = saved[: ctx.option_count]
    divisor, rows, *early = saved[len(options) :]
    own = len(call.array_names)
    wanted = [*ctx.needs_input_grad[:3], *(ctx.needs_input_grad[3][own:] if options else ())]
    wanted += [False] * (len(ctx.wanted_early) - len(wanted))  # The second layer has no bias.

    upstreams = []
    for upstream in of_outputs[: len(upstream_names(call))]:
        if upstream is None:
            upstreams.append(rows.new_zeros(()))
        elif call.reduction == "none":
            upstreams.append(upstream[:, None])
        else:  # The divisor is 0 if every token is ignored.
            upstreams.append(torch.where(divisor == 0, 0, upstream / divisor))
    # An exported program may have been traced with other tensors requiring gradients.
    if wanted != list(ctx.wanted_early):
        early = []
    gradients = _late_gradients(
        input, weight, bias, options, wanted, rows, upstreams + early, *arguments_of(call)
    )
    of_layers = [gradients.pop(0) if is_wanted else None for is_wanted in wanted]
    of_options = [None] * own + of_layers[3 : 3 + len(options) - own]
    return *of_layers[:3], of_options, *no_gradients(ctx.needs_input_grad[4:])


def _scaled(gradient: Tensor, factor: Tensor, dtype: torch.dtype) -> Tensor:
    call = Call("times_upstream", -1, dtype, array_names=("upstream",))
    return run_checked(call, [gradient, factor])[0]


_forward.register_autograd(_backward, setup_context=_keep)
