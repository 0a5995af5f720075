"""Calling a function in another Python process.

Numba chooses between its compiler and its simulator as it is imported, so a process has only one of
them. `multiprocessing` will not do: it would run the user's script again.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .._cuda.presence import SIMULATED

Result = TypeVar("Result")
_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as here; here.serve()"


def with_numba(function: Callable[..., Result], *arguments: object, simulated: bool) -> Result:
    """Make the call here if this process has that side of Numba, and else in a new one."""
    if simulated == SIMULATED:
        return function(*arguments)
    return in_new_process(function, *arguments, simulated=simulated)


def in_new_process(function: Callable[..., Result], *arguments: object, simulated: bool) -> Result:
    process = subprocess.run(
        [sys.executable, "-c", _SERVE, *map(str, sys.path)],
        input=pickle.dumps((function, arguments)),
        env={**os.environ, "NUMBA_ENABLE_CUDASIM": str(int(simulated))},
        capture_output=True,
    )
    if process.returncode:
        raise RuntimeError(f"a helper process failed:\n{process.stderr.decode(errors='replace')}")
    result, error = pickle.loads(process.stdout)
    if error:
        raise error
    return result


def serve() -> None:
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    function, arguments = pickle.load(sys.stdin.buffer)
    outcome: tuple[Any, Exception | None]
    try:
        outcome = function(*arguments), None
    except (ImportError, RuntimeError) as error:  # These say what to install.
        outcome = None, error
    pickle.dump(outcome, answers)
