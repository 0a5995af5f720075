"""What `segment_` functions do with their arguments, written once for NumPy, PyTorch and JAX.

Each function here takes the library's `Caller`, and the options that make its logits. It adds
options of its own, and runs one operation or several. `torch.compile` traces this file.
"""

import numbers

from .._options.table import Options
from .._problem.caller import Caller
from .._problem.functions import Groups, LabelledGroups
from .._support.dtypes import Array


def in_segments(on: Caller, operation: str, options: Options, offsets: Array) -> Array:
    on.check_one_axis()
    if offsets is None or isinstance(offsets, numbers.Number):
        raise TypeError(f"offsets must be an array of integers; got {offsets!r}")
    if isinstance(offsets, LabelledGroups):
        on.check_labels_of_groups(options, offsets.labels)
    offsets, order = offsets if isinstance(offsets, Groups) else (offsets, None)
    return on.run(operation, options | on.options(offsets=offsets, order=order), keepdims=True)[0]
