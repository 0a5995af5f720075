"""The kernels. Start at `warp.py`; `_plan/kernels.py` says which one a config runs.

Each `*_kernel` function takes a `KernelConfig` and returns a kernel, in which all that the config
says is a constant. `storage.py` has the ways to keep a row between its reduction and its store.
"""

from importlib import import_module

from ..._operations.interface import Function
from ..._plan.config import KernelConfig
from ..._plan.kernels import kernel_of


def kernel_for(config: KernelConfig) -> Function:
    _, module, factory = kernel_of(config)
    return getattr(import_module(f"{__name__}.{module}"), factory)(config)
