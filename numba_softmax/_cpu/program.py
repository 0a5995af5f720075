"""Setting up a call's workspace, and running the driver loop on threads."""

import ctypes
import struct
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._problem.layout import Layout
from .._problem.options import option
from .._support import threads
from .._support.dtypes import SIZES
from .._support.integers import ceil_div, round_up
from . import workspace
from .code import address_of
from .tiling import CpuTiling, LoopNest, cpu_tiling
from .workspace import CACHE_LINE, HEADER, LOOP, MAX_OPERANDS, Converter, DriverLoop, Steps

# Numba's calling convention puts places for a result and for an exception before the arguments.
_DRIVER_LOOP = ctypes.CFUNCTYPE(
    ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * DriverLoop().arguments
)
_unread = ctypes.c_void_p()
_UNREAD = ctypes.addressof(_unread)


class Program:
    """A call with all but its addresses and scalars worked out.

    `swapped` says which operands are in the other byte order, and `in_place` whether the result is
    one of the inputs.
    """

    def __init__(self, layout: Layout, swapped: tuple[bool, ...], *, in_place: bool) -> None:
        operation = layout.operation
        self.threads = threads.available()
        tiling = cpu_tiling(layout, self.threads)
        self.panels = tiling.panels.iterations
        self.parts = tiling.parts
        self.batch = tiling.batch
        self.stores = not operation.per_row
        self.merges = tiling.parts > 1 and operation.mode != "apply"
        self.part_state_bytes = operation.sizes.state * tiling.panels.step * SIZES[layout.acc_dtype]

        header, self.workspace_bytes = _header(layout, tiling, swapped, in_place=in_place)
        self.loops = _loop_table(tiling.panels), _loop_table(tiling.tiles)
        header["panel_loop"], header["tile_loop"] = (loop.ctypes.data for loop in self.loops)
        # A header starts with the addresses, the scalars and `classes`. The rest never changes.
        given = struct.Struct(f"{len(layout.dtypes)}q{len(operation.fusion.scalars) + 1}d")
        self.fill = struct.Struct(f"{given.format}{HEADER.itemsize - given.size}s").pack_into
        self.constants = layout.length, header.tobytes()[given.size :]
        self.driver_loop = _DRIVER_LOOP(address_of(DriverLoop()))

    def run(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[float]) -> None:
        """Compute the outputs among `arrays`, which are the layout's operands, from the others."""
        header = (*[array.ctypes.data for array in arrays], *scalars, *self.constants)
        tasks = self.panels * self.parts
        batch = self.batch
        if tasks <= batch and not self.merges:
            self._run_tasks(header, 0, workspace.FULL, 0, tasks)
            return
        part_states = np.empty(tasks * self.part_state_bytes if self.merges else 0, np.uint8)
        address = part_states.ctypes.data

        # A thread that has this function keeps alive the memory that the addresses point to.
        def run_batch(mode: int, n: int, owners: object = (arrays, part_states)) -> None:
            self._run_tasks(header, address, mode, n * batch, min((n + 1) * batch, tasks))

        def in_parallel(mode: int) -> None:
            threads.parallel_for(partial(run_batch, mode), ceil_div(tasks, batch), self.threads)

        if not self.merges:
            in_parallel(workspace.FULL)
            return
        in_parallel(workspace.PARTIAL)
        self._run_tasks(header, address, workspace.MERGE, 0, self.panels)
        if self.stores:
            in_parallel(workspace.APPLY)

    def _run_tasks(
        self, header: tuple[object, ...], part_states: int, mode: int, first: int, end: int
    ) -> None:
        if _own.size < self.workspace_bytes:
            _own.grow(self.workspace_bytes)
        self.fill(_own.memory, 0, *header)
        self.driver_loop(_UNREAD, _UNREAD, _own.address, part_states, mode, first, end)


class _WorkspaceMemory(threading.local):
    """Each thread keeps its own from call to call."""

    size = 0

    def grow(self, size: int) -> None:
        memory = np.empty(size + CACHE_LINE, np.uint8)
        aligned = memory[-memory.ctypes.data % CACHE_LINE :]
        self.memory = aligned.data
        self.address = aligned.ctypes.data
        self.size = size


_own = _WorkspaceMemory()


