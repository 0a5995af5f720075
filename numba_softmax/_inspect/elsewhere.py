"""Calling a function in another Python process.

Numba chooses between its CUDA compiler and its simulator as it is imported, so a process has only
one of them. A plot needs the simulator and PTX needs the compiler, whichever the user's process
has. `multiprocessing` will not do, since its new process would run the user's script again.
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
# The worker's whole program. It takes this process's `sys.path`, so as to import the same package.
_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as here; here.serve()"


def with_numba(function: Callable[..., Result], *arguments: object, simulated: bool) -> Result:
    """Call a function that needs Numba's simulator, or its compiler if not `simulated`.

    The call is made in this process if that has the right one, and otherwise in a new process.
    """
    if simulated == SIMULATED:
        return function(*arguments)
    with closing(Worker(simulated=simulated)) as worker:
        return worker.call(function, *arguments)


class Worker:
    """A process that makes one call after another, each pickled and sent through a pipe.

    It is allowed to compile, even if NUMBA_SOFTMAX_NO_COMPILE forbids that in this process.
    """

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
    """The worker's main loop: answer calls until the other process closes the pipe."""
    # Keep the pipe for the answers, and send to stderr whatever a library prints.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    calls = os.fdopen(sys.stdin.fileno(), "rb")
    while calls.peek(1):
        function, arguments = pickle.load(calls)
        outcome: tuple[Any, Exception | None]
        try:
            outcome = function(*arguments), None
        except (ImportError, RuntimeError) as error:  # The caller must see what to install.
            outcome = None, error
        pickle.dump(outcome, answers)
        answers.flush()
