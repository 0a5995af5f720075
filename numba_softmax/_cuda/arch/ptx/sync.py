"""How kernels, the blocks of a cluster and the blocks of a grid wait for each other."""

from collections.abc import Callable
from functools import cache

from llvmlite.ir import IRBuilder, Value
from numba import types

from .emit import I32, I64, primitive, ptx
from .jit import cuda, device


@cache
def pdl_sync(capability: tuple[int, int]) -> Callable[[], None]:
    """Return `wait_for_previous_kernel()`, which must precede any access to global memory.

    With programmatic dependent launch (PDL), a kernel starts while the one before it in the stream
    is still running. Ours never let the next one start early (`launch_dependents`): that is safe
    only if every kernel that may follow does nothing to global memory before its own wait.

    After one of our own kernels the wait returns at once, so work before it overlaps nothing.
    """

    @primitive(types.void)
    def wait_for_previous_kernel(builder: IRBuilder) -> None:
        if capability >= (9, 0):
            ptx(builder, "griddepcontrol.wait;")

    return wait_for_previous_kernel


@primitive(types.int64, types.int64)
def assume_uniform(builder: IRBuilder, number: Value) -> Value:
    """Return an int32, with the promise that all lanes of the warp are here and have the same one.

    ptxas then knows that a branch on it keeps the warp together, and shuffles need no checks.
    """
    text = "shfl.sync.idx.b32 $0, $1, 0, 31, -1;"
    call = ptx(builder, text, builder.trunc(number, I32), gives=I32)
    call.attributes.add("convergent")
    return builder.sext(call, I64)


@primitive(types.void)
def cluster_arrive(builder: IRBuilder) -> None:
    """The first half of a barrier over the cluster. It does not wait."""
    ptx(builder, "barrier.cluster.arrive.relaxed;")


@primitive(types.void)
def cluster_wait(builder: IRBuilder) -> None:
    """Wait until every thread of the cluster has called `cluster_arrive`."""
    ptx(builder, "barrier.cluster.wait;")


@primitive(types.void, types.int64)
def mbarrier_init(builder: IRBuilder, mbarrier: Value) -> None:
    """Set up an mbarrier in shared memory, for one arrival in each phase."""
    ptx(builder, "mbarrier.init.shared::cta.b64 [$0], 1;", builder.trunc(mbarrier, I32))


@primitive(types.void)
def fence_mbarrier_init(builder: IRBuilder) -> None:
    """Make this thread's `mbarrier_init` visible to the cluster by the next cluster barrier."""
    ptx(builder, "fence.mbarrier_init.release.cluster;")


@primitive(types.void, types.int64, types.int64)
def mbarrier_expect(builder: IRBuilder, mbarrier: Value, size: Value) -> None:
    """Arrive at an mbarrier. Its phase ends once remote stores have also brought `size` bytes."""
    text = "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;"
    ptx(builder, text, builder.trunc(mbarrier, I32), builder.trunc(size, I32))


@primitive(types.int32, types.int64, types.int64)
def _mbarrier_try_wait(builder: IRBuilder, mbarrier: Value, parity: Value) -> Value:
    test = "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [$1], $2;"
    text = f"{{ .reg .pred p; {test} selp.u32 $0, 1, 0, p; }}"
    return ptx(builder, text, builder.trunc(mbarrier, I32), builder.trunc(parity, I32), gives=I32)


@device
def mbarrier_wait(mbarrier: int, parity: int) -> None:
    """Wait for the end of the mbarrier's phase of this parity. The first phase has parity 0."""
    while not _mbarrier_try_wait(mbarrier, parity):
        pass


@primitive(types.int64)
def _grid_counter(builder: IRBuilder) -> Value:
    """Return the address of the word that the driver sets aside for a cooperative launch's sync."""
    high, low = (ptx(builder, f"mov.u32 $0, %envreg{i};", gives=I32, pure=True) for i in (1, 2))
    workspace = builder.or_(builder.shl(builder.zext(high, I64), I64(32)), builder.zext(low, I64))
    return builder.add(workspace, I64(4))


@primitive(types.uint32, types.int64, types.uint32)
def _atomic_add_release(builder: IRBuilder, address: Value, amount: Value) -> Value:
    return ptx(builder, "atom.add.release.gpu.u32 $0, [$1], $2;", address, amount, gives=I32)


@primitive(types.uint32, types.int64)
def _load_acquire(builder: IRBuilder, address: Value) -> Value:
    return ptx(builder, "ld.acquire.gpu.u32 $0, [$1];", address, gives=I32)


@device
def grid_sync() -> None:
    """Wait for every block, as `cuda.cg.this_grid().sync()` does but with no library to link."""
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        # Together the blocks add 2**31, so the last to arrive flips the counter's top bit.
        is_first = cuda.blockIdx.x + cuda.blockIdx.y == 0
        amount = 2**31 + 1 - cuda.gridDim.x * cuda.gridDim.y if is_first else 1
        before = _atomic_add_release(_grid_counter(), amount)
        while not (_load_acquire(_grid_counter()) ^ before) >> 31:
            pass
    cuda.syncthreads()
