"""From a config to PTX with Numba, and from PTX to machine code. Neither touches a GPU."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from cuda.bindings.nvjitlink import nvJitLinkError
from cuda.core import Program, ProgramOptions
from numba import typeof
from numba.cuda import dispatcher
from numba.cuda.core.compiler_lock import global_compiler_lock

from .._plan.config import Capability, KernelConfig
from .arch import cuda
from .arch.ptx.errors import locating_errors
from .kernels import kernel_for
from .toolkit import link_fault


def to_ptx(config: KernelConfig) -> str:
    signature = (typeof(config.example_params),)
    kernel: Any = kernel_for(config)
    with compiling_for(config.capability), locating_errors(kernel.py_func):
        ptx, _ = cuda.compile(kernel, signature, device=False, abi="numba", cc=config.capability)
    # Profilers show the kernel's name, and Numba's own is hundreds of characters long.
    mangled = re.findall(r"\.entry (\w+)", ptx)[0]
    return str(ptx).replace(mangled, config.name)


def assemble(ptx: str, config: KernelConfig) -> bytes:
    """Return the machine code of PTX, which may come from an NVVM that is newer than the linker.

    NVVM marks PTX with its own version, however old the instructions, and a linker refuses a
    version above its own. With the mark lowered, the linker still checks every instruction.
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


@contextmanager
def compiling_for(capability: Capability) -> Iterator[None]:
    """Answer for the GPU, in this thread, when Numba asks what to compile a device function for.

    Numba would ask the current device, and for that make a context on the first GPU or fail.
    """
    with global_compiler_lock:
        ask = dispatcher.get_current_device
        thread = threading.current_thread()
        gpu = SimpleNamespace(compute_capability=capability)
        dispatcher.get_current_device = lambda: (
            gpu if threading.current_thread() is thread else ask()
        )
        try:
            yield
        finally:
            dispatcher.get_current_device = ask
