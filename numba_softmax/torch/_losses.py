"""Cross entropy, as a function and as a module."""

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from .._losses import steps
from ._autograd import quick
from ._caller import Dim, TensorCaller
from ._dtensors import logits_caller


@quick
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    dim: int = 1,
    z_loss: float = 0.0,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
    where: Tensor | None = None,
    batch_invariant: bool = False,
    group: ProcessGroup | None = None,
    first_class: int | None = None,
) -> Tensor:
    """As `torch.nn.functional.cross_entropy`, but no probabilities are stored.

    Args:
        dim: The classes' axis. The default also serves an `input` that has only one.
        group: A process group, each of whose ranks holds a run of the classes in its `input`.
            `target` counts over all the classes, and every rank gets the whole result.
        first_class: Where this rank's run starts. By default its rank times the run's length.

    Other arguments are those of `numba_softmax.cross_entropy`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.cross_entropy(x, torch.arange(4), z_loss=1e-4).backward()
    """
    if dim == 1 and isinstance(input, Tensor) and input.ndim < 2:
        dim = 0
    on = logits_caller(input, dim, dtype, "input", (group, first_class))
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    targets = on.as_targets("target", target)
    return steps.cross_entropy(
        on, options, targets, weight, ignore_index, label_smoothing, z_loss, reduction=reduction
    )


class CrossEntropyLoss(torch.nn.CrossEntropyLoss):  # type: ignore[misc]
    """`torch.nn.CrossEntropyLoss` with the keywords of `cross_entropy`.

    A tensor `where` or `temperature` moves with the module, and the latter may be a `Parameter`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.CrossEntropyLoss(label_smoothing=0.1)(x, torch.arange(4)).backward()
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        dim: int = 1,
        z_loss: float = 0.0,
        dtype: torch.dtype | None = None,
        softcap: float | None = None,
        temperature: Tensor | float | None = None,
        where: Tensor | None = None,
        batch_invariant: bool = False,
        group: ProcessGroup | None = None,
        first_class: int | None = None,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        self.dim = dim
        self.z_loss = z_loss
        self.dtype = dtype
        self.softcap = softcap
        self.batch_invariant = batch_invariant
        self.group = group
        self.first_class = first_class
        # Not persistent, so that the state dict stays that of PyTorch's module.
        for name, value in (("temperature", temperature), ("where", where)):
            if isinstance(value, Tensor) and not isinstance(value, torch.nn.Parameter):
                self.register_buffer(name, value, persistent=False)
            else:
                setattr(self, name, value)

    def forward(self, input: Tensor, target: Tensor, *, where: Tensor | None = None) -> Tensor:
        """A `where` that is given here takes the place of the module's."""
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
            dim=self.dim,
            z_loss=self.z_loss,
            dtype=self.dtype,
            softcap=self.softcap,
            temperature=self.temperature,
            where=self.where if where is None else where,
            batch_invariant=self.batch_invariant,
            group=self.group,
            first_class=self.first_class,
        )


# ---- A row's entropy, and the log-probability of one of its elements.


@quick
def entropy(
    x: Tensor,
    dim: Dim = -1,
    *,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
    where: Tensor | None = None,
    batch_invariant: bool = False,
) -> Tensor:
    """As `numba_softmax.entropy`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.entropy(x).mean().backward()
    """
    on = TensorCaller(x, dim, dtype)
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    return on.run("entropy", options)[0]


@quick
def log_prob(
    x: Tensor,
    indices: Tensor,
    dim: int = -1,
    *,
    ignore_index: int = -100,
    return_entropy: bool = False,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
    where: Tensor | None = None,
    batch_invariant: bool = False,
    group: ProcessGroup | None = None,
    first_class: int | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """As `numba_softmax.log_prob`. One pass gives the gradient from both results.

    `group` and `first_class` are those of `cross_entropy`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> log_probs, entropy = nt.log_prob(x, torch.arange(4), return_entropy=True)
    """
    on = logits_caller(x, dim, dtype, "x", (group, first_class))
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    indices = on.as_targets("indices", indices)
    return steps.log_prob(on, options, indices, ignore_index, return_entropy)


# ---- The Kullback-Leibler and Jensen-Shannon divergences between two softmaxes.


@quick
def kl_divergence(
    x: Tensor,
    y: Tensor,
    dim: Dim = -1,
    *,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
    where: Tensor | None = None,
) -> Tensor:
    """As `numba_softmax.kl_divergence`: `KL(softmax(x) || softmax(y))`, for each row.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.kl_divergence(torch.randn(4, 10), x).mean().backward()
    """
    on = TensorCaller(x, dim, dtype)
    options = on.logit_options(softcap=softcap, where=where, temperature=temperature)
    return steps.kl_divergence(on, options, y)


@quick
def js_divergence(
    x: Tensor,
    y: Tensor,
    dim: Dim = -1,
    *,
    beta: float = 0.5,
    dtype: torch.dtype | None = None,
    softcap: float | None = None,
    temperature: Tensor | float | None = None,
    where: Tensor | None = None,
) -> Tensor:
    """As `numba_softmax.js_divergence`.

    >>> x = torch.randn(4, 10, requires_grad=True)
    >>> nt.js_divergence(torch.randn(4, 10), x).mean().backward()
    """
    on = TensorCaller(x, dim, dtype)
    options = on.logit_options(softcap=softcap, where=where, temperature=temperature)
    return steps.js_divergence(on, options, y, beta)
