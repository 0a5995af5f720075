"""A twin in plain Python of everything in `ptx`, for Numba's CUDA simulator."""

from .arithmetic import MATH, assume_int32, opaque, udivmod, umulhi
from .jit import by_element_type, by_number_type, cuda, device, limit_unroll, no_unroll
from .memory import (
    copier,
    copy_waiter,
    prefetch,
    reader,
    remote_state_writer,
    shared_base,
    state_reader,
    state_writer,
    static_shared,
    writer,
)
from .sync import (
    cluster_arrive,
    cluster_wait,
    fence_mbarrier_init,
    grid_sync,
    mbarrier_expect,
    mbarrier_init,
    mbarrier_wait,
    pdl_sync,
)
from .tuples import call_each, cast_like, choose, records, unroll, with_index, zipped
from .users import users_cuda

__all__ = [
    "MATH",
    "assume_int32",
    "by_element_type",
    "by_number_type",
    "call_each",
    "cast_like",
    "choose",
    "cluster_arrive",
    "cluster_wait",
    "copier",
    "copy_waiter",
    "cuda",
    "device",
    "fence_mbarrier_init",
    "grid_sync",
    "limit_unroll",
    "mbarrier_expect",
    "mbarrier_init",
    "mbarrier_wait",
    "no_unroll",
    "opaque",
    "pdl_sync",
    "prefetch",
    "reader",
    "records",
    "remote_state_writer",
    "shared_base",
    "state_reader",
    "state_writer",
    "static_shared",
    "udivmod",
    "umulhi",
    "unroll",
    "users_cuda",
    "with_index",
    "writer",
    "zipped",
]
