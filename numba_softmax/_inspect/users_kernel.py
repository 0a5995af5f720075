"""Compiling a user's own kernel for a named GPU, as its first launch there would."""

from __future__ import annotations

import inspect
from typing import Any

from .._arrays.placeholder import Placeholder
from .._cuda import presence
from .._plan.gpus import GPUS
from .code import Code, register_count


class CompiledKernel:
    """What `numba_softmax.device.compile_for` returns: code to read, which cannot be launched."""

    def __init__(self, name: str, gpu: str, ptx: str, cubin: bytes) -> None:
        self._name, self._gpu, self._ptx, self._cubin = name, gpu, ptx, cubin

    def ptx(self) -> str:
        """Return the kernel's PTX, as text."""
        return Code(self._ptx)

    def registers(self) -> int:
        """Return how many registers each thread uses, in the GPU's machine code."""
        return register_count(self._cubin)

    def __repr__(self) -> str:
        return f"<{self._name}, compiled for the {self._gpu}: {self.registers()} registers>"


def compile_for(kernel: Any, *arguments: Any, gpu: str = "H100") -> CompiledKernel:
    """Compile your own `cuda.jit` kernel for a named GPU, on a machine that need not have one.

    The simulator runs a kernel as Python, so it cannot find Numba's typing errors. This does. It
    compiles and links the kernel just as its first launch on that GPU would, with the kernel's own
    options, such as `fastmath` and `max_registers`. Nothing is run, and `kernel` is not changed.

    It needs a CUDA extra, such as `numba_softmax[cu13]`, but no GPU or driver.

    Parameters
    ----------
    kernel : function decorated with `cuda.jit`
        Your kernel, without `[blocks, threads]`. Do not give `cuda.jit` a signature: Numba would
        then compile the kernel as soon as it is defined, which needs a GPU.
    *arguments
        Examples of what you would launch it with: NumPy or device arrays, numbers and tuples. Only
        their types matter, so a tiny array will do. An array's type is its dtype, its number of
        axes and its order in memory. A Python float is a float64.
    gpu : str, default "H100"
        A name from `numba_softmax.GPUS`.

    Returns
    -------
    CompiledKernel
        The code, with the methods `ptx()` and `registers()`.

    Raises
    ------
    TypingError
        If Numba cannot type the kernel. The message ends with the line at fault, whether that is in
        the kernel or in a device function that it calls.
    RuntimeError
        If `NUMBA_ENABLE_CUDASIM=1` is set, because Numba then has no CUDA compiler.

    Examples
    --------
    Check that no float64 arithmetic has crept into a kernel::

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
    if isinstance(argument, list | set | dict | str | type):  # Numba has CPU-only types for these.
        raise TypeError(f"{rule}; got {argument!r}")
    try:
        return kernel.typeof_pyval(argument)
    except Exception as error:
        raise TypeError(f"{rule}, of a type that Numba knows: {error}") from error
