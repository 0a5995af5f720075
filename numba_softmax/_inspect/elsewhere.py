"""Calling a function in another Python process.

Numba chooses between its compiler and its simulator as it is imported, so a process has only one of
them. `multiprocessing` will not do: it would run the user's script again.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, TypeVar

from .._cuda.presence import SIMULATED
from .._support.compiling import FORBIDDING_VARIABLE

Result = TypeVar("Result")
_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as here; here.serve()"


def with_numba(function: Callable[..., Result], *arguments: object, simulated: bool) -> Result:
    """Make the call here if this process has that side of Numba, and else in a new one."""
    if simulated == SIMULATED:
        return function(*arguments)
    with closing(Worker(simulated=simulated)) as worker:
        return worker.call(function, *arguments)


class Worker:
    """A process that makes one call after another. It may compile, whatever this process may."""

    def __init__(self, *, simulated: bool) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  `close` closes it.
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", _SERVE, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env={
                **os.environ,
                "NUMBA_ENABLE_CUDASIM": str(int(simulated)),
                FORBIDDING_VARIABLE: "0",
            },
            start_new_session=True,  # Ctrl-C then reaches only this process, which ends the worker.
        )

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        try:
            pickle.dump((function, arguments), self._process.stdin)
            self._process.stdin.flush()
            result, error = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise RuntimeError(self._cause_of_death()) from None
        if error:
            raise error
        return result

    def kill(self) -> None:
        """End the process. Any thread may do so, and a call under way then raises."""
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        with suppress(OSError):  # There may be unsent bytes.
            self._process.stdin.close()
        self._process.stdout.close()
        self._errors.close()

    def _cause_of_death(self) -> str:
        status = self._process.wait()
        self._errors.seek(0)
        output = self._errors.read().decode(errors="replace").strip()
        if status < 0:
            return (
                f"a worker process was killed by signal {-status}. If memory ran out, set "
                f"NUMBA_NUM_THREADS to have fewer workers\n{output}"
            ).strip()
        return f"a worker process failed with status {status}:\n{output}"


def serve() -> None:
    """Answer calls until the other process closes its end."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a library prints is no answer.
    calls = os.fdopen(sys.stdin.fileno(), "rb")
    while calls.peek(1):
        function, arguments = pickle.load(calls)
        outcome: tuple[Any, Exception | None]
        try:
            outcome = function(*arguments), None
        except (ImportError, RuntimeError) as error:  # These say what to install.
            outcome = None, error
        pickle.dump(outcome, answers)
        answers.flush()
