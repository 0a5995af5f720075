"""Compiling into the disk cache ahead of the calls, for `precompile`.

Numba compiles one function at a time in a process, so this starts a worker process for each core.
"""

import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from queue import SimpleQueue

from .._support import disk_cache, threads
from .._support.integers import ceil_div
from .._support.progress import with_progress
from .elsewhere import Worker
from .pieces import Piece, cache_key, machine_code

_PIECES_PER_WORKER = 2  # For fewer pieces, starting a worker is not worth its time.


def fill_cache(pieces: Iterable[Piece]) -> int:
    """Compile the pieces that the disk cache lacks, and return how many those were."""
    wanted = {key: piece for piece in dict.fromkeys(pieces) if (key := cache_key(piece))}
    missing = {key: piece for key, piece in wanted.items() if disk_cache.load(key) is None}
    if not missing:
        return 0
    disk_cache.check_writable()
    for key in wanted.keys() - missing.keys():  # So that `make_room` drops other entries first.
        disk_cache.renew(key)
    _compile_and_store(missing)
    disk_cache.make_room()
    if any(disk_cache.load(key) is None for key in wanted):
        raise RuntimeError(
            f"the {len(wanted)} pieces of code do not fit in the cache, which holds "
            f"{disk_cache.MAX_BYTES // 2**20} MiB; compile for fewer plans"
        )
    return len(missing)


def _compile_and_store(pieces: dict[bytes, Piece]) -> None:
    """Have workers compile the pieces, and store each result under its key.

    Only this process writes to the cache, so it is safe to kill a worker at any moment.
    """
    count = min(threads.available(), ceil_div(len(pieces), _PIECES_PER_WORKER))
    doing = "numba_softmax: compiling"
    print(
        f"{doing} {len(pieces)} piece{'s' * (len(pieces) > 1)} of code, {count} at a time",
        file=sys.stderr,
        flush=True,
    )
    idle: SimpleQueue[Worker] = SimpleQueue()

    def compile_piece(piece: Piece) -> bytes:
        worker = idle.get()
        try:
            return worker.call(machine_code, piece)
        finally:
            idle.put(worker)

    with ExitStack() as cleanup:
        workers = [cleanup.enter_context(closing(Worker(simulated=False))) for _ in range(count)]
        pool = ThreadPoolExecutor(count)
        cleanup.callback(pool.shutdown, cancel_futures=True)
        # ExitStack runs its callbacks in reverse, so the workers are killed before the pool shuts
        # down. Otherwise the pool would wait for the compiles that are under way.
        for worker in workers:
            cleanup.callback(worker.kill)
            idle.put(worker)
        jobs = {pool.submit(compile_piece, piece): key for key, piece in pieces.items()}
        for job in with_progress(doing, as_completed(jobs), len(jobs), in_logs=True):
            disk_cache.store(jobs[job], job.result())
