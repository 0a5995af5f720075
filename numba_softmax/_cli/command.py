"""The `numba-softmax` command: run softmax on a file or on random data, check it and time it."""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from functools import partial
from itertools import chain
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .. import __version__, bench
from .._api.explain import GPUS, explain
from .._api.precompile import placeholder
from .._api.softmax import softmax
from .._cuda import presence
from .._inspect.ahead import fill_cache
from .._inspect.pieces import Piece
from .._plan import Gpu
from .._plan.gpus import gpu_named
from .._problem.request import KERNELS
from .._support import disk_cache
from .._support.dtypes import DTYPES, FLOATS
from ..bench._timers import by_the_clock, take_turns
from . import files
from .accuracy import worst_error
from .precompile import FUNCTIONS, pieces_for_cpu, pieces_for_gpu

PROGRAM = "numba-softmax"
SHAPE = (4, 128, 2048)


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
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE.npy",
        help="save the result; with /dev/stdout, the report goes to stderr",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--compare", action="store_true", help="also time each installed library")
    mode.add_argument("--tune", action="store_true", help="also time the other plans, on a GPU")
    mode.add_argument(
        "--precompile",
        action="store_true",
        help="only compile the main functions for every shape, in --dtype (default: float32)",
    )
    parser.add_argument(
        "--gpu",
        choices=GPUS,
        metavar="NAME",
        help=f"only show the plan, or precompile, for one of: {', '.join(GPUS)}",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    options = parser.parse_args(argv)
    if options.gpu and (options.compare or options.tune):
        parser.error("--gpu runs nothing, so it is not allowed with --compare or --tune")
    try:
        result_takes_stdout = options.output and files.is_standard_output(options.output)
        with redirect_stdout(sys.stderr if result_takes_stdout else sys.stdout):
            return _report(options)
    except (OSError, ValueError, TypeError, RuntimeError, MemoryError, OverflowError) as error:
        print(f"{PROGRAM}: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{PROGRAM}: interrupted", file=sys.stderr)
        return 130


def _report(options: argparse.Namespace) -> int:
    if options.precompile:
        return _precompile(options)
    if options.gpu:
        return _report_plan(options)
    if options.tune:
        if options.device == "cpu" or options.kernel:
            raise ValueError("--tune times a GPU's plans, so it takes no --kernel or --device cpu")
        presence.require("--tune")
    x = _input(options)
    has_gpu = presence.SIMULATED or (options.device is None and presence.obstacle() is None)
    run_on = {"kernel": options.kernel, "device": options.device or ("cuda" if has_gpu else None)}
    plan = explain(x, options.axis, dtype=options.dtype, **run_on)
    run: Any = partial(softmax, axis=options.axis, dtype=options.dtype, **run_on)
    y = np.asarray(run(x))
    error, allowed = worst_error(x, y, options.axis)
    on_gpu = plan.kernel != "cpu" and not presence.SIMULATED

    print(f"device  {_device_name(plan.kernel)}")
    print(f"input   {x.dtype.name} {x.shape}, axis {options.axis}")
    reason = plan.reason if options.device or has_gpu else presence.obstacle()
    print(f"plan    {plan.kernel}: {reason}")
    print(f"error   {error:.2g} relative to float64, where {allowed:.2g} is allowed")
    seconds = take_turns({0: by_the_clock(partial(run, x, out=y))})[0]
    print(f"time    {_rate(seconds, x, y)}" + (", from host memory and back" if on_gpu else ""))
    resident = _uploaded(x) if (on_gpu or options.tune) and x.size else x
    if on_gpu and x.size:
        timings = bench.compare({"ours": run}, resident)
        print(f"on GPU  {_rate(timings.seconds[timings.best], x, y)}, on arrays that stay there")
    if not error <= allowed:
        raise RuntimeError("the result is outside the promised accuracy; please report this")
    if options.compare:
        entries = bench.peers(resident, options.axis) | {"numba_softmax": run}
        print(f"\n{bench.compare(entries, resident)}")
    if options.tune:
        print(f"\n{bench.tune(resident, options.axis, dtype=options.dtype)}")
    if options.output is not None:
        files.save(options.output, y)
        print(f"saved   {options.output}")
    return 0


def _precompile(options: argparse.Namespace) -> int:
    if options.file or options.shape or options.output or options.kernel or options.axis != -1:
        raise ValueError(
            "--precompile serves every shape and axis, so it takes only --gpu, --dtype and --device"
        )
    if options.gpu and options.device == "cpu":
        raise ValueError("--gpu names a GPU, so --device cannot be cpu")
    dtype = options.dtype or "float32"
    gpu = gpu_named(options.gpu) if options.gpu else _own_gpu(options.device)
    pieces: dict[str, Iterator[Piece]] = {}  # By the device.
    if not (options.gpu or options.device == "cuda"):
        pieces["CPU"] = pieces_for_cpu(dtype)
    if gpu:
        presence.require_compiler(gpu.capability)
        pieces[gpu.name] = pieces_for_gpu(dtype, gpu)
    print(f"device  {' and '.join(pieces)}")
    print(f"calls   {', '.join(each.__name__ for each in FUNCTIONS)}, in {dtype}", flush=True)
    start = time.perf_counter()
    count = fill_cache(chain(*pieces.values()))
    print(f"done    {count} pieces compiled in {time.perf_counter() - start:.0f} s")
    print(f"cache   {disk_cache.folder()}")
    return 0


def _own_gpu(device: str | None) -> Gpu | None:
    """Return this machine's GPU, if it has one and `device` allows it."""
    if device == "cpu":
        return None
    if obstacle := "the simulator compiles nothing" if presence.SIMULATED else presence.obstacle():
        if device:
            raise RuntimeError(f"--device cuda needs a GPU, but {obstacle}; name one with --gpu")
        return None
    from .._cuda import driver

    return driver.gpu_of(driver.current_device())


def _report_plan(options: argparse.Namespace) -> int:
    if options.output is not None:
        raise ValueError("--gpu runs nothing, so there is no result for -o to save")
    if options.file is None:  # Nothing is read, so any size will do.
        x: Any = placeholder(options.shape or SHAPE, options.dtype or "float32")
    else:
        x = _input(options)
    chosen = {name: getattr(options, name) for name in ("kernel", "device", "gpu", "dtype")}
    plan = explain(x, options.axis, **chosen)
    print(f"device  {options.gpu}, on which nothing is run")
    print(f"input   {x.dtype.name} {x.shape}, axis {options.axis}")
    print(f"plan    {plan.kernel}: {plan.reason}")
    return 0


def _input(options: argparse.Namespace) -> NDArray[Any]:
    if options.file is not None:
        return files.load(options.file, options.dtype)
    shape = options.shape or ((4, 256) if presence.SIMULATED else SHAPE)
    logits = np.random.default_rng(0).standard_normal(shape, np.float32)
    logits *= 3
    return logits.astype(DTYPES[options.dtype or "float32"], copy=False)


def _uploaded(x: NDArray[Any]) -> Any:
    from .._cuda.arch import users_cuda as cuda

    native = np.array(x, x.dtype.newbyteorder("="), order="K", ndmin=1)
    if presence.SIMULATED:
        return cuda.to_device(native)
    memory = cuda.to_device(native.ravel("K").view(np.uint8)).gpu_data  # Numba lacks bfloat16.
    return cuda.devicearray.DeviceNDArray(
        native.shape, native.strides, native.dtype, gpu_data=memory
    )


def _shape(text: str) -> tuple[int, ...]:
    sizes = text.strip("() ,").replace("x", ",").split(",")
    if not all(size.strip().isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f"expected sizes such as 4,128,2048; got {text!r}")
    return tuple(map(int, sizes))


def _device_name(kernel: str) -> str:
    if kernel == "cpu" or presence.SIMULATED:
        return "CPU" if kernel == "cpu" else "CUDA simulator"
    from .._cuda import driver

    return driver.gpu_of(driver.current_device()).name


def _rate(seconds: float, x: NDArray[Any], y: NDArray[Any]) -> str:
    return f"{seconds * 1e3:.4g} ms, {(x.nbytes + y.nbytes) / seconds / 1e9:.4g} GB/s"
