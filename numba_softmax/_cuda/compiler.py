"""From a variant to PTX with Numba, and from PTX to machine code. Neither needs a GPU."""

import re

from cuda.core import Program, ProgramOptions
from numba import typeof

from .._plan.variant import Variant
from .kernels import kernel_for
from .target import cuda


def to_ptx(variant: Variant) -> str:
    kernel, signature = kernel_for(variant), (typeof(variant.example),)
    ptx, _ = cuda.compile(kernel, signature, device=False, abi="numba", cc=variant.capability)
    # Profilers show this name, and Numba's own is hundreds of characters long.
    mangled = re.findall(r"\.entry (\w+)", ptx)[0]
    return str(ptx).replace(mangled, variant.entry)


def assemble(ptx: str, variant: Variant) -> bytes:
    architecture = "sm_{}{}".format(*variant.capability)
    options = ProgramOptions(arch=architecture, max_register_count=variant.registers)
    return bytes(Program(ptx, "ptx", options).compile("cubin").code)


def to_cubin(variant: Variant) -> bytes:
    return assemble(to_ptx(variant), variant)
