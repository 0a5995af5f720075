"""The four routes from a PyTorch call to the kernels, and the derivatives that each one gives.

`run` takes the cheapest route that can serve the call:

| When | Route |
|---|---|
| nothing is differentiated | `run_directly` |
| plain reverse mode | `_Eager` |
| forward mode, or a `torch.func` transform | `_Transformable` |
| compiling, exporting or tracing; tensor subclasses; a process group | the operator |

The operator is the `torch.library` custom operator in `_operator.py`. Calling it takes many times
the host time of a launch, so it is used only where nothing else will do.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._functorch import TransformType
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch.autograd import forward_ad

from .._autodiff.batching import run_batched
from .._autodiff.calls import Call, with_length
from .._autodiff.records import (
    check_differentiable,
    derivatives_of,
    save,
    types_of,
    upstream_names,
    what_to_keep,
    with_outputs_to_save,
)
from .._autodiff.saved import Saved
from .._options.table import option
from .._runtime.replay import replayed
from ._direct import acc_dtype, run_directly
from ._operator import call_of, operator, run_as_operator, too_old_to_transform

Context = Any  # Autograd's `ctx`, which takes any attribute.
Gradients = tuple[Tensor | None, ...]
_PLAIN = (Tensor, torch.nn.Parameter)
# In PyTorch 2.9, `jacrev` under `torch.compile` gives zeros if the graph is broken.
_CAN_BREAK_GRAPH = torch.__version__ >= (2, 13)


def run(call: Call, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Return the outputs that a call asks for, followed by any that only its derivatives need."""
    if is_transformed():
        if call.group:
            raise TypeError("a call with a group has no forward mode, and none of torch.func")
        if not _needs_derivative_rules():
            return _run_operator(call, tensors)
        # Dynamo would trace only the `forward` of `_Transformable`, and lose its derivatives. So
        # the call is made outside the graph.
        if torch.compiler.is_compiling():
            if not _CAN_BREAK_GRAPH:
                return [too_old_to_transform(torch.empty(()))]
            return torch.compiler.disable(_run_transformed)(call, tensors)
        return _run_transformed(call, tensors)
    if call.group or not is_eager(tensors):
        return _run_operator(call, tensors)
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                outputs = _apply_eager(call, *tensors)
                return outputs if call.row_outputs else (outputs,)
    return run_directly(call, tensors)


def _mode_for_replay(x: Tensor) -> str | None:
    """Return the mode that a repeated call is replayed under, or None if it must run in full.

    Only a call that `run` would give to `run_directly` can be replayed. This checks `x` and
    PyTorch's global state. The other tensors are checked when `_runtime/replay.py` makes their
    keys.
    """
    if (
        torch.compiler.is_compiling()
        or type(x) not in _PLAIN
        or torch._C._len_torch_dispatch_stack()
        or torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or (x.requires_grad and torch.is_grad_enabled())
    ):
        return None
    if not torch._C._is_any_autocast_enabled():
        return "eager"
    return "autocast" if torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu") else "eager"


quick = replayed(_mode_for_replay)


