"""From a config to PTX with Numba, and from PTX to machine code.

The only use of a GPU is that Numba asks for the current one's compute capability.
"""

import re
from typing import Any

from cuda.core import Program, ProgramOptions
from numba import typeof

from .._plan.config import KernelConfig
from .arch import cuda
from .arch.ptx.jit import device_functions
from .kernels import kernel_for
from .typos import locate_typo


def to_ptx(config: KernelConfig) -> str:
    signature = (typeof(config.example_params),)
    kernel: Any = kernel_for(config)
    try:
        ptx, _ = cuda.compile(kernel, signature, device=False, abi="numba", cc=config.capability)
    except Exception as error:
        locate_typo(error, [kernel.py_func, *device_functions])
        raise
    # Profilers show the kernel's name, and Numba's own is hundreds of characters long.
    mangled = re.findall(r"\.entry (\w+)", ptx)[0]
    return str(ptx).replace(mangled, config.name)


def assemble(ptx: str, config: KernelConfig) -> bytes:
    architecture = "sm_{}{}".format(*config.capability)
    options = ProgramOptions(arch=architecture, max_register_count=config.registers)
    return bytes(Program(ptx, "ptx", options).compile("cubin").code)


def to_cubin(config: KernelConfig) -> bytes:
    return assemble(to_ptx(config), config)
