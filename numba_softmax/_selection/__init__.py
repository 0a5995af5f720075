"""An add-on: the filters top-k, top-p and min-p, `sample` and `softmax_top_k`.

| Where | What |
|---|---|
| `api.py`, `steps.py` | The public functions, and the operations that each one calls. |
| `maths/` | The algorithms, written once for the GPU and the CPU. Start at its worked example. |
| `plan.py`, `table.py` | The choice of a kernel and its launches, and the tuned numbers. |
| `gpu/`, `cpu/` | The kernels, and the CPU's code. |
| `hooks.py` | How the core reaches all of this, without importing it. |

It uses one operation of another add-on: `log_prob`, from `_losses/`.
"""

from math import inf

from .._cpu.add_ons import ROW_SELECTORS
from .._operations.interface import Operation
from .._operations.registry import register
from .._plan.add_ons import OWN_KERNELS
from .hooks import SelectionKernels, SelectionOnCpu
from .maths import filters, sample, top_k

register(
    {
        "threshold": Operation(
            inputs=("x",), define=filters.threshold, padding=-inf, widens_halves=True
        ),
        "sample": Operation(
            inputs=("x",),
            define=sample.sample,
            padding=-inf,
            widens_halves=True,
            gives_indices=True,
        ),
        "drawn_log_prob": Operation(
            inputs=("x",),
            define=sample.drawn_log_prob,
            padding=-inf,
            widens_halves=True,
            gives_indices=True,
        ),
        "softmax_top_k": Operation(inputs=("x",), define=top_k.softmax_top_k, padding=-inf),
    }
)
OWN_KERNELS.append(SelectionKernels())
ROW_SELECTORS.append(SelectionOnCpu())
