"""GPUs that can be planned for on any machine, with the limits that their drivers report."""

from .build import Gpu
from .table import KIB

GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("T4", (7, 5), sm_count=40, shared_bytes=64 * KIB, max_cluster_size=1),
        Gpu("A100", (8, 0), sm_count=108, shared_bytes=163 * KIB, max_cluster_size=1),
        Gpu("L4", (8, 9), sm_count=58, shared_bytes=99 * KIB, max_cluster_size=1),
        Gpu("RTX 4090", (8, 9), sm_count=128, shared_bytes=99 * KIB, max_cluster_size=1),
        Gpu("H100", (9, 0), sm_count=132, shared_bytes=227 * KIB, max_cluster_size=16),
        Gpu("H200", (9, 0), sm_count=132, shared_bytes=227 * KIB, max_cluster_size=16),
        Gpu("B200", (10, 0), sm_count=148, shared_bytes=227 * KIB, max_cluster_size=16),
        Gpu("RTX 5090", (12, 0), sm_count=170, shared_bytes=99 * KIB, max_cluster_size=8),
    )
}


def gpu_named(name: object) -> Gpu:
    if not (isinstance(name, str) and name in GPUS):
        raise ValueError(f"gpu must be None or one of {', '.join(GPUS)}; got {name!r}")
    return GPUS[name]
