"""Twins of `ptx.sync`."""

from ...._operations.interface import Function
from .machine import Mbarrier, current


def pdl_sync(capability: tuple[int, int]) -> Function:
    return lambda: None  # Launches never overlap here.


def assume_uniform(number: int) -> int:
    return number


def cluster_arrive() -> None:
    current.wave.cluster_barrier.count_down()


def cluster_wait() -> None:
    current.wave.cluster_barrier.wait()


def mbarrier_init(mbarrier: int) -> None:
    current.block.mbarriers[mbarrier] = Mbarrier()


def fence_mbarrier_init() -> None:
    """Python's threads see each other's writes in order."""


def mbarrier_expect(mbarrier: int, size: int) -> None:
    current.block.mbarriers[mbarrier].update(arrives=True, missing_bytes=size)


def mbarrier_wait(mbarrier: int, parity: int) -> None:
    current.block.mbarriers[mbarrier].wait(parity)


def grid_sync() -> None:
    current.wave.grid_barrier.wait()
