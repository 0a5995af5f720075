"""An add-on: softmax within ragged groups, which the code calls *segments*.

It has no maths of its own. A call runs the core's `softmax`, `log_softmax` or `logsumexp` with the
option `offsets`, which says where each segment starts, and this add-on takes over every such call.

| Where | What |
|---|---|
| `api.py`, `steps.py` | The public functions, and the operation that each one calls. |
| `plan.py`, `table.py` | The launches, and the tuned numbers. |
| `gpu/`, `cpu/` | The kernels, and the CPU's code. Start at the picture in `gpu/ragged.py`. |
| `hooks.py` | How the core reaches all of this, without importing it. |
"""

from .._cpu.add_ons import OWN_PROGRAMS
from .._plan.add_ons import OWN_KERNELS
from .hooks import RaggedKernels, RaggedOnCpu

OWN_KERNELS.append(RaggedKernels())
OWN_PROGRAMS.append(RaggedOnCpu())
