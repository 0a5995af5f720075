"""An output layer whose parameters FSDP2 (`fully_shard`) manages.

FSDP works through hooks on a module's `forward`: they gather its parameters, and arrange for their
gradients to be reduced over the ranks. A `linear_` function takes the parameters and never calls
the module, so it runs those hooks itself, as `register_fsdp_forward_method` does. The gradients
then go through FSDP's own reduction, with its divide factor, its types and its accumulation.

PyTorch has no public way from a parameter to FSDP's state. All the private names that this needs
are kept in this file.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed._composable_state import _module_state_mapping

from ._caller import is_dtensor
from ._linear_caller import LayerArguments

# Takes one `LayerArguments` for each layer, and returns a `linear_` function's result or results.
Compute = Callable[..., Any]


class _Managed(NamedTuple):
    """A parameter as FSDP knows it."""

    module: Any  # The `FSDPModule` whose hooks gather it.
    parameter: Any  # Its `FSDPParam`.


def with_whole_layers(compute: Compute, *layers: LayerArguments) -> Any:
    """Return `compute(*layers)`, with FSDP's parameters gathered for as long as it runs."""
    if torch.compiler.is_compiling():
        # Compiled code is nearly always inside a module's `forward`, where FSDP has gathered the
        # parameters already. Only a parameter that is still a DTensor needs the hooks.
        if any(is_dtensor(each) for layer in layers for each in _parameters(layer)):
            reason = "FSDP gathers an output layer's parameters outside the graph"
            return torch.compiler.disable(_between_hooks, reason=reason)(compute, layers)
        return compute(*layers)
    return _between_hooks(compute, layers) if _module_state_mapping else compute(*layers)


def _parameters(layer: LayerArguments) -> tuple[Tensor | None, ...]:
    """Return a layer's weight and bias, or nothing if its input is a DTensor.

    `_dtensors.py` handles the parameters of such a layer.
    """
    return () if is_dtensor(layer[0]) else layer[1:]


def _between_hooks(compute: Compute, layers: Sequence[LayerArguments]) -> Any:
    """Run FSDP's hooks for before a forward pass, then `compute`, then those for after it."""
    arguments: list[Any] = [list(layer) for layer in layers]
    managed = {
        (side, place): found
        for side, layer in enumerate(layers)
        for place, tensor in enumerate(_parameters(layer), 1)
        if (found := _find(tensor))
    }
    # Skip a module whose `forward` is running, since PyTorch has called its hooks.
    modules = [each.module for each in managed.values() if not _is_in_forward(each.module)]
    was_sharded = any(is_dtensor(layers[side][place]) for side, place in managed)
    entered = []
    results: Any = ()
    try:
        for module in dict.fromkeys(modules):
            sides = sorted({side for (side, _), each in managed.items() if each.module is module})
            # FSDP casts the inputs, and hooks them: once their gradients have been computed, it
            # reduces those of the parameters.
            inputs = tuple(arguments[side][0] for side in sides)
            inputs, _ = module._get_fsdp_state()._pre_forward(module, inputs, {})
            entered.append(module)
            for side, input in zip(sides, inputs, strict=True):
                arguments[side][0] = input
        for (side, place), each in managed.items():
            arguments[side][place] = each.parameter.unsharded_param
        results = compute(*map(tuple, arguments))
    finally:
        for module in reversed(entered):
            # This hooks the results for the backward pass. What it returns is their cast to the
            # policy's `output_dtype`, which is meant for logits and would round a loss.
            module._get_fsdp_state()._post_forward(module, (), results)
            if was_sharded and not torch.is_grad_enabled():
                # No backward pass will follow to reshard the parameters, and compiled code expects
                # to find them as DTensors.
                module.reshard()
    return results


def _find(tensor: Tensor | None) -> _Managed | None:
    """Return None for a tensor that is not FSDP's, or that needs no hooks from us."""
    if not isinstance(tensor, torch.nn.Parameter):
        return None
    for module in list(_module_state_mapping):
        # A module that does not reshard after its forward pass is left with plain parameters. If
        # the tensor belongs to a submodule, that forward pass has already hooked the backward pass.
        # If it is the module's own, the module is a head that was sharded by itself. Its `forward`
        # is never called, so we must run its hooks.
        may_own = is_dtensor(tensor) or any(tensor is each for each in module._parameters.values())
        if may_own and hasattr(module, "_get_fsdp_state"):
            for parameter in _fsdp_parameters(module._get_fsdp_state()):
                holder = parameter._module_info
                current = getattr(holder.module, holder.param_name)
                if tensor is parameter.sharded_param or tensor is current:
                    return _Managed(module, parameter)
    return None


def _fsdp_parameters(state: Any) -> Iterator[Any]:
    if hasattr(state, "_fsdp_param_groups"):
        groups = state._fsdp_param_groups
    else:  # An earlier PyTorch has one group or none.
        groups = [state._fsdp_param_group] if state._fsdp_param_group else []
    for group in groups:
        yield from group.fsdp_params


def _is_in_forward(module: Any) -> bool:
    return module._get_fsdp_state()._training_state.name == "FORWARD"
