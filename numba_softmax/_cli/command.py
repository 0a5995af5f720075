"""The `numba-softmax` command: run softmax on a file or on random data, check it and time it."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .._api.explain import explain
from .._api.softmax import softmax
from .._cuda import presence
from .._problem.request import KERNELS
from .._support.dtypes import DTYPES, FLOATS
from . import files
from .accuracy import worst_error
from .stopwatch import time_on_gpu, wall_time

PROGRAM = "numba-softmax"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{PROGRAM}: {message}\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog=PROGRAM, description="Run softmax, check it against float64, and time it."
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "file", nargs="?", metavar="FILE.npy", help="logits; without it, random ones"
    )
    source.add_argument("--shape", type=_shape, help="of the random logits (default: 4,128,2048)")
    parser.add_argument("--axis", type=int, default=-1, help="the axis to normalise (default: -1)")
    parser.add_argument("--dtype", choices=FLOATS, help="of the result, and of random logits")
    parser.add_argument("--kernel", choices=KERNELS, help="use this kernel, on a GPU")
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: a GPU if there is one")
    parser.add_argument("-o", "--output", metavar="FILE.npy", help="save the result")
    try:
        return _report(parser.parse_args(argv))
    except (OSError, ValueError, TypeError, RuntimeError, MemoryError, OverflowError) as error:
        print(f"{PROGRAM}: {' '.join(str(error).split())}", file=sys.stderr)
        return 1


def _report(options: argparse.Namespace) -> int:
    is_random = options.file is None
    x = (
        _random(options.shape, options.dtype)
        if is_random
        else files.load(options.file, options.dtype)
    )
    has_gpu = presence.SIMULATED or (options.device is None and presence.obstacle() is None)
    run_on = {"kernel": options.kernel, "device": options.device or ("cuda" if has_gpu else None)}
    plan = explain(x, options.axis, **run_on)
    y = np.asarray(softmax(x, options.axis, dtype=options.dtype, **run_on))
    error, allowed = worst_error(x, y, options.axis)
    on_gpu = plan.kernel != "cpu" and not presence.SIMULATED

    print(f"device  {_device_name(plan.kernel)}")
    print(f"input   {x.dtype.name} {x.shape}, axis {options.axis}")
    reason = plan.reason if options.device or has_gpu else presence.obstacle()
    print(f"plan    {plan.kernel}: {reason}")
    print(f"error   {error:.2g} relative to float64, where {allowed:.2g} is allowed")
    seconds = wall_time(lambda: softmax(x, options.axis, out=y, **run_on))
    print(f"time    {_rate(seconds, x, y)}" + (", from host memory and back" if on_gpu else ""))
    if on_gpu and x.size:
        seconds = time_on_gpu(lambda x, y: softmax(x, options.axis, out=y, **run_on), x, y)
        print(f"on GPU  {_rate(seconds, x, y)}, repeated on arrays that stay there")
    if not error <= allowed:
        raise RuntimeError("the result is outside the promised accuracy; please report this")
    if options.output is not None:
        files.save(options.output, y)
        print(f"saved   {options.output}")
    return 0


def _shape(text: str) -> tuple[int, ...]:
    sizes = text.strip("() ,").replace("x", ",").split(",")
    if not all(size.strip().isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f"expected sizes such as 4,128,2048; got {text!r}")
    return tuple(map(int, sizes))


def _random(shape: tuple[int, ...] | None, dtype: str | None) -> NDArray[Any]:
    shape = shape or ((4, 256) if presence.SIMULATED else (4, 128, 2048))
    logits = np.random.default_rng(0).standard_normal(shape, np.float32)
    logits *= 3
    return logits.astype(DTYPES[dtype or "float32"], copy=False)


def _device_name(kernel: str) -> str:
    if kernel == "cpu" or presence.SIMULATED:
        return "CPU" if kernel == "cpu" else "CUDA simulator"
    from .._cuda import driver

    return driver.gpu_of(driver.current_device()).name


def _rate(seconds: float, x: NDArray[Any], y: NDArray[Any]) -> str:
    return f"{seconds * 1e3:.4g} ms, {(x.nbytes + y.nbytes) / seconds / 1e9:.4g} GB/s"