def _header(
    layout: Layout, tiling: CpuTiling, swapped: tuple[bool, ...], *, in_place: bool
) -> tuple[NDArray[np.void], int]:
    """Return the header of each of the call's workspaces, and the size of a workspace."""
    operation = layout.operation
    acc_dtype = layout.acc_dtype
    steps = Steps(operation, acc_dtype, tiling.along)
    names = steps.names
    if len(names) > MAX_OPERANDS:
        raise ValueError(
            f"the operation {operation.name!r} has {len(names)} operands with its state and "
            f"options, but the CPU path takes at most {MAX_OPERANDS}"
        )
    dtypes = [">" * swap + name for name, swap in zip(layout.dtypes, swapped, strict=True)]
    rows = tiling.panels.step
    header = np.zeros((), HEADER)

    used = round_up(HEADER.itemsize, CACHE_LINE)
    for k, name in enumerate(names):
        role = _role(steps, k)
        in_memory = k < len(dtypes)
        dtype = dtypes[k] if in_memory else "float64"
        view_dtype = steps.dtype_of(name)
        itemsize = SIZES[view_dtype]
        row_stride = tiling.panels.blocked_dimension.strides[k] if in_memory else 0
        element_stride = tiling.tiles.blocked_dimension.strides[k] if in_memory else 0
        per_element = role not in (workspace.ROW_INPUT, workspace.ROW_OUTPUT)
        inner_stride = element_stride if tiling.along and per_element else row_stride
        # A loop that reads and writes the same memory would fall back to one element at a time.
        is_aliased = in_place and name == "out"

        header["role"][k] = role
        header["is_scalar"][k] = not in_memory
        header["itemsize"][k] = itemsize
        header["row_stride"][k] = row_stride
        header["element_stride"][k] = element_stride
        header["is_direct"][k] = dtype == view_dtype and inner_stride == itemsize and not is_aliased
        header["buffer"][k] = used
        if role in (workspace.ROW_INPUT, workspace.ELEMENT_INPUT):
            header["converter"][k] = address_of(Converter(dtype, view_dtype))
        elif role != workspace.PREPARED:
            header["converter"][k] = address_of(Converter(view_dtype, dtype))
        used += round_up(rows * (tiling.tiles.step if per_element else 1) * itemsize, CACHE_LINE)

    for name, value in {
        "operands": len(names),
        "fields": used,
        "steps": address_of(steps),
        "copy": address_of(Converter(acc_dtype, acc_dtype)) if tiling.parts > 1 else 0,
        "acc_itemsize": SIZES[acc_dtype],
        "state_size": operation.sizes.state,
        "stack": steps.fields.stack,
        "along": tiling.along,
        "reduces": operation.mode != "apply",
        "stores": not operation.per_row,
        "targets": names.index("targets") if operation.reads_target else 0,
        "length": layout.length,
        "panels": tiling.panels.iterations,
        "max_rows": rows,
        "tiles": tiling.tiles.iterations,
        "parts": tiling.parts,
        "part_tiles": tiling.part_tiles,
        "first_valid_length": layout.valid_length,
        "valid_length_step": tiling.panels.blocked_dimension.valid_length_step,
    }.items():
        header[name] = value
    stack_depth = tiling.tiles.iterations.bit_length() + 1
    field_arrays = steps.fields.stack + operation.sizes.state * stack_depth
    return header, used + field_arrays * workspace.FIELD_LENGTH * SIZES[acc_dtype]


def _role(steps: Steps, k: int) -> int:
    operation = steps.operation
    name = steps.names[k]
    if name in operation.row_outputs:
        return workspace.ROW_OUTPUT
    if name == "out":
        return workspace.ELEMENT_OUTPUT
    if name in steps.prepared:
        return workspace.PREPARED
    per_element = k < len(operation.inputs) or option(name).per_element
    return workspace.ELEMENT_INPUT if per_element else workspace.ROW_INPUT


def _loop_table(nest: LoopNest) -> NDArray[np.void]:
    loops = np.zeros(len(nest.dimensions), LOOP)
    loops["count"] = nest.counts
    loops["step"] = 1
    loops["step"][nest.blocked] = nest.step
    loops["is_blocked"][nest.blocked] = True
    loops["is_last"][-1] = True
    for loop, dimension in zip(loops, nest.dimensions, strict=True):
        loop["size"] = dimension.size
        loop["valid_length_step"] = dimension.valid_length_step
        loop["strides"][: len(dimension.strides)] = dimension.strides
    return loops
