"""Twins of `ptx.jit`. Kernels and device functions stay plain functions, for `machine.launch`."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...._operations.interface import Function
from . import machine
from .machine import Dim, current
from .users import UsersBlock, adopt_thread


class SimulatedCuda:
    """Stands in for `numba.cuda` in our kernels, with the indices and barriers of `machine`."""

    local = SimpleNamespace(array=np.empty)

    def __getattr__(self, name: str) -> Any:
        # While a kernel runs, Numba's simulator replaces `machine.cuda` with its own object.
        return getattr(vars(machine)["cuda"], name)

    def jit(self, function: Function | None = None, device: bool = False) -> Function:
        return function or self.jit

    @property
    def threadIdx(self) -> Dim:
        return current.index

    @property
    def blockIdx(self) -> Dim:
        return current.block.index

    @property
    def blockDim(self) -> Dim:
        return current.block_dim

    @property
    def gridDim(self) -> Dim:
        return current.grid_dim

    @property
    def laneid(self) -> int:
        return current.number % 32

    def grid(self, dimensions: int) -> int:
        assert dimensions == 1
        return self.blockIdx.x * self.blockDim.x + self.threadIdx.x

    def gridsize(self, dimensions: int) -> int:
        assert dimensions == 1
        return self.gridDim.x * self.blockDim.x

    def syncthreads(self) -> None:
        current.block.syncthreads()

    def syncthreads_count(self, condition: bool) -> int:
        return current.block.count(current.index.x, condition)

    def shfl_xor_sync(self, mask: int, value: object, lane_mask: int) -> object:
        return current.shuffle_xor(value, lane_mask)

    def shfl_sync(self, mask: int, value: object, lane: int) -> object:
        if isinstance(current.block, UsersBlock):  # Its last warp may lack some lanes.
            return current.block.shuffle(current.reduction, mask, value, int(lane))
        return self._of_every_lane(value)[lane]

    def ballot_sync(self, mask: int, condition: bool) -> int:
        return sum(1 << lane for lane, is_set in self._of_every_lane(condition).items() if is_set)

    def _of_every_lane(self, value: object) -> dict[int, Any]:
        """Return each lane's `value`, gathered by a butterfly."""
        values = {self.laneid: value}
        for lane_mask in (1, 2, 4, 8, 16):
            others: Any = current.shuffle_xor(values, lane_mask)
            values = values | others
        return values


cuda = SimulatedCuda()


def device(function: Function) -> Function:
    return function


def by_element_type(build: Callable[[str], Function]) -> Function:
    def function(values: Any) -> Any:
        if values.ndim != 1:
            raise TypeError(f"values must be an array with one axis; it has {values.ndim}")
        adopt_thread()
        current.reduction = function
        with np.errstate(all="ignore"):
            return build(values.dtype.name)(values)

    return function


def by_number_type(build: Callable[[str], Function]) -> Function:
    def function(value: Any) -> Any:
        if not isinstance(value, int | float | np.number):
            raise TypeError(f"value must be a number; got {type(value).__name__}")
        adopt_thread()
        current.reduction = function
        number = np.asarray(value)[()]
        with np.errstate(all="ignore"):
            return build(number.dtype.name)(number)

    return function


def no_unroll() -> None:
    """A hint to the compiler means nothing here."""
