"""The logic of the core's public functions that is shared by NumPy, PyTorch and JAX.

A shared function takes the library's `Caller`, and the options that make its logits. It adds
options of its own, and runs its steps. The core has only one such function, `logsumexp`. Those of
an add-on are in its `steps.py`. `torch.compile` traces this file.

`Groups` belongs to the ragged add-on. It is defined here because the core must recognise it in a
call's arguments.
"""

from typing import Any, NamedTuple

from .._options.table import Options
from .._support.dtypes import Array
from .caller import Caller


class Groups(NamedTuple):
    """What `groups_of` returns. It is a tuple, so that PyTorch and JAX can trace it."""

    offsets: Array
    order: Array | None  # The elements' positions, sorted by group; None if they are in order.


class LabelledGroups(Groups):
    """The groups of a pandas or xarray index. An operand with labels must have that index's."""

    labels: Any = None  # Lost when JAX rebuilds the tuple, but JAX's operands have none either.


def logsumexp(on: Caller, options: Options, b: Any, keepdims: bool, return_sign: bool) -> Array:
    if b is not None:
        options = options | on.options(b=b)
    row_outputs = ("sign",) if return_sign else ()
    outputs = on.run("logsumexp", options, keepdims=bool(keepdims), row_outputs=row_outputs)
    return (outputs[0], outputs[1]) if return_sign else outputs[0]
