"""Collects the benchmarks' lines of tables, prints them, and stores them on request."""

import os
import re
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import pytest

from numba_softmax.bench._compare import feed
from numba_softmax.bench._timers import ROUNDS, take_turns

from . import report
from .baseline import process_for, timer_in
from .machines import rig  # noqa: F401

TABLES = pytest.StashKey[dict]()
TOOLS = r"numba(-cuda)?|torch|triton|liger.kernel|jax|(cupy|nvidia-cudnn)-cu\w+|scipy|transformers"
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")


def pytest_xdist_auto_num_workers():
    return 0  # Benchmarks must have the machine to themselves.


def pytest_addoption(parser):
    parser.addoption("--store", action="store_true", help="put the lines in results.json")
    parser.addoption(
        "--seed", type=int, default=7002, help="of the shapes that are drawn at random"
    )
    parser.addoption("--baseline", type=Path, help="a checkout of another version, to time as well")


@pytest.fixture(scope="session")
def baseline(request):
    """The checkout that `--baseline` names, or None."""
    path = request.config.getoption("--baseline")
    return path and path.resolve()


@pytest.fixture(scope="module")
def with_baseline(baseline):
    """Return a function that makes a timer for this version and, if there is one, the baseline."""

    def timers(make_timer, *arguments):
        earlier = {"baseline": timer_in(process, make_timer, *arguments)} if baseline else {}
        return {"ours": make_timer(*arguments), **earlier}

    with process_for(baseline) as process:  # It starts with its first task.
        yield timers


@pytest.fixture
def race(benchmark):
    """Return a function that has timers take turns, and gives their medians, by name.

    pytest-benchmark gets the first one's times.
    """

    def run(timers, rounds=ROUNDS):
        (name, first), times = next(iter(timers.items())), []
        medians = take_turns(timers | {name: lambda: times.append(first()) or times[-1]}, rounds)
        feed(benchmark, iter(times).__next__, len(times))
        benchmark.extra_info.update(medians)
        return medians

    return run


@pytest.fixture
def publish(request):
    """Return a function that adds a line to a table. Its first cell names it."""

    def add(table, cells, hardware, **raw):
        line = {"cells": cells, "hardware": hardware, "versions": _versions(), **raw}
        request.config.stash.setdefault(TABLES, {}).setdefault(table, []).append(line)

    return add


@cache
def _versions():
    found = {f"{d.name} {d.version}" for d in distributions() if re.fullmatch(TOOLS, d.name)}
    return ", ".join(sorted(found))


def pytest_terminal_summary(terminalreporter, config):
    tables = config.stash.get(TABLES, {})
    for name, lines in tables.items():
        terminalreporter.section(f"{name}, on {lines[0]['hardware']}")
        terminalreporter.write_line(report.markdown(name, lines))
    if tables and config.getoption("--store", False):
        report.store(tables)
