"""One step of a public function: making its `Request`, and sending it to `device.py` or `host.py`.

The first input decides which: `device.py` if it is on a GPU, and `host.py` if it is not.
"""

import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from .._arrays.adapters import gpu_library
from .._operations.fusion import PLAIN, split
from .._operations.modes import Mode
from .._operations.registry import OPERATIONS
from .._options.table import Options
from .._options.values import checked_value
from .._problem.request import (
    BaseQuestion,
    GivenPlan,
    KernelArgument,
    device_of,
    make_request,
    stream_handle,
)
from .._support.dtypes import Array
from . import device as on_device
from . import host as on_host
from . import replay


def mode_unless_traced(x: Array) -> str | None:
    """The `mode_of` for `replay.replayed`: None while `torch.compile` traces, and else "eager".

    None tells the decorator neither to record nor to replay. One name serves all other calls, since
    no global setting, such as autocast, changes what `call` does.
    """
    has_dynamo = "torch._dynamo" in sys.modules
    return None if has_dynamo and sys.modules["torch"].compiler.is_dynamo_compiling() else "eager"


def call(
    name: str,
    arrays: tuple[Array, ...],
    axis: object,
    options: Options,
    dtype: DTypeLike | None = None,
    kernel: KernelArgument | BaseQuestion = None,
    device: str | None = None,
    stream: object = None,
    *,
    keepdims: bool = False,
    row_outputs: tuple[str, ...] = (),
    mode: Mode = "full",
    reduction: str = "none",
    is_first_step: bool = False,
) -> list[Array]:
    """Run one operation, and return its result followed by the outputs named in `row_outputs`.

    Args:
        name: The operation's name in `_operations/registry.py`.
        arrays: The inputs, and then `out` or None.
        options: The options that are in use, which a `Caller` has checked.
        kernel: The user's argument. `explain` puts a question here, to get a plan and run nothing.
        row_outputs: The extra outputs that are wanted. Each has one value for each row.
        mode: "full" for whole rows, or "partial", "merge" or "apply": see `sharded.py`.
        reduction: "sum" or "mean" to reduce a loss over its rows: see `_problem/loss_steps.py`.
        is_first_step: Whether the outputs go to a later step, and not to the user. They then stay
            on the GPU, even for a library whose results are otherwise copied to the host.

    The other arguments are as the user gave them, and are checked here.
    """
    if not mode_unless_traced(arrays[0]):
        # `torch.compile` cannot trace the rest, so call this function again with tracing off.
        keywords = {"keepdims": keepdims, "row_outputs": row_outputs, "mode": mode}
        keywords |= {"reduction": reduction, "is_first_step": is_first_step}
        untraced = sys.modules["torch"].compiler.disable(call)
        return untraced(name, arrays, axis, options, dtype, kernel, device, stream, **keywords)
    x = arrays[0]
    library = gpu_library(x)
    if np.ma.isMaskedArray(x) and OPERATIONS[name].inputs == ("x",):
        # The mask of an `np.ma` array becomes an option, which hides those elements.
        arrays = (x.data, *arrays[1:])
        options = {**options, "mask": checked_value("mask", x.mask)}

    # Which options there are is compiled into a kernel: that is the `fusion`. Their values are
    # passed at each launch, as arrays and scalars.
    fusion = PLAIN
    scalars: Sequence[float] = ()
    if options or row_outputs:
        fusion, option_arrays, scalars = split(options, row_outputs)
        arrays += tuple(option_arrays)
    question = None
    if isinstance(kernel, BaseQuestion):
        question, kernel = kernel, kernel.kernel
    if is_first_step and isinstance(kernel, GivenPlan):
        # A plan from `explain` is for the call's last step. Earlier steps take only its device.
        device, kernel = device_of(kernel), None
    # Top-k's `k` is in the request as well as the scalars, since it sets the outputs' shape.
    picks = int(options["k"]) if "k" in options else 0
    request = make_request(
        name, axis, dtype, kernel, device, keepdims, fusion, mode, reduction, picks
    )
    handle = None if stream is None else stream_handle(stream)

    if question:
        return question.answer(request, arrays, handle)
    if library:
        outputs, runner = on_device.run(request, library, arrays, scalars, handle, is_first_step)
    else:
        runner = on_host.runner_for(request, arrays, handle)
        outputs = runner(arrays, scalars)
    replay.note(request, runner, arrays, scalars, outputs)
    return outputs
