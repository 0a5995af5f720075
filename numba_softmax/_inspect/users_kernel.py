"""Compiling a user's own kernel for a named GPU, as its first launch there would."""

import inspect
from typing import Any

from .._arrays.placeholder import Placeholder
from .._cuda import presence
from .._plan.gpus import GPUS
from .code import Code, register_count


class CompiledKernel:
    """What `compile_for` made of a kernel. It is for reading, and cannot be launched."""

    def __init__(self, name: str, gpu: str, ptx: str, cubin: bytes) -> None:
        self._name, self._gpu, self._ptx, self._cubin = name, gpu, ptx, cubin

    def ptx(self) -> str:
        """Return the kernel's PTX."""
        return Code(self._ptx)

    def registers(self) -> int:
        """Return how many registers each thread takes, in the GPU's machine code."""
        return register_count(self._cubin)

    def __repr__(self) -> str:
        return f"<{self._name}, compiled for the {self._gpu}: {self.registers()} registers>"


def compile_for(kernel: Any, *arguments: Any, gpu: str = "H100") -> CompiledKernel:
    """Compile a `cuda.jit` kernel for a named GPU, with no GPU, and return its code.

    This finds what the simulator cannot: a typing error is raised here. Its message ends with the
    line at fault, whether that is in the kernel or in a device function that it calls.

    The result has `ptx()` and `registers()`. Numba compiles and links as for a launch, with the
    kernel's own options, such as `fastmath` and `max_registers`. Nothing is run, and `kernel` is
    not changed.

    `arguments` are examples of a launch's: NumPy or device arrays, numbers and tuples. Only their
    types matter, which for an array are its dtype, its number of axes and its order in memory.
    It needs a CUDA extra, and a process without `NUMBA_ENABLE_CUDASIM=1`.

    In a test::

        x = np.zeros((2, 2), np.float32)
        compiled = device.compile_for(my_kernel, x, x, gpu="A100")
        assert ".f64" not in compiled.ptx()
    """
    __tracebackhide__ = True
    if not (isinstance(gpu, str) and gpu in GPUS):
        raise ValueError(f"gpu must be one of {', '.join(GPUS)}; got {gpu!r}")
    if presence.SIMULATED:
        raise RuntimeError(
            "compile_for needs Numba's compiler, which NUMBA_ENABLE_CUDASIM=1 replaces with the "
            "simulator. Call it in a process without that variable; it needs no GPU"
        )
    capability = GPUS[gpu].capability
    presence.require_compiler(capability)
    from .._cuda.arch.ptx.errors import at_users_line
    from .._cuda.arch.ptx.lean import stock_code

    _check_kernel(kernel, len(arguments))
    types = tuple(_type_of(kernel, place, each) for place, each in enumerate(arguments))
    try:
        ptx, cubin = stock_code(kernel, types, capability)
    except Exception as error:
        raise at_users_line(error, kernel.py_func) from None
    return CompiledKernel(kernel.py_func.__name__, gpu, ptx, cubin)


def _check_kernel(kernel: Any, given: int) -> None:
    from numba.cuda.dispatcher import CUDADispatcher

    if not isinstance(kernel, CUDADispatcher):
        raise TypeError(
            "kernel must be a function decorated with cuda.jit, with no [blocks, threads]; "
            f"got {kernel!r}"
        )
    name = kernel.py_func.__name__
    if kernel.targetoptions.get("device"):
        raise TypeError(f"kernel is the device function {name}; pass a kernel that calls it")
    parameters = inspect.signature(kernel.py_func).parameters
    if given != len(parameters):
        raise TypeError(
            f"arguments must have an example for each parameter of {name}"
            f"({', '.join(parameters)}); got {given}"
        )


def _type_of(kernel: Any, place: int, argument: object) -> Any:
    parameter = list(inspect.signature(kernel.py_func).parameters)[place]
    rule = f"the argument for {parameter} must be a NumPy or device array, a number or a tuple"
    if isinstance(argument, Placeholder):
        raise TypeError(f"{rule}. Only explain takes a placeholder, and a tiny array will do here")
    if isinstance(argument, list | set | dict | str | type):  # Numba types these, for the CPU.
        raise TypeError(f"{rule}; got {argument!r}")
    try:
        return kernel.typeof_pyval(argument)
    except Exception as error:
        raise TypeError(f"{rule}, of a type that Numba knows: {error}") from error