def _run_operator(call: Call, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    return run_as_operator(with_outputs_to_save(call), tensors)


def is_transformed() -> bool:
    """Whether a `torch.func` transform or forward mode is active."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _needs_derivative_rules() -> bool:
    """Whether the active transform needs `_Transformable`.

    The operator serves the two that do not: `functionalize`, and `vmap` under `torch.compile`.
    """
    if forward_ad._current_level >= 0:
        return True
    innermost = retrieve_current_functorch_interpreter().key()
    if innermost == TransformType.Vmap:
        return not torch.compiler.is_compiling()
    return innermost != TransformType.Functionalize


def is_eager(tensors: Sequence[Tensor]) -> bool:
    """Whether the tensors are plain memory, and nothing is recording what is done to them."""
    if torch.compiler.is_compiling():
        return False
    for tensor in tensors:
        if type(tensor) not in _PLAIN or tensor.is_meta:
            return False
    return not torch._C._len_torch_dispatch_stack() and not torch._C._get_tracing_state()


class _Torch:
    """PyTorch as a `Backend`: the array functions that the rules in `_autodiff` are written in."""

    xp = torch
    run = staticmethod(run)
    acc_dtype = staticmethod(acc_dtype)

    def astype(self, array: Tensor, dtype: torch.dtype) -> Tensor:
        return array.to(dtype)

    def arange(self, count: int, like: Tensor) -> Tensor:
        return torch.arange(count, device=like.device)

    def sum(self, array: Tensor, axes: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        if _is_final(array):
            return run(Call("sum", axes, dtype, keepdims=True), [array])[0]
        wide = array.to(acc_dtype(array.dtype))
        return (wide.sum(axes, keepdim=True) if axes else wide).to(dtype)

    def gather(self, array: Tensor, indices: Tensor, axis: int, length: int) -> Tensor:
        return array.expand(with_length(indices.shape, axis, length)).gather(axis, indices)

    def scatter_add(self, values: Tensor, indices: Tensor, axis: int, length: int) -> Tensor:
        zeros = values.new_zeros(with_length(values.shape, axis, length))
        add = zeros.scatter_add_ if _is_final(values) else zeros.scatter_add  # `vmap` needs a copy.
        return add(axis, indices, values)

    def constant(self, array: Tensor) -> Tensor:
        return array.detach()


class _TorchOperator(_Torch):
    """The backend inside the operator's own `vmap` rule, where a `Function` cannot be applied."""

    run = staticmethod(_run_operator)


TORCH = _Torch()


def _wanted(call: Call, needs_gradient: tuple[bool, ...]) -> tuple[str, ...]:
    """Return the names of the operands that need a gradient."""
    return tuple(compress(("x", *call.array_names), needs_gradient))


def _stash(ctx: Context, saved: Saved, wanted: tuple[str, ...], outputs: Sequence[Tensor]) -> None:
    """Keep on `ctx` what the backward pass needs. `_unstash` gets it back."""
    call, types, arrays = saved
    ctx.save_for_backward(*arrays.values())
    ctx.without_tensors = call, types, tuple(arrays), wanted
    if len(outputs) > 1:
        _mark_row_outputs(ctx, call, outputs)


def _mark_row_outputs(ctx: Context, call: Call, outputs: Sequence[Tensor]) -> None:
    """Tell autograd which of a call's outputs have no derivatives."""
    ctx.mark_non_differentiable(*outputs[len(upstream_names(call)) :])
    ctx.set_materialize_grads(False)


def _unstash(ctx: Context) -> tuple[Saved, tuple[str, ...]]:
    call, types, names, wanted = ctx.without_tensors
    return Saved(call, types, dict(zip(names, ctx.saved_tensors, strict=True))), wanted


def _is_final(upstream: Tensor) -> bool:
    """Whether the gradients are just values: nothing will differentiate or batch them."""
    return not (torch.is_grad_enabled() or is_transformed()) and torch._C._has_storage(upstream)


def _gradients(
    saved: Saved, wanted: tuple[str, ...], of_outputs: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """Return a gradient, or None, for each of the call's tensors."""
    call = saved.call
    pairs = zip(upstream_names(call), of_outputs, strict=False)
    upstreams = {name: upstream for name, upstream in pairs if upstream is not None}
    if not upstreams:
        return [None] * (1 + len(call.array_names))
    is_final = all(map(_is_final, upstreams.values()))
    gradients = derivatives_of(call).gradients(TORCH, saved, upstreams, wanted, is_final=is_final)
    return [gradients.get(name) if name in wanted else None for name in ("x", *call.array_names)]


class _Passes(NamedTuple):
    """What `_Eager` does in each pass of a call. It is worked out once, and cached."""

    forward: Call
    wanted: tuple[str, ...]
    kept: dict[str, int]  # What to save, by name, as indices into the tensors and then the outputs.
    # A shortcut for the common case, in which only `x` needs a gradient. `backward` is the call
    # that computes it. `pick` selects that call's tensors from `(upstream, *saved tensors)`.
    backward: Call | None = None
    pick: Any = None


@lru_cache(1024)
def _passes(call: Call, needs_gradient: tuple[bool, ...], x_dtype: torch.dtype) -> _Passes:
    forward = with_outputs_to_save(call)
    wanted = _wanted(call, needs_gradient)
    kept = what_to_keep(forward, wanted)
    record = derivatives_of(call)
    # With one result for each row, the upstream gradient must first be given the axes of `x`.
    needs_reshape = not record.from_result and call.reduction == "none"
    if wanted != ("x",) or "x" not in record.backward or needs_reshape:
        return _Passes(forward, wanted, kept)
    backward, names = record.backward_call(forward, "x", x_dtype)
    places = map(["upstream", *kept].index, names)
    return _Passes(forward, wanted, kept, backward, itemgetter(*places))


class _Eager(torch.autograd.Function):  # type: ignore[misc]
    """Plain reverse mode.

    Its `forward` takes `ctx` itself. That is quicker than having a separate `setup_context`, but
    `torch.func` does not accept it.
    """

    @staticmethod
    def forward(ctx: Context, call: Call, *tensors: Tensor) -> Tensor | tuple[Tensor, ...]:
        x = tensors[0]
        ctx.passes = passes = _passes(call, ctx.needs_input_grad[1:], x.dtype)
        outputs = run_directly(passes.forward, tensors)
        both = (*tensors, *outputs)
        ctx.save_for_backward(*[both[place] for place in passes.kept.values()])
        ctx.types = types_of(call, tensors, passes.wanted)
        if not call.row_outputs:
            return outputs[0]
        _mark_row_outputs(ctx, call, outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Context, upstream: Tensor, *others: Tensor | None) -> Gradients:
        forward, wanted, kept, backward, pick = ctx.passes
        if backward and _is_final(upstream) and is_eager((upstream,)):
            (gradient,) = run_directly(backward, pick((upstream, *ctx.saved_tensors)))
            return None, gradient, *[None] * len(forward.array_names)
        saved = Saved(forward, ctx.types, dict(zip(kept, ctx.saved_tensors, strict=True)))
        return None, *_gradients(saved, wanted, (upstream, *others))


# This saves host time. `Function.apply` only checks for `torch.func` transforms, which `run` has
# done already, and then calls this.
_apply_eager = super(torch.autograd.Function, _Eager).apply


class _Transformable(torch.autograd.Function):  # type: ignore[misc]
    """Reverse mode, forward mode and `vmap`, in the form that `torch.func` requires."""

    @staticmethod
    def forward(call: Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        plain = [tensor.detach() for tensor in tensors]
        return tuple((run_directly if is_eager(plain) else run_as_operator)(call, plain))

    @staticmethod
    def setup_context(ctx: Context, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
        call, *tensors = inputs
        ctx.dtype = output[0].dtype
        ctx.output_count = len(output)
        wanted = _wanted(call, ctx.needs_input_grad[1:])
        if not upstream_names(call):  # An operation with no derivatives is here only for `vmap`.
            ctx.mark_non_differentiable(*output)
            return
        may_have_tangents = [name for name in call.array_names if option(name).has_gradient]
        saved = save(call, tensors, output, (*wanted, *may_have_tangents))
        _stash(ctx, saved, wanted, output)
        ctx.save_for_forward(*saved.arrays.values())
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Context, *upstreams: Tensor | None) -> Gradients:
        return None, *_gradients(*_unstash(ctx), upstreams)

    @staticmethod
    def jvp(ctx: Context, _: None, *tangents: Tensor | None) -> Gradients:
        saved = _unstash(ctx)[0]
        pairs = zip(("x", *saved.call.array_names), tangents, strict=True)
        given = {name: tangent for name, tangent in pairs if tangent is not None}
        check_differentiable(given)
        # PyTorch turns forward mode off inside `jvp`. Turn it on again, or an outer `jvp` that
        # differentiates this one would get zeros.
        with forward_ad._set_fwd_grad_enabled(True):
            arrays = saved.arrays.items()
            primals = {name: forward_ad.unpack_dual(each).primal for name, each in arrays}
            record = derivatives_of(saved.call)
            of_outputs = record.tangents(TORCH, saved._replace(arrays=primals), given, ctx.dtype)
        return *of_outputs, *[None] * (ctx.output_count - len(of_outputs))

    @staticmethod
    def vmap(
        info: Any, dims: tuple[int | None, ...], call: Call, *tensors: Tensor
    ) -> tuple[tuple[Tensor, ...], int]:
        outputs = _run_batched(TORCH, call, tensors, dims[1:], info.batch_size)
        return tuple(outputs[: len(call.output_names)]), 0


def _run_transformed(call: Call, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    return _Transformable.apply(with_outputs_to_save(call), *tensors)


def _run_batched(
    backend: _Torch, call: Call, tensors: Sequence[Tensor], dims: Sequence[int | None], size: int
) -> list[Tensor]:
    pairs = list(zip(tensors, dims, strict=True))
    batch_first = [tensor if dim is None else tensor.movedim(dim, 0) for tensor, dim in pairs]
    return run_batched(backend, call, batch_first, [dim is not None for dim in dims], size)


def _keep_for_operator(ctx: Context, inputs: tuple[Any, ...], output: Sequence[Tensor]) -> None:
    tensors, *arguments = inputs
    call = call_of(*arguments)
    wanted = _wanted(call, tuple(tensor.requires_grad for tensor in tensors))
    _stash(ctx, save(call, tensors, output, wanted), wanted, output)


def _operator_backward(ctx: Context, upstreams: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return _gradients(*_unstash(ctx), upstreams), *no_gradients(ctx.needs_input_grad[1:])


def no_gradients(needs_input_grad: Sequence[bool | list[bool]]) -> list[list[None] | None]:
    """Return an operator's gradients for arguments that have none.

    That is None for most arguments, but a list of Nones for a list of tensors. PyTorch takes any
    empty list for a list of tensors, so `needs_input_grad` decides which is which.
    """
    return [[None] * len(needs) if isinstance(needs, list) else None for needs in needs_input_grad]


def _batched_operator(
    info: Any, dims: tuple[Any, ...], tensors: Sequence[Tensor], *arguments: Any
) -> tuple[list[Tensor], list[int]]:
    call = call_of(*arguments)
    outputs = _run_batched(_TorchOperator(), call, tensors, dims[0], info.batch_size)
    count = len(call.output_names)
    return outputs[:count], [0] * count


operator.register_autograd(_operator_backward, setup_context=_keep_for_operator)
operator.register_vmap(_batched_operator)
