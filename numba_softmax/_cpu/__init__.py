"""The CPU path: the same operations as the kernels', compiled for the host. It works in float64."""

import math
import operator
from collections.abc import Sequence
from functools import cache
from typing import Any

import numba
import numpy as np

from .. import _exp
from .._layout import Layout
from .._operations import OPERATIONS, Function, Fusion, Hook, Maths, Steps
from .elements import jit
from .operands import Operands, Site, offset

CHUNK = 512  # Elements of a row that are summarised at once.
_MATHS = Maths(
    jit,
    np.float64,
    jit(_exp.exp),
    jit(lambda x: 1.0 / x),
    operator.mul,
    jit(lambda a, b: a / b),
    math.log,
    math.log1p,
    math.tanh,
)
# Stand-ins for the steps that an operation lacks.
_AS_IT_IS = Hook(jit(lambda x, inside, entry, row: (x, 1.0)))
_NO_STORE = jit(lambda site, row, start, count, values, rule: None)
_NO_PICK = jit(lambda site, row: None)
_NO_REPORT = jit(lambda site, rule, picked, row: None)


def run(layout: Layout, arrays: Sequence[Any], scalars: Sequence[float]) -> None:
    """Compute the results among `arrays`, which are the layout's operands, from the others."""
    kept, reduced = (
        np.array([(size, *strides) for size, strides in dimensions], np.int64)
        for dimensions in (layout.kept, layout.reduced)
    )
    addresses = np.array([*(array.ctypes.data for array in arrays), *layout.constants], np.int64)
    compiled = _compiled(layout.operation, layout.fusion, layout.types)
    site = Site(np.empty_like(addresses), reduced, layout.length, np.array(scalars, np.float64))
    values = np.empty((OPERATIONS[layout.operation].planes(layout.fusion), 1, CHUNK))
    compiled(addresses, kept, layout.rows, site, values)


@cache
def _steps(name: str, fusion: Fusion) -> Steps:
    """All types are worked on as float64, so they share the compiled steps."""
    return OPERATIONS[name].steps(_MATHS, fusion)


@cache
def _compiled(name: str, fusion: Fusion, types: tuple[str, ...]) -> Function:
    operation = OPERATIONS[name]
    steps, operands = _steps(name, fusion), Operands(len(operation.inputs), fusion, types)
    (empty, summarise, _, merge), finish = steps.reduction, steps.finish
    planes, per_row, read_row = operation.planes(fusion), operation.per_row, operands.row_reader()
    load, store = _loader(operands, steps.prepare, planes), _storer(operands, steps.result)
    pick, report = _picker(operands, steps.pick), _NO_REPORT
    for each in ("out",) * per_row + fusion.reports:
        report = _reporter(report, operands.writer(each), steps.reports[each])

    @numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)
    def rows(addresses: Any, kept: Any, total: int, site: Site, values: Any) -> None:
        length = site.length
        for number in range(total):
            for operand in range(len(addresses)):
                site.origins[operand] = addresses[operand] + offset(number, kept, operand)
            row, summary = read_row(site, 0), empty
            for start in range(0, length, CHUNK):
                count = min(CHUNK, length - start)
                load(site, row, start, count, values)
                summary = merge(summary, summarise(0, values, 0, count, (row,)), row)
            rule = finish(summary, summary, row)

            report(site, rule, pick(site, row), row)
            for start in range(0, 0 if per_row else length, CHUNK):
                count = min(CHUNK, length - start)
                if length > CHUNK:
                    load(site, row, start, count, values)
                store(site, row, start, count, values, rule)

    return rows


def _loader(operands: Operands, hook: Hook | None, planes: int) -> Function:
    read_first, read_last = operands.reader(0), operands.reader(operands.inputs - 1)
    prepare, fields = hook or _AS_IT_IS
    read_entry, paired, weighted = operands.entry_reader(fields), operands.inputs > 1, planes > 1

    def load(site: Site, row: Any, start: int, count: int, values: Any) -> None:
        for i in range(count):
            x, entry = read_first(site, start + i), read_entry(site, start + i)
            values[0, 0, i], weight = prepare(x, True, entry, row)
            if weighted:
                values[1, 0, i] = read_last(site, start + i) if paired else weight

    return jit(load)


def _storer(operands: Operands, hook: Hook | None) -> Function:
    if hook is None:
        return _NO_STORE
    result, read_entry = hook.function, operands.entry_reader(hook.fields)
    write = operands.writer("out")

    def store(site: Site, row: Any, start: int, count: int, values: Any, rule: Any) -> None:
        for i in range(count):
            write(site, start + i, result(0, values, i, rule, read_entry(site, start + i), row))

    return jit(store)


def _picker(operands: Operands, hook: Hook | None) -> Function:
    if hook is None:
        return _NO_PICK
    prepare, read_entry = hook.function, operands.entry_reader(hook.fields)
    read = operands.reader(0)

    def pick(site: Site, row: Any) -> Any:
        if not 0 <= row.targets < site.length:
            return 0.0, 0.0
        index = int(row.targets)
        return prepare(read(site, index), True, read_entry(site, index), row)

    return jit(pick)


def _reporter(earlier: Function, write: Function, value: Function) -> Function:
    def report(site: Site, rule: Any, picked: Any, row: Any) -> None:
        earlier(site, rule, picked, row)
        write(site, 0, value(rule, picked, row))

    return jit(report)
