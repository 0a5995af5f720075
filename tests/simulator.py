"""Running cases in Numba's CUDA simulator, and reporting each as a test of its own.

Numba chooses between its compiler and its simulator as it is imported, so the simulator needs
another process. That process is a second pytest, which collects its cases and then runs each one on
request. Here such a case has its usual name with "simulator" as its first parameter, for example
`test_rows[simulator-warp]`.

To debug a case, run its file with `NUMBA_ENABLE_CUDASIM=1`. It then runs in pytest's own process.
"""

import re
import subprocess
import sys
import tempfile
from functools import cache, cached_property
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from .targets import SIMULATOR

TESTS = Path(__file__).parent
# A file's cases run in the simulator if it uses the targets or one of the two markers. That is read
# from its text, so that the simulator's process need not import the other files.
_USES_THE_SIMULATOR = re.compile(
    r"def test_\w+\([^)]*\b(target|longest)\b"
    r"|targets import .*\bTARGETS\b"
    r"|mark\.(kernels|simulator)"
)


@cache
def has_cases(path):
    return path.match("test_*.py") and bool(_USES_THE_SIMULATOR.search(path.read_text()))


class SimulatedFile(pytest.File):
    def collect(self):
        for path, name, is_exhaustive in PROCESS.cases:
            if path == self.path:
                item = SimulatedCase.from_parent(self, name=name)
                if is_exhaustive:
                    item.add_marker(pytest.mark.exhaustive)
                yield item


class SimulatedCase(pytest.Item):
    def __init__(self, *, name, **arguments):
        self.name_in_simulator = name
        self.originalname, _, parameters = name.partition("[")
        shown = f"{self.originalname}[simulator{'-' + parameters if parameters else ']'}"
        super().__init__(name=shown, **arguments)

    def runtest(self):
        if failure := PROCESS.ask((self.path, self.name_in_simulator)):
            pytest.fail(failure, pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.name


class SimulatorProcess:
    """It starts with the first question, and again if a case has killed it."""

    process = None

    @cached_property
    def cases(self):
        """Each case's file and name, and whether it belongs to the exhaustive tier."""
        return self.ask("cases")

    def ask(self, question):
        if self.process is None:
            self.start()
        try:
            self.connection.send(question)
            return self.connection.recv()
        except (EOFError, OSError):
            status = self.process.wait()
            self.output.seek(0)
            printed = self.output.read()
            self.close()
        pytest.fail(f"the simulator's process ended with status {status}:\n{printed}", False)

    def start(self):
        self.connection, theirs = Pipe()
        self.output = tempfile.TemporaryFile("w+")  # noqa: SIM115  `close` closes it.
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                cwd=TESTS.parent,
                env=SIMULATOR | {"PYTEST_ADDOPTS": ""},  # Only this process may select cases.
                pass_fds=[theirs.fileno()],
                stdout=self.output,
                stderr=subprocess.STDOUT,
            )

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.connection.close()
            self.output.close()
            self.process = None


PROCESS = SimulatorProcess()


class Server:
    """The plugin with which the second pytest answers questions, in place of running every test."""

    def __init__(self, connection):
        self.connection = connection

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            raise session.Interrupted("a file could not be collected")
        items = {(item.path, item.name): item for item in session.items}
        while True:
            question = self.connection.recv()
            if question == "cases":
                answer = [
                    (*key, bool(item.get_closest_marker("exhaustive")))
                    for key, item in items.items()
                ]
            else:
                answer = _failure_of(items[question])
            self.connection.send(answer)


def _failure_of(item):
    """Run a case, and return "" if it passes. A skip is a failure, since no case needs a GPU."""
    reports = [report for report in runtestprotocol(item, log=False) if not report.passed]
    return "\n".join(f"{each.longreprtext}\n{each.capstdout}{each.capstderr}" for each in reports)


if __name__ == "__main__":
    files = [str(path) for path in sorted(TESTS.rglob("*.py")) if has_cases(path)]
    options = ["-n0", "-m", "", "-p", "no:cacheprovider"]
    sys.exit(pytest.main([*options, *files], plugins=[Server(Connection(int(sys.argv[1])))]))
