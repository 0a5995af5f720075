"""What `sample` and top-k do with their arguments, written once for NumPy, PyTorch and JAX.

Each function here takes the library's `Caller`, and the options that make its logits. It adds
options of its own, and runs one operation or several. `torch.compile` traces this file.
"""

from .._options.ranges import flag
from .._options.table import Options
from .._problem.caller import Caller
from .._support.dtypes import Array


def sample(
    on: Caller,
    options: Options,
    filters: Options,
    uniform: Array | float,
    temperature: Array | float | None,
    return_log_prob: bool,
) -> Array:
    on.check_one_axis()
    if uniform is None:
        raise TypeError("uniform must be a random number in [0, 1) for each row; got None")
    if temperature is not None:
        options = options | {"temperature": on.value("temperature", temperature, draws=True)}
    draw = options | on.options(uniform=uniform) | filters
    if not flag("return_log_prob", return_log_prob):
        return on.run_constant("sample", draw)[0]
    if "batch_invariant" not in options:
        return tuple(on.run_constant("sample", draw, row_outputs=("log_prob",))[:2])

    # A batch-invariant log-probability must have the same bits as `log_softmax` gives. The draw's
    # own sums round differently, so a second operation reads the row again for it.
    outputs = on.run_first("sample", draw, row_outputs=("threshold",) if filters else ())
    options = options | {"targets": outputs[0], "ignore_index": -1.0}  # A failed draw gives -1.
    if filters:
        options["threshold"] = outputs[1]
    return tuple(on.run_constant("drawn_log_prob", options, row_outputs=("log_prob",))[:2])


def softmax_top_k(
    on: Caller, options: Options, k: int, renormalize: bool, log: bool
) -> tuple[Array, Array]:
    on.check_one_axis()
    options = options | {"k": on.value("k", k)}
    for name, value in (("renormalize", renormalize), ("log", log)):
        if flag(name, value):
            options[name] = 1.0
    outputs = on.run("softmax_top_k", options, keepdims=True, row_outputs=("picked_indices",))
    return outputs[0], outputs[1]
