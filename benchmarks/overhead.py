"""What lies around the kernels: compiling, memory that grows, and the gap between launches.

python -m benchmarks.overhead
"""

import os
import resource
import subprocess
import sys
import tempfile

import torch

import numba_softmax as ns
from numba_softmax._cuda import driver
from numba_softmax._plan.build import build
from numba_softmax._plan.heuristics import choose

from .cases import F16, F32, Case
from .tune import measure

FIRST_CALL = """
import time, torch, numba_softmax as ns
import numba_softmax._cuda.launch
{imports}
x = torch.zeros(64, 4096, device="cuda"); torch.cuda.synchronize()
start = time.perf_counter(); ns.softmax(x); torch.cuda.synchronize()
print(time.perf_counter() - start)
"""


def first_calls():
    def first_call(folder, imports=""):
        command = [sys.executable, "-c", FIRST_CALL.format(imports=imports)]
        return float(
            subprocess.check_output(command, env={**os.environ, "NUMBA_SOFTMAX_CACHE_DIR": folder})
        )

    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        print(f"first call, importing Numba and compiling: {first_call(one):.2f} s")
        seconds = first_call(other, "import numba_softmax._cuda.compile")
        print(f"first call, compiling: {seconds:.2f} s")
        print(f"first call, from the disk cache: {first_call(one):.3f} s")


def growth():
    x = torch.randn(2, 4096, device="cuda")

    def after(calls):
        for _ in range(calls // 2):
            ns.softmax(x)
            ns.softmax(x, kernel="cooperative")
        torch.cuda.synchronize()
        return resource.getrusage(
            resource.RUSAGE_SELF
        ).ru_maxrss * 1024, -torch.cuda.mem_get_info()[0]

    host, gpu = (late - early for early, late in zip(after(2000), after(100000), strict=True))
    print(f"growth over 100,000 calls: {host} bytes on the host, {gpu} on the GPU")


def dependent_launch():
    gpu = driver.gpu_of(0)
    shapes = [
        (F32, (32, 1024)),
        (F16, (4, 128, 2048)),
        (F32, (1, 151936)),
        (F32, (64, 128256)),
        (F32, (32768, 4096)),
    ]
    with torch.cuda.stream(torch.cuda.Stream()):
        for case in (Case("", *each) for each in shapes):
            tilings = [choose(case.layout, gpu, None)._replace(pdl=on) for on in (True, False)]
            on, off = measure(case, {t: build(case.layout, gpu, t) for t in tilings})[1].values()
            print(f"dependent launch, {case}: {on * 1e6:.2f} us on, {off * 1e6:.2f} us off")


if __name__ == "__main__":
    print(driver.gpu_of(0).name)
    growth()
    first_calls()
    dependent_launch()
