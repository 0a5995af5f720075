"""Collects every case's times, prints the table of ratios, and saves them on request."""

import json
import re
from importlib.metadata import distributions
from pathlib import Path

import pytest

from . import report

RECORDS = pytest.StashKey[list]()
TOOLS = r"numba(-cuda)?|torch|triton|liger.kernel|jax|(cupy|nvidia-cudnn)-cu\w+|scipy"


def pytest_xdist_auto_num_workers():
    return 0  # Benchmarks must have the machine to themselves.


def pytest_addoption(parser):
    parser.addoption("--results", type=Path, help="write every case's times to this JSON file")


@pytest.fixture
def records(request):
    return request.config.stash.setdefault(RECORDS, [])


def pytest_terminal_summary(terminalreporter, config):
    if not (records := config.stash.get(RECORDS, None)):
        return
    terminalreporter.section("ratios")
    terminalreporter.write_line(report.tables(records))
    if path := config.getoption("--results", None):
        versions = {
            each.name: each.version for each in distributions() if re.fullmatch(TOOLS, each.name)
        }
        lines = ",\n".join(map(json.dumps, records))
        path.write_text(f'{{"versions": {json.dumps(versions)}, "cases": [\n{lines}\n]}}\n')
