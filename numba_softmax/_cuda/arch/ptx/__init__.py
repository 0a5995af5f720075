"""The GPU's side of `arch`. All inline PTX is in this folder.

arithmetic.py   integer arithmetic for indices, and `exp`, `log` and the like
maxima.py       the maximum of two numbers, or over a warp
memory.py       loads, stores and copies
conversions.py  between elements and the 32-bit words that those move
sync.py         barriers, and the wait for the previous kernel
tuples.py       loops that are unrolled at compile time
emit.py         how inline PTX becomes a device function
jit.py          the `device` decorator
lean.py         how a kernel is compiled to PTX
errors.py       the file and line of a compile error
"""

from .arithmetic import (
    MATH,
    MATH_FOR_HALVES,
    assume_int32,
    assume_uint32,
    clamp32,
    is_below,
    opaque,
    udivmod,
    umulhi,
    umulhi32,
)
from .jit import by_element_type, by_number_type, cuda, device, no_unroll, users_cuda
from .maxima import has_redux, lanes_max, larger, max_over_warp, ordered_bits
from .memory import (
    copier,
    copy_waiter,
    partial_writer,
    prefetch,
    reader,
    remote_state_writer,
    shared_add,
    shared_base,
    state_reader,
    state_writer,
    static_shared,
    uninitialized_array,
    writer,
)
from .sync import (
    assume_uniform,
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

__all__ = [
    "MATH",
    "MATH_FOR_HALVES",
    "assume_int32",
    "assume_uint32",
    "assume_uniform",
    "by_element_type",
    "by_number_type",
    "call_each",
    "cast_like",
    "choose",
    "clamp32",
    "cluster_arrive",
    "cluster_wait",
    "copier",
    "copy_waiter",
    "cuda",
    "device",
    "fence_mbarrier_init",
    "grid_sync",
    "has_redux",
    "is_below",
    "lanes_max",
    "larger",
    "max_over_warp",
    "mbarrier_expect",
    "mbarrier_init",
    "mbarrier_wait",
    "no_unroll",
    "opaque",
    "ordered_bits",
    "partial_writer",
    "pdl_sync",
    "prefetch",
    "reader",
    "records",
    "remote_state_writer",
    "shared_add",
    "shared_base",
    "state_reader",
    "state_writer",
    "static_shared",
    "udivmod",
    "umulhi",
    "umulhi32",
    "uninitialized_array",
    "unroll",
    "users_cuda",
    "with_index",
    "writer",
    "zipped",
]
