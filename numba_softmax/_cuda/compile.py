"""From a config to PTX with Numba, and from PTX to machine code. Neither touches a GPU."""

import re

from cuda.bindings.nvjitlink import nvJitLinkError
from cuda.core import Program, ProgramOptions
from numba import typeof

from .._plan.config import KernelConfig
from .arch.ptx.lean import ptx_of
from .factories import kernel_for
from .toolkit import link_fault


def to_ptx(config: KernelConfig) -> str:
    ptx = ptx_of(kernel_for(config), (typeof(config.example_params),), config.capability)
    if config.scope == "cluster":  # Without this, each cluster barrier first asks if there is one.
        ptx = re.sub(r"\.entry [^)]*\)", r"\g<0>\n.explicitcluster", ptx)
    # Profilers show a kernel's name, and the one that Numba gives says nothing of what it does.
    return ptx.replace(re.findall(r"\.entry (\w+)", ptx)[0], config.name)


def assemble(ptx: str, config: KernelConfig) -> bytes:
    """Return the machine code of PTX, which may come from an NVVM that is newer than the linker.

    NVVM marks PTX with its own version, however old the instructions are, and a linker refuses a
    version above its own. In that case the mark is lowered to the linker's version. That is safe,
    because the linker still checks every instruction.
    """
    try:
        return _link(ptx, config)
    except nvJitLinkError as error:
        newest = re.search(r"Unsupported \.version .*current version is '([\d.]+)'", str(error))
        if not newest:
            raise
    try:
        return _link(re.sub(r"(?m)^\.version .*", f".version {newest[1]}", ptx), config)
    except nvJitLinkError as error:
        raise RuntimeError(f"{config.name} cannot be assembled: {link_fault()}") from error


def _link(ptx: str, config: KernelConfig) -> bytes:
    architecture = "sm_{}{}".format(*config.capability)
    options = ProgramOptions(arch=architecture, max_register_count=config.registers)
    return bytes(Program(ptx, "ptx", options).compile("cubin").code)


def to_cubin(config: KernelConfig) -> bytes:
    return assemble(to_ptx(config), config)
