"""A row's entropy, and the log-probability of one of its elements."""

from numpy.typing import DTypeLike

from .._problem import functions
from .._problem.request import Axis, KernelArgument
from .._support.dtypes import Array
from .caller import ArrayCaller, quick


@quick
def entropy(
    x: Array,
    axis: Axis = -1,
    *,
    softcap: float | None = None,
    temperature: Array | float | None = None,
    where: Array | None = None,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return the entropy in nats of `softmax(x)` along `axis`, accurate near 0 too.

    A row with a logit of NaN or +inf gives NaN. So does one that is all -inf, except with `where`
    or a masked array, where it gives 0. The result for a 16-bit float is float32 by default.
    Arguments are `softmax`'s.

    >>> print(ns.entropy([0.0, 0.0]).round(3))
    0.693
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    return on.run("entropy", options)[0]


@quick
def log_prob(
    x: Array,
    indices: Array,
    axis: int = -1,
    *,
    ignore_index: int = -100,
    return_entropy: bool = False,
    softcap: float | None = None,
    temperature: Array | float | None = None,
    where: Array | None = None,
    batch_invariant: bool = False,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    kernel: KernelArgument = None,
    device: str | None = None,
    stream: object = None,
) -> Array:
    """Return `log_softmax(x)` at each row's index, in one read of `x`.

    Args:
        x: Logits, with the classes along `axis`.
        indices: Integers, in `x`'s shape without `axis`. One that is out of range is a ValueError
            on the host, and makes its row NaN on a GPU.
        axis: One axis.
        ignore_index: An index whose rows give 0, as their entropy too.
        return_entropy: Return the pair of the log-probabilities and the rows' entropies, from the
            same read unless the call is `batch_invariant`. `out` takes the first.

    The result for a 16-bit float is float32 by default. Other arguments are `softmax`'s.

    >>> ns.log_prob(np.zeros((2, 4)), [3, 0]).round(3).tolist()
    [-1.386, -1.386]
    """
    on = ArrayCaller(x, axis, dtype, out, kernel, device, stream)
    options = on.logit_options(
        softcap=softcap, where=where, temperature=temperature, batch_invariant=batch_invariant
    )
    return functions.log_prob(on, options, indices, ignore_index, return_entropy)
